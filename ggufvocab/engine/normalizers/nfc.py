"""NFC as a stage. It copies what Unicode's quick check passes, and asks Python for the few stretches between."""

from __future__ import annotations

from functools import lru_cache

import cython
from cython.cimports.ggufvocab.engine.stage import Stage, Work, poll_signals, scratch
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of
from cython.cimports.libc.stdint import uint16_t
from cython.cimports.libc.string import memcpy

from ggufvocab.unicode import normal_forms

MAY_CHANGE = cython.declare(cython.int, normal_forms.MAY_CHANGE)
LONGEST_REMEMBERED = 32  # bytes


def composed(data: bytes, version: str) -> bytes:
    return normal_forms.nfc(data.decode("utf-8", "surrogatepass"), version).encode("utf-8", "surrogatepass")


remembered = lru_cache(1 << 12)(composed)


@cython.final
@cython.cclass
class Nfc(Stage):
    version: str
    table: object
    checks: cython.pointer[uint16_t]

    def __init__(self, version: str) -> None:
        self.version, self.table = version, normal_forms.quick_check(version)
        self.checks = cython.cast(cython.pointer[uint16_t], items_of(self.table))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        written: cython.Py_ssize_t = 0
        done: cython.Py_ssize_t = 0
        stable: cython.Py_ssize_t = 0  # the last character that nothing before it can affect
        at: cython.Py_ssize_t = 0
        last: cython.int = 0
        while at < size:
            if text[at] < 0x80:
                stable, at, last = at, at + 1, 0
                continue
            check: cython.int = self.check(text + at)
            if check & MAY_CHANGE or 0 < check < last:
                while at < size and self.check(text + at):
                    at = min(at + char_size(text[at]), size)
                with cython.gil:
                    written = self.append(work, written, text + done, stable - done, text[stable:at])
                done = stable = at
            else:
                stable, at, last = stable if check else at, at + char_size(text[at]), check
        if not done:
            return self.next.run(work, text, size)
        out = scratch(work, self, 0, written + size - done)
        memcpy(out + written, text + done, size - done)
        return self.next.run(work, out, written + size - done)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def check(self, at: Bytes) -> cython.int:
        return self.checks[code_point(at, char_size(at[0]))]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def append(
        self, work: Work, written: cython.Py_ssize_t, unchanged: Bytes, size: cython.Py_ssize_t, stretch: bytes
    ) -> cython.Py_ssize_t:
        result: bytes = (remembered if len(stretch) <= LONGEST_REMEMBERED else composed)(stretch, self.version)
        out = scratch(work, self, 0, written + size + len(result)) + written
        memcpy(out, unchanged, size)
        memcpy(out + size, cython.cast(Bytes, result), len(result))
        poll_signals(work, 256)
        return written + size + len(result)
