"""Stages that rewrite each character, or each byte, by a table."""

from __future__ import annotations

from collections.abc import Callable

import cython
from cython.cimports.ggufvocab.base.native import Bytes, char_size, code_point, items_of, put_char
from cython.cimports.ggufvocab.engine.spans import fill_spans, hand_over, own_spans, spans_at
from cython.cimports.ggufvocab.engine.stage import Stage, Workspace, scratch
from cython.cimports.libc.stdint import int64_t, uint16_t
from cython.cimports.libc.string import memcpy

from ggufvocab.base.spelling import LETTERS
from ggufvocab.engine.normalizers import maps

KEEP = cython.declare(cython.int, maps.KEEP)
ASK = cython.declare(cython.int, maps.ASK)
PAD = cython.declare(cython.int, maps.PAD)


@cython.final
@cython.cclass
class MapCharacters(Stage):
    """A text that holds a character whose action is ASK goes to `ask` as a whole, and loses its spans."""

    ask: object
    table: object
    actions: cython.pointer[uint16_t]
    replacements: Bytes
    offsets: cython.pointer[int64_t]
    ascii: cython.uchar[256]  # what a byte becomes, or 0 where that takes a closer look

    def __init__(self, table: maps.CharacterMap, ask: Callable[[bytes], bytes] | None = None) -> None:
        self.table, self.ask = table, ask
        self.actions = cython.cast(cython.pointer[uint16_t], items_of(table.actions))
        self.replacements = cython.cast(Bytes, items_of(table.replacements.data))
        self.offsets = cython.cast(cython.pointer[int64_t], items_of(table.replacements.offsets))
        for byte in range(128):
            new = bytes([byte]) if self.actions[byte] == KEEP else table.replacements[self.actions[byte]]
            self.ascii[byte] = new[0] if len(new) == 1 else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        out = scratch(work, self, 0, size)
        tracking: cython.bint = work.spans != cython.NULL
        at: cython.Py_ssize_t = 0
        written: cython.Py_ssize_t = 0
        while at < size:
            byte = self.ascii[text[at]]
            if byte and not tracking:
                out[written] = byte
                written, at = written + 1, at + 1
                continue
            length: cython.Py_ssize_t = min(char_size(text[at]), size - at)
            action = self.actions[code_point(text + at, length)]
            at += length
            if action == KEEP:
                memcpy(out + written, text + at - length, 4)
            elif action == ASK:
                with cython.gil:
                    self.pass_on(work, self.ask(text[:size]))  # type: ignore[operator]
                return 0
            elif action == PAD:
                out = scratch(work, self, 0, written + 6 + size - at)
                memcpy(out + written + 1, text + at - length, 4)
                out[written] = out[written + 1 + length] = 0x20
                length += 2
            else:
                length = self.offsets[action + 1] - self.offsets[action]
                out = scratch(work, self, 0, written + length + size - at)
                for index in range(length):
                    out[written + index] = self.replacements[self.offsets[action] + index]
            if tracking:
                fill_spans(work, self, written, length, spans_at(work, text + at - 1)[0])
            written += length
        return hand_over(work, self, out, written, text + size) if written else 0


@cython.final
@cython.cclass
class SpellBytes(Stage):
    """Writes each byte as its letter in GPT-2's alphabet."""

    letters: cython.uint[256]

    def __init__(self) -> None:
        for byte, letter in enumerate(LETTERS):
            self.letters[byte] = ord(letter)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        out = scratch(work, self, 0, 2 * size)
        spans = own_spans(work, self, 2 * size) if work.spans else cython.NULL
        written: cython.Py_ssize_t = 0
        for at in range(size):
            if spans:
                spans[written] = spans[written + 1] = spans_at(work, text)[at]
            written += put_char(out + written, self.letters[text[at]])
        return hand_over(work, self, out, written, text + size)
