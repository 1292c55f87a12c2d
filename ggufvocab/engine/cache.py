"""Most words have been seen before, so a model runs only on those that a bounded cache lacks."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.engine.cache import ENTRY_IDS, KEY_BYTES, Entry, Key, locate, other_place, recall
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Work, output, poll_signals
from cython.cimports.ggufvocab.native import Bytes, prefer_huge_pages, prefetch
from cython.cimports.libc.stdint import int32_t
from cython.cimports.libc.stdlib import calloc
from cython.cimports.libc.string import memcpy

# The whole table is reserved at once, but little text touches only the start of it.
FIRST_ENTRIES = cython.declare(cython.size_t, 1 << 11)
MOST_ENTRIES = cython.declare(cython.size_t, 1 << 15)  # a larger table loses more to memory than it saves


@cython.cclass
class WordModel(Stage):
    """A model whose ids for a word depend on that word alone."""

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
        places = cython.declare(cython.pointer[Entry][WORDS_AT_ONCE])
        open_cache(work)
        aligned = (cython.cast(cython.size_t, work.cache) | 2 * cython.sizeof(Entry) - 1) + 1  # to a pair of entries
        entries, mask = cython.cast(cython.pointer[Entry], aligned), work.cache_mask
        # All the places are asked for first, so that the waits for memory overlap.
        for word in range(count):
            places[word] = locate(entries, mask, text + starts[word], ends[word] - starts[word], parts, keys + word)
            prefetch(places[word])
            prefetch(other_place(places[word]))

        ids = output(work, ENTRY_IDS * count)
        written = work.count
        for word in range(count):
            entry = recall(places[word], keys + word)
            if entry and entry.margin >= work.safe_margin and written < work.safe_ids:
                memcpy(ids + written, entry.ids, 32)
                written += entry.count
                continue
            work.count = written
            self.encode_word(work, text + starts[word], ends[word] - starts[word], parts)
            remember(work, keys + word, places[word], written)
            ids = output(work, ENTRY_IDS * count)
            written = work.count
        work.count = written
        return poll_signals(work, 16 * count)


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(-1, check=False)
def open_cache(work: Work) -> cython.int:
    if not work.cache:
        work.cache, work.cache_mask = calloc(MOST_ENTRIES + 2, cython.sizeof(Entry)), FIRST_ENTRIES - 1
        if not work.cache:
            with cython.gil:
                raise MemoryError
    if work.cache_misses > work.cache_mask // 2 and work.cache_mask < MOST_ENTRIES - 1:
        # Entries hold their whole key, so those that the new mask strands are merely lost.
        work.cache_mask = MOST_ENTRIES - 1
        prefer_huge_pages(work.cache, MOST_ENTRIES * cython.sizeof(Entry))
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def remember(
    work: Work, key: cython.pointer[Key], place: cython.pointer[Entry], first_id: cython.Py_ssize_t
) -> cython.void:
    """Stores the ids emitted from `first_id` on, if they and the word fit an entry."""
    if key.d >> 56 & 0x7F > KEY_BYTES or work.count - first_id > ENTRY_IDS or work.margin < 0:
        return
    work.cache_misses += 1
    if place.key.d and not recall(place, key):
        place = other_place(place)  # the first word to come keeps the first place: it is likely the commoner
    elif place.key.d:
        place = recall(place, key)
    place.key, place.count, place.margin = key[0], work.count - first_id, work.margin
    memcpy(place.ids, cython.cast(cython.pointer[int32_t], work.output.data) + first_id, 4 * ENTRY_IDS)
