"""Counts the tokens of a text that comes in parts, in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BLOCK = 1 << 22
_CONTEXT = 1 << 12
_LAST_WORD_END = re.compile(rb"(?s).*[^ \t\r\n](?=[ \t\r\n])")


class Counts(NamedTuple):
    tokens: int = 0
    bytes: int = 0
    unknown: int = 0
    byte_fallback: int = 0


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


def blocks(parts: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """The text in one or more blocks that end where a word does, each after the last words of the block before."""
    context, pending, wanted = b"", bytearray(), _BLOCK
    for part in parts:
        pending += part
        if len(pending) >= wanted:
            if end := _last_word_end(pending, len(pending)):
                block = bytes(pending[:end])
                yield context, block
                context = block[_last_word_end(block, end - _CONTEXT) :]
                del pending[:end]
            wanted = 2 * len(pending) + _BLOCK
    yield context, bytes(pending)


def _last_word_end(text: bytes | bytearray, before: int) -> int:
    found = _LAST_WORD_END.match(text, 0, max(before, 0))
    return found.end() if found else 0


class Counter:
    def __init__(
        self, encode: Callable[[bytes], NDArray[np.int32]], unknown_id: int | None, is_byte: NDArray[np.bool_]
    ) -> None:
        self.encode, self.unknown_id, self.is_byte = encode, unknown_id, is_byte

    def added_by(self, context: bytes, block: bytes) -> Counts:
        """What `block` adds to the text before it. Whatever goes round a text, such as BOS, cancels out."""
        whole = self._counts(context + block)
        return Counts(*np.subtract(whole, self._counts(context)).tolist()) if context else whole

    def _counts(self, text: bytes) -> Counts:
        ids = self.encode(text)
        return Counts(len(ids), len(text), int((ids == self.unknown_id).sum()), int(self.is_byte[ids].sum()))
