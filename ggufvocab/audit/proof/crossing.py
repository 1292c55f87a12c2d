"""Finds the merges that could join text across a cut that only one of two byte-level splitters makes.

Where there is none, the cut changes nothing: the two sides of it merge apart from each other either way.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from ggufvocab.base.spelling import LETTERS
from ggufvocab.patterns.equality import Disputes

# Merges are read as one text, with a character below 256 for each byte, and these two between the parts and after them.
_BETWEEN, _AFTER = "\u0100", "\u0101"
_FOREIGN = "\u0102"  # no text is spelt with it, so a merge that has one never applies
_BYTES = dict.fromkeys(range(0x200), _FOREIGN) | {ord(letter): chr(byte) for byte, letter in enumerate(LETTERS)}
_CHARACTER = "[\x00-\x7f]|[\xc0-\xff][\x80-\xbf]*"
_MERGE = re.compile(
    f"(?<={_AFTER})([\x00-\xff]*?)({_CHARACTER}|[\x80-\xbf]+){_BETWEEN}({_CHARACTER})([\x00-\xff]*){_AFTER}"
)
_TRIES_FOR_A_PAIR = 40


def crossing_texts(merges: Sequence[tuple[bytes, bytes]], disputes: Disputes) -> Iterator[str]:
    """Yields texts that put a merge across a disputed cut. It yields none only if no merge can lie across one."""
    by_pair = {(dispute.before[-1], dispute.after[0]): dispute for dispute in reversed(disputes.found)}
    lefts = {left for left, _ in by_pair}
    rights = {right for _, right in by_pair}
    classes = disputes.alphabet.table()

    def examples(codes: range, wanted: set[int]) -> dict[int, str]:
        """Returns one of `codes` for each wanted class of characters that has one."""
        found, firsts = np.unique(classes[codes.start : codes.stop : codes.step], return_index=True)
        return {
            kind: chr(codes[at]) for kind, at in zip(found.tolist(), firsts.tolist(), strict=True) if kind in wanted
        }

    ending_in = cache(lambda tail: examples(_ending_in(tail.encode("latin-1")), lefts))
    starting_with = cache(lambda head: examples(_starting_with(head.encode("latin-1")), rights))
    listed = (
        b"\n".join((b"", *map(b" ".join, merges), b""))
        .decode(errors="replace")
        .translate(_BYTES | {0x20: _BETWEEN, 0x0A: _AFTER})
    )
    tries: Counter[tuple[int, int]] = Counter()
    for left, tail, head, right in _MERGE.findall(listed):
        for left_class, last in ending_in(tail).items():
            for right_class, first in starting_with(head).items():
                pair = left_class, right_class
                if pair in by_pair and tries[pair] < _TRIES_FOR_A_PAIR:
                    tries[pair] += 1
                    before, after = disputes.spell(by_pair[pair].before), disputes.spell(by_pair[pair].after)
                    start, end = _whole(left) + last, first + _whole(right)
                    yield before[:-1] + last + first + after[1:]
                    yield before[: -len(start)] + start + end + after[len(end) :]
                    yield before[:-1] + start + end + after[1:]


def _whole(part: str) -> str:
    """Returns the whole characters among the bytes of a merge's part."""
    return part.encode("latin-1").decode(errors="ignore")


def _bits(continuation: bytes) -> int:
    """Returns the bits of a code point that these continuation bytes of UTF-8 hold."""
    return sum((byte & 0x3F) << 6 * at for at, byte in enumerate(reversed(continuation)))


def _starting_with(head: bytes) -> range:
    """Returns the code points whose UTF-8 starts with `head`."""
    if head[0] < 0x80:
        return range(head[0], head[0] + 1)
    size = 2 + (head[0] >= 0xE0) + (head[0] >= 0xF0)
    if len(head) > size:
        return range(0)
    known = (head[0] & 0x7F >> size) << 6 * (len(head) - 1) | _bits(head[1:])
    least = (0x80, 0x800, 0x10000)[size - 2]
    return range(max(least, known << 6 * (size - len(head))), known + 1 << 6 * (size - len(head)))


def _ending_in(tail: bytes) -> range:
    """Returns the code points whose UTF-8 ends with `tail`, and perhaps a few more."""
    if tail[0] & 0xC0 != 0x80:
        codes = _starting_with(tail)
        return codes if len(codes) == 1 else range(0)
    step = 64 ** len(tail)
    first = _bits(tail)
    if first < 0x80:  # ASCII has no continuation bytes.
        first += max(step, 0x80)
    return range(first, 0x110000, step)
