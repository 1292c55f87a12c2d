"""Makes text valid UTF-8, with one U+FFFD for each byte that is not."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.engine.spans import fill_spans, hand_over, spans_at
from cython.cimports.ggufvocab.engine.stage import Stage, Work, scratch
from cython.cimports.ggufvocab.native import Bytes, put_char, valid_size
from cython.cimports.libc.string import memcpy


@cython.final
@cython.cclass
class Repair(Stage):
    allow_surrogates: cython.bint

    def __init__(self, *, allow_surrogates: bool) -> None:
        self.allow_surrogates = allow_surrogates

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if work.valid:
            return self.next.run(work, text, size)
        out = scratch(work, self, 0, 3 * size)
        at: cython.Py_ssize_t = 0
        written: cython.Py_ssize_t = 0
        while at < size:
            length = valid_size(text + at, size - at, self.allow_surrogates)
            memcpy(out + written, text + at, 4)
            if work.spans:
                fill_spans(work, self, written, length or 3, spans_at(work, text + at)[0])
            written += length or put_char(out + written, 0xFFFD)
            at += length or 1
        work.valid = True
        hand_over(work, self, out, written, text + size)
        work.valid = False
        return 0
