"""Cuts out the words of `never_split`, where they stand between spaces or ideographs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.cache import KEY_BYTES, Key, hash_of, key_of
from cython.cimports.ggufvocab.engine.placing import emit_word
from cython.cimports.ggufvocab.engine.splitters.kept import Candidate, Masks, Slot
from cython.cimports.ggufvocab.engine.stage import PADDING, Stage, Work
from cython.cimports.ggufvocab.lookup import Lookup
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, highest_bit, items_of, lowest_bit, prefetch
from cython.cimports.libc.stdint import int32_t, uint32_t, uint64_t
from numpy.typing import NDArray

from ggufvocab.engine.normalizers import bert_rules
from ggufvocab.strings import Strings

# What a byte is, spaced so that the flags of eight bytes can be shifted together.
ENDS_WORD = cython.declare(uint32_t, 1)
IS_TRIGGER = cython.declare(uint32_t, 1 << 8)
IS_LEAD = cython.declare(uint32_t, 1 << 16)


@cython.final
@cython.cclass
class KeptWords(Stage):
    """Only words that hold one of the `trigger_bytes` are looked up, so the rest of the text costs almost nothing."""

    tables: object
    ends_word: Bytes  # by code point
    flags: uint32_t[256]
    words: Lookup
    ids: cython.pointer[int32_t]
    slots: cython.pointer[Slot]  # a hash table by the word cache's keys, in which a short word takes one read
    filter: cython.p_uchar  # eight bits for each home, which turn away most other words in far less memory
    shift: cython.int

    def __init__(self, kinds: NDArray[np.uint8], words: Mapping[bytes, int], trigger_bytes: Iterable[int]) -> None:
        ends_word = (kinds == bert_rules.SPACE) | (kinds == bert_rules.IDEOGRAPH)
        ids, bits = np.array(list(words.values()), np.int32), (2 * len(words)).bit_length()
        # The slots past the last home take what overflows, so that a search need not wrap round.
        slots = np.zeros(((1 << bits) + len(words), cython.sizeof(Slot)), np.uint8)
        seen = np.zeros(1 << bits, np.uint8)
        self.words, self.tables, self.shift = Strings.of(words).lookup, (ends_word, ids, slots, seen), 64 - bits
        self.filter = cython.cast(cython.p_uchar, items_of(seen))
        self.ends_word = cython.cast(Bytes, items_of(ends_word))
        self.ids = cython.cast(cython.pointer[int32_t], items_of(ids))
        self.slots = cython.cast(cython.pointer[Slot], items_of(slots))
        for byte in range(256):
            self.flags[byte] = IS_LEAD if byte >= 0xC0 else ENDS_WORD if byte < 0x80 and self.ends_word[byte] else 0
        trigger: cython.uchar
        for trigger in trigger_bytes:
            self.flags[trigger] |= IS_TRIGGER
        for word, token in words.items():
            padded: bytes = word + bytes(PADDING)
            key = key_of(padded, len(word), False)
            hashed = hash_of(key) >> self.shift - 3
            self.slot_for(key, hashed >> 3)[0] = Slot(key, token)
            self.filter[hashed >> 3] |= 1 << (hashed & 7)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        candidates = cython.declare(Candidate[64])  # up to 31 that wait, and a block's 32
        count: cython.Py_ssize_t = 0
        done: cython.Py_ssize_t = 0
        last_end: cython.Py_ssize_t = -1  # the last character that ends a word, in the blocks before
        carry: uint64_t = 0
        for block in range(0, size + 1, 64):
            masks = self.masks_of(text + block, size - block)
            # A word is a run of ones, so a trigger added to it carries through to the bit of what ends it.
            total: uint64_t = ~masks.ends + (masks.triggers | carry)
            closing, carry = total & masks.ends, total < ~masks.ends
            while closing:
                earlier: uint64_t = masks.ends & (closing & -closing) - 1
                before: cython.Py_ssize_t = block + highest_bit(earlier) if earlier else last_end
                end: cython.Py_ssize_t = block + lowest_bit(closing)
                start: cython.Py_ssize_t = min(before + char_size(text[before]), end - 1) if before >= 0 else 0
                key = key_of(text + start, end - start, False)
                hashed = hash_of(key) >> self.shift - 3
                may_be_kept: cython.size_t = self.filter[hashed >> 3] >> (hashed & 7) & 1
                candidates[count] = Candidate(key, hashed >> 3, start, end)
                prefetch(self.slots + (hashed >> 3) * may_be_kept)
                count, closing = count + may_be_kept, closing & closing - 1
            last_end = block + highest_bit(masks.ends) if masks.ends else last_end
            if count >= 32 or block + 64 > size:
                for index in range(count):
                    done = self.cut_out(work, text, done, candidates + index)
                count = 0
        return self.next.run(work, text + done, size - done) if size > done else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def masks_of(self, text: Bytes, size: cython.Py_ssize_t) -> Masks:
        """A bit for each of the first 64 bytes. The end of the text ends a word too."""
        ends: uint64_t = 0
        triggers: uint64_t = 0
        leads: uint64_t = 0
        for at in range(0, min(size, 64), 8):
            flags: uint64_t = 0
            for index in range(8):
                flags |= self.flags[text[at + index]] << index
            ends, triggers = ends | (flags & 255) << at, triggers | (flags >> 8 & 255) << at
            leads |= flags >> 16 << at
        inside: uint64_t = (cython.cast(uint64_t, 1) << size) - 1 if size < 64 else ~cython.cast(uint64_t, 0)
        leads &= inside
        while leads:
            at = lowest_bit(leads)
            ends |= cython.cast(uint64_t, self.ends_word[code_point(text + at, char_size(text[at]))]) << at
            leads &= leads - 1
        return Masks(ends | ~inside, triggers & inside & ~ends)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def cut_out(
        self, work: Work, text: Bytes, done: cython.Py_ssize_t, word: cython.pointer[Candidate]
    ) -> cython.Py_ssize_t:
        """If the word is a kept one, encodes the text from `done` through it. Returns how far the text is done."""
        slot, size = self.slot_for(word.key, word.slot), word.end - word.start
        if not slot.key.high:
            return done
        token = slot.token
        if size > KEY_BYTES:
            index = self.words.index_of(text + word.start, size)
            if index < 0:
                return done
            token = self.ids[index]
        if word.start > done:
            self.next.run(work, text + done, word.start - done)
        emit_word(work, token, text + word.start, size)
        return word.end

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def slot_for(self, key: Key, home: cython.size_t) -> cython.pointer[Slot]:
        slot: cython.pointer[Slot] = self.slots + home
        while slot.key.high and slot.key.low ^ key.low | slot.key.high ^ key.high:
            slot += 1
        return slot
