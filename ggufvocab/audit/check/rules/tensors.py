"""Rules on the file around the vocabulary."""

import sys
from collections.abc import Iterator

from ggufvocab import limits
from ggufvocab.additions import padding_ids
from ggufvocab.audit.check.rules.base import Problem, rule
from ggufvocab.audit.check.rules.repairs import resizing
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.container.shards import position
from ggufvocab.container.tensors import missing_bytes
from ggufvocab.escape import printable
from ggufvocab.fields import KEYS


@rule("F001", "error", always=True)
def embedding_size(subject: Subject) -> Iterator[Problem]:
    """The number of tokens is not the number of embedding rows.

    llama.cpp tokenizes, but cannot load the model. Removing surplus padding is safe. Removing other tokens, or adding
    padding where real tokens may have been lost, is a guess.
    """
    vocab, rows = subject.vocab, subject.vocab.embedding_rows
    if rows is None or rows == len(vocab) or not len(vocab):
        return
    cause = (
        f"There are {len(vocab):,} tokens for {rows:,} rows of token_embd.weight, so llama.cpp cannot load the model."
    )
    key, surplus = KEYS["tokens"].name, range(rows, len(vocab))
    if not surplus:
        repair = resizing(rows) if rows <= min(2 * len(vocab), limits.MAX_ARRAY_ITEMS) else None
        yield Problem(cause, "Add padding, or the lost tokens with `ggufvocab fix --from REF`.", repair, key=key)
    elif not rows or any(token in surplus for token in vocab.special_ids.values()):
        yield Problem(cause, "Resize the model's embedding and convert it again.", ids=surplus, key=key)
    else:
        safe = set(padding_ids(vocab)).issuperset(surplus)
        yield Problem(cause, f"Remove {subject.name(surplus)}.", resizing(rows), safe, surplus, key)


@rule("F002", "error", always=True)
def tensors_cut(subject: Subject) -> Iterator[Problem]:
    """The tensor data ends early, or a shard is missing.

    The header is whole, so the file tokenizes, but llama.cpp cannot load the model.
    """
    shards, count = subject.vocab.shards, position(subject.vocab.fields)[1]
    for index, shard in enumerate(shards):
        if missing := missing_bytes(shard):
            name = f"Shard {index + 1}" if count > 1 else "The file"
            cause = f"{name} is cut short by {missing:,} bytes of tensor data, so llama.cpp cannot load it."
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
    if size and isinstance(declared, int) and declared != size:
        cause = f"{printable(key)} is {declared:,}, but there are {size:,} tokens; llama.cpp goes by the tokens."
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
