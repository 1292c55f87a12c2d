"""Writes a mark for each space, and adds one before or after the text."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.base.native import (
    Bytes,
    char_size,
    code_point,
    is_space_mark,
    items_of,
    load8,
    lowest_bit,
    places_of_byte,
    store4,
)
from cython.cimports.ggufvocab.engine.spans import fill_spans, hand_over, own_spans, spans_at
from cython.cimports.ggufvocab.engine.stage import Span, Stage, Workspace, scratch
from cython.cimports.libc.stdint import uint64_t
from cython.cimports.libc.string import memcmp, memcpy

from ggufvocab import unicode
from ggufvocab.recipe import split

SPACE = cython.declare(cython.uchar, 0x20)


@cython.cclass
class MetaspaceStage(Stage):
    """Does all of the step but its `split`. An empty text stands for one of which the charsmap left nothing."""

    prefix: cython.bint
    suffix: cython.bint
    after_special: cython.bint
    by_position: cython.bint
    before_space: cython.bint
    on_blank: cython.bint
    on_deleted: cython.bint
    marks_spaces: cython.bint
    mark: cython.uchar[4]
    mark_size: cython.Py_ssize_t
    # Indexed by byte, so that the copying loops need no branch.
    escaped: cython.uchar[1024]  # four bytes each
    escaped_size: cython.Py_ssize_t[512]  # the second half is for use after a space

    def __init__(self, step: split.Metaspace) -> None:
        self.prefix, self.suffix = step.prefix, step.suffix
        self.after_special, self.before_space = step.after_special, step.before_space
        self.by_position = step.by_position
        self.on_blank, self.on_deleted, self.marks_spaces = step.on_blank, step.on_deleted, step.marks_spaces
        mark: bytes = chr(ord(step.replacement)).encode()
        self.mark_size = len(mark)
        memcpy(self.mark, cython.cast(Bytes, mark), self.mark_size)
        for byte in range(256):
            self.escaped[4 * byte], self.escaped_size[byte], self.escaped_size[256 + byte] = byte, 1, 1
        if self.marks_spaces:
            self.count_as_space(SPACE)

    @cython.cfunc
    @cython.exceptval(check=False)
    def count_as_space(self, byte: cython.uchar) -> cython.void:
        memcpy(self.escaped + 4 * byte, self.mark, 4)
        self.escaped_size[byte], self.escaped_size[256 + byte] = self.mark_size, 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if not size and not (self.on_deleted and self.on_blank):
            return 0
        start = scratch(work, self, 0, self.mark_size * (size + 2))
        memcpy(start, self.mark, 4)
        added: cython.Py_ssize_t = self.mark_size if self.wants_prefix(work, text, size) else 0
        end = start + added
        end = self.copy_marked(text, size, end)
        if self.suffix:
            memcpy(end, self.mark, 4)
            end += self.mark_size
        if work.spans:
            self.track(work, text, size, added, end - start)
        return hand_over(work, self, start, end - start, text + size) if end > start else 0

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def copy_marked(self, text: Bytes, size: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        """Copies whole words, and more than is needed, which the padding allows and the next copy overwrites."""
        mark, mark_size = load8(self.escaped + 4 * SPACE), self.escaped_size[SPACE]
        for block in range(0, size, 64):
            length: cython.Py_ssize_t = min(64, size - block)
            spaces = places_of_byte(text + block, SPACE) & ~cython.cast(uint64_t, 0) >> 64 - length
            start: cython.Py_ssize_t = 0
            while spaces:
                end: cython.Py_ssize_t = lowest_bit(spaces)
                memcpy(out, text + block + start, 32)
                if end - start > 32:
                    memcpy(out + 32, text + block + start + 32, 32)
                store4(out + end - start, mark)
                out, start, spaces = out + end - start + mark_size, end + 1, spaces & spaces - 1
            memcpy(out, text + block + start, 64)
            out += length - start
        return out

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(check=False)
    def wants_prefix(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.bint:
        is_first: cython.bint = work.at_start
        if work.spans and not self.by_position:
            is_first = spans_at(work, text).start == 0
        if not self.prefix or not (is_first or self.after_special):
            return False
        spaces: cython.Py_ssize_t = 0
        while self.marks_spaces and spaces < size and text[spaces] == SPACE:
            spaces += 1
        is_marked: cython.bint = spaces or (size >= self.mark_size and not memcmp(text, self.mark, self.mark_size))
        return (self.before_space or not is_marked) and (self.on_blank or spaces < size)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def track(
        self,
        work: Workspace,
        text: Bytes,
        size: cython.Py_ssize_t,
        added: cython.Py_ssize_t,
        written: cython.Py_ssize_t,
    ) -> cython.int:
        old, new = spans_at(work, text), own_spans(work, self, written + 4)
        # SentencePiece's prefix also covers whatever the charsmap deleted at the start.
        fill_spans(work, self, 0, added, Span(work.origin if self.on_deleted else old.start, old.end))
        for at in range(size):
            new[added] = old[at]
            if text[at] == SPACE:
                new[added + 1] = new[added + 2] = new[added + 3] = old[at]
            added += self.escaped_size[text[at]]
        return fill_spans(work, self, added, written - added, Span(old[size].start, old[size].start))


@cython.final
@cython.cclass
class CollapseAndMarkStage(MetaspaceStage):
    """Collapses spaces and marks them in one pass, for a step with U+2581 and no suffix. It does not track spans.

    With `any_whitespace`, all whitespace counts, and a word that starts with a mark of its own gets no other.
    """

    table: object
    is_whitespace: Bytes
    ends_word: cython.ushort[256]  # 256 or 0
    may_start_space: cython.uchar[256]

    def __init__(self, step: split.Metaspace, *, any_whitespace: bool) -> None:
        super().__init__(step)
        self.table = unicode.whitespace()
        self.is_whitespace = cython.cast(Bytes, items_of(self.table))
        for code in unicode.WHITESPACE if any_whitespace else [SPACE]:
            if code < 0x80:
                self.ends_word[code] = 256
                self.count_as_space(code)
            else:
                self.may_start_space[chr(code).encode()[0]] = True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start = scratch(work, self, 0, 4 * size + 6) + 3  # leaves room for the prefix
        end = self.copy_collapsed(text, size, start)
        if end == start:
            return 0
        if self.prefix and (self.before_space or not (end - start >= 3 and is_space_mark(start))):
            start -= 3
            memcpy(start, self.mark, 3)
        return self.next.run(work, start, end - start)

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
                    out -= self.mark_size
            memcpy(out, self.escaped + 4 * byte, 4)
            out += self.escaped_size[after_space + byte]
            after_space = self.ends_word[byte]
            at += 1
        return out - self.mark_size if after_space and out > start else out
