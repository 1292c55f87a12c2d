"""Turns spaces into U+2581, collapsing runs and adding the leading one as asked."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.stage import Stage, Work, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, is_space_mark, items_of
from cython.cimports.libc.string import memcpy

from ggufvocab import unicode

SPACE = cython.declare(cython.uchar, 0x20)


@cython.final
@cython.cclass
class Spaces(Stage):
    """The options are those of `Recipe`. With `by_piece`, the charsmap stage has collapsed the runs already."""

    collapse: cython.bint
    by_piece: cython.bint
    any_whitespace: cython.bint
    prefix: cython.bint
    suffix: cython.bint
    after_special: cython.bint
    before_space: cython.bint
    on_blank: cython.bint
    whitespace: object
    is_whitespace: Bytes
    # Indexed by byte, so that the copying loops need no branch.
    escaped: cython.uchar[1024]  # four bytes each
    escaped_size: cython.Py_ssize_t[512]  # the second half is for use after a space
    ends_word: cython.ushort[256]  # 256 or 0
    may_start_space: cython.uchar[256]

    def __init__(
        self,
        *,
        escape: bool,
        collapse: bool,
        by_piece: bool,
        any_whitespace: bool,
        prefix: bool,
        suffix: bool,
        after_special: bool,
        before_space: bool,
        on_blank: bool,
    ) -> None:
        self.collapse, self.by_piece, self.any_whitespace = collapse, by_piece, any_whitespace
        self.prefix, self.suffix = prefix, suffix
        self.after_special, self.before_space, self.on_blank = after_special, before_space, on_blank
        whitespace = np.zeros(0x110000, bool)
        for code in unicode.WHITESPACE if any_whitespace else [SPACE] * escape:
            whitespace[code] = True
            if code < 0x80:
                self.ends_word[code] = 256
            else:
                self.may_start_space[chr(code).encode()[0]] = True
        self.whitespace = whitespace
        self.is_whitespace = cython.cast(Bytes, items_of(whitespace))
        for byte in range(256):
            self.escaped[4 * byte], self.escaped_size[byte], self.escaped_size[256 + byte] = byte, 1, 1
            if self.ends_word[byte]:
                put_mark(self.escaped + 4 * byte)
                self.escaped_size[byte], self.escaped_size[256 + byte] = 3, 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start = scratch(work, self, 0, 3 * size + 6) + 3  # leaves room for the prefix
        if self.any_whitespace or (self.collapse and not self.by_piece):
            work.at_start = work.at_start and not (size and text[0] == SPACE)
            end = self.copy_collapsed(text, size, start)
        else:
            end = self.copy(text, size, start)
        if self.wants_prefix(work, start, end, text, size):
            start -= 3
            put_mark(start)
        while self.collapse and self.by_piece and end - start >= 3 and is_space_mark(end - 3):
            end -= 3
        if self.suffix:
            put_mark(end)
            end += 3
        return self.next.run(work, start, end - start) if end > start else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def wants_prefix(self, work: Work, start: Bytes, end: Bytes, text: Bytes, size: cython.Py_ssize_t) -> cython.bint:
        if not self.prefix or not (work.at_start or self.after_special):
            return False
        if start == end:
            return self.by_piece and self.on_blank
        if not self.before_space and end - start >= 3 and is_space_mark(start):
            return False
        spaces: cython.Py_ssize_t = 0
        while spaces < size and text[spaces] == SPACE:
            spaces += 1
        return self.on_blank or spaces < size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def copy(self, text: Bytes, size: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        for at in range(size):
            byte: cython.size_t = text[at]
            memcpy(out, self.escaped + 4 * byte, 4)
            out += self.escaped_size[byte]
        return out

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def copy_collapsed(self, text: Bytes, size: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        start = out
        after_space: cython.size_t = 256
        at: cython.Py_ssize_t = 0
        while at < size:
            byte: cython.size_t = text[at]
            if self.may_start_space[byte]:
                if self.is_whitespace[code_point(text + at, char_size(byte))]:
                    at, byte = at + char_size(byte) - 1, SPACE
                elif after_space and out > start and is_space_mark(text + at):
                    out -= 3  # a word that has a mark of its own gets no other
            memcpy(out, self.escaped + 4 * byte, 4)
            out += self.escaped_size[after_space + byte]
            after_space = self.ends_word[byte]
            at += 1
        return out - 3 if after_space and out > start else out


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put_mark(out: cython.p_uchar) -> cython.void:
    out[0], out[1], out[2] = 0xE2, 0x96, 0x81
