"""Gives each id its place in the original text.

The models know nothing of this. A word's tokens spell it from left to right, so their lengths say where each one lies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.placing import Place, places_of
from cython.cimports.ggufvocab.engine.spans import own_spans, spans_at
from cython.cimports.ggufvocab.engine.stage import UNKNOWN, Span, Stage, Work, emit, poll_signals, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, put_char
from cython.cimports.libc.stdint import int16_t, int32_t, int64_t
from cython.cimports.libc.string import memcmp
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.engine.coverage import Coverage
from ggufvocab.spelling import LETTERS

empty = cython.declare(object, np.empty)
INT32 = cython.declare(object, np.dtype(np.int32))
WHITESPACE = unicode.whitespace()
IS_WHITESPACE = cython.declare(Bytes, cython.cast(Bytes, items_of(WHITESPACE)))
SPACE_LETTER = cython.declare(cython.uint, ord(LETTERS[0x20]))


@cython.final
@cython.cclass
class Placing(Stage):
    """Stands before the model, and makes one token of each run of unknown characters in a word.

    With `to_next`, a token ends where the next one starts, as in SentencePiece, and not with its last character.
    """

    tables: object
    measure: object
    texts: Bytes
    offsets: cython.pointer[int64_t]
    byte_of: cython.pointer[int16_t]
    token_count: int32_t
    unknown_id: int32_t
    first_affix: cython.Py_ssize_t
    later_affix: cython.Py_ssize_t
    fixed_size: cython.Py_ssize_t
    byte_level: cython.bint
    lone_is_word: cython.bint
    bytes_by_run: cython.bint
    skips: cython.bint
    keeps_unknown: cython.bint
    to_next: cython.bint
    counts_spaces: cython.bint
    letters: cython.uint[256]

    def __init__(self, coverage: Coverage, *, byte_level: bool, to_next: bool, counts_spaces: bool) -> None:
        texts = coverage.texts
        byte_of = np.full(len(texts), -1, np.int16)
        for byte, token in enumerate(coverage.byte_ids):
            if token >= 0:
                byte_of[token] = byte
        self.tables, self.token_count = (texts, byte_of), len(texts)
        self.texts = cython.cast(Bytes, items_of(texts.data))
        self.offsets = cython.cast(cython.pointer[int64_t], items_of(texts.offsets))
        self.byte_of = cython.cast(cython.pointer[int16_t], items_of(byte_of))
        self.unknown_id = -1 if coverage.unknown_id is None else coverage.unknown_id
        self.first_affix, self.later_affix = coverage.affixes
        self.fixed_size, self.lone_is_word = coverage.fixed_size, coverage.lone_is_word
        self.bytes_by_run, self.skips = coverage.bytes_by_run, coverage.skips
        self.keeps_unknown, self.counts_spaces = coverage.keeps_unknown, counts_spaces
        self.measure, self.byte_level, self.to_next = coverage.measure, byte_level, to_next
        for byte, letter in enumerate(LETTERS):
            self.letters[byte] = ord(letter)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if not work.spans:
            with cython.gil:
                raise RuntimeError("a stage before this one has lost the spans")
        word: Bytes = text
        length, spans = size, spans_at(work, text)
        if self.byte_level:  # tokens have their lengths in letters
            spelt, own = scratch(work, self, 0, 2 * size), own_spans(work, self, 2 * size)
            length = 0
            for at in range(size):
                own[length] = own[length + 1] = spans[at]
                length += put_char(spelt + length, self.letters[text[at]])
            own[length] = spans[size]
            word = spelt
            spans = own
        is_placed: cython.bint = False
        if self.measure is not None:
            with cython.gil:
                is_placed = self.place_measured(work, self.measure(text[:size]), word, length, spans)  # type: ignore[operator]
        if not is_placed:
            first: cython.Py_ssize_t = work.count
            self.next.run(work, text, size)
            self.place_tokens(work, first, word, length, spans)
        work.words += 1
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def place_measured(
        self,
        work: Work,
        tokens: Sequence[tuple[int, int, int]] | None,
        word: Bytes,
        size: cython.Py_ssize_t,
        spans: cython.pointer[Span],
    ) -> cython.int:
        for token, start, end in tokens or ():
            emit(work, token)
            place = self.place_of(work, token, word, spans, min(start, size), min(end, size))
            places_of(work)[work.count - 1] = place
        poll_signals(work, 256 * size)
        return tokens is not None

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def place_of(
        self,
        work: Work,
        token: int32_t,
        word: Bytes,
        spans: cython.pointer[Span],
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
    ) -> Place:
        place = Place(spans[start].start, spans[end].start, work.words, 0, 0)
        if end > start and not self.to_next:
            place.end = spans[end - 1].end
        if token == self.unknown_id and self.keeps_unknown:
            count_spaces(cython.address(place), word + start, end - start)
        elif 0 <= token < self.token_count and self.counts_spaces:
            count_spaces(cython.address(place), self.texts + self.offsets[token], self.text_size(token))
        return place

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def place_tokens(
        self, work: Work, first: cython.Py_ssize_t, word: Bytes, size: cython.Py_ssize_t, spans: cython.pointer[Span]
    ) -> cython.int:
        ids, places = cython.cast(cython.pointer[int32_t], work.output.data), places_of(work)
        last: cython.Py_ssize_t = work.count - 1
        kept: cython.Py_ssize_t = first
        index: cython.Py_ssize_t = first
        at: cython.Py_ssize_t = 0
        skips: cython.bint = self.skips
        while index <= last:
            token = ids[index]
            if skips and token >= 0:
                found = self.find(work, token, word, at, size)
                at, skips = found if found < size else at, found < size
            start, following = at, index + 1
            if token < 0:
                at = min(at + self.unknown_size(token, word + at), size)
                while following <= last and ids[following] < 0:
                    at, following = min(at + self.unknown_size(ids[following], word + at), size), following + 1
            elif self.lone_is_word and first == last:
                at = size
            elif self.is_byte(token, word + at, size - at):
                at = min(at + 1, size)
                while self.bytes_by_run and following <= last and self.is_byte(ids[following], word + at, size - at):
                    at, following = min(at + 1, size), following + 1
            else:
                at += max(0, min(self.size_of(token, word + at, size - at, index == first), size - at))

            place = self.place_of(work, self.unknown_id if token < 0 else token, word, spans, start, at)
            for each in range(index, index + 1 if token < 0 else following):
                ids[kept], places[kept] = self.unknown_id if token < 0 else ids[each], place
                kept += 1
            index = following
        work.count = kept
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def text_size(self, token: int32_t) -> cython.Py_ssize_t:
        return self.offsets[token + 1] - self.offsets[token] if 0 <= token < self.token_count else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_spelt(self, token: int32_t, text: Bytes, size: cython.Py_ssize_t) -> cython.bint:
        length = self.text_size(token)
        return 0 < length <= size and not memcmp(text, self.texts + self.offsets[token], length)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_byte(self, token: int32_t, text: Bytes, size: cython.Py_ssize_t) -> cython.bint:
        """Whether the token stands for one byte here, and not for its own spelling, such as <0x0A>."""
        return 0 <= token < self.token_count and self.byte_of[token] >= 0 and not self.is_spelt(token, text, size)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def unknown_size(self, stand_in: int32_t, text: Bytes) -> cython.Py_ssize_t:
        """The stand-ins for a character are the odd ones."""
        return char_size(text[0]) if stand_in & 1 == UNKNOWN & 1 else self.text_size(self.unknown_id)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def size_of(self, token: int32_t, text: Bytes, size: cython.Py_ssize_t, is_first: cython.bint) -> cython.Py_ssize_t:
        if self.fixed_size:
            return self.fixed_size
        if token == self.unknown_id and not self.is_spelt(token, text, size):
            return char_size(text[0])
        return self.text_size(token) - (self.first_affix if is_first else self.later_affix)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find(
        self, work: Work, token: int32_t, word: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Where the token stands, past any text that the model dropped, or `size`."""
        while at < size and token != self.unknown_id and token < self.token_count:
            if self.byte_of[token] == word[at] or self.is_spelt(token, word + at, size - at):
                break
            at += 1
            poll_signals(work, 16)
        return at


@cython.final
@cython.cclass
class ScriptedSplitter(Stage):
    """A splitter in plain Python. `function` gives each part's start and end, and its id or else None."""

    function: object

    def __init__(self, function: Callable[[bytes], Iterable[tuple[int, int, int | None]]]) -> None:
        self.function = function

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        with cython.gil:
            for start, end, token in self.function(text[:size]):  # type: ignore[operator]
                if not 0 <= start <= end <= size:
                    raise ValueError("a part lies outside the text")
                if token is not None:
                    emit_word(work, token, text + start, end - start)
                elif start < end:
                    self.next.run(work, text + start, end - start)
        return 0


def offsets_of(rows: NDArray[np.int32], firsts: Sequence[int], trims: Sequence[bool]) -> NDArray[np.int32]:
    """The start and the end in each row of places, less the token's spaces once for each of `Template.trim_offsets`.

    `firsts` lists in order the rows that start a text.
    """
    return trimmed_offsets(cython.cast(cython.pointer[Place], items_of(rows)), len(rows), firsts, trims)  # type: ignore[no-any-return]


@cython.cfunc
def trimmed_offsets(
    places: cython.pointer[Place], count: cython.Py_ssize_t, firsts: Sequence[int], trims: Sequence[bool]
) -> object:
    offsets = empty((count, 2), INT32)
    spans = cython.cast(cython.pointer[Span], items_of(offsets))
    for row in range(count):
        spans[row] = Span(places[row].start, places[row].end)
    spares_first: cython.bint
    for spares_first in trims:
        remaining = iter(firsts)
        first: cython.Py_ssize_t = -1
        for row in range(count):
            while first < row:
                first = next(remaining, count)
            span, place = spans + row, places[row]
            if not (spares_first and place.leading == 1 and (row == first or not span.start)):
                span.start = min(span.start + place.leading, span.end)
            if span.end >= cython.cast(cython.uint, place.trailing):
                span.end = max(span.end - place.trailing, span.start)
    return offsets


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def emit_word(work: Work, token: int32_t, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
    """Emits a token that stands for a stretch of the text in hand, and is a word by itself."""
    emit(work, token)
    if work.placing:
        spans, place = spans_at(work, text), places_of(work) + work.count - 1
        place[0] = Place(spans.start, spans[size - 1].end if size > 0 else spans.start, work.words, 0, 0)
        count_spaces(place, text, size)
        work.words += 1
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def count_spaces(place: cython.pointer[Place], text: Bytes, size: cython.Py_ssize_t) -> cython.void:
    is_leading: cython.bint = True
    at: cython.Py_ssize_t = 0
    while at < size:
        length: cython.int = min(char_size(text[at]), size - at)
        code = code_point(text + at, length)
        is_space: cython.bint = code == SPACE_LETTER or IS_WHITESPACE[code]
        is_leading = is_leading and is_space
        place.leading += is_leading
        place.trailing = place.trailing + 1 if is_space else 0
        at += length
