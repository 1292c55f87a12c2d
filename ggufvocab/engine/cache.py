"""Most words have been seen before, so a model runs only on those that a cache lacks.

Each thread has a cache of its own. It starts small and grows with the text, and once full at its bound it is emptied.
"""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.engine.cache import (
    ENTRY_IDS,
    KEY_BYTES,
    LONGEST_CACHED,
    SPILLED,
    Cache,
    Entry,
    Key,
    holds,
    home_of,
    key_of,
)
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Work, output, poll_signals
from cython.cimports.ggufvocab.native import Bytes, prefer_huge_pages, prefetch
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.stdlib import calloc, free
from cython.cimports.libc.string import memcmp, memcpy, memset

DEFAULT_BYTES = 1 << 26
FIRST_ENTRIES = cython.declare(cython.size_t, 1 << 12)
FEWEST_ENTRIES = cython.declare(cython.size_t, 16)
MOST_ENTRIES = cython.declare(cython.size_t, 1 << 27)  # so that a place in the spill fits 31 bits
MOST_PROBES = cython.declare(cython.int, 16)  # so that words chosen to collide cost no more than misses
HUGE_PAGE = cython.declare(cython.size_t, 1 << 21)


@cython.cclass
class WordModel(Stage):
    """A model whose ids for a word depend on that word alone."""

    def __cinit__(self) -> None:
        self.limit_cache(DEFAULT_BYTES)

    def limit_cache(self, size: int) -> None:
        """Bounds each thread's cache to `size` bytes. Call it before any text is encoded."""
        self.most_entries = max(FEWEST_ENTRIES, min(size // (4 * cython.sizeof(Entry)) * 2, int(MOST_ENTRIES)))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t = 0
        return self.encode_cached(work, text, cython.address(start), cython.address(size), 1, False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run_words(
        self, work: Work, text: Bytes, starts: cython.p_Py_ssize_t, ends: cython.p_Py_ssize_t, count: cython.Py_ssize_t
    ) -> cython.int:
        return self.encode_cached(work, text, starts, ends, count, False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Work, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        """Emits the ids of a word, or of a part that the model has cut from one."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_cached(
        self,
        work: Work,
        text: Bytes,
        starts: cython.p_Py_ssize_t,
        ends: cython.p_Py_ssize_t,
        count: cython.Py_ssize_t,
        parts: cython.bint,
    ) -> cython.int:
        keys = cython.declare(Key[WORDS_AT_ONCE])
        homes = cython.declare(cython.size_t[WORDS_AT_ONCE])
        if not work.cache:
            resize(work, min(FIRST_ENTRIES, self.most_entries))
        cache = cython.cast(cython.pointer[Cache], work.cache)
        entries, size = cache.entries, cache.size
        # All the lines are asked for first, so that the waits for memory overlap.
        for word in range(count):
            key = key_of(text + starts[word], ends[word] - starts[word], parts)
            keys[word], homes[word] = key, home_of(key, size)
            prefetch(entries + homes[word])

        word = 0
        while word < count:
            # A miss may have moved the table. It never shrinks, so the old homes are in it, and merely miss.
            entries, ids = cython.cast(cython.pointer[Cache], work.cache).entries, output(work, ENTRY_IDS * count)
            written, safe_ids, safe_margin = work.count, work.safe_ids, work.safe_margin
            while word < count:
                entry = entries + homes[word]
                entry += not holds(entry, keys[word])
                if not (holds(entry, keys[word]) and entry.count != SPILLED):
                    break
                if entry.margin < safe_margin or written >= safe_ids:
                    break
                memcpy(ids + written, entry.ids, 16)
                written, word = written + entry.count, word + 1
            work.count = written
            if word < count:
                self.encode_slowly(work, text + starts[word], ends[word] - starts[word], parts, keys[word])
                word += 1
        return poll_signals(work, 16 * count)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_slowly(
        self, work: Work, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint, key: Key
    ) -> cython.int:
        """For a word that is spilled, or further on in the table, or not in it."""
        first = work.count
        cache = cython.cast(cython.pointer[Cache], work.cache)
        entry = find(cache, key)
        if holds(entry, key) and entry.margin >= work.safe_margin and first < work.safe_ids:
            ids: cython.pointer[int32_t] = cache.spill + entry.ids[0] if entry.count == SPILLED else entry.ids
            count: cython.Py_ssize_t = entry.ids[1] if entry.count == SPILLED else entry.count
            if size <= KEY_BYTES or not memcmp(ids + count, word, size):
                memcpy(output(work, count) + first, ids, 4 * count)
                work.count += count
                return 0
        self.encode_word(work, word, size, is_part)
        if size <= LONGEST_CACHED and work.margin >= 0:
            remember(work, key, word, size if size > KEY_BYTES else 0, first, self.most_entries)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find(cache: cython.pointer[Cache], key: Key) -> cython.pointer[Entry]:
    """The entry that holds `key`, or else the one that it would take."""
    at = home_of(key, cache.size)
    for _ in range(MOST_PROBES):
        if holds(cache.entries + at, key) or not cache.entries[at].key.high:
            break
        at = at + 1 if at + 1 < cache.size else 0
    return cache.entries + at


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def remember(
    work: Work, key: Key, text: Bytes, size: cython.Py_ssize_t, first: cython.Py_ssize_t, most: cython.size_t
) -> cython.int:
    """Stores the ids emitted from `first` on, with the `size` bytes of `text` that the key does not hold."""
    count: cython.Py_ssize_t = work.count - first
    needed: cython.size_t = count + (size + 3) // 4 if size or count > ENTRY_IDS else 0
    cache = cython.cast(cython.pointer[Cache], work.cache)
    if 2 * cache.words >= cache.size or 4 * (cache.spilled + needed) > cache.size * cython.sizeof(Entry):
        if cache.size < most:
            resize(work, min(4 * cache.size, most))
            cache = cython.cast(cython.pointer[Cache], work.cache)
        else:
            memset(cache.entries, 0, cache.size * cython.sizeof(Entry))
            cache.words = cache.spilled = 0
        if 4 * (cache.spilled + needed) > cache.size * cython.sizeof(Entry):
            return 0
    entry = find(cache, key)
    ids = cython.cast(cython.pointer[int32_t], work.output.data) + first
    cache.words += not entry.key.high
    entry.key, entry.margin = key, work.margin
    if needed:
        memcpy(cache.spill + cache.spilled, ids, 4 * count)
        memcpy(cache.spill + cache.spilled + count, text, size)
        entry.count, entry.ids[0], entry.ids[1] = SPILLED, cache.spilled, count
        cache.spilled += needed
    else:
        memcpy(entry.ids, ids, 4 * ENTRY_IDS)
        entry.count = count
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def resize(work: Work, size: cython.size_t) -> cython.int:
    """Moves the cache's words, if there is one, to a new table of `size` entries."""
    table_bytes: cython.size_t = size * cython.sizeof(Entry)
    # Without huge pages, most reads of a large table would also miss the TLB.
    alignment: cython.size_t = HUGE_PAGE if table_bytes >= HUGE_PAGE else 2 * cython.sizeof(Entry)
    cache = cython.cast(cython.pointer[Cache], calloc(cython.sizeof(Cache) + alignment + 2 * table_bytes, 1))
    if not cache:
        with cython.gil:
            raise MemoryError
    cache.entries = cython.cast(cython.pointer[Entry], (cython.cast(cython.size_t, cache + 1) | alignment - 1) + 1)
    cache.spill, cache.size = cython.cast(cython.pointer[int32_t], cache.entries + size), size
    prefer_huge_pages(cache.entries, 2 * table_bytes)
    old = cython.cast(cython.pointer[Cache], work.cache)
    if old:
        for at in range(old.size):
            if old.entries[at].key.high:
                find(cache, old.entries[at].key)[0] = old.entries[at]
        memcpy(cache.spill, old.spill, 4 * old.spilled)
        cache.words, cache.spilled = old.words, old.spilled
    free(old)
    work.cache = cache
    return 0
