"""Rules on the file around the vocabulary: its tensors, its layout, and what llama.cpp needs of every model."""

import math
import sys
from collections.abc import Iterator
from difflib import get_close_matches

from ggufvocab.audit.check.rule import removing, resizing, rule, setting, storing
from ggufvocab.audit.check.rules.builds import too_new
from ggufvocab.audit.check.subject import Subject
from ggufvocab.base import limits
from ggufvocab.base.messages import counted, first_few, printable, quoted
from ggufvocab.container import ollama
from ggufvocab.container.header import ALIGNMENT_KEY, alignment_of
from ggufvocab.container.shards import SPLIT_KEYS, has_unfinished_edit, position
from ggufvocab.container.tensors import EMBEDDING, PADDED_ARCHITECTURES, misfits, missing_bytes, rows_of, size_of
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.strings import as_bytes
from ggufvocab.upstream import newest
from ggufvocab.vocab import Tensor, padding_ids

_REFUSED = "llama.cpp refuses the file, since"
_UNLOADABLE = "llama.cpp cannot load the model, since"
_RESIZE = "Resize the model's embedding and output layer, and convert it again."


@rule("F001", "error", always=True)
def embedding_size(subject: Subject) -> Iterator[Diagnostic]:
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
    cause = f"{_UNLOADABLE} there are {counted(len(vocab), 'token')} for {counted(rows, 'row')} of {wrong[0].name}."
    key, surplus = KEYS["tokens"].name, range(rows, len(vocab))
    if misfits(vocab, tokens=rows):  # the tensors disagree with each other, so no count of tokens would do
        yield Diagnostic(cause, _RESIZE, key=key)
    elif not surplus:
        repair = resizing(rows) if rows <= min(2 * len(vocab), limits.MAX_ARRAY_ITEMS) else None
        yield Diagnostic(cause, "Add padding, or the lost tokens with `ggufvocab fix --from REF`.", repair, key=key)
    elif not rows or any(token in surplus for token in vocab.special_ids.values()):
        yield Diagnostic(cause, _RESIZE, ids=surplus, key=key)
    else:
        safe = set(padding_ids(vocab)).issuperset(surplus)
        yield Diagnostic(cause, f"Remove {subject.name(surplus)}.", resizing(rows), safe, surplus, key)


def _against_declared_sizes(subject: Subject, wrong: list[Tensor]) -> Iterator[Diagnostic]:
    vocab, padded = subject.vocab, f"{subject.architecture}.vocab_size"
    rows, tokens = vocab.metadata.get(padded), vocab.metadata.get(f"{padded}_unpadded")
    if wrong:
        cause = f"{wrong[0].name} has {counted(rows_of(wrong[0]), 'row')}, which is not the number in {padded}"
    elif not vocab.tensors or (isinstance(rows, int) and isinstance(tokens, int) and len(vocab) == tokens <= rows):
        return
    else:
        cause = f"{padded}_unpadded must be the number of tokens, {len(vocab):,}, and {padded} at least that"
    yield Diagnostic(f"{_UNLOADABLE} {cause}.", _RESIZE, key=padded)


@rule("F002", "error", always=True)
def tensors_cut(subject: Subject) -> Iterator[Diagnostic]:
    """The tensor data ends early, a shard is missing, or an edit was cut short.

    The header is whole, so the file tokenizes, but llama.cpp cannot load the model.
    """
    shards, count = subject.vocab.shards, position(subject.vocab.fields)[1]
    for index, shard in enumerate(shards):
        if missing := missing_bytes(shard):
            name = f"shard {index + 1}" if count > 1 else "the file"
            cause = f"{_UNLOADABLE} {name} is cut short by {counted(missing, 'byte')} of tensor data."
            yield Diagnostic(cause, "The download is probably incomplete; fetch the file again.")
    if shards and has_unfinished_edit(shards[0]):
        cause = f"{_UNLOADABLE} an edit of the file was cut short."
        yield Diagnostic(cause, "Undo that edit with `ggufvocab edit MODEL --in-place`.")
    if 0 < len(shards) < count:
        cause = f"{_UNLOADABLE} shard {len(shards) + 1} of {count} cannot be read."
        yield Diagnostic(cause, "Put all the shards in one folder, under the names that they came with.")


@rule("F003", "info", always=True)
def declared_size(subject: Subject) -> Iterator[Diagnostic]:
    """`ARCHITECTURE.vocab_size` is not the number of tokens.

    llama.cpp counts the tokens, but other programs size the embedding by the key.
    """
    key, size = f"{subject.architecture}.vocab_size", len(subject.vocab)
    declared = subject.vocab.metadata.get(key)
    if size and isinstance(declared, int) and declared != size and subject.architecture not in PADDED_ARCHITECTURES:
        cause = f"{printable(key)} is {declared:,}, but llama.cpp goes by the number of tokens, which is {size:,}."
        yield Diagnostic(cause, "Run `ggufvocab verify` against the source to see if tokens were lost.", key=key)


@rule("F004", "info", always=True)
def foreign_byte_order(subject: Subject) -> Iterator[Diagnostic]:
    """The file's byte order is not this machine's.

    llama.cpp reads only the byte order of the machine that it runs on.
    """
    order = "big" if any(shard.byte_order == ">" for shard in subject.vocab.shards) else "little"
    if subject.vocab.shards and order != sys.byteorder:
        cause = f"llama.cpp refuses the file on this machine, since it is {order}-endian."
        yield Diagnostic(cause, "To run it here, convert it with `gguf-convert-endian`.")


_FETCH_AGAIN = "Fetch the file again, or convert the model again."
_LONGEST_NAME = 63


@rule("F005", "error", always=True)
def tensor_type(subject: Subject) -> Iterator[Diagnostic]:
    """A tensor has a type that llama.cpp has removed, or does not know.

    llama.cpp refuses the file. An unknown type is a warning, since a newer build or a fork may have it.
    """
    release = subject.loaded.runtime.upstream
    kinds = {tensor.type for tensor in subject.vocab.tensors.values()} - release.tensor_types.keys()
    if removed := sorted(kinds.intersection(release.removed_tensor_types)):
        shown = first_few(removed, lambda kind: f"{kind} ({release.removed_tensor_types[kind]})")
        cause = f"{_REFUSED} it has removed tensor type {shown}."
        yield Diagnostic(cause, "Quantize the model again, for example to Q4_0 or IQ4_NL.")
    if unknown := sorted(kinds.difference(removed)):
        cause = f"{_REFUSED} release {release.name} does not know tensor type {first_few(unknown, str)}."
        yield too_new(cause, None, unknown[-1], newest().tensor_types)


@rule("F006", "error", always=True)
def bad_alignment(subject: Subject) -> Iterator[Diagnostic]:
    """`general.alignment` is not a power of two stored as uint32, or leaves the tensors misaligned in memory.

    llama.cpp refuses the file, or aborts as it maps the tensors. The repair is safe where only the type is wrong, or
    there are no tensors.
    """
    for index, (shard, fields) in enumerate(zip(subject.vocab.shards, subject.shard_fields, strict=True)):
        stored, alignment = fields.get(ALIGNMENT_KEY), alignment_of(fields)
        if stored is None or alignment is None:
            continue
        name = f"{ALIGNMENT_KEY} of shard {index + 1}" if index else ALIGNMENT_KEY
        advice, repair = _FETCH_AGAIN, None
        if alignment.bit_count() != 1 or alignment >> 32:
            cause = f"{_REFUSED} {name} is {alignment:,} and not a power of two that fits uint32."
            if not subject.vocab.tensors and not index:
                advice, repair = "Remove the key.", storing(ALIGNMENT_KEY, None)
        elif stored.type is not ValueType.UINT32:
            cause = f"{_REFUSED} {name} is stored as {stored.type_name} and not as uint32."
            if not index:
                advice = "Store the same value as uint32."
                repair = storing(ALIGNMENT_KEY, Field(ValueType.UINT32, alignment))
        elif shard.tensors and shard.data_offset % 32:
            cause = f"llama.cpp aborts, since {name} is {alignment}, so the tensors do not start at a multiple of 32."
        else:
            continue
        yield Diagnostic(cause, advice, repair, safe=True, key=ALIGNMENT_KEY)


@rule("F007", "error", always=True)
def tensor_layout(subject: Subject) -> Iterator[Diagnostic]:
    """A tensor's name, shape or place is not one that llama.cpp accepts.

    Names must be unique across the shards and at most 63 bytes long. A row must be a whole number of its type's
    blocks. Each tensor must start where the one before it ends, after padding.
    """
    if fault := next(_layout_faults(subject), None):
        tensor, cause = fault
        yield Diagnostic(f"{_REFUSED} tensor {quoted(tensor.name)} {cause}.", _FETCH_AGAIN)


def _layout_faults(subject: Subject) -> Iterator[tuple[Tensor, str]]:
    names, blocks = set(), subject.loaded.runtime.upstream.tensor_types
    for shard, fields in zip(subject.vocab.shards, subject.shard_fields, strict=True):
        alignment = alignment_of(fields) or 1
        offset: int | None = 0
        for tensor in shard.tensors:
            name, row, block = tensor.name.partition("\0")[0], (*tensor.shape, 1)[0], blocks.get(tensor.type)
            if len(as_bytes(tensor.name)) > _LONGEST_NAME:
                yield tensor, f"has a name of over {_LONGEST_NAME} bytes"
            if name in names:
                yield tensor, "appears twice"
            if max(math.prod(tensor.shape), *tensor.shape, 0) >> 63:
                yield tensor, "is too large to count"
            if block and row % block.items:
                yield tensor, f"has rows of {counted(row, 'item')}, and its type needs a multiple of {block.items}"
            if offset not in (None, tensor.offset):
                yield tensor, f"starts at byte {tensor.offset:,} of the data and not at {offset:,}"
            names.add(name)
            offset = tensor.offset + size_of(tensor) + -size_of(tensor) % alignment if block else None


@rule("F008", "error", always=True)
def split_keys(subject: Subject) -> Iterator[Diagnostic]:
    """The keys that tie a model's shards together have the wrong type, or the wrong count of tensors.

    llama.cpp refuses the model. The repair is safe where only a type in the first shard is wrong.
    """
    vocab, count = subject.vocab, position(subject.vocab.fields)[1]
    number, shards, tensors = SPLIT_KEYS
    wanted = {number: ValueType.UINT16, shards: ValueType.UINT16, tensors: ValueType.INT32}
    advice = "Split the model again with llama-gguf-split."
    for index, fields in enumerate(subject.shard_fields):
        for key in (number,) if index else SPLIT_KEYS if count > 1 else fields.keys() & {shards}:
            stored, kind = fields.get(key), wanted[key]
            if stored and stored.type is kind:
                continue
            fault = f"stored as {stored.type_name} and not as {kind.name.lower()}" if stored else "missing"
            cause = f"{_UNLOADABLE} {key} of shard {index + 1} is {fault}."
            if stored and not index and stored.type.is_integer and 0 <= stored.value < 1 << 16:
                repair = storing(key, Field(kind, stored.value))
                yield Diagnostic(cause, f"Store the same value as {kind.name.lower()}.", repair, safe=True, key=key)
            else:
                yield Diagnostic(cause, advice, key=key)
    declared, found = vocab.metadata.get(tensors), sum(len(shard.tensors) for shard in vocab.shards)
    if 1 < count == len(vocab.shards) and isinstance(declared, int) and declared != found:
        cause = f"{_UNLOADABLE} {tensors} is {declared:,}, and the shards hold {counted(found, 'tensor')}."
        yield Diagnostic(cause, f"Fetch all the shards from one place. {advice}", key=tensors)


@rule("F009", "error", always=True)
def nested_array(subject: Subject) -> Iterator[Diagnostic]:
    """A key holds an array of arrays.

    GGUF allows that, but llama.cpp refuses the file. The repair removes the key, which is a guess: another program may
    read it.
    """
    for index, fields in enumerate(subject.shard_fields):
        if keys := [key for key, stored in fields.items() if stored.item_type is ValueType.ARRAY]:
            in_shard = f" of shard {index + 1}" if index else ""
            cause = f"{_REFUSED} there is an array of arrays in {first_few(keys, quoted)}{in_shard}."
            if index:
                yield Diagnostic(cause, _FETCH_AGAIN, key=keys[0])
            else:
                yield Diagnostic(cause, "Remove what llama.cpp cannot read.", removing(keys), key=keys[0])


_CONVERT_AGAIN = "Convert the model again."

# The keys under an architecture's name that llama.cpp reads for all of them.
_REQUIRED = ("context_length", "embedding_length", "block_count")
_BY_LAYER = ("feed_forward_length", "attention.head_count", "attention.head_count_kv", "expert_used_count")
_COUNTS = (
    *("embedding_length_out", "pooling_type", "nextn_predict_layers", "expert_count", "expert_group_count"),
    *("expert_group_used_count", "rope.scaling.original_context_length", *_REQUIRED, *_BY_LAYER),
)
_TYPES = {
    **dict.fromkeys(_COUNTS, ValueType.UINT32),
    **dict.fromkeys(("rope.freq_base", "rope.scaling.factor", "rope.scaling.attn_factor"), ValueType.FLOAT32),
    **dict.fromkeys(("attention.causal", "rope.scaling.finetuned"), ValueType.BOOL),
    "rope.scaling.type": ValueType.STRING,
}
_TYPES_WITH_HEADS = dict.fromkeys(
    ("attention.key_length", "attention.value_length", "rope.dimension_count"), ValueType.UINT32
)
_MOST_LAYERS = 512
_WITH_SEGMENTS = ("bert", "jina-bert-v2", "jina-bert-v3", "nomic-bert", "nomic-bert-moe")


@rule("F010", "error", always=True)
def unknown_architecture(subject: Subject) -> Iterator[Diagnostic]:
    """`general.architecture` is missing, or is not one that llama.cpp knows.

    llama.cpp refuses the file, even for its vocabulary alone. An unknown name is a warning, since a newer build may
    know it.
    """
    key, name, release = KEYS["architecture"].name, subject.vocab.get("architecture"), subject.loaded.runtime.upstream
    if not subject.vocab.shards:  # writing a bare tokenizer gives it one
        return
    if key not in subject.vocab.fields:
        yield Diagnostic(f"{_REFUSED} {key} is missing.", _CONVERT_AGAIN, key=key)
    elif name is not None and name not in release.architectures and name not in ollama.ARCHITECTURES:
        near = get_close_matches(name.lower()[:100], release.architectures, n=1)
        cause = f"{_REFUSED} {key} is {quoted(name)}, which release {release.name} does not know as a model."
        cause += f" The nearest known name is {quoted(near[0])}." if near else ""
        yield too_new(cause, key, name, newest().architectures)


@rule("F011", "error", always=True)
def model_keys(subject: Subject) -> Iterator[Diagnostic]:
    """A key that llama.cpp reads for every architecture is missing, has the wrong type, or contradicts a tensor.

    Examples are `ARCHITECTURE.context_length` and BERT's `token_type_count`. llama.cpp tokenizes, but cannot load the
    model. Only a file with layers is judged. The repair is safe where the file holds the right value.
    """
    vocab, architecture = subject.vocab, subject.architecture
    # Ollama mends such keys in its own models as it loads them.
    if architecture not in subject.loaded.runtime.upstream.architectures or is_in_ollama(vocab.source):
        return
    if not any("blk.0." in name for name in vocab.tensors):
        return
    layers = vocab.metadata.get(f"{architecture}.block_count")
    has_heads = f"{architecture}.attention.head_count" in vocab.fields
    for name, kind in (_TYPES | _TYPES_WITH_HEADS if has_heads else _TYPES).items():
        key = f"{architecture}.{name}"
        if (stored := vocab.fields.get(key)) is None:
            if name in _REQUIRED:
                yield Diagnostic(f"{_UNLOADABLE} {key} is missing.", _CONVERT_AGAIN, key=key)
        elif name in _BY_LAYER and stored.item_type in (ValueType.INT32, ValueType.UINT32, ValueType.BOOL):
            if isinstance(layers, int) and len(stored.value) != layers:
                cause = (
                    f"{_UNLOADABLE} the length of {key} is {len(stored.value):,} and the count of layers {layers:,}."
                )
                yield Diagnostic(cause, _CONVERT_AGAIN, key=key)
        elif stored.type is not kind:
            cause = f"{_UNLOADABLE} {key} is stored as {stored.type_name} and not as {kind.name.lower()}."
            if same := _as_type(stored, kind):
                yield Diagnostic(
                    cause, f"Store the same value as {kind.name.lower()}.", storing(key, same), True, key=key
                )
            else:
                yield Diagnostic(cause, _CONVERT_AGAIN, key=key)
        elif name == "block_count" and not 0 < stored.value <= _MOST_LAYERS:
            yield Diagnostic(
                f"{_UNLOADABLE} {key} is {layers:,}, not from 1 to {_MOST_LAYERS}.", _CONVERT_AGAIN, key=key
            )
    yield from _against_tensors(subject)


def _as_type(stored: Field, kind: ValueType) -> Field | None:
    if kind is ValueType.STRING or not isinstance(stored.value, int | float) or not 0 <= stored.value < 1 << 32:
        return None
    value = kind.dtype.type(stored.value).item()
    return Field(kind, value) if value == stored.value else None


def _against_tensors(subject: Subject) -> Iterator[Diagnostic]:
    vocab, architecture = subject.vocab, subject.architecture
    key = f"{architecture}.{'features' if architecture == 'wavtokenizer-dec' else 'embedding'}_length"
    width, embedding = vocab.metadata.get(key), vocab.tensors.get(EMBEDDING)
    if embedding is None:
        whole = position(vocab.fields)[1] == len(vocab.shards)
        if whole and architecture not in ("codeshell", "dflash", "eagle3"):
            yield Diagnostic(f"{_UNLOADABLE} there is no tensor {EMBEDDING}.", _CONVERT_AGAIN)
    elif isinstance(width, int) and (*embedding.shape, 1, 1, 1, 1)[:4] != (width, rows_of(embedding), 1, 1):
        cause = f"{_UNLOADABLE} {key} is {width:,}, but {EMBEDDING} has the shape {list(embedding.shape)}."
        yield Diagnostic(cause, _CONVERT_AGAIN, key=key)
    if architecture in _WITH_SEGMENTS:
        key, count = KEYS["token_type_count"].name, vocab.get("token_type_count")
        segments = vocab.tensors.get("token_types.weight")
        start = f"{key} is {'missing' if count is None else count}"
        if segments and count != (rows := rows_of(segments)) and rows < 1 << 32:
            cause = f"{_UNLOADABLE} {start}, but {segments.name} is for {rows:,}."
            yield Diagnostic(cause, f"Set it to {rows:,}.", setting(token_type_count=rows), safe=True, key=key)
        elif not count:
            yield Diagnostic(f"{_UNLOADABLE} {start}.", "Set it to 1.", setting(token_type_count=1), key=key)
