from libc.stdint cimport int32_t

from ggufvocab.base.native cimport Bytes
from ggufvocab.engine.stage cimport Workspace, reserve

# What `Workspace.token_spans` holds for each id: its span, its word's number, and how many spaces it starts and ends with.
cdef struct TokenSpan:
    int32_t start, end, word, leading, trailing

cdef object trimmed_offsets(TokenSpan* places, Py_ssize_t count, object firsts, object trims)
cdef int emit_word(Workspace work, int32_t token, Bytes text, Py_ssize_t size) except -1 nogil


# With room for each id so far.
cdef inline TokenSpan* token_spans_of(Workspace work) except NULL nogil:
    return <TokenSpan*>reserve(work, &work.token_spans, sizeof(TokenSpan) * work.count)
