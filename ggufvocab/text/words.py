"""Compiled splitters for the patterns that most models use. A property test holds each equal to its pattern."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, leading_letters
from cython.cimports.ggufvocab.text.stage import BOUNDS_AT_ONCE, WORDS_AT_ONCE, Stage, Work

from ggufvocab.text import patterns, unicode

SYMBOL = cython.declare(cython.int, 0)  # anything but the three below
LETTER = cython.declare(cython.int, 1)
NUMBER = cython.declare(cython.int, 2)
SPACE = cython.declare(cython.int, 3)
END = cython.declare(cython.int, 4)


def compiled_splitter(passes: tuple[str, ...], version: str) -> Stage | None:
    if passes == (patterns.LINES,):
        return Lines()
    if passes in ((patterns.GPT2,), (patterns.DIGIT, patterns.GPT2)):
        return Gpt2Words(version, lone_digits=len(passes) == 2)
    for pattern, digits in (patterns.LLAMA3, 3), (patterns.QWEN2, 1), (patterns.QWEN35, 1):
        folded = pattern.replace(patterns.CONTRACTION, patterns.FOLDED_CONTRACTION)
        if passes in ((pattern,), (folded,)):
            letters = ("L", "M") if pattern == patterns.QWEN35 else ("L",)
            return Llama3Words(version, letters, digits=digits, long_s=passes == (folded,))
    return None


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


@cython.cclass
class ByClass(Splitter):
    table: object
    kinds: Bytes

    def __init__(self, version: str, letters: tuple[str, ...]) -> None:
        kinds = unicode.in_categories(version, *letters).view(np.uint8) * np.uint8(LETTER)
        kinds[unicode.in_categories(version, "N")] = NUMBER
        kinds[list(unicode.WHITESPACE)] = SPACE
        self.table = kinds
        self.kinds = cython.cast(Bytes, items_of(kinds))

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def kind(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
        if at >= size:
            return END
        return self.kinds[text[at] if text[at] < 0x80 else code_point(text + at, char_size(text[at]))]

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def run_end(
        self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t, kind: cython.int
    ) -> cython.Py_ssize_t:
        while kind == LETTER and at < size:
            letters = leading_letters(text + at)
            at += letters
            if letters < 8:
                break
        while self.kind(text, at, size) == kind:
            at += 1 if text[at] < 0x80 else char_size(text[at])
        return at


@cython.final
@cython.cclass
class Gpt2Words(ByClass):
    lone_digits: cython.bint  # each digit was cut out first, so it ends the text before it

    def __init__(self, version: str, *, lone_digits: bool) -> None:
        super().__init__(version, ("L",))
        self.lone_digits = lone_digits

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        first: cython.Py_ssize_t = at + (text[at] == 0x20)
        kind = self.kind(text, first, size)
        if kind == LETTER:
            return self.run_end(text, first, size, LETTER)
        if kind == SYMBOL:
            length = contraction_size(text + at, size - at, 0)
            return at + length if length else self.run_end(text, first, size, SYMBOL)
        if kind == NUMBER and not self.lone_digits:
            return self.run_end(text, first, size, NUMBER)
        if kind == NUMBER and first == at:
            return at + char_size(text[at])
        end = self.run_end(text, at, size, SPACE)
        if end >= size or (self.lone_digits and self.kind(text, end, size) == NUMBER):
            return end
        return without_last_char(text, at, end)


@cython.final
@cython.cclass
class Llama3Words(ByClass):
    digits: cython.int
    long_s: cython.bint

    def __init__(self, version: str, letters: tuple[str, ...], *, digits: int, long_s: bool) -> None:
        super().__init__(version, letters)
        self.digits, self.long_s = digits, long_s

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        first: cython.Py_ssize_t = at + (text[at] == 0x20)
        kind = self.kind(text, first, size)
        if kind == LETTER:
            return self.run_end(text, first, size, LETTER)
        if first == at:
            if kind == NUMBER:
                for _ in range(self.digits):
                    at += char_size(text[at]) if self.kind(text, at, size) == NUMBER else 0
                return at
            length = contraction_size(text + at, size - at, 0x20)
            if length:
                return at + length
            if self.long_s and size - at > 2 and text[at] == 0x27 and text[at + 1] == 0xC5 and text[at + 2] == 0xBF:
                return at + 3
            second: cython.Py_ssize_t = at + char_size(text[at])
            if not is_newline(text[at]) and self.kind(text, second, size) == LETTER:
                return self.run_end(text, second, size, LETTER)
        if kind == SYMBOL:
            at = self.run_end(text, first, size, SYMBOL)
            while at < size and is_newline(text[at]):
                at += 1
            return at
        end = min(self.run_end(text, at, size, SPACE), size)
        for last in range(end - 1, at - 1, -1):
            if is_newline(text[last]):
                return last + 1
        return end if end == size else without_last_char(text, at, end)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def contraction_size(text: Bytes, size: cython.Py_ssize_t, case_bit: cython.uchar) -> cython.int:
    if text[0] != 0x27 or size < 2:
        return 0
    first: cython.uchar = text[1] | case_bit
    second: cython.uchar = text[2] | case_bit if size > 2 else 0
    if first in b"stmd":
        return 2
    return 3 if (first in b"rv" and second in b"e") or (first in b"l" and second in b"l") else 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def without_last_char(text: Bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """A run of spaces leaves its last one to the next word, unless that is all it has."""
    last = end - 1
    while last > start and text[last] & 0xC0 == 0x80:
        last -= 1
    return last if last > start else end


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def is_newline(byte: cython.uchar) -> cython.bint:
    return byte in b"\r\n"
