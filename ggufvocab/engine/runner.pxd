cdef struct Text:
    void* data
    Py_ssize_t length
    int width  # the bytes in each unit of a str, or BYTES, or UTF8

ctypedef fused Unit:
    unsigned char
    unsigned short
    unsigned int
