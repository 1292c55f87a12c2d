"""Runs the two passes of a pattern's automaton, which patterns/automaton.py explains and builds.

`DfaMatcher` finds the matches of one pattern, a character at a time. `DfaSplitter` cuts text into words by a chain of
patterns that drops nothing, and is the fast path. Each step of an automaton waits for the load of the step before, and
it shortens that wait in two ways. A step reads a pair of bytes, if the tables for that stay small (strides.py). And a
pass runs in 4 or 8 lanes at once, each on its own stretch of the text.

A lane cannot know the state in which the one before it ends, so it guesses. Here is the forward pass of `[a-z]+| +` in
two lanes, a byte at a step, with ^ where a word starts:

    text        ab cd|ef gh
    guessed     ^ ^^ |^ ^^     the second lane starts as if the text did, and so cuts before e
    corrected   ^ ^^ |  ^^

To correct a lane, it is run again from the true state beside the guessed one, until the two meet. Here both are "in a
word" after e, so one step is redone. A lane whose states never meet is redone whole, so the result is always exact.

With the plain automaton in place of `DfaSplitter`, GPT-2 runs at 0.58 of its speed on English, 0.49 on code and 0.76 on
CJK. Allowing the compiler AVX2 gained nothing.
"""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import (
    PY_BIG_ENDIAN,
    REPLACEMENT_CHARACTER,
    TOP_BITS,
    Bytes,
    byte_pair,
    bytes_before_flag,
    char_size,
    code_point,
    items_of,
    load8,
)
from cython.cimports.ggufvocab.engine.splitters.dfa import FULL_GROUPS, Move
from cython.cimports.ggufvocab.engine.splitters.matching import Matcher, add_match
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, Stage, Workspace, scratch
from cython.cimports.libc.stdint import int32_t, uint16_t, uint64_t
from cython.cimports.libc.string import memcpy, memmove

from ggufvocab.engine.splitters.strides import strides_of, validate
from ggufvocab.patterns import automaton as events
from ggufvocab.patterns.automaton import Automaton

# By a bit for each of eight places: the places whose bit is set, and then others.
_PLACES = np.argsort(~np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little"), kind="stable")


@cython.final
@cython.cclass
class DfaSplitter(Stage):
    """Cuts text into words, a block at a time: it classifies the bytes, runs both passes and collects the cuts."""

    tables: object
    classes: Bytes
    within: cython.int
    shift: cython.int  # a step reads 1 << shift bytes
    symbol_of: cython.pointer[uint16_t]
    backward: cython.pointer[Move]
    forward: cython.pointer[Move]
    settled: cython.pointer[int32_t]
    places: cython.p_Py_ssize_t  # `_PLACES`, in bytes
    place_counts: Bytes

    def __init__(self, automaton: Automaton) -> None:
        strides = strides_of(automaton)
        classes = automaton.alphabet.table()
        places = np.ascontiguousarray(_PLACES >> (not strides.by_pairs), np.intp)
        place_counts = np.array([bits.bit_count() for bits in range(256)], np.uint8)
        self.tables = strides, classes, places, place_counts
        self.within, self.shift = strides.within, strides.by_pairs
        self.classes = cython.cast(Bytes, items_of(classes))
        self.symbol_of = cython.cast(cython.pointer[uint16_t], items_of(strides.symbol_of))
        self.backward = cython.cast(cython.pointer[Move], items_of(strides.backward))
        self.forward = cython.cast(cython.pointer[Move], items_of(strides.forward))
        self.settled = cython.cast(cython.pointer[int32_t], items_of(strides.settled))
        self.places = cython.cast(cython.p_Py_ssize_t, items_of(places))
        self.place_counts = cython.cast(Bytes, items_of(place_counts))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        all_places, place_counts, stride = self.places, self.place_counts, 4 << self.shift
        count: cython.Py_ssize_t = 0
        state: cython.size_t = 0
        start: cython.Py_ssize_t = 0
        while start < size:
            end = self.block_end(text, start, size)
            groups: cython.Py_ssize_t = (end - start + stride - 1) // stride  # of four steps
            groups = FULL_GROUPS if FULL_GROUPS - 32 < groups < FULL_GROUPS else groups
            symbols = cython.cast(cython.pointer[uint16_t], scratch(work, self, 0, 16 * groups))
            rows = symbols + 4 * groups
            self.classify(text + start, end - start, symbols, 4 * groups)
            ahead = self.settled[self.symbol_of[byte_pair(text + end)]] if end < size else 0
            if groups == FULL_GROUPS:  # Lanes at a fixed distance need no registers, which leaves room for more.
                run_pass(self.backward, rows - 1, rows + 4 * groups - 1, -1, 8, FULL_GROUPS // 2, ahead)
                state = run_pass(self.forward, rows, symbols, 1, 8, FULL_GROUPS // 2, state)
            else:
                run_pass(self.backward, rows - 1, rows + 4 * groups - 1, -1, 4, groups, ahead)
                state = run_pass(self.forward, rows, symbols, 1, 4, groups, state)
            for group in range(groups):
                cuts = four_outputs(symbols + 4 * group)
                add_eight(bounds + count, all_places + 8 * cuts, start)  # more than are needed, which spares a branch
                count, start = count + place_counts[cuts], start + stride
                if count > BOUNDS_AT_ONCE - 8:
                    self.next.run_words(work, text, bounds, bounds + 1, count - 1)
                    bounds[0], count = bounds[count - 1], 1
            start = end
        bounds[count] = size
        return self.next.run_words(work, text, bounds, bounds + 1, count)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def block_end(self, text: Bytes, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """The end of the block from `start`: a place whose backward state needs no later text, or `size`."""
        for at in range(start + (4 * (FULL_GROUPS - 16) << self.shift), size - 1):
            if text[at] | text[at + 1] < 0x80 and self.settled[self.symbol_of[byte_pair(text + at)]] >= 0:
                return at
        return size

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def classify(
        self, text: Bytes, size: cython.Py_ssize_t, symbols: cython.pointer[uint16_t], count: cython.Py_ssize_t
    ) -> cython.void:
        """Writes the `count` symbols of the steps. A byte that is no part of a character is read as U+FFFD."""
        symbol_of, classes, within, shift = self.symbol_of, self.classes, self.within, self.shift
        for group in range(0, size >> shift, 4):
            eight = load8(text + (group << shift))
            for step in range(4):
                symbols[group + step] = symbol_of[(eight >> 16 * step if shift else eight >> 8 * step) & 0xFFFF]
        for step in range(size >> shift, count):
            symbols[step] = symbol_of[0x8000 | (text[size - 1] if step << shift < size else 0x80)]
        # So far every byte outside ASCII has the class `within`, and now each lead byte gets its character's class.
        # A symbol is its first byte's class plus `within + 1` times its second's, so adding can change either.
        at: cython.Py_ssize_t = 0
        code: cython.uint
        length: cython.Py_ssize_t
        while at < size:
            eight = load8(text + at)
            if not eight & TOP_BITS:
                at += 8
                continue
            if not eight & 0x80:
                at += bytes_before_flag(eight)
                continue
            # Branches, which a script makes easy to predict, so that the next character need not wait for this one.
            if eight & 0xC0E0 == 0x80C0 and at + 2 <= size:
                code, length = code_point(text + at, 2), 2
            elif eight & 0xC0C0F0 == 0x8080E0 and at + 3 <= size:
                code, length = code_point(text + at, 3), 3
            elif eight >> 8 & 0xC0C0C0 == 0x808080 and text[at] >= 0xF0 and at + 4 <= size:
                code, length = code_point(text + at, 4), 4
            else:
                code, length = REPLACEMENT_CHARACTER, 1
            symbols[at >> shift] += (classes[code] - within) * (within * (at & shift) + 1)
            at += length


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def run_pass(
    moves: cython.pointer[Move],
    symbols: cython.pointer[uint16_t],
    out: cython.pointer[uint16_t],
    direction: cython.Py_ssize_t,
    lanes: cython.int,
    lane: cython.Py_ssize_t,
    state: cython.size_t,
) -> cython.size_t:
    """Runs one pass from `state`, as `lanes` lanes of `lane` steps each, and returns the state after it.

    Each step reads an item of `symbols` and writes one of `out`. `direction` is 1, or -1 for the backward pass.
    """
    states = cython.declare(cython.size_t[8])
    guess, span = state, direction * lane
    for index in range(lanes):
        states[index] = guess
    at: cython.Py_ssize_t = 0
    while at != span:
        for index in range(lanes):
            move: cython.size_t = states[index] + symbols[at + index * span]
            states[index], out[at + index * span] = moves[move].state, moves[move].written
        at += direction
    state = states[0]
    for index in range(1, lanes):
        # From the step at which the true state and the guessed one meet, the lane is right.
        at, guessed = index * span, guess
        while state != guessed and at != (index + 1) * span:
            column = moves + symbols[at]
            out[at], state, guessed = column[state].written, column[state].state, column[guessed].state
            at += direction
        state = states[index] if state == guessed else state
    return state


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def add_eight(out: cython.p_Py_ssize_t, places: cython.p_Py_ssize_t, start: cython.Py_ssize_t) -> cython.void:
    sums = cython.declare(cython.Py_ssize_t[8])  # which cannot overlap `places`, so the loop becomes vector code
    for index in range(8):
        sums[index] = start + places[index]
    memcpy(out, sums, cython.sizeof(sums))


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def four_outputs(at: cython.pointer[uint16_t]) -> uint64_t:
    """The two bits of each of four steps, as one byte. The product shifts each pair to its place."""
    spread = load8(cython.cast(Bytes, at)) >> 8 * PY_BIG_ENDIAN
    return spread * cython.cast(uint64_t, 0x40010004001) >> 42 & 255


ENDS = cython.declare(cython.int, events.ENDS)
EMPTY = cython.declare(cython.int, events.EMPTY)
STARTS = cython.declare(cython.int, events.STARTS)

MatchMove = cython.struct(state=uint16_t, output=uint16_t)


@cython.final
@cython.cclass
class DfaMatcher(Matcher):
    """Finds one pattern's matches. The tables have a row for each input, so a step waits for just one load.

    One more backward state, `within`, marks the later bytes of a character. The forward pass stands still on it.
    """

    tables: object
    classes: Bytes
    backward: cython.pointer[uint16_t]
    forward: cython.pointer[MatchMove]
    within: cython.size_t
    width: cython.size_t

    def __init__(self, automaton: Automaton) -> None:
        validate(automaton)
        classes = automaton.alphabet.table()
        width, within = automaton.forward.shape
        backward = np.ascontiguousarray(automaton.backward.T, np.uint16)
        forward = np.zeros((within + 1, width, 2), np.uint16)
        forward[:within, :, 0], forward[:within, :, 1] = automaton.forward.T, automaton.output.T
        forward[within, :, 0] = np.arange(width)
        self.tables, self.within, self.width = (classes, backward, forward), within, width
        self.classes = cython.cast(Bytes, items_of(classes))
        self.backward = cython.cast(cython.pointer[uint16_t], items_of(backward))
        self.forward = cython.cast(cython.pointer[MatchMove], items_of(forward))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Workspace, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        if not size:
            return 0
        # The states come first in the one buffer, and the matches move down over them at the end.
        skipped: cython.Py_ssize_t = (size + 1) // cython.sizeof(cython.Py_ssize_t) + 1
        buffer = scratch(work, stage, which, 2 * size + 2)
        self.read_backward(text, size, cython.cast(cython.pointer[uint16_t], buffer))
        count: cython.Py_ssize_t = skipped
        start: cython.Py_ssize_t = 0
        state: cython.size_t = 0
        at: cython.Py_ssize_t
        for at in range(size + 1):
            move = self.forward[cython.cast(cython.pointer[uint16_t], buffer)[at] * self.width + state]
            state = move.state
            if move.output & (ENDS | EMPTY):
                count = add_match(work, stage, which, count, start if move.output & ENDS else at, at)
                buffer = scratch(work, stage, which, 0)
            if move.output & STARTS:
                start = at
        pair: cython.Py_ssize_t = 2 * cython.sizeof(cython.Py_ssize_t)
        if count > skipped:
            memmove(buffer, buffer + pair * skipped, pair * (count - skipped))
        return count - skipped

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def read_backward(self, text: Bytes, size: cython.Py_ssize_t, states: cython.pointer[uint16_t]) -> cython.void:
        """Writes a state for each byte, and for the end. A byte that is no part of a character is read as U+FFFD."""
        state: cython.size_t = 0
        code: cython.uint
        at: cython.Py_ssize_t = size
        states[size] = 0
        while at:
            at -= 1
            code = text[at]
            if code >= 0x80:
                lead: cython.Py_ssize_t = at
                while lead and lead > at - 3 and text[lead] & 0xC0 == 0x80:
                    states[lead] = self.within
                    lead -= 1
                if lead < at and char_size(text[lead]) == at - lead + 1:
                    code, at = code_point(text + lead, at - lead + 1), lead
                else:
                    code = REPLACEMENT_CHARACTER
            state = self.backward[self.classes[code] * self.within + state]
            states[at] = state
