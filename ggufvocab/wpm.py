"""WordPiece: the longest piece that fits, again and again. A word with any miss is one unknown token.

Take the pieces un, ##a and ##able, where ## marks a piece that continues a word:

    "unable"     un, then ##able, which is longer than ##a
    "unables"    un and ##able leave an s that no piece spells, so the whole word is [UNK]

A GGUF may mark the pieces that start a word instead. One trie serves both spellings: the word gets the start mark, if
there is one, and later pieces are read from the node that the continuation mark leads to.
"""

from __future__ import annotations

from collections.abc import Mapping

import cython
import numpy as np
from cython.cimports.ggufvocab.base.lookup import Lookup
from cython.cimports.ggufvocab.base.native import Bytes, items_of
from cython.cimports.ggufvocab.engine.cache import WordModel
from cython.cimports.ggufvocab.engine.spans import chars_in
from cython.cimports.ggufvocab.engine.stage import Workspace, emit, poll_signals, refuse_unknown, scratch
from cython.cimports.ggufvocab.engine.trie import Trie, descend, longest_key_from
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.string import memcpy

from ggufvocab.recipe import model
from ggufvocab.strings import Strings


@cython.final
@cython.cclass
class WordPieceStage(WordModel):
    """`kept` maps each word of `never_split` to the one token that stands for it."""

    trie: Trie
    mark: cython.uchar[4]  # what starts a word's first piece
    mark_size: cython.Py_ssize_t
    continuing: int32_t  # the node from which the other pieces are read, or -1
    unknown_id: int32_t
    max_chars: cython.Py_ssize_t
    kept: Lookup
    tables: object
    kept_ids: cython.pointer[int32_t]

    def __init__(self, step: model.WordPiece, *, kept: Mapping[bytes, int]) -> None:
        mark: bytes = step.word_start
        continuation: bytes = step.continuation
        self.trie = Trie(step.tokens, step.pieces, searched=True)
        self.mark_size = min(len(mark), 4)
        memcpy(self.mark, cython.cast(Bytes, mark), self.mark_size)
        self.continuing = descend(self.trie.nodes, 0, cython.cast(Bytes, continuation), len(continuation))
        self.unknown_id = -1 if step.unknown_id is None else step.unknown_id
        self.max_chars = 1 << 62 if step.max_word_chars is None else step.max_word_chars
        self.kept, self.tables = Strings.of(kept).lookup, np.array(list(kept.values()), np.int32)
        self.kept_ids = cython.cast(cython.pointer[int32_t], items_of(self.tables))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        token: int32_t = self.kept.index_of(word, size)
        if token >= 0:
            return emit(work, self.kept_ids[token])

        first = work.count
        end = self.mark_size + size
        marked = scratch(work, self, 0, end)
        memcpy(marked, self.mark, 4)
        memcpy(marked + self.mark_size, word, size)
        at: cython.Py_ssize_t = 0
        fits: cython.bint = size <= self.max_chars or chars_in(word, size) <= self.max_chars
        while fits and at < end:
            node: int32_t = self.continuing if at else 0
            length = longest_key_from(self.trie.nodes, node, marked + at, end - at, cython.address(token))
            emit(work, token)
            poll_signals(work, 16)
            fits, at = length > 0, at + length
        if fits:
            return 0
        if self.unknown_id < 0:
            refuse_unknown(b"The vocabulary cannot spell {}, and has no unknown token.", word, size)
        work.count = first
        return emit(work, self.unknown_id)
