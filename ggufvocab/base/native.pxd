# Primitives that the compiled modules inline.

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

ctypedef const unsigned char* Bytes

cdef enum:
    LINE_FEED = 0x0A
    FIRST_CJK_LEAD = 0xE3  # in UTF-8, U+3000 to U+FFFF (kana, Han, Hangul) start with this byte or a higher one
    REPLACEMENT_CHARACTER = 0xFFFD

cdef extern from *:
    """
    #if defined(_MSC_VER)
    #include <intrin.h>
    static __inline int lowest_bit(unsigned long long x) { unsigned long i; _BitScanForward64(&i, x); return (int)i; }
    static __inline int highest_bit(unsigned long long x) { unsigned long i; _BitScanReverse64(&i, x); return (int)i; }
    #define prefetch(address) ((void)0)
    #else
    #define lowest_bit(x) __builtin_ctzll(x)
    #define highest_bit(x) (63 ^ __builtin_clzll(x))
    #define prefetch(address) __builtin_prefetch(address)
    #endif
    #define TOP_BITS 0x8080808080808080ULL
    #if PY_BIG_ENDIAN
    #define little_endian(x) __builtin_bswap64(x)
    #else
    #define little_endian(x) (x)
    #endif
    """
    const bint PY_BIG_ENDIAN
    const uint64_t TOP_BITS
    int lowest_bit(uint64_t x) nogil
    int highest_bit(uint64_t x) nogil
    void prefetch(const void* address) nogil
    uint64_t little_endian(uint64_t x) nogil
    bint is_ascii_str "PyUnicode_IS_ASCII"(object text)


# Where a contiguous array's items start. The caller keeps the array alive.
cdef inline void* items_of(object array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef void* items = view.buf
    PyBuffer_Release(&view)
    return items


# The first start of a line of the processor's cache, from `at` on.
cdef inline void* line_from(void* at) noexcept nogil:
    return <void*>(<size_t>at + 63 & ~<size_t>63)


cdef inline uint64_t load8(Bytes at) noexcept nogil:
    cdef uint64_t word
    memcpy(&word, at, 8)
    return little_endian(word)


# The two bytes at `at` as an index into a table by the second and then the first.
cdef inline size_t byte_pair(Bytes at) noexcept nogil:
    cdef uint16_t pair
    memcpy(&pair, at, 2)
    return <uint16_t>(pair << 8 | pair >> 8) if PY_BIG_ENDIAN else pair


cdef inline void store4(unsigned char* at, uint32_t word) noexcept nogil:
    cdef uint64_t ordered = little_endian(word)
    memcpy(at, &ordered, 4)


# How many of the eight bytes in `word` come before the first one whose top bit is set in it.
cdef inline int bytes_before_flag(uint64_t word) noexcept nogil:
    word &= TOP_BITS
    return lowest_bit(word) >> 3 if word else 8


# A bit for each of the 64 bytes at `at` that equals `wanted`.
cdef inline uint64_t places_of_byte(Bytes at, unsigned char wanted) noexcept nogil:
    cdef uint64_t word, places = 0
    cdef int index
    for index in range(8):
        word = load8(at + 8 * index) ^ wanted * 0x0101010101010101ULL
        word = ~((word & ~TOP_BITS) + ~TOP_BITS | word) & TOP_BITS
        places |= word * 0x0002040810204081ULL >> 56 << 8 * index
    return places


# How many ASCII letters start the eight bytes at `at`.
cdef inline int leading_letters(Bytes at) noexcept nogil:
    cdef uint64_t word = load8(at)
    cdef uint64_t lower = (word | 0x2020202020202020ULL) & 0x7F7F7F7F7F7F7F7FULL
    return bytes_before_flag(word | ~(lower + 0x1F1F1F1F1F1F1F1FULL) | lower + 0x0505050505050505ULL)


# The length that a lead byte claims. A stray continuation byte counts as one character.
cdef inline int char_size(unsigned char lead) noexcept nogil:
    return 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)


# The code point of the `size` bytes at `at`. Never above U+10FFFF, so it is safe as a table index.
cdef inline unsigned int code_point(Bytes at, int size) noexcept nogil:
    cdef unsigned int code
    if size == 1:
        return at[0]
    if size == 2:
        return (at[0] & 0x1F) << 6 | at[1] & 0x3F
    if size == 3:
        return (at[0] & 0x0F) << 12 | (at[1] & 0x3F) << 6 | at[2] & 0x3F
    code = (at[0] & 0x07) << 18 | (at[1] & 0x3F) << 12 | (at[2] & 0x3F) << 6 | at[3] & 0x3F
    return code if code <= 0x10FFFF else 0xFFFD


# The length of the well-formed character at `at`, or 0.
cdef inline int valid_size(Bytes at, Py_ssize_t left, bint allow_surrogates) noexcept nogil:
    cdef unsigned char lead = at[0]
    if lead < 0x80:
        return 1
    if lead < 0xC2 or lead > 0xF4 or left < char_size(lead) or at[1] & 0xC0 != 0x80:
        return 0
    if lead < 0xE0:
        return 2
    if at[2] & 0xC0 != 0x80:
        return 0
    if lead < 0xF0:
        if lead == 0xE0 and at[1] < 0xA0 or lead == 0xED and at[1] >= 0xA0 and not allow_surrogates:
            return 0
        return 3
    if at[3] & 0xC0 != 0x80 or lead == 0xF0 and at[1] < 0x90 or lead == 0xF4 and at[1] >= 0x90:
        return 0
    return 4


# Writes `code` as UTF-8 and returns its length.
cdef inline int put_char(unsigned char* out, unsigned int code) noexcept nogil:
    if code < 0x80:
        out[0] = code
        return 1
    if code < 0x800:
        out[0], out[1] = 0xC0 | code >> 6, 0x80 | code & 0x3F
        return 2
    if code < 0x10000:
        out[0], out[1], out[2] = 0xE0 | code >> 12, 0x80 | code >> 6 & 0x3F, 0x80 | code & 0x3F
        return 3
    out[0], out[1] = 0xF0 | code >> 18, 0x80 | code >> 12 & 0x3F
    out[2], out[3] = 0x80 | code >> 6 & 0x3F, 0x80 | code & 0x3F
    return 4


# Whether U+2581, SentencePiece's mark for a space, stands at `at`. Three bytes must be readable.
cdef inline bint is_space_mark(Bytes at) noexcept nogil:
    return at[0] == 0xE2 and at[1] == 0x96 and at[2] == 0x81
