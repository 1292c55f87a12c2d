from libc.stdint cimport int32_t, uint64_t

from ggufvocab.base.native cimport Bytes
from ggufvocab.engine.seams cimport SeamModel
from ggufvocab.engine.stage cimport Workspace

cdef enum:
    NO_MERGE = 0x7FFFFFFF

cdef struct Symbol:
    uint64_t priority  # the rank of its merge with the next symbol, then its index: the least goes first
    int32_t start, previous, next
    int32_t symbol_id  # what the model knows it by
    int32_t merged  # the symbol id that its merge with the next symbol would have
    int32_t step  # when it was merged into the symbol before


cdef class Merger(SeamModel):
    cdef int32_t byte_ids[256]
    cdef bint use_bytes, must_spell
    cdef int32_t unknown
    cdef Py_ssize_t lookahead  # the most bytes that `first_symbols` reads to find one symbol, if more than a character

    cdef int encode_word(self, Workspace work, Bytes word, Py_ssize_t size, bint is_part) except -1 nogil
    cdef int merge(self, Workspace work, Bytes word, Py_ssize_t size) except -1 nogil
    cdef int32_t merge_symbols(self, Workspace work, Bytes word, Py_ssize_t size) except -1 nogil
    cdef int merge_by_windows(self, Workspace work, Bytes word, Py_ssize_t size, Py_ssize_t window) except -1 nogil
    cdef int merge_by_heap(self, Workspace work, Bytes word, Symbol* symbols, int32_t count) except -1 nogil
    cdef void join(self, Bytes word, Symbol* symbols, int32_t count, int32_t left, int32_t step) noexcept nogil
    cdef int emit_unknown(self, Workspace work, Bytes text, Py_ssize_t size) except -1 nogil

    # What a model defines.
    cdef int32_t whole_word(self, Workspace work, Bytes word, Py_ssize_t size) except -2 nogil
    cdef int32_t first_symbols(self, Bytes word, int32_t size, Symbol* symbols) noexcept nogil
    cdef int32_t rank(self, Bytes word, Symbol* symbols, Symbol* left) noexcept nogil
    cdef int emit_symbol(self, Workspace work, Bytes word, Symbol* symbols, int32_t index) except -1 nogil
