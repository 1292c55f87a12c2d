cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from ggufvocab.base.native cimport Bytes

cdef enum:
    LOOKUPS_AT_ONCE = 96

cdef struct Query:
    Bytes key
    Py_ssize_t size
    uint64_t hash
    int32_t index

cdef struct Slot:
    uint32_t check
    int32_t index


@cython.final
cdef class Lookup:
    cdef object arrays
    cdef Bytes data
    cdef const int64_t* offsets
    cdef Slot* slots
    cdef uint64_t mask, seed
    cdef readonly list duplicates

    cdef Slot* slot_for(self, Bytes key, Py_ssize_t size, uint64_t hashed) noexcept nogil
    cdef uint64_t hash_of(self, Bytes key, Py_ssize_t size) noexcept nogil
    cdef void answer(self, Query* queries, Py_ssize_t count) noexcept nogil
    cdef int32_t index_of(self, Bytes key, Py_ssize_t size) noexcept nogil
