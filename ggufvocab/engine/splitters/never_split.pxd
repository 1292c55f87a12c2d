from libc.stdint cimport int32_t, uint64_t

from ggufvocab.engine.cache cimport WordKey

cdef struct Masks:
    uint64_t ends, triggers

cdef struct KeptSlot:
    WordKey key
    int32_t token

cdef struct Candidate:
    WordKey key
    size_t slot
    Py_ssize_t start, end
