"""Feeds Python's texts to a chain of stages, without the GIL, and returns numpy arrays.

Tables live in the stages, since passing arrays on each call costs 3 to 5 microseconds against under 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cython
import numpy as np
from cython.cimports.cpython.buffer import PyBuffer_FillInfo
from cython.cimports.cpython.bytes import PyBytes_AS_STRING
from cython.cimports.cpython.unicode import PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_KIND
from cython.cimports.ggufvocab.base.memory import SANITIZED, give_back, trimmed
from cython.cimports.ggufvocab.base.native import (
    LINE_FEED,
    TOP_BITS,
    Bytes,
    is_ascii_str,
    items_of,
    load8,
    put_char,
    store4,
    valid_size,
)
from cython.cimports.ggufvocab.engine.runner import Text, Unit
from cython.cimports.ggufvocab.engine.stage import (
    Stage,
    Workspace,
    emit,
    fuse_unknowns,
    output,
    poll_signals,
    refuse_text,
    reserve,
)
from cython.cimports.ggufvocab.engine.token_spans import TokenSpan, token_spans_of, trimmed_offsets
from cython.cimports.libc.stdint import int32_t, int64_t, uint32_t
from cython.cimports.libc.string import memchr, memcpy
from numpy.typing import NDArray

from ggufvocab.errors import InputError
from ggufvocab.strings import Lines

BYTES = cython.declare(cython.int, -1)
UTF8 = cython.declare(cython.int, 0)  # bytes that are known to be valid
# Below this, giving up the GIL costs more than other threads gain.
RELEASE_ABOVE = cython.declare(cython.Py_ssize_t, 512)
# A copy of more ids costs more than a new buffer. `trimmed` takes no fewer.
TAKE_ABOVE = cython.declare(cython.Py_ssize_t, 1 << 18)
KEPT_BYTES = cython.declare(cython.Py_ssize_t, 1 << 22)  # of each buffer, for the next call
MOST_EXPECTED = cython.declare(cython.Py_ssize_t, 1 << 25)  # ids
LONE_SURROGATE = cython.declare(
    cython.p_const_char, b"The text has a lone surrogate after {}, which UTF-8 cannot hold.\nRemove it, or pass bytes."
)
TOO_LARGE = "There is not enough memory to encode this much text at once.\nEncode it in parts."

empty = cython.declare(object, np.empty)
INT32 = cython.declare(object, np.dtype(np.int32))


@cython.final
@cython.cclass
class Stretch:
    """Stands for `text[start:end]`, which would be a copy made with the GIL."""

    text: object
    view: Text

    def __init__(self, text: str | bytes, start: int, end: int) -> None:
        if not 0 <= start <= end <= len(text):
            raise ValueError("the stretch lies outside the text")
        self.text, self.view = text, view_of(text)
        skipped: cython.Py_ssize_t = start * max(self.view.width, 1)
        self.view.data, self.view.length = cython.cast(cython.p_char, self.view.data) + skipped, end - start


@cython.cclass
class Engine:
    """Encodes texts by a linked chain of stages. Threads can share it."""

    first: Stage
    model = cython.declare(Stage, visibility="readonly")
    assigns_offsets: cython.bint
    idle: list[Any]  # each call takes a Workspace of its own, which makes an Engine safe to share between threads
    template: object
    items: cython.pointer[int32_t]
    item_count: cython.Py_ssize_t
    fused_id: int32_t

    def __init__(
        self, first: Stage, *, template: Sequence[int] = (-1,), fused_id: int | None = None, model: Stage | None = None
    ) -> None:
        """In `template`, a negative id stands for the text. Each run of unknown characters becomes one `fused_id`.

        `model` is where the model starts in the chain, for another chain to share.
        """
        self.first, self.model, self.idle = first, model, []
        self.template, self.item_count = np.array(template, np.int32), len(template)
        self.items = cython.cast(cython.pointer[int32_t], items_of(self.template))
        self.fused_id = -1 if fused_id is None else fused_id

    def encode(self, text: object, add_special: cython.bint, parse_special: cython.bint) -> NDArray[np.int32]:
        view = view_of(text)
        end: int64_t = 0
        return self.encode_views(cython.address(view), 1, cython.address(end), add_special, parse_special)  # type: ignore[no-any-return]

    def encode_rows(
        self, texts: tuple[object, ...], add_special: cython.bint, parse_special: cython.bint
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """All the ids, and where each text's ids start and the last one's end."""
        count: cython.Py_ssize_t = len(texts)
        room = empty(count * cython.sizeof(Text), np.uint8)
        views = cython.cast(cython.pointer[Text], items_of(room))
        for row in range(count):
            views[row] = view_of(texts[row])
        return self.rows_of(views, count, add_special, parse_special)  # type: ignore[no-any-return]

    def encode_lines(
        self, lines: Lines, add_special: cython.bint, parse_special: cython.bint
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """As `encode_rows`, for the lines of one buffer, with no Python object for a line."""
        count: cython.Py_ssize_t = len(lines)
        room = empty(count * cython.sizeof(Text), np.uint8)
        views = cython.cast(cython.pointer[Text], items_of(room))
        data: bytes = lines.data
        line: cython.p_char = data
        left: cython.Py_ssize_t = len(data)
        width: cython.int = UTF8 if lines.is_utf8 else BYTES
        for row in range(count):
            feed = cython.cast(cython.p_char, memchr(line, LINE_FEED, left))
            views[row].data, views[row].length, views[row].width = line, feed - line if feed else left, width
            if feed:
                line, left = feed + 1, left - (feed + 1 - line)
        return self.rows_of(views, count, add_special, parse_special)  # type: ignore[no-any-return]

    @cython.cfunc
    def rows_of(
        self,
        views: cython.pointer[Text],
        count: cython.Py_ssize_t,
        add_special: cython.bint,
        parse_special: cython.bint,
    ) -> object:
        starts = np.zeros(count + 1, np.int64)
        ends = cython.cast(cython.pointer[int64_t], items_of(starts)) + 1
        return self.encode_views(views, count, ends, add_special, parse_special), starts

    @cython.cfunc
    def encode_views(
        self,
        views: cython.pointer[Text],
        count: cython.Py_ssize_t,
        ends: cython.pointer[int64_t],
        add_special: cython.bint,
        parse_special: cython.bint,
    ) -> object:
        work: Workspace = self.idle.pop() if self.idle else Workspace()
        work.count, work.parse_special, work.assigns_offsets = 0, parse_special, self.assigns_offsets
        is_small: cython.bint = count == 1 and views.length <= RELEASE_ABOVE
        try:
            if is_small:
                ends[0] = self.encode_row(work, views, add_special)
            else:
                with cython.nogil:
                    output(work, expected_ids(views, count))
                    for row in range(count):
                        ends[row] = self.encode_row(work, views + row, add_special)
            ids = take_ids(work)
            return (ids, self.places(work, add_special)) if self.assigns_offsets else ids
        except MemoryError:
            raise InputError(TOO_LARGE) from None
        finally:
            if SANITIZED or not is_small:
                work.shrink(0 if SANITIZED else KEPT_BYTES)
            self.idle.append(work)

    @cython.cfunc
    def places(self, work: Workspace, add_special: cython.bint) -> object:
        places = empty((work.count, cython.sizeof(TokenSpan) // 4), INT32)
        memcpy(items_of(places), token_spans_of(work), cython.sizeof(TokenSpan) * work.count)
        return places

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_row(self, work: Workspace, view: cython.pointer[Text], add_special: cython.bint) -> cython.Py_ssize_t:
        for index in range(self.item_count):
            if self.items[index] >= 0:
                if add_special:
                    emit(work, self.items[index])
                    if work.assigns_offsets:
                        token_spans_of(work)[work.count - 1] = TokenSpan(0, 0, -1, 0, 0)
                continue
            first: cython.Py_ssize_t = work.count
            size = load_text(work, view)
            if size:
                work.at_start, work.size, work.words = True, size, 0
                self.first.run(work, work.text.data, size)
            if self.fused_id >= 0:
                fuse_unknowns(work, first, self.fused_id)
        poll_signals(work, 16)
        return work.count


@cython.cclass
class TokenSpanEngine(Engine):
    """Gives ids and their spans, by a chain that starts with `TrackSpans` and has `AssignOffsets` before its model."""

    def __init__(self, first: Stage, *, template: Sequence[int]) -> None:
        super().__init__(first, template=template)
        self.assigns_offsets = True


@cython.final
@cython.cclass
class OffsetEngine(TokenSpanEngine):
    """Gives one text's finished offsets instead of its places, which is a third quicker for a line."""

    trims: object
    prefix_size: object

    def __init__(self, first: Stage, *, template: Sequence[int], prefix_size: int, trims: Sequence[bool]) -> None:
        super().__init__(first, template=template)
        self.prefix_size, self.trims = prefix_size, trims

    @cython.cfunc
    def places(self, work: Workspace, add_special: cython.bint) -> object:
        return trimmed_offsets(token_spans_of(work), work.count, (self.prefix_size if add_special else 0,), self.trims)


@cython.final
@cython.cclass
class Taken:
    """Memory that was the output of a Workspace, for an array to use."""

    data: cython.p_void
    size: cython.Py_ssize_t

    def __getbuffer__(self, view: cython.pointer[cython.Py_buffer], flags: cython.int) -> None:
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)

    def __dealloc__(self) -> None:
        give_back(self.data, self.size)


@cython.cfunc
def take_ids(work: Workspace) -> object:
    if work.count < TAKE_ABOVE:
        ids = empty(work.count, INT32)
        if work.count:
            memcpy(items_of(ids), work.output.data, 4 * work.count)
        return ids
    taken: Taken = Taken()
    taken.data = trimmed(work.output.data, work.output.capacity, 4 * work.count)
    if not taken.data:
        raise MemoryError
    taken.size = 4 * work.count
    work.output.data, work.output.capacity = cython.NULL, 0
    return np.frombuffer(cython.cast(object, taken), INT32)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def expected_ids(views: cython.pointer[Text], count: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """How many ids to make room for. Unused room costs nothing, and a large buffer starts on huge pages."""
    length: cython.Py_ssize_t = 0
    for row in range(count):
        length += views[row].length
    return 0 if SANITIZED else min(length // 2, MOST_EXPECTED)


@cython.cfunc
def view_of(text: object) -> Text:
    if isinstance(text, str):
        return Text(
            PyUnicode_DATA(text), PyUnicode_GET_LENGTH(text), UTF8 if is_ascii_str(text) else PyUnicode_KIND(text)
        )
    if isinstance(text, bytes):
        return Text(PyBytes_AS_STRING(text), len(text), BYTES)
    if isinstance(text, Stretch):
        return cython.cast(Stretch, text).view
    raise InputError(f"Text must be str or bytes, not {type(text).__name__}.\nFor many texts, use encode_batch.")


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def load_text(work: Workspace, view: cython.pointer[Text]) -> cython.Py_ssize_t:
    """Puts the text in `work.text` as UTF-8, and returns its size. Python's own encoder would need the GIL."""
    length = view.length
    if view.width <= UTF8:
        memcpy(reserve(work, cython.address(work.text), length), view.data, length)
        work.valid = view.width == UTF8 or is_valid(work.text.data, length)
        return length
    out = reserve(work, cython.address(work.text), length * min(view.width + 1, 4))
    work.valid = True
    if view.width == 1:
        return transcode(cython.cast(cython.p_uchar, view.data), length, out)
    if view.width == 2:
        return transcode(cython.cast(cython.p_ushort, view.data), length, out)
    return transcode(cython.cast(cython.p_uint, view.data), length, out)


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def transcode(units: cython.pointer[Unit], length: cython.Py_ssize_t, out: cython.p_uchar) -> cython.Py_ssize_t:
    size: cython.Py_ssize_t = 0
    narrowed = cython.declare(cython.uchar[16])
    spelt = cython.declare(uint32_t[16])
    sizes = cython.declare(uint32_t[16])
    for start in range(0, length, 16):
        if length - start >= 16:  # whole blocks have no branch for each character, so they become vector code
            seen: uint32_t = 0
            for at in range(16):
                seen |= units[start + at]
                narrowed[at] = units[start + at]
            if seen < 0x80:
                memcpy(out + size, narrowed, 16)
                size += 16
                continue
            is_odd: cython.int = seen > 0xFFFF
            for at in range(16):
                code: int32_t = units[start + at]
                two = 0x80C0 | code >> 6 | (code & 0x3F) << 8
                three = 0x8080E0 | code >> 12 | (code & 0xFC0) << 2 | (code & 0x3F) << 16
                spelt[at] = code if code < 0x80 else two if code < 0x800 else three
                sizes[at] = 1 + (code >= 0x80) + (code >= 0x800)
                is_odd |= code >> 11 == 0xD800 >> 11
            if not is_odd:
                for at in range(16):
                    store4(out + size, spelt[at])
                    size += sizes[at]
                continue
        for at in range(start, min(start + 16, length)):
            if units[at] >> 11 == 0xD800 >> 11:
                refuse_text(LONE_SURROGATE, out + max(size - 30, 0), min(size, 30))
            size += put_char(out + size, units[at])
    return size


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def is_valid(text: Bytes, size: cython.Py_ssize_t) -> cython.bint:
    at: cython.Py_ssize_t = 0
    while at < size:
        length: cython.int = 8
        if load8(text + at) & TOP_BITS:
            length = valid_size(text + at, size - at, False)
        if not length:
            return False
        at += length
    return True
