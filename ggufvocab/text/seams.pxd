cimport cython
from libc.stdint cimport uint64_t

from ggufvocab.native cimport Bytes, load8

cdef enum:
    PAIR_BITS = 20


@cython.final
cdef class Seams:
    cdef object tables
    cdef unsigned char* joined  # a bit for each pair of characters that some piece has
    cdef unsigned char* joins_mark  # by the byte before a U+2581

    cdef Py_ssize_t at_marks(self, Bytes text, Py_ssize_t size, Py_ssize_t* bounds) noexcept nogil
    cdef Py_ssize_t anywhere(self, Bytes text, Py_ssize_t size, Py_ssize_t* bounds) noexcept nogil


# A character's bytes as one number. Eight bytes must be readable.
cdef inline uint64_t packed_char(Bytes at, int size) noexcept nogil:
    return load8(at) & 0xFFFFFFFFULL >> 32 - 8 * size


cdef inline uint64_t pair_bit(uint64_t first, uint64_t second) noexcept nogil:
    return (first << 32 | second) * 0x9E3779B97F4A7C15ULL >> 64 - PAIR_BITS
