"""Joins the pieces of many ids at once. Each token's piece is worked out the first time that it is met."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import items_of
from cython.cimports.ggufvocab.engine.decoders.detokenizer import Joined, Piece
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memcpy

from ggufvocab.base.spelling import SPACE_MARK
from ggufvocab.engine.decoders.streaming import DecodeRules, Stream, checked_id
from ggufvocab.errors import InputError

LONG = cython.declare(cython.uchar, 255)
ndarray = cython.declare(object, np.ndarray)
INT32 = cython.declare(object, np.dtype(np.int32))


@cython.final
@cython.cclass
class Detokenizer:
    """Turns ids into text by `rules`. What the compiled loop cannot do goes to a `Stream`."""

    rules: Any
    size: cython.Py_ssize_t
    table: object
    pieces: cython.pointer[Piece]
    first_pieces: cython.pointer[Piece]  # for the start of a text
    long_pieces: dict[int, bytes | None]
    cleanup: tuple[tuple[bytes, bytes], ...]
    strip_space: cython.bint
    by_sequence: cython.bint
    by_token: cython.bint
    is_plain: cython.p_uchar
    data: cython.p_char
    offsets: cython.pointer[int64_t]

    def __init__(self, rules: DecodeRules) -> None:
        self.rules, self.size, self.cleanup = rules, rules.size, rules.cleanup
        self.strip_space, self.by_sequence = rules.strip_space, rules.replace == "sequence"
        self.by_token = not (rules.at_once or rules.rewrite)
        self.table = np.zeros((2 * rules.size, cython.sizeof(Piece)), np.uint8)
        self.pieces = cython.cast(cython.pointer[Piece], items_of(self.table))
        self.first_pieces, self.long_pieces = self.pieces + self.size, {}
        if rules.plain:
            tokens, is_plain = rules.plain
            self.is_plain = cython.cast(cython.p_uchar, items_of(is_plain))
            self.data = cython.cast(cython.p_char, items_of(tokens.data))
            self.offsets = cython.cast(cython.pointer[int64_t], items_of(tokens.offsets))

    def stream(self) -> Stream:
        return Stream(self.rules)

    def to_bytes(self, ids: Any) -> bytes:
        return self.decode(as_ids(ids), False)  # type: ignore[no-any-return]

    def to_text(self, ids: Any) -> str:
        return self.decode(as_ids(ids), True)  # type: ignore[no-any-return]

    def to_texts(self, rows: Iterable[Any]) -> list[str]:
        return [self.decode(as_ids(ids), True) for ids in rows]

    @cython.cfunc
    def decode(self, ids: Any, as_text: cython.bint) -> object:
        if not self.by_token:
            return self.streamed(ids) if as_text else self.streamed(ids).encode()
        on_stack = cython.declare(cython.char[1024])  # a line of text needs no allocation
        joined = Joined(cython.address(on_stack[0]), 0, cython.sizeof(on_stack), False, False)
        try:
            self.join(ids, cython.address(joined))
            skipped: cython.Py_ssize_t = self.strip_space and joined.size > 0 and joined.text[0] in b" "
            text: cython.p_char = joined.text + skipped
            size: cython.Py_ssize_t = joined.size - skipped
            if self.cleanup and may_need_cleanup(text, size):
                cleaned: bytes = text[:size]
                for old, new in self.cleanup:
                    cleaned = cleaned.replace(old, new)
                text, size = cleaned, len(cleaned)
            if not as_text:
                return text[:size]
            if self.by_sequence:
                return text[:size].decode("utf-8", "replace")
            if not joined.interrupted:
                return text[:size].decode("utf-8")
        except UnicodeDecodeError:
            pass
        finally:
            if joined.allocated:
                free(joined.text)
        return self.streamed(ids)  # a stream knows where runs of byte tokens end

    def streamed(self, ids: Any) -> str:
        stream = self.stream()
        return "".join([*map(stream.push, ids), stream.finish()])

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def join(self, ids: Any, joined: cython.pointer[Joined]) -> cython.int:
        count: cython.Py_ssize_t = len(ids)
        array = cython.cast(cython.pointer[int32_t], cython.NULL if type(ids) is list else items_of(ids))
        written: cython.Py_ssize_t = 0
        pieces = self.first_pieces
        after_empty: cython.bint = False
        token: cython.Py_ssize_t
        text: bytes | None
        for index in range(count):
            token = array[index] if array else self.id_in(cython.cast(list, ids)[index])
            if not 0 <= token < self.size:
                checked_id(token, self.size)
            piece = pieces + token
            if 0 < piece.state < LONG and written + 16 <= joined.room:
                memcpy(joined.text + written, piece, 16)
                length: cython.Py_ssize_t = piece.state - 1
            else:
                text = self.piece_of(token, piece, pieces == self.first_pieces)
                if text is None:
                    continue
                length = len(text)
                if written + length + 16 > joined.room:
                    enlarge(joined, written, 2 * written + length + 5 * (count - index) + 16)
                memcpy(joined.text + written, cython.cast(cython.p_char, text), length)
            joined.interrupted |= after_empty and length > 0 and joined.text[written] & 0xC0 == 0x80
            pieces, after_empty, written = self.pieces, length == 0, written + length
        joined.size = written
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=True)
    def id_in(self, item: Any) -> cython.Py_ssize_t:
        try:
            return item if type(item) is int else checked_id(item, self.size)
        except OverflowError:
            return checked_id(item, self.size)

    @cython.cfunc
    def piece_of(self, token: cython.Py_ssize_t, piece: cython.pointer[Piece], is_first: cython.bint) -> bytes | None:
        if piece.state == LONG:
            return self.long_pieces[piece - self.pieces]
        text: bytes | None
        if is_first:
            text = self.rules.first_piece(token)
        elif self.is_plain and self.is_plain[token]:
            text = self.data[self.offsets[token] : self.offsets[token + 1]].replace(SPACE_MARK, b" ")
        else:
            text = self.rules.piece(token)
        if text is None or len(text) > 15:
            self.long_pieces[piece - self.pieces], piece.state = text, LONG
        else:
            memcpy(piece.text, cython.cast(cython.p_char, text), len(text))
            piece.state = len(text) + 1
        return text


@cython.cfunc
@cython.exceptval(-1, check=False)
def enlarge(joined: cython.pointer[Joined], used: cython.Py_ssize_t, room: cython.Py_ssize_t) -> cython.int:
    text = cython.cast(cython.p_char, realloc(joined.text if joined.allocated else cython.NULL, room))
    if not text:
        raise MemoryError
    if not joined.allocated:
        memcpy(text, joined.text, used)
    joined.text, joined.room, joined.allocated = text, room, True
    return 0


@cython.cfunc
def as_ids(ids: Any) -> Any:
    """A list, or a contiguous int32 array."""
    if type(ids) is list or (type(ids) is ndarray and ids.dtype is INT32 and ids.strides == (4,)):
        return ids
    if isinstance(ids, str | bytes):
        raise InputError(f"Ids must be integers, not {type(ids).__name__}.\nGive a flat list of ids.")
    listed = ids.tolist() if hasattr(ids, "tolist") else ids
    return list(listed) if hasattr(listed, "__iter__") else [listed]


@cython.cfunc
@cython.exceptval(check=False)
def may_need_cleanup(text: cython.p_char, size: cython.Py_ssize_t) -> cython.bint:
    """Whether the text has a space and then punctuation, at once or after an n, as all that a cleanup replaces has."""
    for at in range(1, size):
        if text[at] in b".?!,'" and (text[at - 1] in b" " or (text[at - 1] in b"n" and text[at] in b"'")):
            return True
    return False
