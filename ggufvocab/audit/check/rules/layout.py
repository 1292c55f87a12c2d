"""Rules on what llama.cpp's GGUF reader refuses, before it looks at the model."""

import math
from collections import Counter
from collections.abc import Iterator

from ggufvocab.audit.check.rules.base import Problem, rule
from ggufvocab.audit.check.rules.repairs import removing, storing
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.container.header import ALIGNMENT_KEY, alignment_of
from ggufvocab.container.shards import SPLIT_KEYS, position
from ggufvocab.container.tensors import BLOCKS, REMOVED_TYPES, size_of
from ggufvocab.escape import quoted
from ggufvocab.fields import Field, ValueType
from ggufvocab.phrases import counted, first_few
from ggufvocab.strings import as_bytes
from ggufvocab.vocab import Tensor

_CONVERT_AGAIN = "Fetch the file again, or convert the model again."
_LONGEST_NAME = 63


@rule("F005", "error", always=True)
def tensor_type(subject: Subject) -> Iterator[Problem]:
    """A tensor has a type that llama.cpp has removed, or does not know.

    llama.cpp refuses the file. An unknown type is a warning, since a newer build or a fork may have it.
    """
    kinds = Counter(tensor.type for tensor in subject.vocab.tensors.values() if tensor.type not in BLOCKS)
    if removed := sorted(kinds.keys() & REMOVED_TYPES):
        shown = first_few(removed, lambda kind: f"{kind} ({REMOVED_TYPES[kind]})")
        cause = f"llama.cpp has removed tensor type {shown}, so it refuses the file."
        yield Problem(cause, "Quantize the model again, for example to Q4_0 or IQ4_NL.")
    if unknown := sorted(kinds.keys() - REMOVED_TYPES):
        cause = f"llama.cpp f5e6915 does not know tensor type {first_few(unknown, str)}, so it refuses the file."
        yield Problem(cause, "Use the build that wrote the file, or quantize the model again.", severity="warning")


@rule("F006", "error", always=True)
def bad_alignment(subject: Subject) -> Iterator[Problem]:
    """`general.alignment` is not a power of two stored as uint32, or leaves the tensors misaligned in memory.

    llama.cpp refuses the file, or aborts as it maps the tensors. The repair is safe where only the type is wrong, or
    there are no tensors.
    """
    for index, (shard, fields) in enumerate(zip(subject.vocab.shards, subject.shard_fields, strict=True)):
        stored, alignment = fields.get(ALIGNMENT_KEY), alignment_of(fields)
        if stored is None or alignment is None:
            continue
        start = f"{ALIGNMENT_KEY}{f' of shard {index + 1}' * bool(index)} is"
        step, repair = _CONVERT_AGAIN, None
        if alignment.bit_count() != 1 or alignment >> 32:
            cause = f"{start} {alignment:,} and not a power of two that fits uint32, so llama.cpp refuses the file."
            if not subject.vocab.tensors and not index:
                step, repair = "Remove the key.", storing(ALIGNMENT_KEY, None)
        elif stored.type is not ValueType.UINT32:
            cause = f"{start} stored as {stored.type_name} and not as uint32, so llama.cpp refuses the file."
            if not index:
                step = "Store the same value as uint32."
                repair = storing(ALIGNMENT_KEY, Field(ValueType.UINT32, alignment))
        elif shard.tensors and shard.data_offset % 32:
            cause = f"{start} {alignment}, so the tensors do not start at a multiple of 32, and llama.cpp aborts."
        else:
            continue
        yield Problem(cause, step, repair, safe=True, key=ALIGNMENT_KEY)


@rule("F007", "error", always=True)
def tensor_layout(subject: Subject) -> Iterator[Problem]:
    """A tensor's name, shape or place is not one that llama.cpp accepts.

    Names must be unique across the shards and at most 63 bytes long. A row must be a whole number of its type's
    blocks. Each tensor must start where the one before it ends, after padding.
    """
    if fault := next(_layout_faults(subject), None):
        tensor, cause = fault
        yield Problem(f"Tensor {quoted(tensor.name)} {cause}, so llama.cpp refuses the file.", _CONVERT_AGAIN)


def _layout_faults(subject: Subject) -> Iterator[tuple[Tensor, str]]:
    names = set()
    for shard, fields in zip(subject.vocab.shards, subject.shard_fields, strict=True):
        alignment = alignment_of(fields) or 1
        offset: int | None = 0
        for tensor in shard.tensors:
            name, row, block = tensor.name.partition("\0")[0], (*tensor.shape, 1)[0], BLOCKS.get(tensor.type)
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
def split_keys(subject: Subject) -> Iterator[Problem]:
    """The keys that tie a model's shards together have the wrong type, or the wrong count of tensors.

    llama.cpp refuses the model. The repair is safe where only a type in the first shard is wrong.
    """
    vocab, count = subject.vocab, position(subject.vocab.fields)[1]
    number, shards, tensors = SPLIT_KEYS
    wanted = {number: ValueType.UINT16, shards: ValueType.UINT16, tensors: ValueType.INT32}
    step = "Split the model again with llama-gguf-split."
    for index, fields in enumerate(subject.shard_fields):
        for key in (number,) if index else SPLIT_KEYS if count > 1 else fields.keys() & {shards}:
            stored, kind = fields.get(key), wanted[key]
            if stored and stored.type is kind:
                continue
            fault = f"stored as {stored.type_name} and not as {kind.name.lower()}" if stored else "missing"
            cause = f"{key} of shard {index + 1} is {fault}, so llama.cpp refuses the model."
            if stored and not index and stored.type.is_integer and 0 <= stored.value < 1 << 16:
                repair = storing(key, Field(kind, stored.value))
                yield Problem(cause, f"Store the same value as {kind.name.lower()}.", repair, safe=True, key=key)
            else:
                yield Problem(cause, step, key=key)
    declared, found = vocab.metadata.get(tensors), sum(len(shard.tensors) for shard in vocab.shards)
    if 1 < count == len(vocab.shards) and isinstance(declared, int) and declared != found:
        cause = f"{tensors} is {declared:,}, but the shards hold {counted(found, 'tensor')}, so llama.cpp refuses them."
        yield Problem(cause, f"Fetch all the shards from one place. {step}", key=tensors)


@rule("F009", "error", always=True)
def nested_array(subject: Subject) -> Iterator[Problem]:
    """A key holds an array of arrays.

    GGUF allows that, but llama.cpp refuses the file. The repair removes the key, which is a guess: another program may
    read it.
    """
    for index, fields in enumerate(subject.shard_fields):
        if keys := [key for key, stored in fields.items() if stored.item_type is ValueType.ARRAY]:
            where = first_few(keys, quoted) + f" of shard {index + 1}" * bool(index)
            cause = f"There is an array of arrays in {where}, so llama.cpp refuses the file."
            if index:
                yield Problem(cause, _CONVERT_AGAIN, key=keys[0])
            else:
                yield Problem(cause, "Remove what llama.cpp cannot read.", removing(keys), key=keys[0])
