from libc.stdint cimport int32_t, uint64_t

from ggufvocab.engine.cache cimport Key

cdef struct Masks:
    uint64_t ends, triggers

cdef struct Slot:
    Key key
    int32_t token

cdef struct Candidate:
    Key key
    size_t slot
    Py_ssize_t start, end
