"""SPM's scores as the list of merges that Hugging Face's BPE needs."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.lookup import LOOKUPS_AT_ONCE, Lookup, Query
from cython.cimports.ggufvocab.base.native import Bytes, items_of
from cython.cimports.libc.stdint import int32_t, int64_t, uint64_t
from cython.cimports.libc.string import memchr, memcpy
from numpy.typing import NDArray

from ggufvocab.base.limits import MAX_MERGES_BYTES, MAX_MERGES_RATIO
from ggufvocab.errors import LimitError
from ggufvocab.strings import Strings

BASE = cython.declare(uint64_t, 0x9E3779B97F4A7C15)
Cut = cython.struct(piece=int32_t, after=int32_t)  # a piece by its place in the order, and the bytes of its left part


def merges_by_score(tokens: Strings, scores: NDArray[np.float32], pieces: NDArray[np.bool_]) -> Strings:
    """The list, the way transformers derives it.

    It has each way to cut a piece into two pieces: by score, then by id, then the shorter left part first.
    """
    ids = np.flatnonzero(pieces)
    order = ids[np.argsort(-scores[ids], kind="stable")]
    start_array, stop_array = tokens.offsets[order], tokens.offsets[order + 1]
    cut_array, size = _likely_cuts(tokens, start_array, stop_array)
    lookup: Lookup = tokens.lookup
    found = np.append(False, pieces)  # by what a lookup gives: -1, or the first of equal tokens
    for first, later in lookup.duplicates:
        found[1 + first] |= pieces[later]
    is_piece = cython.cast(Bytes, items_of(found)) + 1

    merges, ends = np.empty(size, np.uint8), np.zeros(len(cut_array) + 1, np.int64)
    out, end = cython.cast(cython.p_uchar, items_of(merges)), cython.cast(cython.pointer[int64_t], items_of(ends))
    data, cuts = lookup.data, cython.cast(cython.pointer[Cut], items_of(cut_array))
    starts = cython.cast(cython.pointer[int64_t], items_of(start_array))
    stops = cython.cast(cython.pointer[int64_t], items_of(stop_array))
    halves = cython.declare(Query[LOOKUPS_AT_ONCE])
    left: cython.Py_ssize_t = len(cut_array)
    count: cython.Py_ssize_t = 0
    while left:
        some: cython.Py_ssize_t = min(left, LOOKUPS_AT_ONCE // 2)
        for at in range(some):
            one, other, cut = halves + 2 * at, halves + 2 * at + 1, cuts + at
            one.key, one.size = data + starts[cut.piece], cut.after
            other.key, other.size = one.key + one.size, stops[cut.piece] - starts[cut.piece] - one.size
        lookup.answer(halves, 2 * some)
        for at in range(some):
            one, other = halves + 2 * at, halves + 2 * at + 1
            if is_piece[one.index] and is_piece[other.index]:
                memcpy(out + end[count], one.key, one.size)
                out[end[count] + one.size] = 0x20
                memcpy(out + end[count] + one.size + 1, other.key, other.size)
                end[count + 1], count = end[count] + one.size + 1 + other.size, count + 1
        cuts, left = cuts + some, left - some
    return Strings(merges[: end[count]].tobytes(), ends[: count + 1])


def _likely_cuts(
    tokens: Strings, start_array: NDArray[np.int64], stop_array: NDArray[np.int64]
) -> tuple[NDArray[np.int32], int]:
    """Each cut of the pieces whose two parts hash as pieces do, and the bytes that those merges would take.

    The hash is a polynomial, so those of all a piece's starts and ends take one step for each byte.
    """
    data = cython.cast(Bytes, items_of(tokens.data))
    starts = cython.cast(cython.pointer[int64_t], items_of(start_array))
    stops = cython.cast(cython.pointer[int64_t], items_of(stop_array))
    total: cython.Py_ssize_t = len(start_array)
    lengths = stop_array - start_array
    piece_bytes, longest = int(lengths.sum()), int(lengths.max(initial=0))
    shift: cython.int = 64 - (16 * int(total) + 8).bit_length()
    filter_array, flags = np.zeros(1 << 61 - shift, np.uint8), np.empty(longest, np.uint8)
    hashes = cython.cast(cython.p_uchar, items_of(filter_array))  # a bit for each piece's hash
    ends_in_piece = cython.cast(cython.p_uchar, items_of(flags))  # by a cut's place in the piece at hand
    hashed: uint64_t
    for piece in range(total):
        hashed = 0
        for at in range(starts[piece], stops[piece]):
            hashed = (hashed + data[at] + 1) * BASE
        hashes[hashed >> shift + 3] |= 1 << (hashed >> shift & 7)

    limit: int64_t = max(MAX_MERGES_BYTES, MAX_MERGES_RATIO * piece_bytes)
    cut_array = np.empty((piece_bytes, 2), np.int32)
    cuts = cython.cast(cython.pointer[Cut], items_of(cut_array))
    count: int64_t = 0
    size: int64_t = 0
    for piece in range(total):
        start, stop = starts[piece], stops[piece]
        if memchr(data + start, 0x20, stop - start):
            continue
        hashed = 0
        power: uint64_t = BASE
        for at in range(stop - 1, start, -1):
            hashed, power = hashed + (data[at] + 1) * power, power * BASE
            ends_in_piece[at - start] = has_bit(hashes, hashed >> shift)
        hashed, before = 0, count
        for at in range(start + 1, stop):
            hashed = (hashed + data[at - 1] + 1) * BASE
            cuts[count].piece, cuts[count].after = piece, at - start
            count += has_bit(hashes, hashed >> shift) & ends_in_piece[at - start]
        size += (count - before) * (stop - start + 1)
        if size - count > limit:  # without the spaces. The pieces q to qqq… take the cube of their number.
            raise LimitError(
                f"Hugging Face runs SPM as a list of merges, which for these pieces could take over {limit:,} bytes.\n"
                "Use the llama.cpp or sentencepiece dialect, or remove the long pieces that start one another."
            )
    return cut_array[:count], size


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def has_bit(bits: Bytes, bit: uint64_t) -> cython.int:
    return bits[bit >> 3] >> (bit & 7) & 1
