"""BPE: two neighbours merge if a list names the pair, and the earliest in the list goes first.

The loop, which SPM shares, is in engine/merging.py. The list is read in engine/merge_table.py.
"""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.engine.merge_table import MergeTable, expect_pair, find_pair
from cython.cimports.ggufvocab.engine.merging import NO_MERGE, Symbol
from cython.cimports.ggufvocab.engine.stage import Work, emit, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, put_char
from cython.cimports.libc.stdint import int32_t


@cython.final
@cython.cclass
class Bpe(MergeTable):
    """A symbol's name is its token's id, a higher number for text that only the merges know, or -1.

    With `byte_level`, tokens and merges are spelt in the byte alphabet, while words stay as they are.
    """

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
        right = symbols + left.next
        pair = find_pair(self, left.name, right.name)
        if not pair:
            return NO_MERGE
        left.merged = pair.merged
        # If this merge is made, these two pairs are asked for next.
        expect_pair(self, symbols[max(left.previous, 0)].name, pair.merged)
        expect_pair(self, pair.merged, symbols[right.next].name)
        return pair.rank

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_symbol(self, work: Work, word: Bytes, symbols: cython.pointer[Symbol], index: int32_t) -> cython.int:
        symbol = symbols + index
        if 0 <= symbol.name < self.token_count:
            return emit(work, symbol.name)
        return self.emit_unknown(work, word + symbol.start, symbols[symbol.next].start - symbol.start)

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
