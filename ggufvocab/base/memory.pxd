# Memory for buffers that can grow large. Page faults are a large share of the time that a big text takes, and a huge
# page needs one in place of 512. Only an aligned stretch can be such a page, and `realloc` keeps no alignment, so on
# Linux a large buffer is a mapping of its own. Without this, GPT-2 runs at 0.94 of its speed on English, and at 0.8 on
# code and CJK. Asking for huge pages on what `realloc` gave was not enough: 2,000 to 5,000 faults a call remained.

cdef extern from *:
    """
    #include <stdlib.h>
    #include <string.h>
    #if defined(__linux__)
    #include <sys/mman.h>
    #endif

    /* AddressSanitizer sees an overrun only past the end of what `malloc` gave. */
    #if defined(__SANITIZE_ADDRESS__)
    #  define GGUFVOCAB_SANITIZED 1
    #elif defined(__has_feature)
    #  define GGUFVOCAB_SANITIZED __has_feature(address_sanitizer)
    #else
    #  define GGUFVOCAB_SANITIZED 0
    #endif

    #if defined(MADV_HUGEPAGE) && defined(MREMAP_FIXED) && !GGUFVOCAB_SANITIZED
    #define HUGE_PAGE ((size_t)1 << 21)
    #define is_mapped(size) ((size) >= HUGE_PAGE / 2)
    #define round_up(size, unit) (((size_t)(size) + (unit) - 1) / (unit) * (unit))
    #define whole_pages(size) round_up(size, 1 << 16)  /* of any system */
    #define good_size(size) (is_mapped(size) ? round_up(size, HUGE_PAGE) : (size))

    static CYTHON_INLINE void give_back(void* data, size_t size) {
        if (is_mapped(size)) munmap(data, whole_pages(size)); else free(data);
    }

    static CYTHON_INLINE void* enlarged(void* data, size_t old_size, size_t size) {
        size_t length = whole_pages(size);
        char *room, *start;
        if (!is_mapped(size)) return realloc(data, size);
        room = (char*)mmap(NULL, length + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED) return NULL;
        start = (char*)round_up(room, HUGE_PAGE);
        if (start > room) munmap(room, start - room);
        munmap(start + length, room + HUGE_PAGE - start);
        if (!is_mapped(old_size)) {
            madvise(start, length, MADV_HUGEPAGE);
            if (data) memcpy(start, data, old_size);
            free(data);
        } else if (mremap(data, whole_pages(old_size), length, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
            return NULL;  /* `start` may be gone by now, and another thread's. */
        }
        return start;
    }

    static CYTHON_INLINE void* trimmed(void* data, size_t old_size, size_t size) {
        size_t spare = whole_pages(old_size) - whole_pages(size);
        if (spare) munmap((char*)data + whole_pages(size), spare);
        return data;
    }
    #else
    #define good_size(size) (size)
    #define give_back(data, size) free(data)
    #define enlarged(data, old_size, size) realloc(data, size)
    #define trimmed(data, old_size, size) realloc(data, size)
    #endif
    """
    const bint SANITIZED "GGUFVOCAB_SANITIZED"
    size_t good_size(size_t size) nogil  # at least `size`, and such that the last page too can be huge
    # As `realloc` and `free`, for a caller that knows the size. `trimmed` is for sizes from 1 MiB up.
    void* enlarged(void* data, size_t old_size, size_t size) nogil
    void* trimmed(void* data, size_t old_size, size_t size) nogil
    void give_back(void* data, size_t size) nogil
