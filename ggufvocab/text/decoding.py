"""Joins the pieces of many ids at once. Each token's piece is worked out the first time that it is met."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.cpython.bytearray import PyByteArray_AS_STRING, PyByteArray_Resize
from cython.cimports.ggufvocab.native import items_of
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy

from ggufvocab.errors import InputError
from ggufvocab.text.streaming import DecodeRules, Stream, checked_id
from ggufvocab.vocab import SPACE_MARK

# `state` is 0 until the piece is known, then its length plus one, or LONG for a piece kept in a dict.
Piece = cython.struct(text=cython.uchar[15], state=cython.uchar)
LONG = cython.declare(cython.uchar, 255)
ndarray = cython.declare(object, np.ndarray)
INT32 = cython.declare(object, np.dtype(np.int32))


@cython.final
@cython.cclass
class Decoder:
    rules: Any
    size: cython.Py_ssize_t
    table: object
    pieces: cython.pointer[Piece]
    long_pieces: dict[int, bytes]
    first_pieces: dict[int, bytes | None]
    cleanup: tuple[tuple[bytes, bytes], ...]
    strip_space: cython.bint
    by_sequence: cython.bint
    is_plain: cython.p_uchar
    data: cython.p_char
    offsets: cython.pointer[int64_t]

    def __init__(self, rules: DecodeRules) -> None:
        self.rules, self.size, self.cleanup = rules, rules.size, rules.cleanup
        self.strip_space, self.by_sequence = rules.strip_space, rules.replace == "sequence"
        self.table = np.zeros((rules.size, cython.sizeof(Piece)), np.uint8)
        self.pieces = cython.cast(cython.pointer[Piece], items_of(self.table))
        self.long_pieces, self.first_pieces = {}, {}
        if rules.plain:
            tokens, is_plain = rules.plain
            self.is_plain = cython.cast(cython.p_uchar, items_of(is_plain))
            self.data = cython.cast(cython.p_char, items_of(tokens.data))
            self.offsets = cython.cast(cython.pointer[int64_t], items_of(tokens.offsets))

    def stream(self) -> Stream:
        return Stream(self.rules)

    def to_bytes(self, ids: Any) -> bytes:
        interrupted: cython.bint = False
        return bytes(self.join(as_ids(ids), cython.address(interrupted)))

    def to_text(self, ids: Any) -> str:
        ids = as_ids(ids)
        interrupted: cython.bint = False
        joined: bytearray = self.join(ids, cython.address(interrupted))
        if self.by_sequence:
            return joined.decode("utf-8", "replace")
        try:
            if not interrupted:
                return joined.decode("utf-8")
        except UnicodeDecodeError:
            pass
        stream = self.stream()  # which knows where runs of byte tokens end
        return "".join([*map(stream.push, ids), stream.finish()])

    @cython.cfunc
    def join(self, ids: Any, interrupted: cython.pointer[cython.bint]) -> bytearray:
        """Sets `interrupted` if a token with no text stands inside a character."""
        count: cython.Py_ssize_t = len(ids)
        array = cython.cast(cython.pointer[int32_t], cython.NULL if type(ids) is list else items_of(ids))
        joined = bytearray()
        room: cython.Py_ssize_t = 0
        written: cython.Py_ssize_t = 0
        started: cython.bint = False
        after_empty: cython.bint = False
        out: cython.p_char = cython.NULL
        token: cython.Py_ssize_t
        text: bytes | None
        for index in range(count):
            token = array[index] if array else self.id_in(ids[index])
            if not 0 <= token < self.size:
                checked_id(token, self.size)
            piece = self.pieces + token
            if started and 0 < piece.state < LONG and written + 16 <= room:
                memcpy(out + written, piece, 16)
                length: cython.Py_ssize_t = piece.state - 1
            else:
                text = self.piece_of(token) if started else self.first_piece_of(token)
                if text is None:
                    continue
                started, length = True, len(text)
                if written + length + 16 > room:
                    room = 2 * written + length + 5 * (count - index) + 16
                    PyByteArray_Resize(joined, room)
                    out = PyByteArray_AS_STRING(joined)
                memcpy(out + written, cython.cast(cython.p_char, text), length)
            interrupted[0] |= after_empty and length > 0 and out[written] & 0xC0 == 0x80
            after_empty = length == 0
            written += length
        PyByteArray_Resize(joined, written)
        if self.strip_space and joined.startswith(b" "):
            del joined[0]
        if self.cleanup and may_need_cleanup(PyByteArray_AS_STRING(joined), len(joined)):
            for old, new in self.cleanup:
                joined = joined.replace(old, new)
        return joined

    @cython.cfunc
    @cython.inline
    @cython.exceptval(-1, check=True)
    def id_in(self, item: Any) -> cython.Py_ssize_t:
        try:
            return item if type(item) is int else checked_id(item, self.size)
        except OverflowError:
            return checked_id(item, self.size)

    @cython.cfunc
    def first_piece_of(self, token: int) -> bytes | None:
        if token not in self.first_pieces:
            self.first_pieces[token] = self.rules.first_piece(token)
        return self.first_pieces[token]

    @cython.cfunc
    def piece_of(self, token: cython.Py_ssize_t) -> bytes:
        piece = self.pieces + token
        if piece.state == LONG:
            return self.long_pieces[token]
        text: bytes
        if self.is_plain and self.is_plain[token]:
            text = self.data[self.offsets[token] : self.offsets[token + 1]].replace(SPACE_MARK, b" ")
        else:
            text = self.rules.piece(token)
        if len(text) > 15:
            self.long_pieces[token], piece.state = text, LONG
        else:
            memcpy(piece.text, cython.cast(cython.p_char, text), len(text))
            piece.state = len(text) + 1
        return text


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
    """Whatever a cleanup replaces has a space and then punctuation, at once or after an n."""
    for at in range(1, size):
        if text[at] in b".?!,'" and (text[at - 1] in b" " or (text[at - 1] in b"n" and text[at] in b"'")):
            return True
    return False
