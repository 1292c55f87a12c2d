"""The hot loop of the header reader: walking an array of length-prefixed strings."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.cpython.bytes import PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cython.cimports.ggufvocab.base.native import Bytes, items_of, load8
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray


def measure(
    buffer: Any, start: cython.Py_ssize_t, offsets: NDArray[np.int64], done: cython.Py_ssize_t, big_endian: cython.bint
) -> int:
    """Fills `offsets` from string `done` on, for the array at `start`. Returns how many strings lie within `buffer`."""
    data = cython.cast(Bytes, items_of(buffer))
    ends = cython.cast(cython.pointer[int64_t], items_of(offsets))
    size: cython.Py_ssize_t = len(buffer)
    count: cython.Py_ssize_t = len(offsets) - 1
    at: cython.Py_ssize_t = start + 8 * done + ends[done]
    length: uint64_t
    while done < count and size - at >= 8:
        length = load8(data + at)
        if big_endian:
            for byte in range(8):
                length = length << 8 | data[at + byte]
        if length > cython.cast(uint64_t, size - at - 8):
            break
        ends[done + 1] = ends[done] + length
        at += 8 + length
        done += 1
    return int(done)


def gather(buffer: Any, start: cython.Py_ssize_t, offsets: NDArray[np.int64]) -> bytes:
    """The measured strings, end to end. A copy, so that the file may change or go once it has been read."""
    data = cython.cast(Bytes, items_of(buffer)) + start
    ends = cython.cast(cython.pointer[int64_t], items_of(offsets))
    count: cython.Py_ssize_t = len(offsets) - 1
    packed: bytes = PyBytes_FromStringAndSize(cython.NULL, ends[count])
    out: cython.p_char = PyBytes_AS_STRING(packed)
    for index in range(count):
        memcpy(out + ends[index], data + 8 * (index + 1) + ends[index], ends[index + 1] - ends[index])
    return packed
