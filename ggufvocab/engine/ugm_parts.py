"""Runs Unigram between seams, from the word cache wherever that is sure to give Viterbi's answer.

Only the running sum links one part to the next, and only through its rounding. So an entry keeps the least lead that
its path had over a rival, and is used while that lead exceeds all possible rounding. The scores of cached ids are
added to the sum only when Viterbi next needs it.

The bound: one addition rounds by at most u * |sum|, where u is 2**-24 in single precision and 2**-53 in double. A part
of w characters has at most w pieces, so each of two rival paths is off by at most w * u * M, where M bounds |sum|: the
sum so far, plus the largest |score| for each piece to come. A lead above 2 * w * u * M therefore survives. `epsilon` is
4 * u, which leaves room for a candidate that is rounded twice. Leads are kept for each character, so that w drops out.

When first measured, the cache gained up to 40% on text with spaces, and lost up to 12% on CJK.
"""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import Bytes, is_space_mark, items_of
from cython.cimports.ggufvocab.engine.cache import LONGEST_CACHED, MOST_MARGIN
from cython.cimports.ggufvocab.engine.seams import SeamModel
from cython.cimports.ggufvocab.engine.stage import Workspace, start_unknown_run
from cython.cimports.ggufvocab.ugm import Outcome, UnigramStage, rounded
from cython.cimports.libc.math import fabs
from cython.cimports.libc.stdint import int32_t
from numpy.typing import NDArray

from ggufvocab.base.spelling import SPACE_MARK
from ggufvocab.strings import Strings

MARGIN_UNITS = cython.declare(cython.double, 4096)  # in a lead of 1 for each character
MOST_UNSUMMED = cython.declare(cython.double, 256)  # ids
STAND_INS = cython.declare(cython.int, 4)  # the negative ids


@cython.final
@cython.cclass
class UnigramParts(SeamModel):
    """With `restarts`, each U+2581 starts a word: no piece crosses it, and the sum starts from zero."""

    model: UnigramStage
    restarts: cython.bint
    tables: object
    scores: cython.p_double  # by id, the negative ones included
    starts_word: Bytes  # the same, and only with `restarts`
    single_scores: cython.bint  # the sums and all scores are single-precision numbers
    largest_score: cython.double
    epsilon: cython.double

    def __init__(
        self,
        model: UnigramStage,
        tokens: Strings,
        scores: NDArray[np.floating],
        *,
        pieces: NDArray[np.bool_],
        restarts: bool,
    ) -> None:
        super().__init__()
        self.bridge_within(tokens)
        self.model, self.restarts = model, restarts
        unknowns = [scores[max(model.unknown_id, 0)], model.unknown_score]
        all_scores = np.concatenate([unknowns, unknowns, scores], dtype=np.float64)
        no_ids = np.zeros(0, bool)
        starts_word = np.concatenate(
            [[True, True, False, False], tokens.starting_with(SPACE_MARK) if restarts else no_ids]
        )
        self.tables = all_scores, starts_word
        self.scores = cython.cast(cython.p_double, items_of(all_scores)) + STAND_INS
        self.starts_word = cython.cast(Bytes, items_of(starts_word)) + STAND_INS
        self.largest_score = np.abs(scores[pieces]).max(initial=max(1, abs(model.unknown_score)))
        with np.errstate(over="ignore"):
            self.single_scores = model.single_sums and np.array_equal(all_scores, all_scores.astype(np.float32))
        self.epsilon = 2.0**-22 if model.single_sums else 2.0**-51

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        first = work.count
        self.note_sum(work, 0)
        if work.valid:
            self.encode_parts(work, text, size, False)
        else:  # a lead byte swallows whatever follows it, seam or not
            self.encode_word(work, text, size, True)
        start_unknown_run(work, first)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run_words(
        self,
        work: Workspace,
        text: Bytes,
        starts: cython.p_Py_ssize_t,
        ends: cython.p_Py_ssize_t,
        count: cython.Py_ssize_t,
    ) -> cython.int:
        """Each word starts a sum of its own."""
        for word in range(count):
            self.run(work, text + starts[word], ends[word] - starts[word])
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        outcome = Outcome(0, 0)
        start: cython.Py_ssize_t = 0
        least_lead: cython.double = MOST_MARGIN
        while start < size:
            end = next_mark(word, start + 1, size) if self.restarts else size
            first = work.count
            restarts: cython.bint = self.restarts and size - start >= 3 and is_space_mark(word + start)
            outcome.total = 0 if restarts else self.running_sum(work)
            error = self.rounding_bound(outcome.total, end - start)
            self.model.viterbi(work, word + start, end - start, cython.address(outcome))
            lead = outcome.margin * MARGIN_UNITS - error
            least_lead = min(least_lead, lead) if lead >= 0 else -1  # a sum that overflows gives NaN
            self.note_sum(work, outcome.total)
            if restarts:
                start_unknown_run(work, first)
            start = end
        work.margin = cython.cast(cython.int, least_lead)
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def note_sum(self, work: Workspace, total: cython.double) -> cython.void:
        """Records `total` as the sum of all ids so far, and sets `safe_margin` and `safe_ids` to suit it."""
        room = (self.model.rebase_above - fabs(total)) / self.largest_score - LONGEST_CACHED - 2
        work.total, work.summed = total, work.count
        work.safe_ids = work.count + cython.cast(cython.int, max(0, min(MOST_UNSUMMED, room)))
        work.safe_margin = (
            cython.cast(cython.int, min(MOST_MARGIN, self.rounding_bound(total, MOST_UNSUMMED + LONGEST_CACHED))) + 1
        )

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def rounding_bound(self, total: cython.double, pieces: cython.double) -> cython.double:
        """A bound on the rounding that each character adds to two rival sums, up to so many pieces on from `total`."""
        return (fabs(total) + pieces * self.largest_score) * self.epsilon * MARGIN_UNITS

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def running_sum(self, work: Workspace) -> cython.double:
        """The sum after all ids so far, with the scores of cached ids added and rounded as Viterbi would have."""
        ids = cython.cast(cython.pointer[int32_t], work.output.data)
        first, total = work.summed, work.total
        for index in range(work.count - 1 if self.restarts else -1, first - 1, -1):
            if self.starts_word[ids[index]]:
                first, total = index, 0
                break
        if self.single_scores:  # A sum of two singles rounds alike by way of a double, and this is quicker.
            single: cython.float = total
            for index in range(first, work.count):
                single += cython.cast(cython.float, self.scores[ids[index]])
            return single
        for index in range(first, work.count):
            total = rounded(total + self.scores[ids[index]], self.model.single_sums)
        return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def next_mark(text: Bytes, at: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    while at < size and not is_space_mark(text + at):
        at += 1
    return at
