"""Places in a text that no piece can cross, so that what lies between them can be worked out alone and cached."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.native import Bytes, bytes_before, char_size, is_space_mark, items_of, valid_size
from cython.cimports.ggufvocab.text.seams import PAIR_BITS, packed_char, pair_bit
from cython.cimports.ggufvocab.text.stage import WORDS_AT_ONCE
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memset

from ggufvocab.strings import Strings


@cython.final
@cython.cclass
class Seams:
    """Both searches start at `bounds[0]`, fill in the ends of up to WORDS_AT_ONCE parts, and return their number.

    Pairs of characters are hashed, and a collision merely hides a seam.
    """

    def __init__(self, pieces: Strings, *, always_at_marks: bool) -> None:
        self.tables = bytearray((1 << PAIR_BITS) // 8 + 256)
        self.joins_mark = cython.cast(cython.p_uchar, items_of(self.tables))
        self.joined = self.joins_mark + 256
        padded = pieces.data + bytes(8)
        data = cython.cast(Bytes, items_of(padded))
        offsets = cython.cast(cython.pointer[int64_t], items_of(pieces.offsets))
        cuts_marks: cython.bint = always_at_marks
        piece: cython.Py_ssize_t
        for piece in range(len(pieces)):
            at = offsets[piece]
            previous: uint64_t = 0
            while at < offsets[piece + 1]:
                size = valid_size(data + at, offsets[piece + 1] - at, True)
                if not size:  # part of a character could match anywhere
                    memset(self.joined, 0xFF, (1 << PAIR_BITS) // 8)
                    memset(self.joins_mark, not cuts_marks, 256)
                    return
                current = packed_char(data + at, size)
                if at > offsets[piece]:
                    bit = pair_bit(previous, current)
                    self.joined[bit >> 3] |= 1 << (bit & 7)
                    self.joins_mark[data[at - 1]] |= is_space_mark(data + at) and not cuts_marks
                previous, at = current, at + size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def at_marks(self, text: Bytes, size: cython.Py_ssize_t, bounds: cython.p_Py_ssize_t) -> cython.Py_ssize_t:
        """Only the seams before a U+2581, which are quick to find."""
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = bounds[0] + 1
        while at < size:
            skipped = bytes_before(text + at, 0xE2)
            at += skipped
            if skipped < 8 and at < size:
                bounds[count + 1] = at
                count += is_space_mark(text + at) and not self.joins_mark[text[at - 1]]
                if count == WORDS_AT_ONCE:
                    return count
                at += 1
        bounds[count + 1] = size
        return count + 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def anywhere(self, text: Bytes, size: cython.Py_ssize_t, bounds: cython.p_Py_ssize_t) -> cython.Py_ssize_t:
        count: cython.Py_ssize_t = 0
        length: cython.int = char_size(text[bounds[0]])
        previous: uint64_t = packed_char(text + bounds[0], length)
        at: cython.Py_ssize_t = bounds[0] + length
        while at < size:
            length = char_size(text[at])
            current = packed_char(text + at, length)
            bit = pair_bit(previous, current)
            bounds[count + 1] = at
            count += ~self.joined[bit >> 3] >> (bit & 7) & 1
            if count == WORDS_AT_ONCE:
                return count
            previous, at = current, at + length
        bounds[count + 1] = size
        return count + 1
