"""NFC, NFD, NFKC and NFKD. What Unicode's quick check passes is copied; only the stretches between take work."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.base.native import Bytes, char_size, code_point, items_of, put_char
from cython.cimports.ggufvocab.engine.spans import changes_to, hand_over, realign
from cython.cimports.ggufvocab.engine.stage import Stage, Workspace, poll_signals, scratch
from cython.cimports.libc.stdint import int32_t, uint32_t, uint64_t
from cython.cimports.libc.stdlib import qsort
from cython.cimports.libc.string import memcpy

from ggufvocab.unicode import normal_forms

CLASS = cython.declare(uint32_t, normal_forms.CLASS)
MAY_CHANGE = cython.declare(uint32_t, normal_forms.MAY_CHANGE)
JOINS = cython.declare(uint32_t, normal_forms.JOINS)
PARTS_SHIFT = cython.declare(cython.int, normal_forms.PARTS_SHIFT)
# Unicode's arithmetic for Hangul. A tail of 0 is no tail.
SYLLABLE = cython.declare(uint32_t, 0xAC00)
LEAD = cython.declare(uint32_t, 0x1100)
VOWEL = cython.declare(uint32_t, 0x1161)
TAIL = cython.declare(uint32_t, 0x11A7)
LEADS = cython.declare(uint32_t, 19)
VOWELS = cython.declare(uint32_t, 21)
TAILS = cython.declare(uint32_t, 28)

# `order` has a combining class in the top byte, and then a place in the stretch. `change` is for `realign`.
Decomposed = cython.struct(order=uint64_t, code=uint32_t, change=int32_t)


@cython.final
@cython.cclass
class NormalFormStage(Stage):
    compose: cython.bint
    tables: object
    entries: cython.pointer[uint32_t]
    parts: cython.pointer[uint32_t]
    pairs: cython.pointer[uint64_t]
    pair_count: cython.Py_ssize_t

    def __init__(self, version: str, *, compose: bool, compatibility: bool) -> None:
        self.compose = compose
        self.tables = tables = normal_forms.form_tables(version, compose=compose, compatibility=compatibility)
        self.entries = cython.cast(cython.pointer[uint32_t], items_of(tables.entries))
        self.parts = cython.cast(cython.pointer[uint32_t], items_of(tables.parts))
        self.pairs, self.pair_count = cython.cast(cython.pointer[uint64_t], items_of(tables.pairs)), len(tables.pairs)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        written: cython.Py_ssize_t = 0
        done: cython.Py_ssize_t = 0
        stable: cython.Py_ssize_t = 0  # the last character that nothing before it can affect
        at: cython.Py_ssize_t = 0
        last: uint32_t = 0
        while at < size:
            if text[at] < 0x80:
                stable, at, last = at, at + 1, 0
                continue
            check = self.check(text + at)
            if check & MAY_CHANGE or 0 < check < last:
                while at < size and self.check(text + at):
                    at = min(at + char_size(text[at]), size)
                count = self.decomposed(work, text + stable, at - stable)
                written = self.append(work, written, text + done, stable - done, count)
                done = stable = at
            else:
                stable, at, last = stable if check else at, at + char_size(text[at]), check
        if not done:
            return self.next.run(work, text, size)
        written = self.append(work, written, text + done, size - done, 0)
        out = scratch(work, self, 0, written)
        if work.spans:
            realign(work, self, text, size, out, written, changes_to(work, self, written, written))
        return hand_over(work, self, out, written, text + size)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def check(self, at: Bytes) -> uint32_t:
        return self.entries[code_point(at, char_size(at[0]))] & (CLASS | MAY_CHANGE)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def decomposed(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """Puts the decomposed characters in the third buffer, and returns how many there are."""
        own = cython.declare(uint32_t[3])
        parts: cython.pointer[uint32_t]
        length: cython.Py_ssize_t
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            own[0] = code_point(text + at, char_size(text[at]))
            at += char_size(text[at])
            listed = self.parts + (self.entries[own[0]] >> PARTS_SHIFT)
            parts, length = own, 1
            syllable: uint32_t = own[0] - SYLLABLE
            if listed[0]:
                parts, length = listed + 1, listed[0]
            elif syllable < LEADS * VOWELS * TAILS:
                own[0], own[1] = LEAD + syllable // TAILS // VOWELS, VOWEL + syllable // TAILS % VOWELS
                own[2], length = TAIL + syllable % TAILS, 2 + (syllable % TAILS != 0)
            items = cython.cast(
                cython.pointer[Decomposed], scratch(work, self, 2, cython.sizeof(Decomposed) * (count + length))
            )
            for index in range(length):
                combining: uint64_t = self.entries[parts[index]] & CLASS
                items[count] = Decomposed(combining << 56 | count, parts[index], index > 0)
                count += 1
            poll_signals(work, 16)
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def append(
        self,
        work: Workspace,
        written: cython.Py_ssize_t,
        text: Bytes,
        size: cython.Py_ssize_t,
        count: cython.Py_ssize_t,
    ) -> cython.Py_ssize_t:
        """Writes text that stays as it is, and then the normal form of `count` decomposed characters."""
        items = cython.cast(cython.pointer[Decomposed], scratch(work, self, 2, 0))
        sort_marks(items, count)
        if self.compose:
            count = self.composed(items, count)
        most = written + size + 4 * count
        out = scratch(work, self, 0, most)
        changes = changes_to(work, self, written, most) if work.spans else cython.NULL
        memcpy(out + written, text, size)
        written += size
        for index in range(count):
            written += put_char(out + written, items[index].code)
            if changes:
                changes[written - 1] = items[index].change
        return written

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def composed(self, items: cython.pointer[Decomposed], count: cython.Py_ssize_t) -> cython.Py_ssize_t:
        kept: cython.Py_ssize_t = 0
        starter: cython.Py_ssize_t = -1
        for index in range(count):
            item = items[index]
            if starter >= 0 and (starter == kept - 1 or items[kept - 1].order >> 56 < item.order >> 56):
                composite = self.composite(items[starter].code, item.code)
                if composite:
                    items[starter].code = composite
                    items[starter].change += item.change - 1
                    continue
            if not item.order >> 56:
                starter = kept
            items[kept] = item
            kept += 1
        return kept

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def composite(self, first: uint32_t, second: uint32_t) -> uint32_t:
        """The character that the two make, or 0."""
        if not self.entries[second] & JOINS:
            return 0
        if first - LEAD < LEADS and second - VOWEL < VOWELS:
            return SYLLABLE + ((first - LEAD) * VOWELS + second - VOWEL) * TAILS
        if first - SYLLABLE < LEADS * VOWELS * TAILS and second - TAIL < TAILS:
            return 0 if (first - SYLLABLE) % TAILS else first + second - TAIL
        pair: uint64_t = cython.cast(uint64_t, first) << 21 | second
        low: cython.Py_ssize_t = 0
        high: cython.Py_ssize_t = self.pair_count
        while high - low > 1:
            middle: cython.Py_ssize_t = (low + high) // 2
            if self.pairs[middle] >> 21 <= pair:
                low = middle
            else:
                high = middle
        return self.pairs[low] & 0x1FFFFF if self.pairs[low] >> 21 == pair else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def sort_marks(items: cython.pointer[Decomposed], count: cython.Py_ssize_t) -> cython.void:
    """Puts each run of combining marks in the order of their classes."""
    start: cython.Py_ssize_t = 0
    for at in range(count + 1):
        if at == count or not items[at].order >> 56:
            if at - start > 1:
                qsort(items + start, at - start, cython.sizeof(Decomposed), by_order)
            start = at + 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def by_order(first: cython.p_const_void, second: cython.p_const_void) -> cython.int:
    left, right = (
        cython.cast(cython.pointer[Decomposed], first).order,
        cython.cast(cython.pointer[Decomposed], second).order,
    )
    return (left > right) - (left < right)
