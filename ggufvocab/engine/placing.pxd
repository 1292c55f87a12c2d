from libc.stdint cimport int32_t

from ggufvocab.native cimport Bytes
from ggufvocab.engine.stage cimport Work, reserve

# What `Work.places` holds for each id: its span, its word's number, and how many spaces it starts and ends with.
cdef struct Place:
    int32_t start, end, word, leading, trailing

cdef object trimmed_offsets(Place* places, Py_ssize_t count, object firsts, object trims)
cdef int emit_word(Work work, int32_t token, Bytes text, Py_ssize_t size) except -1 nogil


# With room for each id so far.
cdef inline Place* places_of(Work work) except NULL nogil:
    return <Place*>reserve(work, &work.places, sizeof(Place) * work.count)
