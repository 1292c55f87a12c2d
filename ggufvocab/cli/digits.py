"""Rows of ids as lines of text. In Python, spelling the numbers takes several times as long as encoding."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.native import Bytes, items_of
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy

from ggufvocab.batch import Batch


class IdLines:
    """For ids below `size`."""

    def __init__(self, size: int) -> None:
        # A cell holds an id's digits and a space, and in its last byte their length.
        self.cells = np.zeros((size, 8 if size <= 10**6 else 16), np.uint8)
        width: cython.Py_ssize_t = self.cells.shape[1]
        cell = cython.cast(cython.p_uchar, items_of(self.cells))
        token: cython.Py_ssize_t
        digits: cython.Py_ssize_t = 1
        limit: int64_t = 10
        for token in range(size):
            if token == limit:
                digits, limit = digits + 1, limit * 10
            rest: cython.Py_ssize_t = token
            for at in range(digits - 1, -1, -1):
                cell[at], rest = 0x30 + rest % 10, rest // 10
            cell[digits], cell[width - 1] = 0x20, digits + 1
            cell += width

    def __call__(self, batch: Batch) -> bytes:
        id_array, start_array = np.ascontiguousarray(batch.ids, np.int32), np.ascontiguousarray(batch.starts, np.int64)
        if id_array.size and id_array.view(np.uint32).max() >= len(self.cells):
            raise ValueError("an id is out of range")
        width: cython.Py_ssize_t = self.cells.shape[1]
        rows: cython.Py_ssize_t = len(batch)
        total: cython.Py_ssize_t = len(id_array)
        room = np.empty(width * total + rows + 16, np.uint8)
        out, cells = cython.cast(cython.p_uchar, items_of(room)), cython.cast(Bytes, items_of(self.cells))
        ids = cython.cast(cython.pointer[int32_t], items_of(id_array))
        starts = cython.cast(cython.pointer[int64_t], items_of(start_array))
        size: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        with cython.nogil:
            for row in range(rows):
                first = at
                while at < min(starts[row + 1], total):
                    cell: Bytes = cells + width * ids[at]
                    memcpy(out + size, cell, 8)
                    memcpy(out + size + width - 8, cell + width - 8, 8)
                    size, at = size + cell[width - 1], at + 1
                size += at == first  # otherwise the line's end takes the place of the last space
                out[size - 1] = 0x0A
        return out[:size]  # type: ignore[no-any-return]
