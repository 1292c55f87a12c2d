"""SPM's scores as the list of merges that Hugging Face's BPE needs."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.native import Bytes, items_of
from cython.cimports.ggufvocab.trie import Trie, descend
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memchr, memcpy
from numpy.typing import NDArray

from ggufvocab.errors import LimitError
from ggufvocab.limits import MAX_MERGES_BYTES, MAX_MERGES_RATIO
from ggufvocab.strings import Strings


def merges_by_score(tokens: Strings, scores: NDArray[np.float32], pieces: NDArray[np.bool_]) -> Strings:
    """The list, the way transformers derives it.

    It has each way to cut a piece into two pieces: by score, then by id, then the shorter left part first.
    """
    ids = np.flatnonzero(pieces).astype(np.int64)
    cuts, count, size = _cuts(tokens, pieces, ids)
    order = ids[np.argsort(-scores[ids], kind="stable")]
    merges, ends = np.empty(size, np.uint8), np.zeros(count + 1, np.int64)
    data, is_cut = cython.cast(Bytes, items_of(tokens.data)), cython.cast(Bytes, items_of(cuts))
    offsets = cython.cast(cython.pointer[int64_t], items_of(tokens.offsets))
    token = cython.cast(cython.pointer[int64_t], items_of(order))
    out, end = cython.cast(cython.p_uchar, items_of(merges)), cython.cast(cython.pointer[int64_t], items_of(ends))
    at: cython.Py_ssize_t
    for at in range(len(order)):
        start, stop = offsets[token[at]], offsets[token[at] + 1]
        for cut in range(start + 1, stop):
            if is_cut[cut]:
                memcpy(out + end[0], data + start, cut - start)
                out[end[0] + cut - start] = 0x20
                memcpy(out + end[0] + cut - start + 1, data + cut, stop - cut)
                end[1] = end[0] + stop - start + 1
                end += 1
    return Strings(merges.tobytes(), ends)


def _cuts(tokens: Strings, pieces: NDArray[np.bool_], ids: NDArray[np.int64]) -> tuple[NDArray[np.bool_], int, int]:
    """For each byte of `tokens`, whether a merge's right part starts there; then the merges' number and their bytes.

    Each piece that starts another costs that one's length, so the pieces q to qqq… cost the cube of their number.
    """
    limit: int64_t = max(MAX_MERGES_BYTES, MAX_MERGES_RATIO * int(tokens.lengths[ids].sum()))
    trie: Trie = Trie(tokens, pieces)
    cuts = np.zeros(len(tokens.data), np.bool_)
    data, is_cut = cython.cast(Bytes, items_of(tokens.data)), cython.cast(cython.p_uchar, items_of(cuts))
    offsets = cython.cast(cython.pointer[int64_t], items_of(tokens.offsets))
    token = cython.cast(cython.pointer[int64_t], items_of(ids))
    cost: int64_t = 0
    count: int64_t = 0
    size: int64_t = 0
    at: cython.Py_ssize_t
    for at in range(len(ids)):
        start, stop = offsets[token[at]], offsets[token[at] + 1]
        left: int32_t = 0
        for cut in range(start + 1, start if memchr(data + start, 0x20, stop - start) else stop):
            left = descend(trie.nodes, left, data + cut - 1, 1)
            if trie.nodes[left].value < 0:
                continue
            cost += stop - start
            right = descend(trie.nodes, 0, data + cut, stop - cut)
            if right >= 0 and trie.nodes[right].value >= 0:
                is_cut[cut], count, size = True, count + 1, size + stop - start + 1
        if cost > limit:
            raise LimitError(
                f"Hugging Face runs SPM as a list of merges, which for these pieces could take over {limit:,} bytes.\n"
                "Use the llama.cpp or sentencepiece dialect, or remove the long pieces that start one another."
            )
    return cuts, count, size
