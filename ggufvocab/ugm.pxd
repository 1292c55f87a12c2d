cimport cython
from libc.stdint cimport int32_t

from ggufvocab.base.native cimport Bytes
from ggufvocab.engine.stage cimport Stage, Workspace
from ggufvocab.engine.trie cimport Trie

# The best way to reach a place in the text: its sum, the runner-up's, and its last piece.
cdef struct LatticeNode:
    double best, second
    int32_t token, size

# The running sum after a word, and the least lead that the word's path had over a rival, for each character.
cdef struct Outcome:
    double total, margin


@cython.final
cdef class UnigramStage(Stage):
    cdef Trie trie
    cdef object scores
    cdef double* wide_scores
    cdef int32_t unknown_id
    cdef double unknown_score, rebase_above
    cdef int32_t byte_ids[256]
    cdef bint use_bytes, single_candidates, single_sums

    cdef int viterbi(self, Workspace work, Bytes word, Py_ssize_t size, Outcome* outcome) except -1 nogil
    cdef int emit_path(self, Workspace work, Bytes word, Py_ssize_t size, LatticeNode* steps, Outcome* outcome) except -1 nogil


cdef inline double rounded(double total, bint single) noexcept nogil:
    return <float>total if single else total


cdef inline double larger(double first, double second) noexcept nogil:
    return first if first > second else second


cdef inline double smaller(double first, double second) noexcept nogil:
    return first if first < second else second
