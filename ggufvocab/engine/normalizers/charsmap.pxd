from ggufvocab.native cimport Bytes

# `taken` bytes of input become the `size` bytes at `text`.
cdef struct Chunk:
    Bytes text
    Py_ssize_t size, taken
