"""The two ends of a chain that gives offsets. spans.pxd carries the spans through the stages between them.

`TrackSpans` comes first, and gives each byte its place in the original text. `AssignOffsets` stands before the model,
which knows nothing of offsets: a word's tokens spell it from left to right, so their lengths say where each one lies.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import Bytes, char_size, code_point, items_of, put_char, valid_size
from cython.cimports.ggufvocab.engine.spans import own_spans, spans_at
from cython.cimports.ggufvocab.engine.stage import (
    UNKNOWN,
    Span,
    Stage,
    Workspace,
    emit,
    poll_signals,
    refuse_text,
    scratch,
)
from cython.cimports.ggufvocab.engine.token_spans import TokenSpan, token_spans_of
from cython.cimports.libc.stdint import int16_t, int32_t, int64_t, uint32_t
from cython.cimports.libc.string import memcmp
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.base.spelling import LETTERS
from ggufvocab.strings import Strings

empty = cython.declare(object, np.empty)
INT32 = cython.declare(object, np.dtype(np.int32))
WHITESPACE = unicode.whitespace()
IS_WHITESPACE = cython.declare(Bytes, cython.cast(Bytes, items_of(WHITESPACE)))
SPACE_LETTER = cython.declare(cython.uint, ord(LETTERS[0x20]))


class Coverage(NamedTuple):
    """How much of a word each of a model's tokens covers."""

    texts: Strings
    unknown_id: int | None
    byte_ids: tuple[int, ...]
    affixes: tuple[int, int] = (0, 0)  # the bytes of a first and of a later token that are not in the word
    fixed_size: int = 0  # if every token covers as much
    lone_is_word: bool = False  # a word's only token covers all of it, even if it is the unknown token
    bytes_by_run: bool = False  # each byte token covers the whole run of unknown text
    # The next token is looked for past text that the model drops. Hugging Face's BPE does not, and so drifts.
    skips: bool = False
    keeps_unknown: bool = False  # the spaces of an unknown token are those of the text that it covers
    # Where lengths cannot tell: a word's ids, each with its start and end, or None if they can for this word.
    measure: Callable[[bytes], Sequence[tuple[int, int, int]] | None] | None = None


@cython.final
@cython.cclass
class TrackSpans(Stage):
    """Gives each byte the number of its character, unless the text is not the start of the input.

    A byte that is not UTF-8 counts as a character.
    """

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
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


@cython.final
@cython.cclass
class AssignOffsets(Stage):
    """Runs the model on each word and gives each token its span. A run of unknown characters becomes one token.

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
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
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
        work: Workspace,
        tokens: Sequence[tuple[int, int, int]] | None,
        word: Bytes,
        size: cython.Py_ssize_t,
        spans: cython.pointer[Span],
    ) -> cython.int:
        for token, start, end in tokens or ():
            emit(work, token)
            place = self.place_of(work, token, word, spans, min(start, size), min(end, size))
            token_spans_of(work)[work.count - 1] = place
        poll_signals(work, 256 * size)
        return tokens is not None

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def place_of(
        self,
        work: Workspace,
        token: int32_t,
        word: Bytes,
        spans: cython.pointer[Span],
        start: cython.Py_ssize_t,
        end: cython.Py_ssize_t,
    ) -> TokenSpan:
        place = TokenSpan(spans[start].start, spans[end].start, work.words, 0, 0)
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
        self,
        work: Workspace,
        first: cython.Py_ssize_t,
        word: Bytes,
        size: cython.Py_ssize_t,
        spans: cython.pointer[Span],
    ) -> cython.int:
        ids, places = cython.cast(cython.pointer[int32_t], work.output.data), token_spans_of(work)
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
        """The bytes that a negative id covers: a character for an odd id, and else the unknown token's own text."""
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
        self, work: Workspace, token: int32_t, word: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        """Where the token stands, past any text that the model dropped, or `size`."""
        while at < size and token != self.unknown_id and token < self.token_count:
            if self.byte_of[token] == word[at] or self.is_spelt(token, word + at, size - at):
                break
            at += 1
            poll_signals(work, 16)
        return at


def offsets_of(rows: NDArray[np.int32], firsts: Sequence[int], trims: Sequence[bool]) -> NDArray[np.int32]:
    """The start and the end in each row of places, less the token's spaces once for each of `Template.trim_offsets`.

    `firsts` lists in order the rows that start a text.
    """
    return trimmed_offsets(cython.cast(cython.pointer[TokenSpan], items_of(rows)), len(rows), firsts, trims)  # type: ignore[no-any-return]


@cython.cfunc
def trimmed_offsets(
    places: cython.pointer[TokenSpan], count: cython.Py_ssize_t, firsts: Sequence[int], trims: Sequence[bool]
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
def emit_word(work: Workspace, token: int32_t, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
    """Emits a token that stands for a stretch of the text in hand, and is a word by itself."""
    emit(work, token)
    if work.assigns_offsets:
        spans, place = spans_at(work, text), token_spans_of(work) + work.count - 1
        place[0] = TokenSpan(spans.start, spans[size - 1].end if size > 0 else spans.start, work.words, 0, 0)
        count_spaces(place, text, size)
        work.words += 1
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def count_spaces(place: cython.pointer[TokenSpan], text: Bytes, size: cython.Py_ssize_t) -> cython.void:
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
