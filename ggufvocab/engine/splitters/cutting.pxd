from libc.stdint cimport uint32_t

cdef enum:
    FULL_GROUPS = 1040  # in a block, whose symbols then stay in the processor's cache

# One of the two tables of `Strides`.
cdef struct Pass:
    uint32_t* moves
    size_t states
