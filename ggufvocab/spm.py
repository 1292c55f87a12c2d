"""SPM, SentencePiece's BPE: two neighbours merge if together they spell a piece, and the best score goes first."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.merging import NO_MERGE, Merger, Symbol
from cython.cimports.ggufvocab.engine.stage import Work, emit
from cython.cimports.ggufvocab.native import Bytes, char_size, items_of
from cython.cimports.ggufvocab.trie import Trie, descend, longest_key
from cython.cimports.libc.stdint import int32_t

from ggufvocab.recipe import model

# SentencePiece stops splitting unused pieces at this depth.
DEEPEST_SPLIT = cython.declare(cython.int, 100)


@cython.final
@cython.cclass
class Spm(Merger):
    """A symbol's name is its node in the trie of pieces, -1 if it starts no piece, or `-2 - id` if it is frozen."""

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
                symbols[count].name = -2 - token
            else:
                length = min(char_size(word[at]), size - at)
                symbols[count].name = descend(self.trie.nodes, 0, word + at, length)
            symbols[count].start = at
            count, at = count + 1, at + length
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, word: Bytes, symbols: cython.pointer[Symbol], left: cython.pointer[Symbol]) -> int32_t:
        right = symbols + left.next
        if left.name < 0 or right.name < -1:
            return NO_MERGE
        left.merged = descend(self.trie.nodes, left.name, word + right.start, symbols[right.next].start - right.start)
        if left.merged < 0 or self.trie.nodes[left.merged].value < 0:
            return NO_MERGE
        return cython.cast(int32_t, self.trie.nodes[left.merged].weight)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_symbol(self, work: Work, word: Bytes, symbols: cython.pointer[Symbol], index: int32_t) -> cython.int:
        if symbols[index].name < -1:
            return emit(work, -2 - symbols[index].name)
        return self.emit_span(work, word, symbols, index, symbols[index].next, symbols[index].name, 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_span(
        self,
        work: Work,
        word: Bytes,
        symbols: cython.pointer[Symbol],
        first: int32_t,
        end: int32_t,
        node: int32_t,
        depth: cython.int,
    ) -> cython.int:
        """Emits what the first symbols from `first` to `end` have merged into."""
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
