"""Unigram: of all ways to spell the text in pieces, the one whose scores have the highest sum (Viterbi)."""

from __future__ import annotations

from collections.abc import Sequence

import cython
import numpy as np
from cython.cimports.ggufvocab.native import Bytes, char_size, items_of, prefetch
from cython.cimports.ggufvocab.text.cache import (
    ENTRY_IDS,
    Entry,
    Key,
    locate,
    open_cache,
    other_place,
    recall,
    remember,
)
from cython.cimports.ggufvocab.text.seams import Seams
from cython.cimports.ggufvocab.text.stage import (
    BOUNDS_AT_ONCE,
    UNKNOWN,
    WORDS_AT_ONCE,
    Stage,
    Work,
    fuse_unknowns,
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
MARGIN_UNIT = cython.declare(cython.double, 1.0 / 1024)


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
    seams: Seams
    tables: object
    scores: cython.p_double  # by id, from UNKNOWN_PIECE on
    unknown_id: int32_t
    unknown_score: cython.double
    byte_ids: int32_t[256]
    use_bytes: cython.bint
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
        self.trie, self.seams = Trie(tokens, pieces, scores), Seams(tokens, always_at_marks=sums == "per-word")
        self.unknown_id, self.unknown_score = -1 if unknown_id is None else unknown_id, unknown_score
        self.tables = np.concatenate([[scores[unknown_id or 0], unknown_score], scores], dtype=np.float64)
        self.scores = cython.cast(cython.p_double, items_of(self.tables)) + 2
        self.use_bytes = byte_ids is not None and min(byte_ids) >= 0
        for byte, token in enumerate((byte_ids or ())[:256]):
            self.byte_ids[byte] = token
        self.single_candidates, self.single_sums = sums == "float32", sums in ("float32", "mixed")
        self.per_word = sums == "per-word"
        self.rebase_above = REBASE_ABOVE if sums == "float32" else INFINITY
        self.largest_score = np.abs(scores[pieces]).max(initial=abs(unknown_score))
        self.epsilon = 2.0**-22 if self.single_sums else 2.0**-51

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        outcome = Outcome(0, INFINITY)
        if not work.valid and not self.per_word:
            return self.viterbi(work, text, size, cython.address(outcome))
        return self.encode_between_seams(work, text, size, cython.address(outcome), False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_between_seams(
        self, work: Work, text: Bytes, size: cython.Py_ssize_t, outcome: cython.pointer[Outcome], in_word: cython.bint
    ) -> cython.int:
        """Cuts text into words, and a word that the cache lacks into parts. Only the running sum links them."""
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        keys = cython.declare(Key[WORDS_AT_ONCE])
        places = cython.declare(cython.pointer[Entry][WORDS_AT_ONCE])
        restarts: cython.bint = self.per_word and not in_word
        bounds[0] = 0
        while bounds[0] < size:
            count = self.seams.anywhere(text, size, bounds) if in_word else self.seams.at_marks(text, size, bounds)
            if in_word and bounds[0] == 0 and bounds[1] == size:
                return self.viterbi(work, text, size, outcome)
            open_cache(work)
            for unit in range(count):
                places[unit] = locate(work, text + bounds[unit], bounds[unit + 1] - bounds[unit], restarts, keys + unit)
                prefetch(places[unit])
                prefetch(other_place(places[unit]))

            for unit in range(count):
                length = bounds[unit + 1] - bounds[unit]
                doubt: cython.double = 0 if restarts else self.doubt(outcome.total, length)
                entry = recall(places[unit], keys + unit)
                if entry and entry.margin * MARGIN_UNIT >= doubt:
                    memcpy(output(work, ENTRY_IDS) + work.count, entry.ids, 32)
                    work.count += entry.count
                    if not restarts:
                        self.replay(entry, outcome)
                    continue

                first = work.count
                own = Outcome(0 if restarts else outcome.total, INFINITY)
                if in_word or not work.valid:
                    self.viterbi(work, text + bounds[unit], length, cython.address(own))
                else:
                    self.encode_between_seams(work, text + bounds[unit], length, cython.address(own), True)
                if restarts:
                    fuse_unknowns(work, first, self.unknown_id)  # now, as they must not fuse with the next word's
                outcome.total, outcome.margin = own.total, min(outcome.margin, own.margin)
                entry = (
                    remember(work, keys + unit, places[unit], first) if restarts or own.margin >= doubt else cython.NULL
                )
                if entry:
                    entry.margin = cython.cast(cython.ushort, max(0, min(65535, (own.margin - doubt) / MARGIN_UNIT)))
            bounds[0] = bounds[count]
            spend(work, 16 * count)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def doubt(self, total: cython.double, size: cython.Py_ssize_t) -> cython.double:
        """A bound on all the rounding in two rival sums. A lead larger than this holds whatever the rounding."""
        reach = fabs(total) + size * self.largest_score
        return size * reach * self.epsilon if reach < self.rebase_above else INFINITY

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def replay(self, entry: cython.pointer[Entry], outcome: cython.pointer[Outcome]) -> cython.void:
        """Makes the additions that Viterbi would have made."""
        total = outcome.total
        for index in range(entry.count):
            total = self.stored(total + self.scores[entry.ids[index]])
        outcome.total, outcome.margin = total, min(outcome.margin, entry.margin * MARGIN_UNIT)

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
            else:
                first -= 1
                ids[first] = token
            end = start
        for index in range(size - first):
            ids[index] = ids[first + index]
        work.count += size - first
        return 0
