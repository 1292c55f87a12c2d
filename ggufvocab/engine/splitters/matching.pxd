from ggufvocab.base.native cimport Bytes
from ggufvocab.engine.stage cimport Stage, Workspace, scratch


cdef class Matcher:
    cdef Py_ssize_t find_all(self, Workspace work, Stage stage, int which, Bytes text, Py_ssize_t size) except -1 nogil


# Writes the match that has `count` others before it, and returns the new count.
cdef inline Py_ssize_t add_match(
    Workspace work, Stage stage, int which, Py_ssize_t count, Py_ssize_t start, Py_ssize_t end
) except -1 nogil:
    cdef Py_ssize_t* spans = <Py_ssize_t*>scratch(work, stage, which, 2 * sizeof(Py_ssize_t) * (count + 1))
    spans[2 * count], spans[2 * count + 1] = start, end
    return count + 1
