"""BPE: two neighbours merge if a list names the pair, and the earliest in the list goes first.

Take the merges "b c", "a b" and "ab c", in that order. Then "abcab" goes like this:

    a b c a b    "b c" is the earliest merge that applies
    a bc a b     then "a b"
    a bc ab      "a bc" is not listed, so this is the result, although abc is a token

So a token's own text need not encode as that token, and the word cache cannot be filled from the vocabulary unchecked.

A word that the cache lacks takes one of two ways. Short byte-level words are merged many at a time, by
engine/lockstep.py. Any other is cut at its seams (engine/seams.py), and each part that the cache lacks goes through the
loop in engine/merging.py, which calls `first_symbols`, `rank` and `emit_symbol` here. engine/merge_table.py reads the
list of merges.
"""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.base.lookup import Query
from cython.cimports.ggufvocab.base.native import FIRST_CJK_LEAD, LINE_FEED, Bytes, char_size, code_point, put_char
from cython.cimports.ggufvocab.engine.cache import LEFT_OUT, LONGEST_NEW, NEW_AT_ONCE, NewWord
from cython.cimports.ggufvocab.engine.lockstep import MOST_RANKS, Lockstep
from cython.cimports.ggufvocab.engine.merge_table import MergeTable, expect_pair, find_pair
from cython.cimports.ggufvocab.engine.merging import NO_MERGE, Symbol
from cython.cimports.ggufvocab.engine.stage import Workspace, emit, scratch
from cython.cimports.libc.stdint import int32_t

from ggufvocab.recipe import model


@cython.final
@cython.cclass
class BpeStage(MergeTable):
    """A symbol's id is its token's id, a higher number for text that only the merges know, or -1.

    With `byte_level`, tokens and merges are spelt in the byte alphabet, while words stay as they are.
    """

    lockstep: Lockstep

    def __init__(self, step: model.Bpe, *, byte_level: bool) -> None:
        super().__init__(step, byte_level=byte_level)
        self.encodes_many = byte_level and len(step.merges) <= MOST_RANKS
        self.lockstep = Lockstep(self) if self.encodes_many else None

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def first_symbols(self, word: Bytes, size: int32_t, symbols: cython.pointer[Symbol]) -> int32_t:
        count: int32_t = 0
        at: int32_t = 0
        while at < size:
            length: cython.int = 1 if self.byte_level else min(char_size(word[at]), size - at)
            symbol_id = (
                self.char_symbols[self.letters[word[at]] if self.byte_level else code_point(word + at, length)] - 1
            )
            symbols[count].start, symbols[count].symbol_id = at, symbol_id
            count += symbol_id >= 0 or not self.skip_unknown
            at += length
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, word: Bytes, symbols: cython.pointer[Symbol], left: cython.pointer[Symbol]) -> int32_t:
        right = symbols + left.next
        pair = find_pair(self, left.symbol_id, right.symbol_id)
        if not pair:
            return NO_MERGE
        left.merged = pair.merged
        # If this merge is made, these two pairs are asked for next.
        expect_pair(self, symbols[max(left.previous, 0)].symbol_id, pair.merged)
        expect_pair(self, pair.merged, symbols[right.next].symbol_id)
        return pair.rank

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_symbol(self, work: Workspace, word: Bytes, symbols: cython.pointer[Symbol], index: int32_t) -> cython.int:
        symbol = symbols + index
        if 0 <= symbol.symbol_id < self.token_count:
            return emit(work, symbol.symbol_id)
        return self.emit_unknown(work, word + symbol.start, symbols[symbol.next].start - symbol.start)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def whole_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t) -> int32_t:
        if not self.may_be_whole(word, size):
            return -1
        query = self.query_for(word, size, scratch(work, self, 2, 2 * size))
        token = self.tokens.index_of(query.key, query.size)
        return token if token >= 0 and self.is_piece[token] else -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_many(
        self, work: Workspace, words: cython.pointer[NewWord], count: cython.int, parts: cython.bint
    ) -> cython.int:
        queries = cython.declare(Query[NEW_AT_ONCE])
        askers = cython.declare(cython.pointer[NewWord][NEW_AT_ONCE])
        room = scratch(work, self, 2, 2 * LONGEST_NEW * count)
        asked: cython.int = 0
        for at in range(0 if parts else count):
            # Chinese and its neighbours have many seams, and the parts between them are mostly in the cache.
            if words[at].size > 3 and words[at].text[words[at].size - 3] >= FIRST_CJK_LEAD:
                words[at].count = LEFT_OUT
            if self.may_be_whole(words[at].text, words[at].size):
                queries[asked] = self.query_for(words[at].text, words[at].size, room + 2 * LONGEST_NEW * at)
                askers[asked], asked = words + at, asked + 1
        self.tokens.answer(queries, asked)
        for at in range(asked):
            if queries[at].index >= 0 and self.is_piece[queries[at].index]:
                askers[at].ids[0], askers[at].count, askers[at].margin = queries[at].index, 1, 1
        self.lockstep.merge(self, words, count)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def may_be_whole(self, word: Bytes, size: cython.Py_ssize_t) -> cython.bint:
        """Whether `word` is to be looked up as one token before any merging."""
        return size <= self.longest_token and (self.whole_words or (self.whole_newlines and word[0] == LINE_FEED))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def query_for(self, word: Bytes, size: cython.Py_ssize_t, room: cython.p_uchar) -> Query:
        """A lookup of `word` as the tokens are spelt. `room` is a buffer of twice its size, for the byte alphabet."""
        if not self.byte_level:
            return Query(word, size, 0, 0)
        length: cython.Py_ssize_t = 0
        for at in range(size):
            length += put_char(room + length, self.letters[word[at]])
        return Query(room, length, 0, 0)
