"""SPM, SentencePiece's BPE: two neighbours merge if together they spell a piece, and the best score goes first.

Take the pieces a, b and c, with bc at -1, ab at -2 and abc at -3. Then "abcab" goes like this:

    a b c a b    ab, bc and the second ab are pieces, and bc scores best
    a bc a b     ab scores better than abc
    a bc ab      a and bc spell abc
    abc ab

There is no list of merges: any two halves of a piece may make it. The loop, which BPE shares, is in engine/merging.py.
This module tells it the first symbols, the rank of a pair, and the ids of a finished symbol.
"""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import Bytes, char_size, items_of
from cython.cimports.ggufvocab.engine.merging import NO_MERGE, Merger, Symbol
from cython.cimports.ggufvocab.engine.stage import Workspace, emit
from cython.cimports.ggufvocab.engine.trie import Trie, descend, longest_key
from cython.cimports.libc.stdint import int32_t

from ggufvocab.recipe import model

# SentencePiece stops splitting unused pieces at this depth.
DEEPEST_SPLIT = cython.declare(cython.int, 100)


@cython.final
@cython.cclass
class SpmStage(Merger):
    """A symbol's id is its node in the trie of pieces, or -1 if it starts no piece.

    A frozen piece, which is matched whole and never merges, has the symbol id `-2 - token`.
    """

    trie: Trie
    frozen: Trie
    unused: object
    is_unused: Bytes

    def __init__(self, step: model.Spm) -> None:
        super().__init__(step)
        self.trie = Trie(step.tokens, step.pieces, np.unique(-step.scores, return_inverse=True)[1])
        self.frozen = Trie(step.tokens, list(step.frozen), searched=True)
        self.lookahead = step.tokens.lengths[list(step.frozen)].max(initial=0)
        self.unused = np.isin(np.arange(len(step.tokens)), step.unused)
        self.is_unused = cython.cast(Bytes, items_of(self.unused))
        self.bridge_within(step.tokens)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def first_symbols(self, word: Bytes, size: int32_t, symbols: cython.pointer[Symbol]) -> int32_t:
        count: int32_t = 0
        at: int32_t = 0
        token: int32_t = 0
        while at < size:
            length = longest_key(self.frozen.nodes, word + at, size - at, cython.address(token))
            if length:
                symbols[count].symbol_id = -2 - token
            else:
                length = min(char_size(word[at]), size - at)
                symbols[count].symbol_id = descend(self.trie.nodes, 0, word + at, length)
            symbols[count].start = at
            count, at = count + 1, at + length
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, word: Bytes, symbols: cython.pointer[Symbol], left: cython.pointer[Symbol]) -> int32_t:
        right = symbols + left.next
        if left.symbol_id < 0 or right.symbol_id < -1:
            return NO_MERGE
        left.merged = descend(
            self.trie.nodes, left.symbol_id, word + right.start, symbols[right.next].start - right.start
        )
        if left.merged < 0 or self.trie.nodes[left.merged].value < 0:
            return NO_MERGE
        return cython.cast(int32_t, self.trie.nodes[left.merged].weight)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_symbol(self, work: Workspace, word: Bytes, symbols: cython.pointer[Symbol], index: int32_t) -> cython.int:
        if symbols[index].symbol_id < -1:
            return emit(work, -2 - symbols[index].symbol_id)
        return self.emit_span(work, word, symbols, index, symbols[index].next, symbols[index].symbol_id, 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_span(
        self,
        work: Workspace,
        word: Bytes,
        symbols: cython.pointer[Symbol],
        first: int32_t,
        end: int32_t,
        node: int32_t,
        depth: cython.int,
    ) -> cython.int:
        """Emits the piece that the original symbols from `first` up to `end` have merged into.

        `node` is its place in the trie. An unused piece is split again into the two parts that made it.
        """
        token: int32_t = self.trie.nodes[node].value if node >= 0 else -1
        if token >= 0 and (not self.is_unused[token] or depth > DEEPEST_SPLIT):
            return emit(work, token)
        start, stop = symbols[first].start, symbols[end].start
        if token < 0 or end - first == 1:
            return self.emit_unknown(work, word + start, stop - start)

        # Undo the last merge.
        cut: int32_t = first + 1
        for index in range(first + 2, end):
            if symbols[index].step > symbols[cut].step:
                cut = index
        middle = symbols[cut].start
        self.emit_span(
            work, word, symbols, first, cut, descend(self.trie.nodes, 0, word + start, middle - start), depth + 1
        )
        return self.emit_span(
            work, word, symbols, cut, end, descend(self.trie.nodes, 0, word + middle, stop - middle), depth + 1
        )
