from ggufvocab.base.native cimport Bytes

# `taken` bytes of input become the `size` bytes at `text`.
cdef struct Chunk:
    Bytes text
    Py_ssize_t size, taken

# The values of `unicode.grapheme_classes`.
cdef enum:
    OTHER, CR, LF, CONTROL, EXTEND, CONJUNCT_EXTEND, LINKER, ZWJ, SPACING_MARK, PREPEND, REGIONAL
    HANGUL_L, HANGUL_V, HANGUL_T, HANGUL_LV, HANGUL_LVT, PICTOGRAPH, CONSONANT
