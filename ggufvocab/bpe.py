"""BPE: two neighbours merge if a list names the pair, and the earliest in the list goes first."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.merging import NO_MERGE, Merger, Symbol
from cython.cimports.ggufvocab.engine.seams import JOINED, REACH
from cython.cimports.ggufvocab.engine.stage import Work, emit, scratch
from cython.cimports.ggufvocab.lookup import LOOKUPS_AT_ONCE, Lookup, Query
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, prefetch, put_char, valid_size
from cython.cimports.libc.stdint import int32_t, int64_t, uint64_t
from cython.cimports.libc.string import memchr, memcmp, memcpy

from ggufvocab.recipe import model
from ggufvocab.spelling import LETTERS
from ggufvocab.strings import Strings

Pair = cython.struct(left=int32_t, right=int32_t, rank=int32_t, merged=int32_t)


@cython.final
@cython.cclass
class Bpe(Merger):
    """A symbol's name is its token's id, a higher number for text that only the merges know, or -1.

    With `byte_level`, tokens and merges are spelt in the byte alphabet, while words stay as they are.
    """

    tokens: Lookup
    token_count: int32_t
    is_piece: Bytes
    longest_token: cython.Py_ssize_t
    tables: object
    merge_only: dict[bytes, int]
    unknown_merges: cython.bint
    pairs: cython.pointer[Pair]
    pair_mask: uint64_t
    bloom: cython.pointer[uint64_t]  # two bits for each pair: most misses end here, in a 32nd of the memory
    seed: uint64_t
    char_names: cython.pointer[int32_t]  # by code point, plus one
    letters: cython.uint[256]
    byte_of_letter: cython.uchar[512]
    byte_level: cython.bint
    skip_unknown: cython.bint
    whole_words: cython.bint
    whole_newlines: cython.bint

    def __init__(self, step: model.Bpe, *, byte_level: bool) -> None:
        super().__init__(step)
        tokens, merges, pieces = step.tokens, step.merges, np.resize(step.pieces, len(step.tokens))
        self.tokens, self.token_count, self.longest_token = tokens.lookup, len(tokens), tokens.lengths.max(initial=0)
        self.is_piece, self.byte_level = cython.cast(Bytes, items_of(pieces)), byte_level
        self.whole_words, self.whole_newlines = step.whole_words == "all", step.whole_words == "newlines"
        self.skip_unknown = step.on_unknown == "drop" and step.byte_ids is None and not step.unknown_merges
        self.merge_only, self.unknown_merges = {}, step.unknown_merges
        pairs = np.full((1 << (len(merges) * 3 // 2).bit_length(), 4), -1, np.int32)
        char_names = np.zeros(0x110000, np.int32)
        bloom = np.zeros(len(pairs) // 16 + 1, np.uint64)
        self.tables = pairs, bloom, char_names, pieces
        self.bloom = cython.cast(cython.pointer[uint64_t], items_of(bloom))
        self.pairs, self.pair_mask = cython.cast(cython.pointer[Pair], items_of(pairs)), len(pairs) - 1
        self.seed = self.tokens.seed | 1
        self.char_names = cython.cast(cython.pointer[int32_t], items_of(char_names))
        for byte, letter in enumerate(LETTERS):
            self.letters[byte], self.byte_of_letter[ord(letter)] = ord(letter), byte
        for token in range(self.token_count):
            start = self.tokens.offsets[token]
            if self.is_piece[token]:
                self.note_character(self.tokens.data + start, self.tokens.offsets[token + 1] - start, token)
        self.add_merges(merges, step.separator[0], step.last_merge_wins)
        self.close_seams()

    @cython.cfunc
    def add_merges(self, merges: Strings, separator: cython.int, last_wins: cython.bint) -> cython.int:
        data = cython.cast(Bytes, items_of(merges.data))
        offsets = cython.cast(cython.pointer[int64_t], items_of(merges.offsets))
        queries = cython.declare(Query[LOOKUPS_AT_ONCE])  # two a merge: its left part and its right part
        results = cython.declare(Pair[LOOKUPS_AT_ONCE])
        total: int32_t = len(merges)
        room = np.empty(merges.lengths.max(initial=0), np.uint8)
        both = cython.cast(cython.p_uchar, items_of(room))
        merged: int32_t = 0
        first: int32_t
        for first in range(0, total, LOOKUPS_AT_ONCE // 2):
            count: cython.Py_ssize_t = 0
            for rank in range(first, min(first + LOOKUPS_AT_ONCE // 2, total)):
                text, size = data + offsets[rank], offsets[rank + 1] - offsets[rank] - 1
                space = cython.cast(Bytes, memchr(text + 1, separator, size - 1) if size > 1 else cython.NULL)
                if space:
                    cut: cython.Py_ssize_t = space - text
                    memcpy(both, text, cut)
                    memcpy(both + cut, space + 1, size - cut)
                    merged = self.name_of_result(both, size, merged)
                    queries[count], queries[count + 1] = Query(text, cut, 0, 0), Query(space + 1, size - cut, 0, 0)
                    results[count], count = Pair(0, 0, rank, merged), count + 2
            self.tokens.answer(queries, count)
            for at in range(count):
                if queries[at].index < 0:
                    queries[at].index = self.name_merge_only(queries[at].key, queries[at].size)
            for at in range(0, count, 2):
                slot = self.hash_of(queries[at].index, queries[at + 1].index) & self.pair_mask
                prefetch(self.pairs + slot)
                prefetch(self.bloom + (slot >> 4))
            for at in range(0, count, 2):
                self.add_merge(queries + at, queries + at + 1, results[at].merged, results[at].rank, last_wins)
        return 0

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def name_of_result(self, text: Bytes, size: cython.Py_ssize_t, previous: int32_t) -> int32_t:
        """Trainers number tokens in the order of the merges, so two neighbours are tried before any lookup."""
        offsets = self.tokens.offsets
        for token in range(max(previous, 0), min(previous + 2, self.token_count)):
            if offsets[token + 1] - offsets[token] == size and not memcmp(
                self.tokens.data + offsets[token], text, size
            ):
                return token
        found = self.tokens.index_of(text, size)
        return found if found >= 0 else self.name_merge_only(text, size)

    @cython.cfunc
    @cython.exceptval(check=False)
    def add_merge(
        self,
        left: cython.pointer[Query],
        right: cython.pointer[Query],
        merged: int32_t,
        rank: int32_t,
        last_wins: cython.bint,
    ) -> cython.void:
        if min(left.index, right.index, merged) >= 0:
            hashed = self.hash_of(left.index, right.index)
            pair = self.find_pair(left.index, right.index, hashed)
            if pair.left < 0 or last_wins:
                pair[0] = Pair(left.index, right.index, rank, merged)
            self.bloom[(hashed & self.pair_mask) >> 4] |= bloom_bits(hashed)
            self.bridge_merge(left, right)

    @cython.cfunc
    @cython.exceptval(check=False)
    def bridge_merge(self, left: cython.pointer[Query], right: cython.pointer[Query]) -> cython.void:
        around = cython.declare(cython.uchar[8])
        middle: cython.p_uchar = around + REACH
        before: cython.int = 0
        after: cython.int = 0
        reach: cython.int = REACH if right.key[0] >= 0xC3 else 1  # only a wide character's first byte needs more
        at: cython.Py_ssize_t = left.size
        while at and before < reach:
            wide: cython.bint = self.byte_level and at > 1 and left.key[at - 1] >= 0x80
            at, before = at - 1 - wide, before + 1
            middle[-before] = self.byte_of_letter[code_point(left.key + at, 2) & 511] if wide else left.key[at]
        at = 0
        while at < right.size and after < reach:
            wide = self.byte_level and at < right.size - 1 and right.key[at] >= 0x80
            middle[after] = self.byte_of_letter[code_point(right.key + at, 2) & 511] if wide else right.key[at]
            at, after = at + 1 + wide, after + 1
        self.bridge(middle, before, after)

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def name_merge_only(self, text: Bytes, size: cython.Py_ssize_t) -> int32_t:
        if not self.unknown_merges:
            return -1
        name: int32_t = self.merge_only.setdefault(text[:size], self.token_count + len(self.merge_only))
        self.note_character(text, size, name)
        return name

    @cython.cfunc
    @cython.exceptval(check=False)
    def note_character(self, text: Bytes, size: cython.Py_ssize_t, name: int32_t) -> cython.void:
        if size and valid_size(text, size, True) == size:
            self.char_names[code_point(text, size)] = name + 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def close_seams(self) -> cython.void:
        """No seam lies inside a character, nor beside one whose loss brings its neighbours together."""
        byte: cython.int
        if not self.byte_level:
            self.bridge_characters()
        loses_text: cython.bint = False
        for byte in range(256):
            if self.skip_unknown and not (self.byte_level and self.char_names[self.letters[byte]]):
                loses_text = True
                for other in range(256):
                    self.between[byte][other] = self.between[other][byte] = JOINED
        if loses_text:
            self.forget_contexts()

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def hash_of(self, left: int32_t, right: int32_t) -> uint64_t:
        mixed: uint64_t = (cython.cast(uint64_t, left) << 27 ^ right) * self.seed
        return (mixed ^ mixed >> 32) * cython.cast(uint64_t, 0x9E3779B97F4A7C15) >> 24

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def find_pair(self, left: int32_t, right: int32_t, hashed: uint64_t) -> cython.pointer[Pair]:
        """The slot that holds the pair, or the empty one where it belongs."""
        pair = self.pairs + (hashed & self.pair_mask)
        while pair.left >= 0 and (pair.left != left or pair.right != right):
            pair = self.pairs if pair == self.pairs + self.pair_mask else pair + 1
        return pair

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def whole_word(self, work: Work, word: Bytes, size: cython.Py_ssize_t) -> int32_t:
        if size > self.longest_token or not (self.whole_words or (self.whole_newlines and word[0] == 0x0A)):
            return -1
        if self.byte_level:
            spelt = scratch(work, self, 2, 2 * size)
            length: cython.Py_ssize_t = 0
            for at in range(size):
                length += put_char(spelt + length, self.letters[word[at]])
            word, size = spelt, length
        token = self.tokens.index_of(word, size)
        return token if token >= 0 and self.is_piece[token] else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def first_symbols(self, word: Bytes, size: int32_t, symbols: cython.pointer[Symbol]) -> int32_t:
        count: int32_t = 0
        at: int32_t = 0
        while at < size:
            length: cython.int = 1 if self.byte_level else min(char_size(word[at]), size - at)
            name = self.char_names[self.letters[word[at]] if self.byte_level else code_point(word + at, length)] - 1
            symbols[count].start, symbols[count].name = at, name
            count += name >= 0 or not self.skip_unknown
            at += length
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, word: Bytes, symbols: cython.pointer[Symbol], left: cython.pointer[Symbol]) -> int32_t:
        hashed = self.hash_of(left.name, symbols[left.next].name)
        if bloom_bits(hashed) & ~self.bloom[(hashed & self.pair_mask) >> 4]:
            return NO_MERGE
        pair = self.find_pair(left.name, symbols[left.next].name, hashed)
        left.merged = pair.merged
        return pair.rank & NO_MERGE  # an empty slot holds -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_symbol(self, work: Work, word: Bytes, symbols: cython.pointer[Symbol], index: int32_t) -> cython.int:
        symbol = symbols + index
        if 0 <= symbol.name < self.token_count:
            return emit(work, symbol.name)
        return self.emit_unknown(work, word + symbol.start, symbols[symbol.next].start - symbol.start)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def bloom_bits(hashed: uint64_t) -> uint64_t:
    return cython.cast(uint64_t, 1) << (hashed >> 34) | cython.cast(uint64_t, 1) << (hashed >> 28 & 63)
