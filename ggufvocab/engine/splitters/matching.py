"""Finds the matches of a pattern, and cuts text at them as Hugging Face's `Split` does."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import get_args

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import (
    REPLACEMENT_CHARACTER,
    Bytes,
    char_size,
    code_point,
    items_of,
    valid_size,
)
from cython.cimports.ggufvocab.engine.splitters.matching import add_match
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Workspace, poll_signals, scratch
from cython.cimports.libc.string import memchr, memcmp
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.recipe.split import Keep

# Places in `Keep`.
REMOVED = cython.declare(cython.int, 1)
WITH_PREVIOUS = cython.declare(cython.int, 2)
WITH_NEXT = cython.declare(cython.int, 3)
CONTIGUOUS = cython.declare(cython.int, 4)


@cython.cclass
class Matcher:
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Workspace, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Writes each match's start and end to the stage's scratch buffer `which`, and returns how many there are.

        A match may be empty, but not where the one before it ended. An empty text has none.
        """
        return 0


@cython.final
@cython.cclass
class LiteralMatcher(Matcher):
    wanted: bytes
    start: Bytes
    length: cython.Py_ssize_t

    def __init__(self, wanted: bytes) -> None:
        if not wanted:
            raise ValueError("the text to find is empty")
        self.wanted, self.length = wanted, len(wanted)
        self.start = self.wanted

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Workspace, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at + self.length <= size:
            found = cython.cast(Bytes, memchr(text + at, self.start[0], size - self.length - at + 1))
            if not found:
                break
            at = found - text
            if memcmp(found, self.start, self.length):
                at += 1
                poll_signals(work, self.length)
            else:
                count = add_match(work, stage, which, count, at, at + self.length)
                at += self.length
        return count


@cython.final
@cython.cclass
class CharacterMatcher(Matcher):
    """Each character that is in `table` is a match of its own."""

    table: object
    members: Bytes

    def __init__(self, table: NDArray[np.bool_]) -> None:
        if table.shape != (unicode.CODE_POINTS,):
            raise ValueError("the table must have an entry for each code point")
        self.table = np.ascontiguousarray(table, np.bool_)
        self.members = cython.cast(Bytes, items_of(self.table))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Workspace, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            length = char_size(text[at])
            if self.members[code_point(text + at, length)]:
                count = add_match(work, stage, which, count, at, min(at + length, size))
            at += length
        return count


@cython.final
@cython.cclass
class PythonMatcher(Matcher):
    """Asks a Python function for the matches, which it gives in characters."""

    function: object

    def __init__(self, function: Callable[[str], Iterable[tuple[int, int]]]) -> None:
        self.function = function

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Workspace, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        with cython.gil:
            characters, offsets = [], [0]
            while at < size:
                length = valid_size(text + at, size - at, True)
                characters.append(chr(code_point(text + at, length) if length else REPLACEMENT_CHARACTER))
                at += length or 1
                offsets.append(at)
            for start, end in self.function("".join(characters)):  # type: ignore[operator]
                count = add_match(work, stage, which, count, offsets[start], offsets[end])
        return count


@cython.final
@cython.cclass
class MatchSplitter(Stage):
    """Cuts text at the matches, as `keep` says. With `invert`, the stretches between them count as the matches."""

    matcher: Matcher
    keep: cython.int
    invert: cython.bint

    def __init__(self, matcher: Matcher, keep: Keep, invert: bool) -> None:
        self.matcher, self.keep, self.invert = matcher, get_args(Keep).index(keep), invert

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        found: cython.Py_ssize_t = self.matcher.find_all(work, self, 0, text, size)
        spans = cython.cast(cython.p_Py_ssize_t, scratch(work, self, 0, 0))
        starts = cython.declare(cython.Py_ssize_t[WORDS_AT_ONCE])
        ends = cython.declare(cython.Py_ssize_t[WORDS_AT_ONCE])
        count: cython.Py_ssize_t = 0
        start: cython.Py_ssize_t = 0  # of the word that is still open
        at: cython.Py_ssize_t = 0
        was_match: cython.bint = False
        # Gaps and matches alternate. An empty gap is no part, but an empty match is one.
        for part in range(2 * found + 1):
            end: cython.Py_ssize_t = spans[part] if part < 2 * found else size
            if end == at and not part & 1:
                continue
            is_match: cython.bint = (part & 1) != self.invert
            if not self.joins(was_match, is_match):
                if at > start:
                    starts[count], ends[count] = start, at
                    count += 1
                start = end if is_match and self.keep == REMOVED else at
            if count == WORDS_AT_ONCE:
                self.next.run_words(work, text, starts, ends, count)
                count = 0
            at, was_match = end, is_match
        if size > start:
            starts[count], ends[count] = start, size
            count += 1
        return self.next.run_words(work, text, starts, ends, count) if count else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def joins(self, was_match: cython.bint, is_match: cython.bint) -> cython.bint:
        if self.keep == WITH_PREVIOUS:
            return is_match and not was_match
        if self.keep == WITH_NEXT:
            return was_match and not is_match
        return self.keep == CONTIGUOUS and was_match == is_match
