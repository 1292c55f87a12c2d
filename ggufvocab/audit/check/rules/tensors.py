"""Rules on the file around the vocabulary."""

import sys
from collections.abc import Iterator

from ggufvocab import limits
from ggufvocab.audit.check.rules.base import Problem, rule
from ggufvocab.audit.check.rules.repairs import resizing
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.container.shards import position
from ggufvocab.container.tensors import PADDED_ARCHITECTURES, misfits, missing_bytes, rows_of
from ggufvocab.escape import printable
from ggufvocab.fields import KEYS
from ggufvocab.phrases import counted
from ggufvocab.vocab import Tensor, padding_ids

_RESIZE = "Resize the model's embedding and output layer, and convert it again."


@rule("F001", "error", always=True)
def embedding_size(subject: Subject) -> Iterator[Problem]:
    """The number of tokens is not the number of embedding rows.

    llama.cpp tokenizes, but cannot load the model. The same holds for the output layer and Gemma's per-layer embedding.
    Architectures whose sizes may differ, such as `eagle3`, are held to their own rule. Removing surplus padding is
    safe. Removing other tokens, or adding padding where real tokens may have been lost, is a guess.
    """
    vocab, wrong = subject.vocab, misfits(subject.vocab)
    if subject.architecture in PADDED_ARCHITECTURES:
        yield from _against_declared_sizes(subject, wrong)
        return
    if not wrong:
        return
    rows = rows_of(wrong[0])
    cause = (
        f"The file has {counted(len(vocab), 'token')} for {counted(rows, 'row')} of {wrong[0].name}, "
        "so llama.cpp cannot load the model."
    )
    key, surplus = KEYS["tokens"].name, range(rows, len(vocab))
    if misfits(vocab, tokens=rows):  # the tensors disagree with each other, so no count of tokens would do
        yield Problem(cause, _RESIZE, key=key)
    elif not surplus:
        repair = resizing(rows) if rows <= min(2 * len(vocab), limits.MAX_ARRAY_ITEMS) else None
        yield Problem(cause, "Add padding, or the lost tokens with `ggufvocab fix --from REF`.", repair, key=key)
    elif not rows or any(token in surplus for token in vocab.special_ids.values()):
        yield Problem(cause, _RESIZE, ids=surplus, key=key)
    else:
        safe = set(padding_ids(vocab)).issuperset(surplus)
        yield Problem(cause, f"Remove {subject.name(surplus)}.", resizing(rows), safe, surplus, key)


def _against_declared_sizes(subject: Subject, wrong: list[Tensor]) -> Iterator[Problem]:
    vocab, padded = subject.vocab, f"{subject.architecture}.vocab_size"
    rows, tokens = vocab.metadata.get(padded), vocab.metadata.get(f"{padded}_unpadded")
    if wrong:
        cause = f"{wrong[0].name} has {counted(rows_of(wrong[0]), 'row')}, which is not the number in {padded}"
    elif not vocab.tensors or (isinstance(rows, int) and isinstance(tokens, int) and len(vocab) == tokens <= rows):
        return
    else:
        cause = f"{padded}_unpadded must be the number of tokens, {len(vocab):,}, and {padded} at least that"
    yield Problem(f"{cause}, so llama.cpp cannot load the model.", _RESIZE, key=padded)


@rule("F002", "error", always=True)
def tensors_cut(subject: Subject) -> Iterator[Problem]:
    """The tensor data ends early, or a shard is missing.

    The header is whole, so the file tokenizes, but llama.cpp cannot load the model.
    """
    shards, count = subject.vocab.shards, position(subject.vocab.fields)[1]
    for index, shard in enumerate(shards):
        if missing := missing_bytes(shard):
            name = f"Shard {index + 1}" if count > 1 else "The file"
            cause = f"{name} is cut short by {counted(missing, 'byte')} of tensor data, so llama.cpp cannot load it."
            yield Problem(cause, "The download is probably incomplete; fetch the file again.")
    if 0 < len(shards) < count:
        cause = f"Shard {len(shards) + 1} of {count} cannot be read, so llama.cpp cannot load the model."
        yield Problem(cause, "Put all the shards in one folder, under the names that they came with.")


@rule("F003", "info", always=True)
def declared_size(subject: Subject) -> Iterator[Problem]:
    """`ARCHITECTURE.vocab_size` is not the number of tokens.

    llama.cpp counts the tokens, but other programs size the embedding by the key.
    """
    key, size = f"{subject.architecture}.vocab_size", len(subject.vocab)
    declared = subject.vocab.metadata.get(key)
    if size and isinstance(declared, int) and declared != size and subject.architecture not in PADDED_ARCHITECTURES:
        cause = f"{printable(key)} is {declared:,}, but llama.cpp goes by the number of tokens, which is {size:,}."
        yield Problem(cause, "Run `ggufvocab verify` against the source to see if tokens were lost.", key=key)


@rule("F004", "info", always=True)
def foreign_byte_order(subject: Subject) -> Iterator[Problem]:
    """The file's byte order is not this machine's.

    llama.cpp reads only the byte order of the machine that it runs on.
    """
    order = "big" if any(shard.byte_order == ">" for shard in subject.vocab.shards) else "little"
    if subject.vocab.shards and order != sys.byteorder:
        cause = f"The file is {order}-endian, so llama.cpp refuses it on this machine."
        yield Problem(cause, "To run it here, convert it with `gguf-convert-endian`.")
