"""Splitters that need no automaton, and are faster than one."""

from __future__ import annotations

import sys

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, WORDS_AT_ONCE, Stage, Work
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of
from numpy.typing import NDArray

from ggufvocab import unicode


@cython.cclass
class Splitter(Stage):
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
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
class Lines(Splitter):
    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        newlines: cython.bint = text[at] == 0x0A
        while at < size and (text[at] == 0x0A) == newlines:
            at += 1
        return at


@cython.final
@cython.cclass
class Runs(Splitter):
    """Sets apart runs of up to `most` of the `members`."""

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
