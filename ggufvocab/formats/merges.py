"""SPM's scores as the list of merges that Hugging Face's BPE needs."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.native import Bytes
from cython.cimports.ggufvocab.trie import Trie, descend
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.string import memchr
from numpy.typing import NDArray

from ggufvocab.errors import LimitError
from ggufvocab.limits import MAX_MERGES_BYTES, MAX_MERGES_RATIO
from ggufvocab.strings import Strings


def merges_by_score(tokens: Strings, scores: NDArray[np.float32], pieces: NDArray[np.bool_]) -> Strings:
    """The list, the way transformers derives it.

    It has each way to cut a piece into two pieces: by score, then by id, then the shorter left part first.
    """
    trie: Trie = Trie(tokens, pieces)
    ids = np.flatnonzero(pieces)
    every = list(tokens)
    texts = [every[token] for token in ids[np.argsort(-scores[ids], kind="stable")].tolist()]
    _require_few_cuts(trie, texts)
    merges = []
    text: bytes
    for text in texts:
        data: Bytes = text
        left: int32_t = 0
        cut: cython.Py_ssize_t
        for cut in range(1, 0 if memchr(data, 32, len(text)) else len(text)):
            left = descend(trie.nodes, left, data + cut - 1, 1)
            right = descend(trie.nodes, 0, data + cut, len(text) - cut) if trie.nodes[left].value >= 0 else -1
            if right >= 0 and trie.nodes[right].value >= 0:
                merges.append(data[:cut] + b" " + data[cut : len(text)])
    return Strings.of(merges)


def _require_few_cuts(trie: Trie, texts: list[bytes]) -> None:
    """Each piece that starts another costs that one's length, so the pieces q to qqq… cost the cube of their number."""
    limit: cython.longlong = max(MAX_MERGES_BYTES, MAX_MERGES_RATIO * sum(map(len, texts)))
    cost: cython.longlong = 0
    text: bytes
    for text in texts:
        data: Bytes = text
        node: int32_t = 0
        cut: cython.Py_ssize_t
        for cut in range(len(text) - 1):
            node = descend(trie.nodes, node, data + cut, 1)
            cost += len(text) if trie.nodes[node].value >= 0 else 0
        if cost > limit:
            raise LimitError(
                f"Hugging Face runs SPM as a list of merges, which for these pieces could take over {limit:,} bytes.\n"
                "Use the llama.cpp or sentencepiece dialect, or remove the long pieces that start one another."
            )
