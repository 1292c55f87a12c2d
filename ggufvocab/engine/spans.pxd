# How a stage that rewrites text keeps track of where each byte comes from, by the rules of Hugging Face's tokenizers.
#
# The stage writes its text to its first buffer and, while the Workspace is tracking, a span for each byte to its last. One
# more span follows, for what comes after the text. A stage that only cuts text hands on pointers, and needs none of this.

from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from ggufvocab.base.native cimport Bytes, char_size
from ggufvocab.engine.stage cimport BUFFERS, Span, Stage, Workspace, poll_signals, refuse_text, scratch

cdef enum:
    MOST_GROWTH = 256  # times the original. Steps that each double a text would otherwise take all memory.
    SPARE_BYTES = 1 << 20


cdef inline int limit_growth(Workspace work, Py_ssize_t size) except -1 nogil:
    if size > MOST_GROWTH * work.size + SPARE_BYTES:
        refuse_text(
            b"The normalizers make the text {} over 256 times as long.\nCorrect them in the tokenizer.json.",
            work.text.data,
            work.size,
        )
    return 0


# The spans of the text in hand, from the byte `at` on. Only while tracking.
cdef inline Span* spans_at(Workspace work, Bytes at) noexcept nogil:
    return work.spans + (at - work.base)


cdef inline Span* own_spans(Workspace work, Stage stage, Py_ssize_t size) except NULL nogil:
    return <Span*>scratch(work, stage, BUFFERS - 1, sizeof(Span) * (size + 1))


cdef inline int copy_spans(Workspace work, Stage stage, Py_ssize_t written, Bytes text, Py_ssize_t size) except -1 nogil:
    memcpy(own_spans(work, stage, written + size) + written, spans_at(work, text), sizeof(Span) * size)
    return 0


cdef inline int fill_spans(Workspace work, Stage stage, Py_ssize_t written, Py_ssize_t size, Span span) except -1 nogil:
    cdef Span* spans = own_spans(work, stage, written + size) + written
    cdef Py_ssize_t at
    for at in range(size):
        spans[at] = span
    return 0


# Appends a stretch of the text in hand to the `written` bytes, and returns how many there are then.
cdef inline Py_ssize_t keep(Workspace work, Stage stage, Py_ssize_t written, Bytes text, Py_ssize_t size) except -1 nogil:
    memcpy(scratch(work, stage, 0, written + size) + written, text, size)
    if work.spans:
        copy_spans(work, stage, written, text, size)
    return written + size


# The same for new bytes. They get the span of the byte `source`, or with NULL an empty one at the start.
cdef inline Py_ssize_t put(
    Workspace work, Stage stage, Py_ssize_t written, Bytes new, Py_ssize_t size, Bytes source
) except -1 nogil:
    limit_growth(work, written + size)
    memcpy(scratch(work, stage, 0, written + size) + written, new, size)
    if work.spans:
        fill_spans(work, stage, written, size, spans_at(work, source)[0] if source else Span(work.origin, work.origin))
    poll_signals(work, size)
    return written + size


# Runs the next stage on what this one wrote. `after` is the end of the text that it read, or NULL if the stage has
# written the span that follows.
cdef inline int hand_over(Workspace work, Stage stage, Bytes out, Py_ssize_t size, Bytes after) except -1 nogil:
    limit_growth(work, size)
    if not work.spans:
        return stage.next.run(work, out, size)
    cdef Bytes base = work.base
    cdef Span* spans = work.spans
    cdef Span* own = own_spans(work, stage, size)
    if after:
        own[size] = spans_at(work, after)[0]
    work.base, work.spans = out, own
    stage.next.run(work, out, size)
    work.base, work.spans = base, spans
    return 0


# `hand_over` for a stage that wrote with `keep` and `put`.
cdef inline int finish(Workspace work, Stage stage, Py_ssize_t written, Bytes after) except -1 nogil:
    return hand_over(work, stage, scratch(work, stage, 0, written), written, after) if written else 0


# The changes that `realign` reads, in the stage's second buffer. Those from `noted` up to `size` are set to 0.
cdef inline int32_t* changes_to(Workspace work, Stage stage, Py_ssize_t noted, Py_ssize_t size) except NULL nogil:
    cdef int32_t* changes = <int32_t*>scratch(work, stage, 1, 4 * size)
    memset(changes + noted, 0, 4 * (size - noted))
    return changes


# Deals out the old characters' spans in order. The change at a new character's last byte is 1 if it was inserted, and
# then it shares the span before it. With 0 it takes the next span, and with -n it also uses up the n after that.
cdef inline int realign(
    Workspace work, Stage stage, Bytes text, Py_ssize_t size, Bytes out, Py_ssize_t written, int32_t* changes
) except -1 nogil:
    cdef Span* old = spans_at(work, text)
    cdef Span* new = own_spans(work, stage, written)
    cdef Span span
    cdef Py_ssize_t at = 0, used = 0, end, change
    while at < written:
        end = min(at + char_size(out[at]), written)
        change = changes[end - 1]
        span = old[used] if change <= 0 else old[used - 1] if used else Span(work.origin, work.origin)
        while change <= 0 and used < size:
            used, change = min(used + char_size(text[used]), size), change + 1
        while at < end:
            new[at] = span
            at += 1
    return 0


cdef inline Py_ssize_t chars_in(Bytes text, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t at, count = 0
    for at in range(size):
        count += text[at] & 0xC0 != 0x80
    return count
