from libc.stdint cimport uint16_t, uint64_t

from ggufvocab.base.native cimport Bytes
from ggufvocab.engine.cache cimport WordModel
from ggufvocab.engine.stage cimport Workspace

cdef enum:
    JOINED, SEAM, BY_CONTEXT

cdef enum:
    REACH = 3  # the most bytes of context on each side
    CONTEXT_BITS = 19
    CONTEXT_WORDS = 1 << CONTEXT_BITS - 6


cdef class SeamModel(WordModel):
    cdef unsigned char between[256][256]  # by a byte, and then the byte before it
    cdef uint16_t shapes[32][64]  # the same for BY_CONTEXT: a bit for each pair of context lengths in use
    cdef uint64_t masks[REACH * REACH]
    cdef uint64_t contexts[CONTEXT_WORDS]

    cdef void bridge(self, Bytes at, Py_ssize_t before, Py_ssize_t after) noexcept nogil
    cdef int bridge_within(self, object tokens) except -1
    cdef void bridge_characters(self) noexcept
    cdef void forget_contexts(self) noexcept
    cdef int encode_parts(self, Workspace work, Bytes text, Py_ssize_t size, bint whole_is_cached) except -1 nogil
