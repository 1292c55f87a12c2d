"""A double-array trie over packed strings, built by radix partition in time linear in their bytes.

Building takes 4 ms for 32,000 pieces and 47 ms for 250,000, so no trie is cached on disk.
"""

from __future__ import annotations

from typing import Any

import cython
import numpy as np
from cython.cimports.ggufvocab.base.memory import enlarged, give_back
from cython.cimports.ggufvocab.base.native import Bytes, items_of
from cython.cimports.ggufvocab.engine.trie import Node, longest_key
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy, memset
from numpy.typing import NDArray

from ggufvocab.base.limits import MAX_SEARCHED_BYTES
from ggufvocab.base.messages import quoted
from ggufvocab.errors import LimitError
from ggufvocab.strings import Strings

# The keys order[start:end], which share their first `depth` bytes and so lead to `node`.
Group = cython.struct(node=int32_t, start=int32_t, end=int32_t, depth=int32_t)
FREE = cython.declare(int32_t, -1)
# Holes further than this behind the top are left to nodes with one child, which fit anywhere.
SEARCH_WINDOW = cython.declare(cython.Py_ssize_t, 256)


@cython.final
@cython.cclass
class Trie:
    """Maps each key to its index in `keys`. Only those in `chosen` go in; of equal keys the last wins.

    Set `searched` if it is to be walked from each position of a text. A key that nearly matches then costs its length
    at each position, so very long keys are refused.
    """

    def __init__(
        self, keys: Strings, chosen: Any = None, weights: NDArray[Any] | None = None, *, searched: bool = False
    ) -> None:
        indexes = np.arange(len(keys), dtype=np.int32)
        order = indexes if chosen is None else indexes[chosen]
        too_long = order[keys.lengths[order] > MAX_SEARCHED_BYTES].tolist() if searched else []
        if too_long:
            key = too_long[0]
            raise LimitError(
                f"The token {quoted(keys[key], limit=20)} has {len(keys[key]):,} bytes, and the limit for one that is "
                f"searched for in text is {MAX_SEARCHED_BYTES:,}.\nShorten it with `ggufvocab edit --set-text`."
            )
        weights = np.zeros(len(keys), np.float32) if weights is None else np.ascontiguousarray(weights, np.float32)
        if len(weights) != len(keys):
            raise ValueError("one weight is needed for each key")
        order = np.concatenate([order, order])  # the second half is room for partitioning
        self.nodes, self.capacity = cython.NULL, 0
        self.make_room(1024)
        self.nodes[0].parent = -2
        self.first_free = self.top = 256  # so that no base is negative
        self.build(
            keys.data,
            cython.cast(cython.pointer[int64_t], items_of(keys.offsets)),
            cython.cast(cython.pointer[int32_t], items_of(order)),
            len(order) // 2,
            cython.cast(cython.p_float, items_of(weights)),
        )

    def __dealloc__(self) -> None:
        give_back(self.nodes, self.capacity * cython.sizeof(Node))

    def longest(self, text: bytes, start: cython.Py_ssize_t = 0) -> tuple[int, int]:
        """The index and length of the longest key at `text[start:]`; the length is 0 if there is none."""
        value: int32_t = -1
        start = min(max(start, 0), len(text))
        size = longest_key(self.nodes, cython.cast(Bytes, text) + start, len(text) - start, cython.address(value))
        return value, size

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def build(
        self,
        data: Bytes,
        offsets: cython.pointer[int64_t],
        order: cython.pointer[int32_t],
        count: cython.Py_ssize_t,
        weights: cython.p_float,
    ) -> cython.int:
        pending = np.empty((count + 1, 4), np.int32)
        groups = cython.cast(cython.pointer[Group], items_of(pending))
        groups[0] = Group(0, 0, count, 0)
        waiting: cython.Py_ssize_t = 1
        spare = order + count
        sizes = cython.declare(cython.int[256])
        labels = cython.declare(cython.int[256])
        memset(sizes, 0, cython.sizeof(sizes))
        distinct: cython.int
        kept: int32_t
        while waiting:
            waiting -= 1
            group = groups[waiting]
            distinct = kept = 0
            for at in range(group.start, group.end):
                key = order[at]
                if offsets[key] + group.depth == offsets[key + 1]:
                    self.nodes[group.node].value, self.nodes[group.node].weight = key, weights[key]
                    continue
                label = data[offsets[key] + group.depth]
                if not sizes[label]:
                    labels[distinct] = label
                    distinct += 1
                sizes[label] += 1
                spare[kept] = key
                kept += 1
            if not distinct:
                continue

            base = self.place(labels, distinct)
            self.nodes[group.node].base = base
            start = group.start
            for child in range(distinct):
                label = labels[child]
                self.nodes[base + label].parent = group.node
                groups[waiting] = Group(base + label, start, start + sizes[label], group.depth + 1)
                waiting += 1
                sizes[label], start = start, start + sizes[label]
            if distinct == 1:
                memcpy(order + group.start, spare, 4 * kept)
            else:
                for at in range(kept):
                    label = data[offsets[spare[at]] + group.depth]
                    order[sizes[label]] = spare[at]
                    sizes[label] += 1
            for child in range(distinct):
                sizes[labels[child]] = 0
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def place(self, labels: cython.p_int, count: cython.int) -> cython.Py_ssize_t:
        """A base at which every label's slot is free."""
        self.make_room(self.top + 1024)
        while self.nodes[self.first_free].parent != FREE:
            self.first_free += 1
        base = self.first_free - labels[0]
        if count > 1:
            base = max(self.first_free, self.top - SEARCH_WINDOW) - labels[0]
        fitting: cython.int = 0
        while fitting < count:
            if self.nodes[base + labels[fitting]].parent == FREE:
                fitting += 1
            else:
                base, fitting = base + 1, 0
        for fitting in range(count):
            self.top = max(self.top, base + labels[fitting] + 1)
        return base

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def make_room(self, size: cython.Py_ssize_t) -> cython.int:
        if size <= self.capacity:
            return 0
        size += size // 4
        old_bytes, new_bytes = self.capacity * cython.sizeof(Node), size * cython.sizeof(Node)
        nodes = cython.cast(
            cython.pointer[Node], enlarged(self.nodes, old_bytes, new_bytes) if size < 1 << 31 else cython.NULL
        )
        if not nodes:
            raise MemoryError
        for node in range(self.capacity, size):
            nodes[node] = Node(0, FREE, -1, 0)
        self.nodes, self.capacity = nodes, size
        return 0
