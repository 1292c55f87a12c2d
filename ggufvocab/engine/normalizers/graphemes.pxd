from ggufvocab.native cimport Bytes

# The values of `unicode.grapheme_classes`.
cdef enum:
    OTHER, CR, LF, CONTROL, EXTEND, CONJUNCT_EXTEND, LINKER, ZWJ, SPACING_MARK, PREPEND, REGIONAL
    HANGUL_L, HANGUL_V, HANGUL_T, HANGUL_LV, HANGUL_LVT, PICTOGRAPH, CONSONANT

cdef Py_ssize_t cluster_size(Bytes classes, Bytes text, Py_ssize_t size) noexcept nogil
cdef bint surely_starts_cluster(Bytes classes, Bytes at) noexcept nogil
