# Page faults are a large share of the time that a big text takes, and a huge page needs one in place of 512.

cdef extern from *:
    """
    #include <stdlib.h>
    #include <string.h>
    #if defined(__linux__)
    #include <sys/mman.h>
    #endif
    static CYTHON_INLINE void* enlarged(void* data, size_t old_size, size_t size) {
    #if defined(MADV_HUGEPAGE)
        const size_t huge = 1 << 21;
        if (size >= huge / 2) {
            void* moved = NULL;
            size = (size + huge - 1) & ~(huge - 1);
            if (old_size >= 16 * huge) {  /* A copy would double the memory, and the two ends hardly count. */
                moved = realloc(data, size);
                data = NULL;
            } else if (posix_memalign(&moved, huge, size)) {  /* Only an aligned stretch can be a huge page. */
                moved = NULL;
            }
            if (!moved) return NULL;
            madvise((char*)moved - ((size_t)moved & 4095), size + ((size_t)moved & 4095), MADV_HUGEPAGE);
            if (data) memcpy(moved, data, old_size);
            free(data);
            return moved;
        }
    #endif
        return realloc(data, size);
    }
    """
    # As `realloc`, for a size above `old_size`.
    void* enlarged(void* data, size_t old_size, size_t size) nogil
