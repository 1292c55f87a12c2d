"""Compiled splitters for the patterns that most models use. A property test holds each equal to its pattern."""

from __future__ import annotations

import sys

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, WORDS_AT_ONCE, Stage, Work
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, leading_letters
from numpy.typing import NDArray

from ggufvocab import unicode

SYMBOL = cython.declare(cython.int, 0)  # anything but the three below
LETTER = cython.declare(cython.int, 1)
NUMBER = cython.declare(cython.int, 2)
SPACE = cython.declare(cython.int, 3)
END = cython.declare(cython.int, 4)
UPPER = cython.declare(cython.int, 1)
LOWER = cython.declare(cython.int, 2)


def kinds_of(version: str, *letters: str) -> NDArray[np.uint8]:
    kinds = unicode.in_categories(version, *letters).view(np.uint8) * np.uint8(LETTER)
    kinds[unicode.in_categories(version, "N")] = NUMBER
    kinds[list(unicode.WHITESPACE)] = SPACE
    return kinds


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

    def __init__(self, kinds: NDArray[np.uint8]) -> None:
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

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def number_end(
        self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t, most: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        while most and self.kind(text, at, size) == NUMBER:
            at, most = at + char_size(text[at]), most - 1
        return at

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def symbols_or_spaces_end(
        self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t, slashes: cython.bint
    ) -> cython.Py_ssize_t:
        """The last alternatives of every pattern since Llama 3's."""
        first: cython.Py_ssize_t = at + (text[at] == 0x20)
        if self.kind(text, first, size) == SYMBOL:
            at = self.run_end(text, first, size, SYMBOL)
            while at < size and (is_newline(text[at]) or (slashes and text[at] in b"/")):
                at += 1
            return at
        end = min(self.run_end(text, at, size, SPACE), size)
        for last in range(end - 1, at - 1, -1):
            if is_newline(text[last]):
                return last + 1
        return end if end == size else without_last_char(text, at, end)


@cython.final
@cython.cclass
class Runs(ByClass):
    """Sets apart runs of up to `most` of the `members`."""

    most: cython.Py_ssize_t

    def __init__(self, members: NDArray[np.bool_], *, most: int = sys.maxsize) -> None:
        super().__init__(members.view(np.uint8) * np.uint8(NUMBER))
        self.most = most

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        end = self.number_end(text, at, size, self.most)
        return end if end > at else self.run_end(text, at, size, SYMBOL)


@cython.final
@cython.cclass
class Gpt2Words(ByClass):
    lone_digits: cython.bint  # each digit was cut out first, so it ends the text before it

    def __init__(self, version: str, *, lone_digits: bool) -> None:
        super().__init__(kinds_of(version, "L"))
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
            length = contraction_size(text + at, size - at, 0, False)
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
        super().__init__(kinds_of(version, *letters))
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
                return self.number_end(text, at, size, self.digits)
            length = contraction_size(text + at, size - at, 0x20, self.long_s)
            if length:
                return at + length
            second: cython.Py_ssize_t = at + char_size(text[at])
            if not is_newline(text[at]) and self.kind(text, second, size) == LETTER:
                return self.run_end(text, second, size, LETTER)
        return self.symbols_or_spaces_end(text, at, size, False)


@cython.final
@cython.cclass
class CasedWords(ByClass):
    """GPT-4o's and Tekken's. A mark counts as both cases, and as a symbol too."""

    case_table: object
    cases: Bytes
    digits: cython.int
    contractions: cython.bint
    long_s: cython.bint

    def __init__(self, version: str, *, ascii_case: bool, digits: int, contractions: bool, long_s: bool) -> None:
        super().__init__(kinds_of(version, "L"))
        cases = unicode.in_categories(version, "L", "M").view(np.uint8) * np.uint8(UPPER | LOWER)
        cases[list(range(0x41, 0x5B)) if ascii_case else unicode.in_categories(version, "Lu", "Lt")] = UPPER
        cases[list(range(0x61, 0x7B)) if ascii_case else unicode.in_categories(version, "Ll")] = LOWER
        self.case_table = cases
        self.cases = cython.cast(Bytes, items_of(cases))
        self.digits, self.contractions, self.long_s = digits, contractions, long_s

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        kind = self.kind(text, at, size)
        if kind == NUMBER:
            return self.number_end(text, at, size, self.digits)
        first: cython.Py_ssize_t = at if kind == LETTER or is_newline(text[at]) else at + char_size(text[at])
        upper_end = first
        end = first if first > at and self.case(text, at, size) else at  # after the last that may be lower case
        while self.case(text, upper_end, size) & UPPER:
            is_both: cython.bint = self.case(text, upper_end, size) & LOWER
            upper_end += char_size(text[upper_end])
            end = upper_end if is_both else end
        if self.case(text, upper_end, size):
            end = upper_end
            while self.case(text, end, size) & LOWER:
                end += 1 if text[end] < 0x80 else char_size(text[end])
        elif end == at:
            if upper_end == first:
                return self.symbols_or_spaces_end(text, at, size, True)
            end = upper_end
        return end + contraction_size(text + end, size - end, 0x20, self.long_s) if self.contractions else end

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def case(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
        if at >= size:
            return 0
        return self.cases[text[at] if text[at] < 0x80 else code_point(text + at, char_size(text[at]))]


@cython.final
@cython.cclass
class DeepSeekWords(ByClass):
    """The last pass of DeepSeek V3's. Here NUMBER stands for all that it leaves between its matches."""

    def __init__(self, version: str) -> None:
        kinds = kinds_of(version, "L", "M")
        kinds[(kinds == SYMBOL) & ~unicode.in_categories(version, "P", "S")] = NUMBER
        super().__init__(kinds)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        kind = self.kind(text, at, size)
        end: cython.Py_ssize_t = at + char_size(text[at])
        if kind == LETTER or (kind != SYMBOL and not is_newline(text[at]) and self.kind(text, end, size) == LETTER):
            return self.run_end(text, end, size, LETTER)
        if kind == NUMBER:
            end = self.run_end(text, at, size, NUMBER)
            return without_last_char(text, at, end) if self.kind(text, end, size) == LETTER else end
        while kind == SYMBOL and text[at] < 0x80 and end < size and leading_letters(text + end):
            end += leading_letters(text + end)
        return end if text[at] < 0x80 and end > at + 1 else self.symbols_or_spaces_end(text, at, size, False)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def contraction_size(text: Bytes, size: cython.Py_ssize_t, case_bit: cython.uchar, long_s: cython.bint) -> cython.int:
    if size < 2 or text[0] != 0x27:
        return 0
    if long_s and size > 2 and text[1] == 0xC5 and text[2] == 0xBF:
        return 3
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
