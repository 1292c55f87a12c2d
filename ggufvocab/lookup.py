"""A hash table from packed strings to their indexes, with no Python object for each string."""

from __future__ import annotations

import os

import cython
import numpy as np
from cython.cimports.ggufvocab.lookup import Slot
from cython.cimports.ggufvocab.native import Bytes, items_of, load8
from cython.cimports.libc.stdint import int32_t, int64_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcmp
from numpy.typing import NDArray


@cython.final
@cython.cclass
class Lookup:
    """String `i` is `data[offsets[i]:offsets[i + 1]]`. Of equal strings the first is found."""

    def __init__(self, data: bytes, offsets: NDArray[np.int64]) -> None:
        count: cython.Py_ssize_t = len(offsets) - 1
        slots = np.full((1 << (count + count // 2).bit_length(), 2), -1, np.int32)
        self.arrays = data, offsets, slots
        self.data = data
        self.offsets = cython.cast(cython.pointer[int64_t], items_of(offsets))
        self.slots = cython.cast(cython.pointer[Slot], items_of(slots))
        self.mask = len(slots) - 1
        self.seed = int.from_bytes(os.urandom(8))  # so that no file can be built to collide
        self.duplicates = []  # pairs of the first index and a later one
        check: uint32_t = 0
        for index in range(count):
            start = self.offsets[index]
            slot = self.slot_for(self.data + start, self.offsets[index + 1] - start, cython.address(check))
            if slot.index < 0:
                slot.check, slot.index = check, index
            else:
                self.duplicates.append((slot.index, index))

    def find(self, key: bytes) -> int | None:
        index: int32_t = self.index_of(key, len(key))
        return None if index < 0 else index

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def index_of(self, key: Bytes, size: cython.Py_ssize_t) -> int32_t:
        check: uint32_t = 0
        return self.slot_for(key, size, cython.address(check)).index

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def slot_for(self, key: Bytes, size: cython.Py_ssize_t, check: cython.pointer[uint32_t]) -> cython.pointer[Slot]:
        """The slot that holds `key`, or the empty one where it belongs."""
        mixed: uint64_t = self.seed + size
        tail: uint64_t = 0
        at: cython.Py_ssize_t
        for at in range(0, size - 7, 8):
            mixed = mix(mixed ^ load8(key + at))
        for at in range(size & ~7, size):
            tail = tail << 8 | key[at]
        mixed = mix(mix(mixed) ^ tail)
        check[0] = mixed >> 32
        while True:
            slot = self.slots + (mixed & self.mask)
            if slot.index < 0:
                return slot
            if slot.check == check[0]:
                start = self.offsets[slot.index]
                if self.offsets[slot.index + 1] - start == size and memcmp(self.data + start, key, size) == 0:
                    return slot
            mixed += 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def mix(value: uint64_t) -> uint64_t:
    value = (value ^ value >> 29) * cython.cast(uint64_t, 0x9E3779B97F4A7C15)
    return value ^ value >> 32
