from libc.stdint cimport int32_t, uint64_t

from ggufvocab.base.lookup cimport Lookup, Query
from ggufvocab.base.native cimport Bytes, prefetch
from ggufvocab.engine.merging cimport Merger

cdef enum:
    LINE_PAIRS = 4  # in a line of the processor's cache. The search for a pair starts at the first of a line.

# An empty slot holds -1 throughout.
cdef struct Pair:
    int32_t left, right, rank, merged


cdef class MergeTable(Merger):
    cdef Lookup tokens
    cdef int32_t token_count
    cdef Bytes is_piece
    cdef Py_ssize_t longest_token
    cdef object tables
    cdef dict merge_only  # the symbol ids of texts that only the merges know
    cdef Pair* pairs
    cdef uint64_t pair_mask, seed
    cdef uint64_t* bloom  # two bits for each pair: most misses end here, in a 32nd of the memory
    cdef int32_t* char_symbols  # by code point, plus one
    cdef unsigned int letters[256]
    cdef unsigned char byte_of_letter[512]
    cdef bint byte_level, unknown_merges, skip_unknown, whole_words, whole_newlines

    cdef int add_merges(self, object merges, int separator, bint last_wins) except -1
    cdef int32_t result_symbol(self, Bytes text, Py_ssize_t size, int32_t previous) except -2
    cdef void add_merge(self, Query* left, Query* right, int32_t merged, int32_t rank, bint last_wins) noexcept
    cdef void bridge_merge(self, Query* left, Query* right) noexcept
    cdef int32_t merge_only_symbol(self, Bytes text, Py_ssize_t size) except -2
    cdef void note_character(self, Bytes text, Py_ssize_t size, int32_t symbol_id) noexcept
    cdef void close_seams(self) noexcept


cdef inline uint64_t hash_pair(MergeTable table, int32_t left, int32_t right) noexcept nogil:
    cdef uint64_t mixed = (<uint64_t>left << 27 ^ right) * table.seed
    return (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15ULL >> 24


cdef inline uint64_t bloom_bits(uint64_t hashed) noexcept nogil:
    return <uint64_t>1 << (hashed >> 34) | <uint64_t>1 << (hashed >> 28 & 63)


# The slot that holds the pair, or the empty one where it belongs.
cdef inline Pair* slot_for(MergeTable table, int32_t left, int32_t right, uint64_t hashed) noexcept nogil:
    cdef Pair* pair = table.pairs + (hashed & table.pair_mask & -LINE_PAIRS)
    while pair.left >= 0 and (pair.left != left or pair.right != right):
        pair = table.pairs if pair == table.pairs + table.pair_mask else pair + 1
    return pair


# The merge of two symbol ids, or NULL.
cdef inline Pair* find_pair(MergeTable table, int32_t left, int32_t right) noexcept nogil:
    cdef uint64_t hashed = hash_pair(table, left, right)
    if bloom_bits(hashed) & ~table.bloom[(hashed & table.pair_mask) >> 4]:
        return NULL
    cdef Pair* pair = slot_for(table, left, right, hashed)
    return pair if pair.left >= 0 else NULL


# Starts to fetch what `find_pair` would read.
cdef inline void expect_pair(MergeTable table, int32_t left, int32_t right) noexcept nogil:
    cdef uint64_t slot = hash_pair(table, left, right) & table.pair_mask
    prefetch(table.pairs + slot)
    prefetch(table.bloom + (slot >> 4))
