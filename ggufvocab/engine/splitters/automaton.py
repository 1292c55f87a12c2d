"""Runs the two passes of a pattern's automaton. Neither loop branches on anything but a character's length.

Each step must wait for the load of the step before. So a small automaton also gets tables that take two steps at once.
"""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.splitters.matching import Matcher, add_match
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, Stage, Work, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, load8, lowest_bit
from cython.cimports.libc.stdint import uint16_t, uint64_t
from cython.cimports.libc.string import memcpy, memmove

from ggufvocab import unicode
from ggufvocab.patterns import automaton as events
from ggufvocab.patterns.automaton import Automaton
from ggufvocab.patterns.chains import CUT, JOIN

ENDS = cython.declare(cython.int, events.ENDS)
EMPTY = cython.declare(cython.int, events.EMPTY)
STARTS = cython.declare(cython.int, events.STARTS)
TOP_BITS = cython.declare(uint64_t, 0x8080808080808080)
BLOCK_BYTES = cython.declare(cython.Py_ssize_t, 4096)  # so that a block's states stay in the processor's cache
MOST_PAIR_ENTRIES = 1 << 18

Move = cython.struct(state=uint16_t, output=uint16_t)


@cython.final
@cython.cclass
class Tables:
    """An automaton by rows of what is read, so that a loop waits for nothing but one load a byte.

    One more backward state, `within`, marks the later bytes of a character. The forward pass stands still on it.
    """

    arrays: object
    classes: Bytes
    backward: cython.pointer[uint16_t]
    forward: cython.pointer[Move]
    within: cython.size_t
    width: cython.size_t
    # The tables for two steps, or NULL.
    pair_arrays: object
    class_count: cython.size_t
    backward_pairs: cython.pointer[uint16_t]  # by two classes and a state: the state at each of the two
    forward_pairs: cython.pointer[Move]  # by two backward states and a state. The output has a bit for each step.
    settles: Bytes  # by two classes: whether the state at the first is the same whatever follows the second

    def __init__(self, automaton: Automaton) -> None:
        classes = automaton.alphabet.table()
        width, within = automaton.forward.shape
        limits = (automaton.alphabet.classes, automaton.backward.shape[1]), (automaton.backward, within)
        if not (
            len(classes) == unicode.CODE_POINTS
            and len(automaton.backward) == within
            and max(width, within) < 1 << 16
            and all(0 <= table.min() <= table.max() < limit for table, limit in (*limits, (automaton.forward, width)))
        ):
            raise ValueError("the automaton's tables do not fit each other")
        backward = np.ascontiguousarray(automaton.backward.T, np.uint16)
        forward = np.zeros((within + 1, width, 2), np.uint16)
        forward[:within, :, 0], forward[:within, :, 1] = automaton.forward.T, automaton.output.T
        forward[within, :, 0] = np.arange(width)
        self.arrays, self.within, self.width = (classes, backward, forward), within, width
        self.classes = cython.cast(Bytes, items_of(classes))
        self.backward = cython.cast(cython.pointer[uint16_t], items_of(backward))
        self.forward = cython.cast(cython.pointer[Move], items_of(forward))
        self.class_count = len(backward)
        if max(len(backward) ** 2 * within, (within + 1) ** 2 * width) <= MOST_PAIR_ENTRIES:
            self.add_pairs(backward, forward[..., 0], forward[..., 1])

    def add_pairs(self, backward: events.Table, forward: events.Table, output: events.Table) -> None:
        at_first = backward[:, backward]
        states = np.ascontiguousarray(np.stack(np.broadcast_arrays(at_first, backward), -1))
        settles = np.ascontiguousarray((at_first == at_first[..., :1]).all(-1))
        state, second = (table[:, forward].swapaxes(0, 1) for table in (forward, output))
        moves = np.ascontiguousarray(np.stack([state, output[:, None] | second << 1], -1))
        self.pair_arrays = states, moves, settles
        self.backward_pairs = cython.cast(cython.pointer[uint16_t], items_of(states))
        self.forward_pairs = cython.cast(cython.pointer[Move], items_of(moves))
        self.settles = cython.cast(Bytes, items_of(settles))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def block_end(self, text: Bytes, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """A place whose backward state is settled by the next two bytes, or else `size`."""
        for at in range(start + BLOCK_BYTES, size - 1 if self.settles else 0):
            pair = self.classes[text[at]] * self.class_count + self.classes[text[at + 1]]
            if text[at] | text[at + 1] < 0x80 and self.settles[pair]:
                return at
        return size

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def read_backward(self, text: Bytes, size: cython.Py_ssize_t, states: cython.pointer[uint16_t]) -> cython.void:
        """Writes a state for each byte, and for the end. A byte that is no part of a character is read as U+FFFD."""
        classes, backward, within = self.classes, self.backward, self.within
        pairs, class_count = self.backward_pairs, self.class_count
        row: cython.pointer[uint16_t]
        state: cython.size_t = 0
        code: cython.uint
        at: cython.Py_ssize_t = size
        states[size] = 0
        while at:
            if at >= 8 and not load8(text + at - 8) & TOP_BITS and pairs:
                for _ in range(4):
                    at -= 2
                    row = pairs + 2 * within * (classes[text[at]] * class_count + classes[text[at + 1]])
                    memcpy(states + at, row + 2 * state, 4)
                    state = row[2 * state]
                continue
            at -= 1
            code = text[at]
            if code >= 0x80:
                lead: cython.Py_ssize_t = at
                while lead and lead > at - 3 and text[lead] & 0xC0 == 0x80:
                    states[lead] = within
                    lead -= 1
                if lead < at and char_size(text[lead]) == at - lead + 1:
                    code, at = code_point(text + lead, at - lead + 1), lead
                else:
                    code = 0xFFFD
            row = backward + classes[code] * within
            state = row[state]
            states[at] = state


@cython.final
@cython.cclass
class Cutting(Stage):
    """Cuts text into words by the automaton of a chain that drops nothing."""

    tables: Tables

    def __init__(self, automaton: Automaton) -> None:
        output = automaton.output
        if not JOIN <= output.min() <= output.max() == output[0].min() == CUT:
            raise ValueError("the automaton drops text, or starts no word at the first character")
        self.tables = Tables(automaton)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if not size:
            return 0
        forward, pairs, width = self.tables.forward, self.tables.forward_pairs, self.tables.width
        rows: cython.size_t = self.tables.within + 1
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        count: cython.Py_ssize_t = 0
        state: cython.size_t = 0
        at: cython.Py_ssize_t = 0
        step: cython.Py_ssize_t
        while at < size:
            end = self.tables.block_end(text, at, size)
            length: cython.Py_ssize_t = min(end + 2, size) - at
            states = cython.cast(cython.pointer[uint16_t], scratch(work, self, 0, 2 * length + 2))
            self.tables.read_backward(text + at, length, states)
            while at < end:
                # Cuts are gathered as bits, so that these loops have no branch.
                cuts: uint64_t = 0
                length = min(end - at, 64)
                paired: cython.Py_ssize_t = length & ~1 if pairs else 0
                for step in range(0, paired, 2):
                    row: cython.pointer[Move] = pairs + (states[step] * rows + states[step + 1]) * width
                    cuts, state = cuts | cython.cast(uint64_t, row[state].output) << step, row[state].state
                for step in range(paired, length):
                    row = forward + states[step] * width
                    cuts, state = cuts | cython.cast(uint64_t, row[state].output) << step, row[state].state
                if count > BOUNDS_AT_ONCE - 1 - length:
                    self.next.run_words(work, text, bounds, bounds + 1, count - 1)
                    bounds[0], count = bounds[count - 1], 1
                while cuts:
                    bounds[count] = at + lowest_bit(cuts)
                    count, cuts = count + 1, cuts & cuts - 1
                states, at = states + length, at + length
        bounds[count] = size
        return self.next.run_words(work, text, bounds, bounds + 1, count)


@cython.final
@cython.cclass
class ByAutomaton(Matcher):
    tables: Tables

    def __init__(self, automaton: Automaton) -> None:
        self.tables = Tables(automaton)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def find_all(
        self, work: Work, stage: Stage, which: cython.int, text: Bytes, size: cython.Py_ssize_t
    ) -> cython.Py_ssize_t:
        if not size:
            return 0
        # The states come first in the one buffer, and the matches move down over them at the end.
        skipped: cython.Py_ssize_t = (size + 1) // cython.sizeof(cython.Py_ssize_t) + 1
        buffer = scratch(work, stage, which, 2 * size + 2)
        self.tables.read_backward(text, size, cython.cast(cython.pointer[uint16_t], buffer))
        count: cython.Py_ssize_t = skipped
        start: cython.Py_ssize_t = 0
        state: cython.size_t = 0
        at: cython.Py_ssize_t
        for at in range(size + 1):
            move = self.tables.forward[cython.cast(cython.pointer[uint16_t], buffer)[at] * self.tables.width + state]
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
