"""Unigram: of all ways to spell the text in pieces, the one whose scores have the highest sum (Viterbi)."""

from __future__ import annotations

from collections.abc import Sequence

import cython
import numpy as np
from cython.cimports.ggufvocab.native import Bytes, bytes_before, char_size, is_space_mark, items_of, prefetch
from cython.cimports.ggufvocab.text.cache import ENTRY_IDS, Entry, Key, locate, open_cache, recall, remember
from cython.cimports.ggufvocab.text.stage import (
    BOUNDS_AT_ONCE,
    UNKNOWN,
    WORDS_AT_ONCE,
    Stage,
    Work,
    output,
    refuse_text,
    scratch,
    spend,
)
from cython.cimports.ggufvocab.text.trie import Trie
from cython.cimports.libc.math import INFINITY, fabs
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

from ggufvocab.strings import Strings

# The best way to reach a place in the word: its sum, the runner-up's, and its last piece.
Step = cython.struct(best=cython.double, second=cython.double, token=int32_t, size=int32_t)
# A word's result: the running sum after it, and the least lead that its path had over a rival.
Outcome = cython.struct(total=cython.double, margin=cython.double)
# The unknown token matched as a piece: it fuses like an unknown character, but has a score of its own.
UNKNOWN_PIECE = cython.declare(int32_t, -2)
REBASE_ABOVE = cython.declare(cython.double, 1e5)
MARGIN_UNIT = cython.declare(cython.double, 1 / 1024)


@cython.final
@cython.cclass
class Unigram(Stage):
    """Rounding breaks ties, so `sums` must be the reference's:

    - `float32`: single precision over the whole text, set back to zero once it passes 100,000.
    - `mixed`: a double-precision candidate against a stored single, and never set back.
    - `float64`: double precision over the whole text.
    - `per-word`: double precision from zero at each U+2581, which no piece then crosses.
    """

    trie: Trie
    tables: object
    scores: cython.p_float  # by id, from UNKNOWN_PIECE on
    unknown_id: int32_t
    unknown_score: cython.double
    byte_ids: int32_t[256]
    use_bytes: cython.bint
    joins_mark: cython.uchar[256]  # bytes that some piece has just before a U+2581
    single_candidates: cython.bint
    single_sums: cython.bint
    per_word: cython.bint
    rebase_above: cython.double
    largest_score: cython.double
    epsilon: cython.double

    def __init__(
        self,
        tokens: Strings,
        scores: NDArray[np.float32],
        *,
        pieces: NDArray[np.bool_],
        sums: str,
        unknown_id: int | None,
        unknown_score: float,
        byte_ids: Sequence[int] | None,
    ) -> None:
        self.trie = Trie(tokens, pieces, scores)
        self.unknown_id, self.unknown_score = -1 if unknown_id is None else unknown_id, unknown_score
        self.tables = np.concatenate([[scores[unknown_id or 0], unknown_score], scores], dtype=np.float32)
        self.scores = cython.cast(cython.p_float, items_of(self.tables)) + 2
        self.use_bytes = byte_ids is not None and min(byte_ids) >= 0
        for byte, token in enumerate((byte_ids or ())[:256]):
            self.byte_ids[byte] = token
        self.single_candidates, self.single_sums = sums == "float32", sums in ("float32", "mixed")
        self.per_word = sums == "per-word"
        self.rebase_above = REBASE_ABOVE if sums == "float32" else INFINITY
        self.largest_score = np.abs(scores[pieces]).max(initial=abs(unknown_score))
        self.epsilon = 0 if self.per_word else 2.0**-22 if self.single_sums else 2.0**-51

        data: Bytes = cython.cast(Bytes, items_of(tokens.data))
        offsets = cython.cast(cython.p_longlong, items_of(tokens.offsets))
        index: cython.Py_ssize_t
        for index in range(0 if self.per_word else len(tokens)):
            for at in range(offsets[index] + 1, offsets[index + 1]):
                if data[at] == 0xE2 and (at + 3 > offsets[index + 1] or is_space_mark(data + at)):
                    self.joins_mark[data[at - 1]] = True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        """No piece crosses from one word to the next, so only the running sum links them."""
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        keys = cython.declare(Key[WORDS_AT_ONCE])
        places = cython.declare(cython.pointer[Entry][WORDS_AT_ONCE])
        total: cython.double = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            open_cache(work)
            count: cython.Py_ssize_t = 0
            bounds[0] = at
            while at < size and count < WORDS_AT_ONCE:
                at = self.word_end(text, at, size) if work.valid or self.per_word else size
                places[count] = locate(work, text + bounds[count], at - bounds[count], 0, keys + count)
                prefetch(places[count])
                count += 1
                bounds[count] = at

            for word in range(count):
                length = bounds[word + 1] - bounds[word]
                # Two sums that differ by more than all their roundings together keep their order.
                reach = fabs(total) + length * self.largest_score
                doubt = length * reach * self.epsilon if reach < self.rebase_above else INFINITY
                entry = recall(places[word], keys + word)
                if entry and entry.margin * MARGIN_UNIT >= doubt:
                    total = self.replay(work, entry, total)
                    continue
                first = work.count
                outcome = Outcome(total, INFINITY)
                self.viterbi(work, text + bounds[word], length, cython.address(outcome))
                total = 0 if self.per_word else outcome.total
                if outcome.margin >= doubt:
                    entry = remember(work, keys + word, places[word], first)
                    if entry:
                        entry.margin = cython.cast(cython.ushort, min(65535, (outcome.margin - doubt) / MARGIN_UNIT))
            spend(work, 16 * count)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def word_end(self, text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        at += 1
        while at < size:
            skipped = bytes_before(text + at, 0xE2)
            at += skipped
            if skipped < 8:
                if at < size and is_space_mark(text + at) and not self.joins_mark[text[at - 1]]:
                    return at
                at += 1
        return size

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=True)
    def replay(self, work: Work, entry: cython.pointer[Entry], total: cython.double) -> cython.double:
        """Emits a cached word, and makes the additions that Viterbi would have made."""
        memcpy(output(work, ENTRY_IDS) + work.count, entry.ids, 32)
        work.count += entry.count
        for index in range(0 if self.per_word else entry.count):
            token = entry.ids[index]
            total = self.stored(total + (self.unknown_score if token == UNKNOWN else self.scores[token]))
        return total

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def stored(self, total: cython.double) -> cython.double:
        return cython.cast(cython.float, total) if self.single_sums else total

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def offer(self, step: cython.pointer[Step], total: cython.double, token: int32_t, size: int32_t) -> cython.void:
        step.second = max(step.second, min(total, step.best))
        if total > step.best:  # the first candidate keeps a tie
            step.best, step.token, step.size = self.stored(total), token, size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def viterbi(self, work: Work, word: Bytes, size: cython.Py_ssize_t, outcome: cython.pointer[Outcome]) -> cython.int:
        nodes = self.trie.nodes
        steps = cython.cast(cython.pointer[Step], scratch(work, self, 0, (size + 1) * cython.sizeof(Step)))
        for end in range(size + 1):
            steps[end] = Step(-INFINITY, -INFINITY, UNKNOWN, 1)
        steps[0].best = outcome.total
        frontier: cython.Py_ssize_t = 0
        start: cython.Py_ssize_t = 0
        while start < size:
            total = steps[start].best
            if fabs(total) > self.rebase_above:
                for end in range(start, max(start, frontier) + 1):
                    steps[end].best = self.stored(steps[end].best - total)
                total = 0
            char_end: cython.Py_ssize_t = min(start + char_size(word[start]), size)
            is_known: cython.bint = False
            node: int32_t = 0
            end = start
            while end < size:
                child = nodes[node].base + word[end]
                if nodes[child].parent != node:
                    break
                node, end = child, end + 1
                if nodes[node].value >= 0:
                    candidate = total + nodes[node].weight
                    if self.single_candidates:
                        candidate = cython.cast(cython.float, candidate)
                    self.offer(steps + end, candidate, nodes[node].value, end - start)
                    is_known |= end == char_end
            if not is_known:
                self.offer(steps + char_end, self.stored(total + self.unknown_score), UNKNOWN, char_end - start)
            frontier = max(frontier, end)
            spend(work, end - start + 1)
            start = char_end
        outcome.total = steps[size].best
        return self.emit_path(work, word, size, steps, outcome)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_path(
        self,
        work: Work,
        word: Bytes,
        size: cython.Py_ssize_t,
        steps: cython.pointer[Step],
        outcome: cython.pointer[Outcome],
    ) -> cython.int:
        """Follows the best path back from the end, writing its ids from the right."""
        ids = output(work, size) + work.count
        first = end = size
        while end:
            step = steps + end
            start = end - step.size
            outcome.margin = min(outcome.margin, step.best - step.second)
            token = UNKNOWN_PIECE if step.token == self.unknown_id >= 0 else step.token
            if token == UNKNOWN and self.use_bytes:
                outcome.margin = -1  # the bytes' own scores would not replay the sum
                for at in range(end - 1, start - 1, -1):
                    first -= 1
                    ids[first] = self.byte_ids[word[at]]
            elif token < 0 and self.unknown_id < 0:
                refuse_text(
                    b"The vocabulary has no token for {}, and no unknown token.\nRun `ggufvocab check` on the file.",
                    word + start,
                    step.size,
                )
            elif token >= 0 or not self.per_word:
                first -= 1
                ids[first] = token
            elif first == size or ids[first] != self.unknown_id:  # fused here, as it must not fuse with the next word
                first -= 1
                ids[first] = self.unknown_id
            end = start
        for index in range(size - first):
            ids[index] = ids[first + index]
        work.count += size - first
        return 0
