# A bounded table from short words to their ids. An entry is one cache line, and a word has two places to be in.

from libc.stdint cimport int32_t, uint64_t

from ggufvocab.native cimport Bytes, load8
from ggufvocab.engine.stage cimport Stage, Work

cdef enum:
    KEY_BYTES = 31
    ENTRY_IDS = 7
    MOST_MARGIN = 65535

cdef struct Key:
    uint64_t a, b, c, d  # the word padded with zeros, and in the last byte its length and a tag

cdef struct Entry:
    Key key
    int32_t ids[ENTRY_IDS]
    unsigned short count
    unsigned short margin  # for Unigram


cdef class WordModel(Stage):
    cdef int encode_cached(
        self, Work work, Bytes text, Py_ssize_t* starts, Py_ssize_t* ends, Py_ssize_t count, bint parts
    ) except -1 nogil
    cdef int encode_word(self, Work work, Bytes word, Py_ssize_t size, bint is_part) except -1 nogil


cdef extern from *:
    """
    static const unsigned char key_masks[64] = {
        255,255,255,255,255,255,255,255,255,255,255,255,255,255,255,255,
        255,255,255,255,255,255,255,255,255,255,255,255,255,255,255,255};
    """
    const unsigned char key_masks[64]


# Fills `key` and returns the word's first place. A word too long to cache gets a key that no entry has.
cdef inline Entry* locate(Entry* entries, uint64_t mask, Bytes word, Py_ssize_t size, uint64_t tag, Key* key) noexcept nogil:
    cdef Py_ssize_t kept = min(size, KEY_BYTES + 1)
    cdef Bytes masks = key_masks + 32 - kept
    key.a, key.b = load8(word) & load8(masks), load8(word + 8) & load8(masks + 8)
    key.c = load8(word + 16) & load8(masks + 16)
    key.d = load8(word + 24) & load8(masks + 24) & 0x00FFFFFFFFFFFFFFULL | (kept | tag << 7) << 56
    cdef uint64_t mixed = key.a * 0x9E3779B97F4A7C15ULL + key.b * 0xC2B2AE3D27D4EB4FULL
    mixed += (key.c + (key.d >> 32) + key.d) * 0xD6E8FEB86659FD93ULL
    return entries + (mixed >> 49 & mask)


cdef inline Entry* other_place(Entry* place) noexcept nogil:
    return <Entry*>(<size_t>place ^ sizeof(Entry))


cdef inline bint holds(Entry* entry, Key* key) noexcept nogil:
    return not (entry.key.a ^ key.a | entry.key.b ^ key.b | entry.key.c ^ key.c | entry.key.d ^ key.d)


cdef inline Entry* recall(Entry* place, Key* key) noexcept nogil:
    if holds(place, key):
        return place
    return other_place(place) if holds(other_place(place), key) else NULL
