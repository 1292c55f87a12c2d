cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t

from ggufvocab.base.native cimport Bytes

cdef enum:
    PADDING = 64  # bytes past the end of any buffer that may be read or written, for loads of a whole word
    MAX_STAGES = 128
    BUFFERS = 4  # for each stage. The last holds the spans of the text that the stage writes.
    WORDS_AT_ONCE = 512
    BOUNDS_AT_ONCE = WORDS_AT_ONCE + 1
    # These stand for the unknown token until the engine fuses each run of them into one.
    UNKNOWN = -1  # a character with no token
    UNKNOWN_PIECE = -2  # the token's own text, which has another score
    UNKNOWN_APART = -2  # added to either where it must start a new run

cdef struct Buffer:
    unsigned char* data
    Py_ssize_t capacity

# The word cache of one thread, which cache.pxd describes.
cdef struct Cache:
    Buffer table
    Buffer spill  # for each word that an entry cannot hold, its ids and then its text
    size_t size, words, spilled  # the entries in all, those in use, and the ids' worth of `spill` in use

# The characters of the original text that a byte or a token comes from.
cdef struct Span:
    uint32_t start, end


@cython.final
cdef class Workspace:
    cdef Buffer text  # The text being encoded, as UTF-8.
    cdef Buffer output  # The ids so far, of all the texts of this call.
    cdef Buffer token_spans  # A `TokenSpan` for each id, if `assigns_offsets`.
    cdef Buffer scratch[MAX_STAGES][BUFFERS]  # Each stage's own buffers, by its depth in the chain.
    cdef Py_ssize_t count  # How many ids `output` holds.
    cdef Py_ssize_t budget  # How many steps of work are left before the next check for Ctrl-C.
    cdef bint parse_special  # Whether the text of a control token counts as that token.
    cdef bint at_start  # Whether the text in hand starts the input, with no special token before it.
    cdef bint valid  # Whether the text in hand is known to be valid UTF-8.
    cdef Bytes base  # The first byte of the buffer that `spans` describes.
    cdef Span* spans  # While tracking, `spans[n]` tells where the byte `base[n]` comes from. Otherwise it is NULL.
    cdef uint32_t origin  # Where the text between two special tokens starts in the original.
    cdef bint assigns_offsets  # Whether each id gets an entry in `token_spans`.
    cdef int32_t words  # How many words of this text have been given their offsets.
    cdef Py_ssize_t size  # The size of the original text in bytes, by which its growth is limited.
    cdef Cache cache  # The word cache, which lasts from call to call.
    # Only Unigram changes the rest (see ugm_parts.py). As they start, they let every cached word through.
    cdef int margin  # The least lead that the last word's best path had over a rival.
    cdef int safe_margin  # The least margin with which a cached word may be used now.
    cdef Py_ssize_t safe_ids  # A cached word may be used only while `count` is below this.
    cdef Py_ssize_t summed  # How many ids `total` accounts for.
    cdef double total  # Viterbi's running sum after the first `summed` ids.

    cdef int grow(self, Buffer* buffer, Py_ssize_t size) except -1 nogil
    cdef int check_signals(self) except -1 nogil
    cdef void shrink(self, Py_ssize_t kept) noexcept


cdef class Stage:
    cdef Stage next
    cdef int depth

    cdef int run(self, Workspace work, Bytes text, Py_ssize_t size) except -1 nogil
    cdef int run_words(
        self, Workspace work, Bytes text, Py_ssize_t* starts, Py_ssize_t* ends, Py_ssize_t count
    ) except -1 nogil
    cdef int pass_on(self, Workspace work, bytes text) except -1


cdef int refuse_text(const char* problem, Bytes text, Py_ssize_t size) except -1 nogil
cdef int refuse_unknown(const char* problem, Bytes text, Py_ssize_t size) except -1 nogil


# `buffer` with room for `size` bytes. Its contents stay, but may move.
cdef inline unsigned char* reserve(Workspace work, Buffer* buffer, Py_ssize_t size) except NULL nogil:
    if size + PADDING > buffer.capacity:
        work.grow(buffer, size + PADDING)
    return buffer.data


# One of the buffers that `stage` has to itself.
cdef inline unsigned char* scratch(Workspace work, Stage stage, int which, Py_ssize_t size) except NULL nogil:
    return reserve(work, &work.scratch[stage.depth][which], size)


# The output, with room for `more` ids after the `work.count` that it holds.
cdef inline int32_t* output(Workspace work, Py_ssize_t more) except NULL nogil:
    return <int32_t*>reserve(work, &work.output, 4 * (work.count + more))


cdef inline int emit(Workspace work, int32_t token) except -1 nogil:
    output(work, 1)[work.count] = token
    work.count += 1
    return 0


# Keeps the id at `first`, which starts a word, from fusing with an unknown one before it.
cdef inline void start_unknown_run(Workspace work, Py_ssize_t first) noexcept nogil:
    cdef int32_t* ids = <int32_t*>work.output.data
    if first < work.count and UNKNOWN_PIECE <= ids[first] < 0:
        ids[first] += UNKNOWN_APART


# Turns each run of negative ids, from `first` on, into one `token`.
cdef inline void fuse_unknowns(Workspace work, Py_ssize_t first, int32_t token) noexcept nogil:
    cdef int32_t* ids = <int32_t*>work.output.data
    cdef int32_t current, previous = 0, seen = 0
    cdef Py_ssize_t index, kept = first
    for index in range(first, work.count):  # most texts have none, and this loop becomes vector code
        seen |= ids[index]
    if seen >= 0:
        return
    for index in range(first, work.count):
        current = ids[index]
        ids[kept] = current ^ (current ^ token) & current >> 31  # `token` if negative, with no branch to mispredict
        kept += ((current & previous) >= 0) | (current < UNKNOWN_PIECE)
        previous = current
    work.count = kept


# Counts steps of work, and now and then lets Ctrl-C through.
cdef inline int poll_signals(Workspace work, Py_ssize_t steps) except -1 nogil:
    work.budget -= steps
    if work.budget < 0:
        work.check_signals()
    return 0


# A binary min-heap in a plain array.
cdef inline void heap_push(uint64_t* heap, Py_ssize_t size, uint64_t key) noexcept nogil:
    while size and heap[(size - 1) >> 1] > key:
        heap[size] = heap[(size - 1) >> 1]
        size = (size - 1) >> 1
    heap[size] = key


# Removes and returns the least key. `size` counts the keys that remain.
cdef inline uint64_t heap_pop(uint64_t* heap, Py_ssize_t size) noexcept nogil:
    cdef uint64_t least = heap[0], last = heap[size]
    cdef Py_ssize_t hole = 0, child = 1
    while child < size:
        child += heap[child + 1] < heap[child]
        if heap[child] >= last:
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = last
    return least
