"""Reads BPE's merges into a table from two symbol ids to their merge, and notes which seams the merges cross."""

# MergeTable has its attributes declared in merge_table.pxd, where mypy cannot see them.
# mypy: disable-error-code="attr-defined, var-annotated"

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.lookup import LOOKUPS_AT_ONCE, Query
from cython.cimports.ggufvocab.base.native import Bytes, code_point, items_of, line_from, valid_size
from cython.cimports.ggufvocab.engine.merge_table import LINE_PAIRS, Pair, bloom_bits, expect_pair, hash_pair, slot_for
from cython.cimports.ggufvocab.engine.merging import Merger
from cython.cimports.ggufvocab.engine.seams import JOINED, REACH
from cython.cimports.libc.stdint import int32_t, int64_t, uint64_t
from cython.cimports.libc.string import memchr, memcmp, memcpy

from ggufvocab.base.spelling import LETTERS
from ggufvocab.recipe import model
from ggufvocab.strings import Strings


@cython.cclass
class MergeTable(Merger):
    def __init__(self, step: model.Bpe, *, byte_level: bool) -> None:
        super().__init__(step)
        tokens, merges, pieces = step.tokens, step.merges, np.resize(step.pieces, len(step.tokens))
        self.tokens, self.token_count, self.longest_token = tokens.lookup, len(tokens), tokens.lengths.max(initial=0)
        self.is_piece, self.byte_level = cython.cast(Bytes, items_of(pieces)), byte_level
        self.whole_words, self.whole_newlines = step.whole_words == "all", step.whole_words == "newlines"
        self.skip_unknown = step.on_unknown == "drop" and step.byte_ids is None and not step.unknown_merges
        self.merge_only, self.unknown_merges = {}, step.unknown_merges
        slots = 1 << (len(merges) * 3 // 2 + LINE_PAIRS).bit_length()
        pairs = np.full((slots + LINE_PAIRS, 4), -1, np.int32)
        char_symbols = np.zeros(0x110000, np.int32)
        bloom = np.zeros(slots // 16 + 1, np.uint64)
        self.tables = pairs, bloom, char_symbols, pieces
        self.bloom = cython.cast(cython.pointer[uint64_t], items_of(bloom))
        self.pairs, self.pair_mask = cython.cast(cython.pointer[Pair], line_from(items_of(pairs))), slots - 1
        self.seed = self.tokens.seed | 1
        self.char_symbols = cython.cast(cython.pointer[int32_t], items_of(char_symbols))
        for byte, letter in enumerate(LETTERS):
            self.letters[byte], self.byte_of_letter[ord(letter)] = ord(letter), byte
        for token in range(self.token_count):
            start = self.tokens.offsets[token]
            if self.is_piece[token]:
                self.note_character(self.tokens.data + start, self.tokens.offsets[token + 1] - start, token)
        self.add_merges(merges, step.separator[0], step.last_merge_wins)
        self.close_seams()

    @cython.cfunc
    @cython.exceptval(-1, check=False)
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
                    merged = self.result_symbol(both, size, merged)
                    queries[count], queries[count + 1] = Query(text, cut, 0, 0), Query(space + 1, size - cut, 0, 0)
                    results[count], count = Pair(0, 0, rank, merged), count + 2
            self.tokens.answer(queries, count)
            for at in range(count):
                if queries[at].index < 0:
                    queries[at].index = self.merge_only_symbol(queries[at].key, queries[at].size)
            for at in range(0, count, 2):
                expect_pair(self, queries[at].index, queries[at + 1].index)
            for at in range(0, count, 2):
                self.add_merge(queries + at, queries + at + 1, results[at].merged, results[at].rank, last_wins)
        return 0

    @cython.cfunc
    @cython.exceptval(-2, check=False)
    def result_symbol(self, text: Bytes, size: cython.Py_ssize_t, previous: int32_t) -> int32_t:
        """The symbol id of a merge's result `text`, or -1. `previous` is that of the merge before.

        Trainers number tokens in the order of the merges, so `previous` and the next id are tried before any lookup.
        """
        offsets = self.tokens.offsets
        for token in range(max(previous, 0), min(previous + 2, self.token_count)):
            if offsets[token + 1] - offsets[token] == size and not memcmp(
                self.tokens.data + offsets[token], text, size
            ):
                return token
        found = self.tokens.index_of(text, size)
        return found if found >= 0 else self.merge_only_symbol(text, size)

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
            hashed = hash_pair(self, left.index, right.index)
            pair = slot_for(self, left.index, right.index, hashed)
            if pair.left < 0 or last_wins:
                pair[0] = Pair(left.index, right.index, rank, merged)
            self.bloom[(hashed & self.pair_mask) >> 4] |= bloom_bits(hashed)
            self.bridge_merge(left, right)

    @cython.cfunc
    @cython.exceptval(check=False)
    def bridge_merge(self, left: cython.pointer[Query], right: cython.pointer[Query]) -> cython.void:
        """Removes the seam between the two parts of a merge."""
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
    def merge_only_symbol(self, text: Bytes, size: cython.Py_ssize_t) -> int32_t:
        """The symbol id of a text that is in a merge but is no token, or -1 if the model ignores such merges."""
        if not self.unknown_merges:
            return -1
        symbol_id: int32_t = self.merge_only.setdefault(text[:size], self.token_count + len(self.merge_only))
        self.note_character(text, size, symbol_id)
        return symbol_id

    @cython.cfunc
    @cython.exceptval(check=False)
    def note_character(self, text: Bytes, size: cython.Py_ssize_t, symbol_id: int32_t) -> cython.void:
        if size and valid_size(text, size, True) == size:
            self.char_symbols[code_point(text, size)] = symbol_id + 1

    @cython.cfunc
    @cython.exceptval(check=False)
    def close_seams(self) -> cython.void:
        """Removes the seams inside characters, and those beside a character that the model drops."""
        byte: cython.int
        if not self.byte_level:
            self.bridge_characters()
        loses_text: cython.bint = False
        for byte in range(256):
            if self.skip_unknown and not (self.byte_level and self.char_symbols[self.letters[byte]]):
                loses_text = True
                for other in range(256):
                    self.between[byte][other] = self.between[other][byte] = JOINED
        if loses_text:
            self.forget_contexts()
