"""Cuts special tokens out of text, and hands on what lies between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import Bytes, char_size, code_point, items_of
from cython.cimports.ggufvocab.engine.spans import spans_at
from cython.cimports.ggufvocab.engine.splitters.matching import Matcher, add_match
from cython.cimports.ggufvocab.engine.stage import (
    Stage,
    Workspace,
    heap_pop,
    heap_push,
    poll_signals,
    refuse_text,
    scratch,
)
from cython.cimports.ggufvocab.engine.token_spans import emit_word
from cython.cimports.ggufvocab.engine.trie import Trie, longest_key
from cython.cimports.libc.stdint import int32_t, uint64_t
from cython.cimports.libc.string import memchr, memset

from ggufvocab import unicode
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import Strings, is_utf8

# `shorter` is the rank of the longest other token that this one starts with, or -1.
SpecialEntry = cython.struct(
    id=int32_t, size=int32_t, control=int32_t, lstrip=int32_t, rstrip=int32_t, single_word=int32_t, shorter=int32_t
)
POSITION_BITS = cython.declare(cython.int, 39)  # the other 25 bits of a heap key hold the token's rank
# What `LongestFirst` knows of each byte. TOKEN_START comes with the token's id in a second array.
UNCLAIMED = cython.declare(cython.uchar, 0)
CLAIMED = cython.declare(cython.uchar, 1)
TOKEN_START = cython.declare(cython.uchar, 2)


@cython.cclass
class SpecialMatcher(Stage):
    trie: Trie
    tables: object
    entries: cython.pointer[SpecialEntry]
    first_bytes: cython.uchar[256]
    only_first_byte: cython.int  # where all tokens start alike, else -1
    splits_characters: cython.bint

    def __init__(self, specials: Sequence[Special]) -> None:
        ranked = sorted(
            (special for special in specials if special.text), key=lambda special: (-len(special.text), special.id)
        )
        self.trie = Trie(Strings.of([special.text for special in ranked]), searched=True)
        self.tables = np.array(
            [
                (
                    special.id,
                    len(special.text),
                    special.control,
                    *special.options[:3],
                    self.trie.longest(special.text[:-1])[0],
                )
                for special in ranked
            ],
            np.int32,
        )
        self.entries = cython.cast(cython.pointer[SpecialEntry], items_of(self.tables))
        first_bytes = {special.text[0] for special in ranked}
        for byte in first_bytes:
            self.first_bytes[byte] = True
        self.only_first_byte = first_bytes.pop() if len(first_bytes) == 1 else -1
        self.splits_characters = not all(is_utf8(special.text) for special in ranked)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find(
        self,
        work: Workspace,
        text: Bytes,
        at: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
        rank: cython.pointer[int32_t],
    ) -> cython.Py_ssize_t:
        """Where the next token starts, or `size`. The longest one there goes to `rank`."""
        while at < size:
            if self.only_first_byte >= 0:
                found = cython.cast(Bytes, memchr(text + at, self.only_first_byte, size - at))
                at = found - text if found else size
            while at < size and not self.first_bytes[text[at]]:
                at += 1
            poll_signals(work, 64)
            if longest_key(self.trie.nodes, text + at, size - at, rank):
                return at
            at += 1
        return size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def hand_on(self, work: Workspace, text: Bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> cython.int:
        if start < end:
            work.at_start = work.at_start and start == 0
            work.valid = work.valid and not self.splits_characters
            if work.spans:
                work.origin = spans_at(work, text + start).start
            self.next.run(work, text + start, end - start)
        return 0


@cython.final
@cython.cclass
class LeftmostFirst(SpecialMatcher):
    """Takes the leftmost token, and the longest of those that start there.

    If that token is then refused, by `single_word` or as a control token, no other is looked for within its text.
    `searches_anew` is that of `MatchSpecials`, and `word_characters` gives the table that `single_word` goes by.
    """

    searches_anew: cython.bint
    classes: object
    is_space: Bytes
    is_word: Bytes

    def __init__(
        self, specials: Sequence[Special], word_characters: Callable[[], object], *, searches_anew: bool
    ) -> None:
        super().__init__(specials)
        self.searches_anew = searches_anew
        spaces = unicode.whitespace()
        words = word_characters() if any(special.options.single_word for special in specials) else spaces
        self.classes = spaces, words
        self.is_space, self.is_word = cython.cast(Bytes, items_of(spaces)), cython.cast(Bytes, items_of(words))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        rank: int32_t = 0
        done: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while True:
            start = self.find(work, text, at, size, cython.address(rank))
            if start == size:
                return self.hand_on(work, text, done, size)
            entry = self.entries[rank]
            at = end = start + entry.size
            if entry.control and not work.parse_special:
                continue
            if entry.single_word and (
                size_before(self.is_word, text, start) or size_after(self.is_word, text, end, size)
            ):
                if self.searches_anew:
                    at = start + 1
                continue
            while entry.lstrip and start > done and size_before(self.is_space, text, start):
                start -= size_before(self.is_space, text, start)
            if entry.rstrip:
                end = max(end, done)  # spaces that an earlier token took need no second look
                while size_after(self.is_space, text, end, size):
                    end += size_after(self.is_space, text, end, size)
                if self.searches_anew:
                    at = end
            if entry.lstrip and end <= done:  # it is all spaces, and an earlier token took them
                continue
            start = max(start, done) if entry.lstrip else start
            self.hand_on(work, text, done, start)
            emit_word(work, entry.id, text + start, end - start)
            done = end


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def size_after(members: Bytes, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.int:
    """The length of the character at `at` if it is one of `members`, else 0."""
    if at >= size:
        return 0
    length: cython.int = min(char_size(text[at]), size - at)
    return length if members[code_point(text + at, length)] else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def size_before(members: Bytes, text: Bytes, at: cython.Py_ssize_t) -> cython.int:
    length: cython.int
    for length in range(1, min(at, 4) + 1):
        if text[at - length] & 0xC0 != 0x80:
            return length if members[code_point(text + at - length, length)] else 0
    return 0


@cython.final
@cython.cclass
class LongestFirst(SpecialMatcher):
    """Cuts the longest token out of all the text, then the next longest out of what is left, and so on."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        rank: int32_t = 0
        at: cython.Py_ssize_t = self.find(work, text, 0, size, cython.address(rank))
        if at == size:
            return self.hand_on(work, text, 0, size)
        if size >> POSITION_BITS:
            refuse_text(b"The text {} is too long.\nEncode it in parts.", text, size)

        heap: cython.pointer[uint64_t] = cython.NULL
        waiting: cython.Py_ssize_t = 0
        while at < size:
            heap = cython.cast(cython.pointer[uint64_t], scratch(work, self, 0, 8 * waiting + 8))
            heap_push(heap, waiting, cython.cast(uint64_t, rank) << POSITION_BITS | at)
            waiting += 1
            at = self.find(work, text, at + 1, size, cython.address(rank))

        states = scratch(work, self, 1, size)
        tokens = cython.cast(cython.pointer[int32_t], scratch(work, self, 2, 4 * size))
        memset(states, UNCLAIMED, size)
        while waiting:
            waiting -= 1
            key = heap_pop(heap, waiting)
            at = key & ((cython.cast(uint64_t, 1) << POSITION_BITS) - 1)
            entry = self.entries + (key >> POSITION_BITS)
            poll_signals(work, 64)
            if states[at]:
                continue
            if fits(work, states, at, entry):
                tokens[claim(text, size, states, at, entry)] = entry.id
                continue
            rank = entry.shorter
            while rank >= 0 and not fits(work, states, at, self.entries + rank):  # nor will it ever
                rank = self.entries[rank].shorter
            if rank >= 0:
                heap_push(heap, waiting, cython.cast(uint64_t, rank) << POSITION_BITS | at)
                waiting += 1

        done: cython.Py_ssize_t = 0
        for at in range(size):
            if states[at] == TOKEN_START:
                self.hand_on(work, text, done, at)
                done = at + 1
                while done < size and states[done] == CLAIMED:
                    done += 1
                emit_word(work, tokens[at], text + at, done - at)
        return self.hand_on(work, text, done, size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def fits(
    work: Workspace, states: cython.p_uchar, at: cython.Py_ssize_t, entry: cython.pointer[SpecialEntry]
) -> cython.bint:
    """Whether the token `entry` may be cut out at `at`, whose first byte is unclaimed.

    Whatever was claimed earlier is at least as long, so it is enough to look at the last byte.
    """
    return not states[at + entry.size - 1] and (work.parse_special or not entry.control)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def claim(
    text: Bytes,
    size: cython.Py_ssize_t,
    states: cython.p_uchar,
    at: cython.Py_ssize_t,
    entry: cython.pointer[SpecialEntry],
) -> cython.Py_ssize_t:
    """Marks the token at `at`, and the spaces that it strips, as claimed. Returns where they start."""
    start, end = at, at + entry.size
    while entry.lstrip and start > 0 and not states[start - 1] and is_ascii_space(text[start - 1]):
        start -= 1
    while entry.rstrip and end < size and not states[end] and is_ascii_space(text[end]):
        end += 1
    memset(states + start, CLAIMED, end - start)
    states[start] = TOKEN_START
    return start


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_ascii_space(byte: cython.uchar) -> cython.bint:
    return byte == 0x20 or 0x09 <= byte <= 0x0D


@cython.final
@cython.cclass
class TrieMatcher(Matcher):
    """Finds the leftmost of some texts, and the longest of those that start there."""

    trie: Trie
    splits_characters: cython.bint

    def __init__(self, texts: Sequence[bytes]) -> None:
        self.trie, self.splits_characters = Trie(Strings.of(texts), searched=True), not all(map(is_utf8, texts))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Workspace, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        work.valid = work.valid and not self.splits_characters
        index: int32_t = 0
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            length = longest_key(self.trie.nodes, text + at, size - at, cython.address(index))
            if length:
                count = add_match(work, stage, which, count, at, at + length)
            at += length or 1
            poll_signals(work, 16)
        return count
