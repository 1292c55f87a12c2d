"""Runs the two passes of a pattern's automaton. Neither loop branches on anything but a character's length."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.splitters.matching import Matcher, add_match
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, WORDS_AT_ONCE, Stage, Work, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of
from cython.cimports.libc.stdint import uint16_t
from cython.cimports.libc.string import memmove

from ggufvocab import unicode
from ggufvocab.patterns import automaton as events
from ggufvocab.patterns.automaton import Automaton
from ggufvocab.patterns.chains import CUT, JOIN

ENDS = cython.declare(cython.int, events.ENDS)
EMPTY = cython.declare(cython.int, events.EMPTY)
STARTS = cython.declare(cython.int, events.STARTS)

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

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def read_backward(self, text: Bytes, size: cython.Py_ssize_t, states: cython.pointer[uint16_t]) -> cython.void:
        """Writes a state for each byte, and for the end. A byte that is no part of a character is read as U+FFFD."""
        classes, backward, within = self.classes, self.backward, self.within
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
                    states[lead] = within
                    lead -= 1
                if lead < at and char_size(text[lead]) == at - lead + 1:
                    code, at = code_point(text + lead, at - lead + 1), lead
                else:
                    code = 0xFFFD
            row: cython.pointer[uint16_t] = backward + classes[code] * within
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
        states = cython.cast(cython.pointer[uint16_t], scratch(work, self, 0, 2 * size + 2))
        self.tables.read_backward(text, size, states)
        forward, width = self.tables.forward, self.tables.width
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        count: cython.Py_ssize_t = 0
        state: cython.size_t = 0
        at: cython.Py_ssize_t
        for at in range(size):
            row: cython.pointer[Move] = forward + states[at] * width
            bounds[count] = at
            count += row[state].output
            state = row[state].state
            if count == BOUNDS_AT_ONCE:
                self.next.run_words(work, text, bounds, bounds + 1, WORDS_AT_ONCE)
                bounds[0], count = at, 1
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
