# A hash table from words to their ids, with linear probing. Two entries fill a line of the processor's cache.

from libc.stdint cimport int32_t, uint16_t, uint64_t

from ggufvocab.base.native cimport Bytes, line_from, load8, lowest_bit
from ggufvocab.engine.stage cimport Stage, Workspace

cdef enum:
    KEY_BYTES = 15  # the longest word that a key holds whole
    ENTRY_IDS = 3
    LONGEST_CACHED = 96  # bytes
    MOST_MARGIN = 65535
    NEW_AT_ONCE = 64
    LONGEST_NEW = 32  # bytes
    WAITING = -1
    LEFT_OUT = -2

# A short word padded with zeros, or the hash of a long one. The last byte holds the length, and whether it is a part.
cdef struct WordKey:
    uint64_t low, high

# A word that is spilled has the margin 0, which is never safe, and a `Spilled` in place of its ids.
cdef struct Entry:
    WordKey key
    int32_t ids[ENTRY_IDS]
    uint16_t count
    uint16_t margin  # at least 1. Only Unigram needs more.

cdef struct Spilled:
    int32_t start, count, margin

# A word that the cache lacks. Until a model sets the rest, its `count` is WAITING or LEFT_OUT.
cdef struct NewWord:
    Bytes text
    WordKey key
    int32_t size, count, margin
    int32_t ids[LONGEST_NEW]


cdef class WordModel(Stage):
    cdef size_t most_entries
    cdef bint encodes_many

    cdef int encode_cached(
        self, Workspace work, Bytes text, Py_ssize_t* starts, Py_ssize_t* ends, Py_ssize_t count, bint parts
    ) except -1 nogil
    cdef int add_new_words(
        self, Workspace work, Bytes text, Py_ssize_t* starts, Py_ssize_t* ends, WordKey* keys, Entry** homes, Py_ssize_t count,
        bint parts
    ) except -1 nogil
    cdef int encode_word(self, Workspace work, Bytes word, Py_ssize_t size, bint is_part) except -1 nogil
    cdef int encode_many(self, Workspace work, NewWord* words, int count, bint parts) except -1 nogil


cdef extern from *:
    """
    static const unsigned char key_masks[32] = {255,255,255,255,255,255,255,255,255,255,255,255,255,255,255,255};
    """
    const unsigned char key_masks[32]


# A word too long to cache gets a key that no entry has.
cdef inline WordKey key_of(Bytes word, Py_ssize_t size, uint64_t is_part) noexcept nogil:
    cdef WordKey key
    cdef Py_ssize_t at
    if size <= KEY_BYTES:
        key.low = load8(word) & load8(key_masks + 16 - size)
        key.high = load8(word + 8) & load8(key_masks + 24 - size)
    else:
        size = min(size, LONGEST_CACHED + 1)
        key.low, key.high = 0, load8(word + size - 8) >> 8
        for at in range(0, size - 7, 8):
            key.low = (key.low ^ key.low >> 29 ^ load8(word + at)) * 0x9E3779B97F4A7C15ULL
    key.high |= (size | is_part << 7) << 56
    return key


# Its top bits are the good ones.
cdef inline uint64_t hash_of(WordKey key) noexcept nogil:
    return key.low * 0x9E3779B97F4A7C15ULL + key.high * 0xC2B2AE3D27D4EB4FULL


cdef inline Entry* entries_of(Workspace work) noexcept nogil:
    return <Entry*>line_from(work.cache.table.data)


# The first of the two entries in the line where the search for `key` starts. `size` is a power of two.
cdef inline Entry* home_of(WordKey key, Entry* entries, size_t size) noexcept nogil:
    return <Entry*>(<char*>entries + (hash_of(key) >> 64 - lowest_bit(size * sizeof(Entry)) & -2 * sizeof(Entry)))


cdef inline bint holds(Entry* entry, WordKey key) noexcept nogil:
    return not (entry.key.low ^ key.low | entry.key.high ^ key.high)
