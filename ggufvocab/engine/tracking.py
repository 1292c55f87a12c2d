"""Starts the tracking of spans, which spans.pxd carries through the other stages."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.engine.spans import own_spans
from cython.cimports.ggufvocab.engine.stage import Span, Stage, Work, refuse_text
from cython.cimports.ggufvocab.native import Bytes, valid_size
from cython.cimports.libc.stdint import uint32_t


@cython.final
@cython.cclass
class Track(Stage):
    """Gives each byte the number of its character, unless the text is not the start of the input.

    A byte that is not UTF-8 counts as a character.
    """

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if work.spans or not work.at_start:
            return self.next.run(work, text, size)
        if size >> 31:
            refuse_text(b"The text {} is too long: the limit is 2 GiB.\nEncode it in parts.", text, size)
        spans = own_spans(work, self, size + 3)
        at: cython.Py_ssize_t = 0
        count: uint32_t = 0
        while at < size:
            spans[at] = Span(count, count + 1)
            if text[at] >= 0x80:
                spans[at + 1] = spans[at + 2] = spans[at + 3] = spans[at]
            at, count = at + (valid_size(text + at, size - at, False) or 1), count + 1
        spans[size] = Span(count, count)
        work.base, work.spans, work.origin = text, spans, 0
        try:
            self.next.run(work, text, size)
        finally:
            work.spans = cython.NULL
        return 0
