cimport cython
from libc.stdint cimport int32_t, int64_t

from ggufvocab.base.native cimport Bytes

cdef struct Node:
    int32_t base  # the child for a byte is at base + byte
    int32_t parent
    int32_t value  # -1 where no key ends
    float weight


@cython.final
cdef class Trie:
    cdef Node* nodes
    cdef Py_ssize_t capacity, first_free, top

    cdef int build(self, Bytes data, int64_t* offsets, int32_t* order, Py_ssize_t count, float* weights) except -1
    cdef Py_ssize_t place(self, int* labels, int count) except -1
    cdef int make_room(self, Py_ssize_t size) except -1


# The node that `size` more bytes lead to, or -1.
cdef inline int32_t descend(Node* nodes, int32_t node, Bytes text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at
    cdef int32_t child
    for at in range(size):
        child = nodes[node].base + text[at]
        if nodes[child].parent != node:
            return -1
        node = child
    return node


# The length of the longest key that starts `text`, or 0. Its value goes to `value`.
cdef inline Py_ssize_t longest_key(Node* nodes, Bytes text, Py_ssize_t size, int32_t* value) noexcept nogil:
    return longest_key_from(nodes, 0, text, size, value)


# The same for the keys below `node`, less the bytes that lead to it. There are none below -1.
cdef inline Py_ssize_t longest_key_from(Node* nodes, int32_t node, Bytes text, Py_ssize_t size, int32_t* value) noexcept nogil:
    cdef Py_ssize_t at, found = 0
    cdef int32_t child
    for at in range(size if node >= 0 else 0):
        child = nodes[node].base + text[at]
        if nodes[child].parent != node:
            break
        node = child
        if nodes[node].value >= 0:
            found, value[0] = at + 1, nodes[node].value
    return found
