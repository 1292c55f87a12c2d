"""The loop that SPM and BPE share: merge the best pair of neighbours, the leftmost on a tie, until none is left.

spm.py and bpe.py each open with an example. A short word is scanned for its best pair, a longer one keeps its pairs in
a heap, and a very long one is merged in overlapping windows, so that time stays linear in its length.
"""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.base.native import Bytes
from cython.cimports.ggufvocab.engine.merging import NO_MERGE, Symbol
from cython.cimports.ggufvocab.engine.seams import SeamModel
from cython.cimports.ggufvocab.engine.stage import (
    UNKNOWN,
    Workspace,
    emit,
    heap_pop,
    heap_push,
    poll_signals,
    refuse_text,
    refuse_unknown,
    scratch,
    start_unknown_run,
)
from cython.cimports.libc.stdint import int32_t, uint64_t

from ggufvocab.recipe.model import Merging

NEVER = cython.declare(uint64_t, cython.cast(uint64_t, NO_MERGE) << 32)
MOST_FOR_SCAN = cython.declare(int32_t, 24)  # symbols; beyond this a heap is quicker than looking at each
FIRST_WINDOW = cython.declare(cython.Py_ssize_t, 1024)  # bytes
DROPPED = cython.declare(int32_t, -2)


@cython.cclass
class Merger(SeamModel):
    """A model that merges. A subclass defines `first_symbols`, `rank`, `emit_symbol` and perhaps `whole_word`."""

    def __init__(self, step: Merging) -> None:
        super().__init__()
        self.use_bytes = step.byte_ids is not None
        for byte, token in enumerate((step.byte_ids or ())[:256]):
            self.byte_ids[byte] = token
        on_unknown = "fail" if step.unknown_id is None and step.on_unknown != "drop" else step.on_unknown
        self.must_spell = on_unknown == "fail"
        self.unknown = {"fuse": UNKNOWN, "each": step.unknown_id}.get(on_unknown, DROPPED)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        if is_part:
            return self.merge(work, word, size)
        token = self.whole_word(work, word, size)
        if token >= 0:
            return emit(work, token)
        first = work.count
        if work.valid:
            self.encode_parts(work, word, size, True)
        else:  # a lead byte swallows whatever follows it, seam or not
            self.merge(work, word, size)
        start_unknown_run(work, first)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if size >= NO_MERGE:
            refuse_text(b"The word {} is over 2 GiB long.\nEncode the text in parts.", word, size)
        first = work.count
        window: cython.Py_ssize_t = FIRST_WINDOW + 8 * self.lookahead
        while window < size:
            if self.merge_by_windows(work, word, size, window):
                return 0
            work.count, window = first, 8 * window
        count = self.merge_symbols(work, word, size)
        symbols = cython.cast(cython.pointer[Symbol], scratch(work, self, 0, 0))
        index: int32_t = 0
        while index < count:
            self.emit_symbol(work, word, symbols, index)
            index = symbols[index].next
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_symbols(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t) -> int32_t:
        """Leaves the merged symbols in the first buffer, and returns how many there were before merging."""
        symbols = cython.cast(cython.pointer[Symbol], scratch(work, self, 0, (size + 1) * cython.sizeof(Symbol)))
        count = self.first_symbols(word, size, symbols)
        symbols[count].start, symbols[count].symbol_id = size, -1
        index: int32_t
        for index in range(count):
            symbols[index].previous, symbols[index].next, symbols[index].priority = index - 1, index + 1, NEVER
        for index in range(count - 1):
            symbols[index].priority = cython.cast(uint64_t, self.rank(word, symbols, symbols + index)) << 32 | index

        if count > MOST_FOR_SCAN:
            self.merge_by_heap(work, word, symbols, count)
        else:
            for step in range(count - 1):
                best: uint64_t = NEVER
                for index in range(count - 1):
                    best = min(best, symbols[index].priority)
                if best == NEVER:
                    break
                self.join(word, symbols, count, cython.cast(int32_t, best), step)
        return count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_by_heap(
        self, work: Workspace, word: Bytes, symbols: cython.pointer[Symbol], count: int32_t
    ) -> cython.int:
        # Each merge takes one key out and puts at most two in.
        heap = cython.cast(cython.pointer[uint64_t], scratch(work, self, 1, 16 * cython.cast(cython.Py_ssize_t, count)))
        waiting: cython.Py_ssize_t = 0
        step: int32_t = 0
        index: int32_t
        for index in range(count):
            waiting += offer(heap, waiting, symbols[index].priority)
        while waiting:
            waiting -= 1
            priority = heap_pop(heap, waiting)
            index = cython.cast(int32_t, priority)
            if symbols[index].priority != priority:  # a neighbour has merged since
                continue
            self.join(word, symbols, count, index, step)
            step += 1
            waiting += offer(heap, waiting, symbols[index].priority)
            if index:
                waiting += offer(heap, waiting, symbols[symbols[index].previous].priority)
            poll_signals(work, 16)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def join(
        self, word: Bytes, symbols: cython.pointer[Symbol], count: int32_t, left: int32_t, step: int32_t
    ) -> cython.void:
        """Merges the symbol at `left` with the next, as merge number `step`, and ranks the two new pairs."""
        symbol = symbols + left
        right = symbols + symbol.next
        right.priority, right.step = NEVER, step
        symbol.symbol_id, symbol.next, symbol.priority = symbol.merged, right.next, NEVER
        if symbol.next < count:
            symbols[symbol.next].previous = left
            symbol.priority = cython.cast(uint64_t, self.rank(word, symbols, symbol)) << 32 | left
        if left:
            before = symbols + symbol.previous
            before.priority = cython.cast(uint64_t, self.rank(word, symbols, before)) << 32 | symbol.previous

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def merge_by_windows(
        self, work: Workspace, word: Bytes, size: cython.Py_ssize_t, window: cython.Py_ssize_t
    ) -> cython.int:
        """Merges a long word in linear time, or returns False if the windows are too short for it.

        Say that two symbols fit if merging their text alone gives them back. Neighbours in a merged window fit, since
        nothing outside them had a part in making them. And a row in which all neighbours fit is the result for the
        whole word, whatever the ranks: the first merge to cross between two symbols would also cross with those two
        alone. So each window starts with the last symbol emitted, and all is well if that symbol comes out again.
        """
        overlap: int32_t = 0  # the bytes of that symbol
        while True:
            is_last: cython.bint = size <= window
            count = self.merge_symbols(work, word, min(size, window))
            symbols = cython.cast(cython.pointer[Symbol], scratch(work, self, 0, 0))
            index: int32_t = symbols[0].next if overlap else 0
            if overlap and symbols[index].start != overlap:
                return False
            # The window's last symbols might have merged with what follows, so they wait for the next.
            last: int32_t = 0
            while index < count and (is_last or symbols[symbols[index].next].start < window - window // 8):
                self.emit_symbol(work, word, symbols, index)
                last, index = index, symbols[index].next
            if is_last or not last or symbols[last].start < window // 2:
                return is_last
            overlap = symbols[index].start - symbols[last].start
            word, size = word + symbols[last].start, size - symbols[last].start
            poll_signals(work, window)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_unknown(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        """Emits text that has no token: as byte tokens, as the unknown token or not at all, as the model says."""
        spelt: cython.bint = self.use_bytes
        for at in range(size):
            spelt = spelt and self.byte_ids[text[at]] >= 0
        if self.must_spell and not spelt:
            refuse_unknown(b"The vocabulary has no token for {}, nor for its bytes.", text, size)
        if not spelt and self.unknown != DROPPED:
            return emit(work, self.unknown)
        for at in range(size if self.use_bytes else 0):
            if self.byte_ids[text[at]] >= 0:
                emit(work, self.byte_ids[text[at]])
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-2, check=False)
    def whole_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t) -> int32_t:
        """The token that stands for the word with no merging, or -1."""
        return -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def first_symbols(self, word: Bytes, size: int32_t, symbols: cython.pointer[Symbol]) -> int32_t:
        """Sets the `start` and `symbol_id` of the symbols that merging begins with, and returns their number."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def rank(self, word: Bytes, symbols: cython.pointer[Symbol], left: cython.pointer[Symbol]) -> int32_t:
        """The rank of the merge of `left` with the next symbol, or NO_MERGE. Sets `left.merged`."""
        return NO_MERGE

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def emit_symbol(self, work: Workspace, word: Bytes, symbols: cython.pointer[Symbol], index: int32_t) -> cython.int:
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def offer(heap: cython.pointer[uint64_t], size: cython.Py_ssize_t, priority: uint64_t) -> cython.int:
    if priority >= NEVER:
        return 0
    heap_push(heap, size, priority)
    return 1
