"""Counts the tokens of a text that comes in parts, exactly as if it had been encoded whole.

A text is cut only where `engine.partition` proves that no id changes. Where it has no such place, or the tokenizer
allows none, as when a Unigram's running sum decides its ties, the text is kept and encoded at once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ggufvocab.engine.partition import can_cut, places_in
from ggufvocab.tokenizer import Tokenizer

_BLOCK_BYTES = 1 << 21


class Counts(NamedTuple):
    tokens: int = 0
    bytes: int = 0
    unknown: int = 0
    byte_fallback: int = 0


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


class Counter:
    """Counts one text for one tokenizer: `add` each of its `blocks` in order, then `finish`."""

    def __init__(self, tokenizer: Tokenizer, *, add_special: bool | None, parse_special: bool | None) -> None:
        self._tokenizer = tokenizer
        self._options = {"add_special": add_special, "parse_special": parse_special}
        self._is_byte = np.zeros(len(tokenizer), np.bool_)
        if not tokenizer.loaded.byte_level:
            self._is_byte[[token for token in tokenizer.recipe.model.byte_ids or () if token >= 0]] = True
        self._start_text()

    def add(self, block: bytes) -> None:
        # The proof takes time, so a text of one block never asks for it.
        if self._waiting and self._can_cut:
            self._count_waiting()
        self._waiting.append(block)

    def finish(self) -> Counts:
        """Returns the text's counts, and makes ready for another text."""
        self._count_waiting()
        counts = self._counts
        self._start_text()
        return counts

    @cached_property
    def _can_cut(self) -> bool:
        return can_cut(self._tokenizer.recipe)

    def _start_text(self) -> None:
        self._counts, self._letter_before = Counts(), b""
        self._waiting: list[bytes] = []

    def _count_waiting(self) -> None:
        # After the letter before it, a block is not taken for the start of a text. What that letter gives alone is
        # taken off again, and with it whatever goes round a text, such as BOS.
        text = b"".join([self._letter_before, *self._waiting])
        self._waiting.clear()
        added = self._counts_of(text)
        if self._letter_before:
            added = Counts(*np.subtract(added, self._counts_of(self._letter_before)).tolist())
        self._counts, self._letter_before = total([self._counts, added]), text[-1:]

    def _counts_of(self, text: bytes) -> Counts:
        ids = self._tokenizer.encode(text, **self._options)
        unknown = ids == self._tokenizer.recipe.model.unknown_id
        return Counts(len(ids), len(text), int(unknown.sum()), int(self._is_byte[ids].sum()))


def count_text(counters: Sequence[Counter], parts: Iterable[bytes]) -> list[Counts]:
    """Returns each counter's counts of the text. It is read once for all of them, so it can come from a pipe."""
    for block in blocks(parts):
        for counter in counters:
            counter.add(block)
    return [counter.finish() for counter in counters]


def blocks(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the text in one or more blocks, cut at the places that `engine.partition` finds."""
    pending, wanted = bytearray(), 2 * _BLOCK_BYTES
    for part in parts:
        pending += part
        if len(pending) >= wanted:
            text = bytes(pending)
            cuts = [0, *places_in(text, _BLOCK_BYTES)]
            yield from (text[start:end] for start, end in pairwise(cuts))
            del pending[: cuts[-1]]
            # Doubling keeps the search linear in a text that has no place.
            wanted = 2 * max(len(pending), _BLOCK_BYTES)
    yield bytes(pending)
