cdef extern from *:
    """
    #if defined(__SANITIZE_ADDRESS__)
    #  define GGUFVOCAB_SANITIZED 1
    #elif defined(__has_feature)
    #  define GGUFVOCAB_SANITIZED __has_feature(address_sanitizer)
    #else
    #  define GGUFVOCAB_SANITIZED 0
    #endif
    """
    # Whether this is a build for AddressSanitizer, which sees an overrun only past the end of an allocation.
    const bint SANITIZED "GGUFVOCAB_SANITIZED"
