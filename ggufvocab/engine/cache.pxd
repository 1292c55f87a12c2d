# A hash table from words to their ids, with linear probing. Two entries fill a line of the processor's cache.

from libc.stdint cimport int32_t, uint16_t, uint64_t

from ggufvocab.native cimport Bytes, load8
from ggufvocab.engine.stage cimport Stage, Work

cdef enum:
    KEY_BYTES = 15  # the longest word that a key holds whole
    ENTRY_IDS = 3
    LONGEST_CACHED = 96  # bytes
    SPILLED = 65535
    MOST_MARGIN = 65535

# A short word padded with zeros, or the hash of a long one. The last byte holds the length, and whether it is a part.
cdef struct Key:
    uint64_t low, high

cdef struct Entry:
    Key key
    int32_t ids[ENTRY_IDS]  # if `count` is SPILLED: where the ids start in `spill`, and their number
    uint16_t count
    uint16_t margin  # for Unigram

# This heads one block of memory, in which the table and then the spill follow. The two are of equal size.
cdef struct Cache:
    Entry* entries
    int32_t* spill  # for each word that an entry cannot hold, its ids and then its text
    size_t size, words, spilled  # the entries in all, those in use, and the items of `spill` in use


cdef class WordModel(Stage):
    cdef size_t most_entries

    cdef int encode_cached(
        self, Work work, Bytes text, Py_ssize_t* starts, Py_ssize_t* ends, Py_ssize_t count, bint parts
    ) except -1 nogil
    cdef int encode_slowly(self, Work work, Bytes word, Py_ssize_t size, bint is_part, Key key) except -1 nogil
    cdef int encode_word(self, Work work, Bytes word, Py_ssize_t size, bint is_part) except -1 nogil


cdef extern from *:
    """
    static const unsigned char key_masks[32] = {255,255,255,255,255,255,255,255,255,255,255,255,255,255,255,255};
    """
    const unsigned char key_masks[32]


# A word too long to cache gets a key that no entry has.
cdef inline Key key_of(Bytes word, Py_ssize_t size, uint64_t is_part) noexcept nogil:
    cdef Key key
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


# The first of the two entries in the line where the search for `key` starts.
cdef inline size_t home_of(Key key, size_t size) noexcept nogil:
    cdef uint64_t mixed = key.low * 0x9E3779B97F4A7C15ULL + key.high * 0xC2B2AE3D27D4EB4FULL
    return (mixed >> 32) * size >> 33 << 1


cdef inline bint holds(Entry* entry, Key key) noexcept nogil:
    return not (entry.key.low ^ key.low | entry.key.high ^ key.high)
