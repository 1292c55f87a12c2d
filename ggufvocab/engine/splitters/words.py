"""Splitters that need no automaton and are faster than one: by lines, by runs of a class, and at whitespace."""

from __future__ import annotations

import sys

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import LINE_FEED, Bytes, char_size, code_point, items_of, leading_letters
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, WORDS_AT_ONCE, Stage, Workspace
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.engine.normalizers import bert_rules


@cython.cclass
class BoundarySplitter(Stage):
    """A splitter that drops nothing. A subclass says where each word ends."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        at: cython.Py_ssize_t = 0
        while at < size:
            bounds[0] = at
            count: cython.Py_ssize_t = 0
            while at < size and count < WORDS_AT_ONCE:
                at = min(self.word_end(text, at, size), size)
                count += 1
                bounds[count] = at
            self.next.run_words(work, text, bounds, bounds + 1, count)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        return size


@cython.final
@cython.cclass
class LineSplitter(BoundarySplitter):
    """Makes a word of each run of line feeds, and of each stretch between them."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        newlines: cython.bint = text[at] == LINE_FEED
        while at < size and (text[at] == LINE_FEED) == newlines:
            at += 1
        return at


@cython.final
@cython.cclass
class RunSplitter(BoundarySplitter):
    """Makes a word of each run of up to `most` of the `members`, and of each stretch between them."""

    table: object
    members: Bytes
    most: cython.Py_ssize_t

    def __init__(self, members: NDArray[np.bool_], *, most: int = sys.maxsize) -> None:
        if members.shape != (unicode.CODE_POINTS,) or most < 1:
            raise ValueError("the table must have an entry for each code point, and a run at least one character")
        self.table, self.most = np.ascontiguousarray(members, np.bool_), most
        self.members = cython.cast(Bytes, items_of(self.table))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        kind = self.members[code_point(text + at, char_size(text[at]))]
        left: cython.Py_ssize_t = self.most if kind else size
        while left and at < size and self.members[code_point(text + at, char_size(text[at]))] == kind:
            at, left = at + char_size(text[at]), left - 1
        return at


IN_WORD = cython.declare(cython.int, bert_rules.IN_WORD)
SPACE = cython.declare(cython.int, bert_rules.SPACE)


@cython.final
@cython.cclass
class SpaceSplitter(Stage):
    """Drops whitespace, and makes a word of each punctuation mark or ideograph.

    `kinds` has the kind of each code point, as `bert_rules.kinds` makes it.
    """

    table: object
    kinds: Bytes

    def __init__(self, kinds: NDArray[np.uint8]) -> None:
        self.table = kinds
        self.kinds = cython.cast(Bytes, items_of(self.table))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def kind(self, at: Bytes) -> cython.int:
        return self.kinds[at[0] if at[0] < 0x80 else code_point(at, char_size(at[0]))]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        starts = cython.declare(cython.Py_ssize_t[WORDS_AT_ONCE])
        ends = cython.declare(cython.Py_ssize_t[WORDS_AT_ONCE])
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            starts[count] = at
            kind = self.kind(text + at)
            if kind == IN_WORD:
                at += leading_letters(text + at)
                while at < size and self.kind(text + at) == IN_WORD:
                    at += char_size(text[at])
            else:
                at += char_size(text[at])
            ends[count] = min(at, size)
            count += kind != SPACE
            at += text[at] == 0x20
            if count == WORDS_AT_ONCE:
                self.next.run_words(work, text, starts, ends, count)
                count = 0
        return self.next.run_words(work, text, starts, ends, count)
