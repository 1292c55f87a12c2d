"""Stages that add to a text, take from it or repair it, at a few places."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.base.native import (
    REPLACEMENT_CHARACTER,
    Bytes,
    char_size,
    code_point,
    is_space_mark,
    items_of,
    put_char,
    valid_size,
)
from cython.cimports.ggufvocab.engine.spans import fill_spans, finish, hand_over, keep, put, spans_at
from cython.cimports.ggufvocab.engine.splitters.matching import Matcher
from cython.cimports.ggufvocab.engine.stage import Stage, Workspace, scratch
from cython.cimports.libc.string import memchr, memcpy

from ggufvocab import unicode
from ggufvocab.base.spelling import SPACE_MARK

SPACE = cython.declare(cython.uchar, 0x20)
NEWLINE = cython.declare(cython.uchar, 0x0A)


@cython.cclass
class Inserting(Stage):
    owner: bytes
    content: Bytes
    length: cython.Py_ssize_t

    def __init__(self, content: bytes) -> None:
        self.owner, self.length = content, len(content)
        self.content = self.owner


@cython.final
@cython.cclass
class ReplaceStage(Inserting):
    """Replaces each match by `content`, which gets the span of the last character that it replaces."""

    matcher: Matcher

    def __init__(self, matcher: Matcher, content: bytes) -> None:
        super().__init__(content)
        self.matcher = matcher

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        count: cython.Py_ssize_t = self.matcher.find_all(work, self, 1, text, size)
        if not count:
            return self.next.run(work, text, size)
        bounds = cython.cast(cython.p_Py_ssize_t, scratch(work, self, 1, 0))
        written: cython.Py_ssize_t = 0
        done: cython.Py_ssize_t = 0
        for match in range(count):
            written = keep(work, self, written, text + done, bounds[2 * match] - done)
            done = bounds[2 * match + 1]
            written = put(work, self, written, self.content, self.length, text + done - 1 if done else cython.NULL)
        return finish(work, self, keep(work, self, written, text + done, size - done), text + size)


@cython.final
@cython.cclass
class PrependStage(Inserting):
    unless_spaced: cython.bint

    def __init__(self, content: bytes, *, unless_spaced: bool = False) -> None:
        super().__init__(content)
        self.unless_spaced = unless_spaced

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if self.unless_spaced and text[0] == SPACE:
            return self.next.run(work, text, size)
        written = put(work, self, 0, self.content, self.length, text)
        return finish(work, self, keep(work, self, written, text, size), text + size)


@cython.final
@cython.cclass
class MarkLinesStage(Inserting):
    def __init__(self) -> None:
        super().__init__(SPACE_MARK)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        written: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            newline = cython.cast(Bytes, memchr(text + at, NEWLINE, size - at))
            end: cython.Py_ssize_t = newline + 1 - text if newline else size
            if text[at] != NEWLINE and not (size - at >= 3 and is_space_mark(text + at)):
                written = put(work, self, written, self.content, self.length, text + at)
            written, at = keep(work, self, written, text + at, end - at), end
        return finish(work, self, written, text + size)


@cython.final
@cython.cclass
class StripStage(Stage):
    left: cython.bint
    right: cython.bint
    table: object
    is_space: Bytes

    def __init__(self, *, left: bool, right: bool) -> None:
        self.left, self.right, self.table = left, right, unicode.whitespace()
        self.is_space = cython.cast(Bytes, items_of(self.table))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t = 0
        while self.left and start < size and self.is_space[code_point(text + start, char_size(text[start]))]:
            start += char_size(text[start])
        while self.right and start < size:
            last: cython.Py_ssize_t = size - 1
            while last > start and text[last] & 0xC0 == 0x80:
                last -= 1
            if not self.is_space[code_point(text + last, char_size(text[last]))]:
                break
            size = last
        return self.next.run(work, text + start, size - start) if start < size else 0


@cython.final
@cython.cclass
class CollapseSpacesStage(Stage):
    """Keeps the last space of each run between two words."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        while size and text[size - 1] == SPACE:
            size -= 1
        written: cython.Py_ssize_t = 0
        done: cython.Py_ssize_t = 0
        for at in range(size):
            if text[at] == SPACE and (text[at + 1] == SPACE or (done == at and not written)):
                written, done = keep(work, self, written, text + done, at - done), at + 1
        return finish(work, self, keep(work, self, written, text + done, size - done), text + size)


@cython.final
@cython.cclass
class ReadUtf8Stage(Stage):
    """Makes text valid UTF-8, with one U+FFFD for each byte that is not."""

    allow_surrogates: cython.bint

    def __init__(self, *, allow_surrogates: bool) -> None:
        self.allow_surrogates = allow_surrogates

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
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
            written += length or put_char(out + written, REPLACEMENT_CHARACTER)
            at += length or 1
        work.valid = True
        hand_over(work, self, out, written, text + size)
        work.valid = False
        return 0
