"""Many byte strings in one block, so that a million tokens, or lines of text, cost no million objects."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.lookup import Lookup


def as_bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else bytes(text)


def as_text(data: bytes) -> str:
    """The inverse of `as_bytes`: invalid UTF-8 survives the round trip."""
    return data.decode("utf-8", "surrogateescape")


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


class Strings(Sequence[bytes]):
    def __init__(self, data: bytes, offsets: NDArray[np.int64]) -> None:
        offsets = np.ascontiguousarray(offsets, np.int64)
        # Compiled loops index `data` by these without looking.
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(data) or (offsets[1:] < offsets[:-1]).any():
            raise ValueError("offsets must rise from 0 to the length of the data")
        offsets.flags.writeable = False
        self.data = data
        self.offsets = offsets

    @classmethod
    def of(cls, items: Iterable[str | bytes]) -> Strings:
        if isinstance(items, Strings):
            return items
        encoded = [b"", *(item if type(item) is bytes else as_bytes(item) for item in items)]
        return cls(b"".join(encoded), np.fromiter(map(len, encoded), np.int64, len(encoded)).cumsum())

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> Strings:
        """As `of`, but several times as fast, since all are encoded in one call. A lone surrogate raises."""
        data = "".join(texts).encode()
        characters = np.append(np.flatnonzero(np.frombuffer(data, np.uint8) & 0xC0 != 0x80), len(data))
        return cls(data, np.append(0, characters[np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()]))

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.data, self.offsets)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.offsets)

    def starting_with(self, prefix: bytes) -> NDArray[np.bool_]:
        data, found = np.frombuffer(self.data + bytes(len(prefix)), np.uint8), self.lengths >= len(prefix)
        for at, byte in enumerate(prefix):
            found &= data[at:][self.offsets[:-1]] == byte
        return found

    def with_starts(self, dropped: NDArray[Any], prefix: bytes, prefixed: NDArray[np.bool_]) -> Strings:
        """Each string less its first `dropped` bytes, and with `prefix` before it where `prefixed` says so."""
        kept, starts = np.ones(len(self.data), bool), self.offsets[:-1]
        for at in range(int(dropped.max(initial=0))):
            kept[starts[dropped > at] + at] = False
        offsets = np.concatenate([[0], np.cumsum(self.lengths - dropped + len(prefix) * prefixed, dtype=np.int64)])
        data, old = np.empty(offsets[-1], np.uint8), np.ones(offsets[-1], bool)
        for at, byte in enumerate(prefix):
            data[offsets[:-1][prefixed] + at], old[offsets[:-1][prefixed] + at] = byte, False
        data[old] = np.frombuffer(self.data, np.uint8)[kept]
        return Strings(data.tobytes(), offsets)

    def with_items(self, items: Mapping[int, bytes]) -> Strings:
        """A copy with some strings replaced. The bytes between two of them are copied in one piece."""
        lengths, parts, copied = self.lengths, [], 0
        for index in sorted(items):
            parts += [self.data[self.offsets[copied] : self.offsets[index]], items[index]]
            lengths[index], copied = len(items[index]), index + 1
        data = b"".join([*parts, self.data[self.offsets[copied] :]])
        return Strings(data, np.concatenate([[0], np.cumsum(lengths)])) if items else self

    def same_as(self, other: Strings) -> NDArray[np.bool_]:
        """For each string, whether `other` has the same one at its index."""
        same, size = np.zeros(len(self), bool), min(len(self), len(other))
        same[:size] = self.lengths[:size] == other.lengths[:size]
        # With only the strings of equal length left, the bytes of the two line up.
        ours, theirs = (
            np.frombuffer(side.data, np.uint8, side.offsets[size])[np.repeat(same[:size], side.lengths[:size])]
            for side in (self, other)
        )
        same[np.searchsorted(np.cumsum(self.lengths * same), np.flatnonzero(ours != theirs), "right")] = False
        return same

    def find(self, item: str | bytes) -> int | None:
        """The index of the first string equal to `item`."""
        return self.lookup.find(as_bytes(item))

    def find_all(self, items: Strings) -> NDArray[np.int32]:
        """For each of `items`, the index of the first string equal to it, or -1."""
        return self.lookup.find_all(items.data, items.offsets)

    def matching(self, pattern: re.Pattern[bytes]) -> NDArray[np.bool_]:
        """For each string, whether a match starts within it. All of `data` is searched at once, so matches run on."""
        found, starts = np.zeros(len(self), bool), [match.start() for match in pattern.finditer(self.data)]
        found[np.searchsorted(self.offsets, starts, "right") - 1] = True
        return found

    def are_all_utf8(self) -> bool:
        """Whether each string is valid UTF-8, as it is if `data` is and no string starts inside a character."""
        first_bytes = np.frombuffer(self.data + b"\0", np.uint8)[self.offsets]
        return is_utf8(self.data) and not (first_bytes & 0xC0 == 0x80).any()

    def halves(self, separator: bytes) -> Strings:
        """The two parts of each merge in turn: ["a b", "c"] gives ["a", "b", "c", ""]. A first byte never separates."""
        data, starts, ends = np.frombuffer(self.data, np.uint8), self.offsets[:-1], self.offsets[1:]
        separators = np.append(np.flatnonzero(data == ord(separator)), len(data) + 1)
        cuts = np.minimum(separators[np.searchsorted(separators, starts + 1)], ends)
        removed = np.append(0, np.cumsum(cuts < ends))
        offsets = np.empty(2 * len(self) + 1, np.int64)
        offsets[::2], offsets[1::2] = self.offsets - removed, cuts - removed[:-1]
        return Strings(np.delete(data, cuts[cuts < ends]).tobytes(), offsets)

    def joined_in_pairs(self) -> Strings:
        """The first string with the second, the third with the fourth, and so on."""
        return Strings(self.data, self.offsets[::2])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @overload
    def __getitem__(self, index: SupportsIndex) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> list[bytes]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> bytes | list[bytes]:
        if isinstance(index, slice):
            return [self[at] for at in range(len(self))[index]]
        at = range(len(self.offsets) - 1)[operator.index(index)]
        return self.data[self.offsets.item(at) : self.offsets.item(at + 1)]

    def __iter__(self) -> Iterator[bytes]:
        data = self.data
        return (data[start:end] for start, end in pairwise(self.offsets.data))

    def __contains__(self, item: object) -> bool:
        return isinstance(item, str | bytes) and self.find(item) is not None

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Strings):
            return self.data == other.data and np.array_equal(self.offsets, other.offsets)
        return list(self) == list(other) if isinstance(other, list | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"<{len(self):,} strings>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_lengths, (self.data, self.lengths.astype(np.uint32))


def _from_lengths(data: bytes, lengths: NDArray[np.uint32]) -> Strings:
    return Strings(data, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))


class Lines:
    """Texts for the engine. `data` has a line feed between each two. `is_utf8` says that it is known to be valid."""

    def __init__(self, data: bytes, *, is_utf8: bool) -> None:
        self.data, self.is_utf8, self._count = data, is_utf8, line_feeds_in(data) + 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.data.split(b"\n"))


def line_feeds_in(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == 0x0A))  # several times as fast as bytes.count
