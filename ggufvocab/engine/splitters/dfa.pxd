from libc.stdint cimport uint32_t

cdef enum:
    FULL_GROUPS = 1040  # in a block, whose symbols then stay in the processor's cache

# An entry in one of the two tables of `Strides`.
cdef struct Move:
    uint32_t state, written
