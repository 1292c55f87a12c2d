"""Reads a GGUF header. Every length is bounded before it is used, and tensor data is never touched."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Mapping
from typing import Any, Literal, NoReturn

import numpy as np

from ggufvocab.base import limits
from ggufvocab.base.messages import printable
from ggufvocab.container import scan
from ggufvocab.container.journal import MARK_START
from ggufvocab.container.sniff import SNIFFED_BYTES, explain_other_format
from ggufvocab.container.source import ByteSource
from ggufvocab.errors import DamagedFileError, LimitError, TruncatedFileError, WrongFormatError
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.strings import Strings, as_text
from ggufvocab.vocab import Shard, Tensor

MAGIC = b"GGUF"
ALIGNMENT_KEY = "general.alignment"
FETCH_AGAIN = "The download is probably incomplete; fetch the file again."


def alignment_of(fields: Mapping[str, Field]) -> int | None:
    """What tensor data is aligned to, or None if the stored value is no positive integer."""
    found = fields.get(ALIGNMENT_KEY, Field(ValueType.UINT32, 32))
    return int(found.value) if found.type.is_integer and found.value > 0 else None


def read_header(source: ByteSource) -> tuple[dict[str, Field], Shard]:
    return _Reader(source).header()


class _Reader:
    def __init__(self, source: ByteSource) -> None:
        self.source = source
        self.name = source.name
        self.buffer: bytes | bytearray | mmap.mmap = b""
        self.at = 0
        self.order: Literal["<", ">"] = "<"
        self.part = "the header"
        self.nested_arrays = 0

    def header(self) -> tuple[dict[str, Field], Shard]:
        self.magic()
        version = self.version()
        tensor_count = self.count("tensors", limits.MAX_TENSORS)
        fields: dict[str, Field] = {}
        key_count = self.count("keys", limits.MAX_KEYS)
        for index in range(key_count):
            self.part = f"key {index + 1:,} of {key_count:,}"
            key = self.text(limits.MAX_KEY_BYTES)
            if not key:
                self.damaged("the name is empty, as in a file whose end is still zeros")
            self.part = printable(key[:100])
            if key in fields:
                self.damaged("the key appears twice")
            fields[key] = self.field(self.value_type(), 1)
        tensors = tuple(self.tensor(index, tensor_count) for index in range(tensor_count))
        alignment = alignment_of(fields)
        if alignment is None:
            self.part = ALIGNMENT_KEY
            self.damaged("the value is not a positive integer")
        source, data_offset = self.source, self.at + -self.at % alignment
        shard = Shard(source.location, source.size, version, self.order, self.at, data_offset, tensors, source.stamp)
        return fields, shard

    def magic(self) -> None:
        if not self.source.size:
            raise TruncatedFileError(f"{self.name} is empty.\n{FETCH_AGAIN}")
        start = self.take(min(self.source.size, SNIFFED_BYTES))
        if not MAGIC.startswith(start[: len(MAGIC)]):
            raise WrongFormatError(explain_other_format(self.name, start))
        self.at = len(MAGIC)

    def version(self) -> int:
        stored = self.take(4)
        if stored.startswith(MARK_START):
            raise DamagedFileError(
                f"An edit of {self.name} was cut short, and the journal with its old header cannot be used.\n"
                "Put the journal beside the file, as NAME.gguf.journal, and run this as the user who owns the journal. "
                "If it is lost, fetch the model again."
            )
        # No flag gives the byte order: a version whose low half is zero was written the other way round.
        self.order = ">" if stored[:2] == b"\0\0" else "<"
        version: int = struct.unpack(self.order + "I", stored)[0]
        if version not in (2, 3):
            step = "Convert the model again" if version < 2 else "Update ggufvocab, or fetch the file again"
            raise WrongFormatError(f"{self.name} is GGUF version {version}; only 2 and 3 can be read.\n{step}.")
        return version

    def tensor(self, index: int, count: int) -> Tensor:
        self.part = f"the description of tensor {index + 1:,} of {count:,}"
        name, rank = self.text(limits.MAX_KEY_BYTES), self.number("I")
        if not name or rank > 4:
            self.damaged(f"it has {rank:,} dimensions" if name else "it has no name")
        return Tensor(name, tuple(self.number("Q") for _ in range(rank)), self.number("I"), self.number("Q"))

    def field(self, kind: ValueType, depth: int) -> Field:
        if kind is ValueType.STRING:
            return Field(kind, self.text(limits.MAX_HEADER_BYTES))
        if kind is not ValueType.ARRAY:
            return Field(kind, self.numbers(kind, 1).item())
        item_type = self.value_type()
        count = self.count("items", limits.MAX_ARRAY_ITEMS)
        if item_type is ValueType.STRING:
            return Field(kind, self.strings(count), item_type)
        if item_type is not ValueType.ARRAY:
            return Field(kind, self.numbers(item_type, count), item_type)
        self.nested_arrays += count
        self.bound(depth + 1, "levels of nesting", limits.MAX_NESTING)
        self.bound(self.nested_arrays, "nested arrays", limits.MAX_NESTED_ARRAYS)
        return Field(kind, tuple(self.field(item_type, depth + 1) for _ in range(count)), item_type)

    def numbers(self, kind: ValueType, count: int) -> np.ndarray[Any, Any]:
        stored = np.dtype(np.uint8) if kind is ValueType.BOOL else kind.dtype.newbyteorder(self.order)
        values = np.frombuffer(self.take(count * stored.itemsize), stored).astype(kind.dtype, copy=False)
        values.flags.writeable = False
        return values

    def strings(self, count: int) -> Strings:
        key, start, done = self.part, self.at, 0
        are_tokens = key == KEYS["tokens"].name
        # Sized by what the file could hold, so that a false count allocates nothing.
        offsets = np.zeros(min(count, (self.source.size - start) // 8) + 1, np.int64)
        while (done := scan.measure(self.buffer, start, offsets, done, self.order == ">")) < count:
            self.part = f"{key} ({'token' if are_tokens else 'item'} {done + 1:,} of {count:,})"
            self.at = start + 8 * done + int(offsets[done])
            self.need(self.count("bytes", limits.MAX_TOKEN_BYTES if are_tokens else limits.MAX_HEADER_BYTES))
        self.part, self.at = key, start + 8 * count + int(offsets[-1])
        self.need(0)
        if are_tokens:
            self.bound(int(np.diff(offsets).max(initial=0)), "bytes in one token", limits.MAX_TOKEN_BYTES)
        return Strings(scan.gather(self.buffer, start, offsets), offsets)

    def value_type(self) -> ValueType:
        code = self.number("I")
        if code > max(ValueType):
            self.damaged(f"{code:,} is not a value type")
        return ValueType(code)

    def text(self, limit: int) -> str:
        return as_text(self.take(self.count("bytes", limit)))

    def count(self, what: str, limit: int) -> int:
        count = self.number("Q")
        self.bound(count, what, limit)
        return count

    def number(self, form: str) -> int:
        return int(struct.unpack(self.order + form, self.take(struct.calcsize("<" + form)))[0])

    def take(self, size: int) -> bytes:
        self.need(size)
        self.at += size
        return bytes(self.buffer[self.at - size : self.at])

    def need(self, size: int) -> None:
        end = self.at + size
        self.bound(end, "bytes of header", limits.MAX_HEADER_BYTES)
        if len(self.buffer) < end <= self.source.size:
            self.buffer = self.source.prefix(end)
        if end > len(self.buffer):
            raise TruncatedFileError(
                f"{self.name} ends at byte {self.source.size:,}, inside {self.part}.\n{FETCH_AGAIN}"
            )

    def bound(self, value: int, what: str, limit: int) -> None:
        if value > limit:
            raise LimitError(
                f"{self.name} claims {value:,} {what} in {self.part}; the limit is {limit:,}.\n"
                "No real model comes near it, so the file is probably corrupt; fetch or convert it again."
            )

    def damaged(self, cause: str) -> NoReturn:
        raise DamagedFileError(
            f"{self.name} is damaged near byte {self.at:,}, in {self.part}: {cause}.\n"
            "The download may be incomplete or corrupt; fetch or convert the file again."
        )
