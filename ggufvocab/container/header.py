"""Reads and writes a GGUF header, and says what a file is if it has none. Every length is bounded before use."""

from __future__ import annotations

import mmap
import re
import struct
from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal, NoReturn

import numpy as np

from ggufvocab.base import limits
from ggufvocab.base.messages import printable, quoted
from ggufvocab.container import scan
from ggufvocab.container.journal import MARK_START
from ggufvocab.errors import DamagedFileError, LimitError, TruncatedFileError, WrongFormatError
from ggufvocab.fields import KEYS, PREFIX, Field, ValueType
from ggufvocab.locations.local import HeaderSource
from ggufvocab.strings import Strings, as_bytes, as_text
from ggufvocab.vocab import Shard, Tensor

MAGIC = b"GGUF"
ALIGNMENT_KEY = "general.alignment"
FETCH_AGAIN = "The download is probably incomplete; fetch the file again."


def alignment_of(fields: Mapping[str, Field]) -> int | None:
    """What tensor data is aligned to, or None if the stored value is no positive integer."""
    found = fields.get(ALIGNMENT_KEY, Field(ValueType.UINT32, 32))
    return int(found.value) if found.type.is_integer and found.value > 0 else None


def read_header(source: HeaderSource) -> tuple[dict[str, Field], Shard]:
    return _Reader(source).header()


class _Reader:
    def __init__(self, source: HeaderSource) -> None:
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


SNIFFED_BYTES = 512

_UNPACK = "Unpack it, and give the .gguf file inside."
_CONVERT = "Make a GGUF of it with `ggufvocab convert`."
_CONVERT_TOKENIZER = "Give a GGUF of the model, or make one of its tokenizer with `ggufvocab convert`."
# The first match wins, so signatures that start at byte 0 come before looser ones.
_OTHER_FORMATS = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer",
        "Run `git lfs pull` in its repository, or download the file itself.",
    ),
    (rb"(\.\./)*(\.git)?/annex/objects/", "a git-annex pointer", "Run `git annex get` on it."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)",
        "a web page (HTML or XML)",
        "A server sent a login, error or preview page; sign in if need be, and fetch the file's download link.",
    ),
    (rb"PK\x03\x04.{26}[\w.-]+/data\.pkl|\x80\x02\x8a\x0a", "a PyTorch checkpoint", _CONVERT_TOKENIZER),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"MZqFpD|jartsr", "a llamafile", "Unzip it, and give the .gguf file inside."),
    (rb"algg", "a LoRA adapter in the old GGML format", "Give the GGUF of the model that it adapts."),
    (
        rb"lmgg|fmgg|tjgg",
        "a model in the old GGML format",
        "Fetch a GGUF of the model, or run llama.cpp's convert_llama_ggml_to_gguf.py.",
    ),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb".{4}\0{4}\{", "a safetensors file", _CONVERT_TOKENIZER),
    (rb"(\xef\xbb\xbf)?\s*\{\s*\"", "JSON", "If it is a tokenizer.json, make a GGUF of it with `ggufvocab convert`."),
    (rb"\x0a.\x0a.{2,40}\x15", "a SentencePiece model", _CONVERT),
    (rb"\0{16}", "zeros at its start", FETCH_AGAIN),
)


def explain_other_format(name: str, start: bytes) -> str:
    """The message for a file that starts with `start` instead of GGUF's magic."""
    for signature, kind, step in _OTHER_FORMATS:
        if re.match(signature, start, re.DOTALL):
            return f"{name} is {kind}, not a GGUF file.\n{step}"
    return f"{name} is not a GGUF file: it starts with {quoted(start[:12])}.\nGive the path of a .gguf file."


def companion(fields: Mapping[str, Field], architectures: Container[str] | None = None) -> tuple[str, str] | None:
    """For a GGUF that only goes with a model: what it is, and words for that model."""
    architecture, kind = _string(fields, "general.architecture"), _string(fields, "general.type")
    if kind == "adapter" or "adapter.type" in fields:
        return "a LoRA adapter", "the model that it adapts"
    if architecture == "clip" or kind in ("mmproj", "projector"):
        return "a multimodal projector (mmproj)", "the language model that it goes with"
    if architecture == "controlvector":
        return "a control vector", "the model that it steers"
    if kind == "imatrix":
        return "an importance matrix", "the model that it was measured on"
    is_foreign = architectures is not None and architecture is not None and architecture not in architectures
    return _other(architecture) if is_foreign and not any(key.startswith(PREFIX) for key in fields) else None


def explain_no_tokenizer(name: str, fields: Mapping[str, Field]) -> str:
    what, owner = companion(fields) or _other(_string(fields, "general.architecture"))
    return f"{name} holds no tokenizer: it is {what} with no tokenizer.ggml keys.\nGive the GGUF of {owner}."


def _other(architecture: str | None) -> tuple[str, str]:
    what = f"a GGUF of architecture {quoted(architecture)}" if architecture else "a GGUF"
    return what, "a language model or a text encoder"


def _string(fields: Mapping[str, Field], key: str) -> str | None:
    return str(fields[key].value) if key in fields and fields[key].type is ValueType.STRING else None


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
