"""Finds a pattern's matches by the two passes of its automaton."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.splitters.matching import Matcher, add_match
from cython.cimports.ggufvocab.engine.stage import Stage, Work, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of
from cython.cimports.libc.stdint import uint16_t
from cython.cimports.libc.string import memmove

from ggufvocab.engine.splitters.strides import validate
from ggufvocab.patterns import automaton as events
from ggufvocab.patterns.automaton import Automaton

ENDS = cython.declare(cython.int, events.ENDS)
EMPTY = cython.declare(cython.int, events.EMPTY)
STARTS = cython.declare(cython.int, events.STARTS)

Move = cython.struct(state=uint16_t, output=uint16_t)


@cython.final
@cython.cclass
class ByAutomaton(Matcher):
    """The tables are by rows of what is read, so that a loop waits for nothing but one load a byte.

    One more backward state, `within`, marks the later bytes of a character. The forward pass stands still on it.
    """

    tables: object
    classes: Bytes
    backward: cython.pointer[uint16_t]
    forward: cython.pointer[Move]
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
        self.forward = cython.cast(cython.pointer[Move], items_of(forward))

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
                    code = 0xFFFD
            state = self.backward[self.classes[code] * self.within + state]
            states[at] = state
