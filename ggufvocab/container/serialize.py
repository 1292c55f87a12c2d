"""A header as bytes."""

import struct
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from ggufvocab.container.header import MAGIC
from ggufvocab.fields import Field, ValueType
from ggufvocab.strings import Strings, as_bytes
from ggufvocab.vocab import Tensor

ByteOrder = Literal["<", ">"]


def header_bytes(
    fields: Mapping[str, Field], tensors: Sequence[Tensor] = (), *, version: int = 3, order: ByteOrder = "<"
) -> bytes:
    """Returns a header up to its padding: the inverse of `read_header`.

    gguf's writer would not do here: it skips empty values, guesses item types, and cannot hold invalid UTF-8.
    """
    parts = [MAGIC, struct.pack(order + "IQQ", version, len(tensors), len(fields))]
    for key, found in fields.items():
        parts += _text(key, order), struct.pack(order + "I", found.type), _value(found, order)
    for name, shape, kind, offset in tensors:
        parts += _text(name, order), struct.pack(f"{order}I{len(shape)}QIQ", len(shape), *shape, kind, offset)
    return b"".join(parts)


def _value(found: Field, order: ByteOrder) -> bytes:
    if found.type is ValueType.STRING:
        return _text(found.value, order)
    if found.item_type is None:
        return np.asarray(found.value, found.type.dtype.newbyteorder(order)).tobytes()
    head = struct.pack(order + "IQ", found.item_type, len(found.value))
    if found.item_type is ValueType.STRING:
        return head + _strings(Strings.of(found.value), order)
    if found.item_type is ValueType.ARRAY:
        return head + b"".join(_value(item, order) for item in found.value)
    return head + _value(Field(found.item_type, found.value), order)


def _text(text: str | bytes, order: ByteOrder) -> bytes:
    data = as_bytes(text)
    return struct.pack(order + "Q", len(data)) + data


def _strings(strings: Strings, order: ByteOrder) -> bytes:
    runs = np.column_stack([np.full(len(strings), 8), strings.lengths]).ravel()
    is_length = np.repeat(np.tile([True, False], len(strings)), runs)
    out = np.empty(len(is_length), np.uint8)
    out[is_length] = strings.lengths.astype(order + "u8").view(np.uint8)
    out[~is_length] = np.frombuffer(strings.data, np.uint8)
    return out.tobytes()
