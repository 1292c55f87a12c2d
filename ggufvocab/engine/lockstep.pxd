cimport cython
from libc.stdint cimport int32_t, uint64_t

from ggufvocab.engine.cache cimport LONGEST_NEW, NEW_AT_ONCE, NewWord
from ggufvocab.engine.merge_table cimport MergeTable, Pair

# A priority is LOWEST, plus ONE_RANK times the rank of a merge, plus the place of its left symbol. Read as a float, it
# is then normal and finite, and keeps its order. Every 64-bit processor has a vector minimum for floats.
cdef enum:
    LOWEST = 1 << 23
    ONE_RANK = 64
    MOST_RANKS = 1 << 24
    NEVER = 0x7F000000

cdef enum:
    NO_SYMBOL = -2  # an empty slot of the table has -1
    PLACES = LONGEST_NEW + 2
    MOST_QUESTIONS = 2 * NEW_AT_ONCE

# A word's symbols, each at the place of its first byte plus one. Before and after them stands one with no symbol id.
cdef struct Row:
    int32_t priorities[PLACES]
    int32_t symbol_ids[PLACES]
    int32_t merged[PLACES]  # the symbol id that a merge with the next symbol would have
    int32_t best  # the least priority
    uint64_t places  # a bit for each symbol

cdef struct Question:
    Row* row
    Pair* line
    int32_t symbol_ids[2]
    Py_ssize_t place

cdef struct Answer:
    int32_t priority, merged


@cython.final
cdef class Lockstep:
    cdef object tables
    cdef Answer* first_answers  # by two bytes, and for the place 0
    cdef int32_t byte_symbols[256]

    cdef void merge(self, MergeTable table, NewWord* words, Py_ssize_t count) noexcept nogil
