"""The word cache. Most words have been seen before, so a model runs only on those that the cache lacks.

In the words "to", " be", " or", " not", " to", " be", the model runs five times, and the second " be" is a hit. If that
word's id is 307, its entry of 32 bytes is:

    key       20 62 65, twelve zeros, 03    the text, and its length in the last byte
    ids       307, and two unused
    count     1
    margin    1                             only Unigram needs more: see ugm_parts.py

So a hit costs one line of the processor's cache, a comparison and a copy. A word of over 15 bytes or over 3 ids is
"spilled": its entry points into a second buffer. A word of over 96 bytes is never cached.

Each thread has a cache of its own. It starts small and grows with the text, and once full at its bound it is emptied.
Byte-level BPE runs 2 to 3 times as fast on English whose words are all cached as on its first pass. A table of full
size from the start, larger batches of words and another policy of eviction gained little or nothing.
"""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.base.native import Bytes, prefetch
from cython.cimports.ggufvocab.engine.cache import (
    ENTRY_IDS,
    KEY_BYTES,
    LONGEST_CACHED,
    LONGEST_NEW,
    NEW_AT_ONCE,
    WAITING,
    Entry,
    NewWord,
    Spilled,
    WordKey,
    entries_of,
    hash_of,
    holds,
    home_of,
    key_of,
)
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Workspace, output, poll_signals, reserve
from cython.cimports.libc.stdint import int32_t, uint64_t
from cython.cimports.libc.string import memcmp, memcpy, memmove, memset

DEFAULT_BYTES = 1 << 26
FIRST_ENTRIES = cython.declare(cython.size_t, 1 << 12)
FEWEST_ENTRIES = cython.declare(cython.size_t, 16)
MOST_ENTRIES = cython.declare(cython.size_t, 1 << 27)  # so that a place in the spill fits 31 bits
MOST_PROBES = cython.declare(cython.int, 16)  # so that words chosen to collide cost no more than misses
FEWEST_NEW = cython.declare(cython.int, 4)  # with fewer, `encode_many` has too little to overlap


@cython.cclass
class WordModel(Stage):
    """A model whose ids for a word depend on that word alone."""

    def __cinit__(self) -> None:
        self.limit_cache(DEFAULT_BYTES)

    def limit_cache(self, size: int) -> None:
        """Bounds each thread's cache to `size` bytes. Call it before any text is encoded."""
        entries = max(FEWEST_ENTRIES, min(size // (2 * cython.sizeof(Entry)), int(MOST_ENTRIES)))
        self.most_entries = 1 << int(entries).bit_length() - 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t = 0
        return self.encode_cached(work, text, cython.address(start), cython.address(size), 1, False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run_words(
        self,
        work: Workspace,
        text: Bytes,
        starts: cython.p_Py_ssize_t,
        ends: cython.p_Py_ssize_t,
        count: cython.Py_ssize_t,
    ) -> cython.int:
        return self.encode_cached(work, text, starts, ends, count, False)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        """Emits the ids of a word, or of a part that the model has cut from one."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_many(
        self, work: Workspace, words: cython.pointer[NewWord], count: cython.int, parts: cython.bint
    ) -> cython.int:
        """Encodes short words side by side, so that their waits for memory overlap. It may leave out any of them."""
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_cached(
        self,
        work: Workspace,
        text: Bytes,
        starts: cython.p_Py_ssize_t,
        ends: cython.p_Py_ssize_t,
        count: cython.Py_ssize_t,
        parts: cython.bint,
    ) -> cython.int:
        """Emits the ids of `count` words of `text`, from the cache where it can, and caches those that it lacked.

        With `parts`, they are parts that the model has cut from a word, and so have keys of their own.
        """
        keys = cython.declare(WordKey[WORDS_AT_ONCE])
        homes = cython.declare(cython.pointer[Entry][WORDS_AT_ONCE])
        if not work.cache.size:
            resize(work, min(FIRST_ENTRIES, self.most_entries))
        looks_ahead: cython.bint = self.encodes_many
        word: cython.Py_ssize_t = 0
        table_size: cython.size_t = 0
        entry: cython.pointer[Entry] = cython.NULL
        while word < count:
            if work.cache.size != table_size:  # at first, and after a miss has moved the table
                entries, table_size = entries_of(work), work.cache.size
                # All the lines are asked for first, so that the waits for memory overlap.
                for at in range(word, count):
                    key = key_of(text + starts[at], ends[at] - starts[at], parts)
                    keys[at], homes[at] = key, home_of(key, entries, table_size)
                    prefetch(homes[at])
            ids = output(work, ENTRY_IDS * count)
            written, safe_ids, safe_margin = work.count, work.safe_ids, work.safe_margin
            while word < count:
                entry = homes[word]
                entry += entry.key.low != keys[word].low
                if not holds(entry, keys[word]) or entry.margin < safe_margin or written >= safe_ids:
                    break
                memcpy(ids + written, entry.ids, 16)
                written, word = written + entry.count, word + 1
            work.count = written
            if word == count:
                break
            start, size = text + starts[word], ends[word] - starts[word]
            if not holds(entry, keys[word]):
                entry = bring_home(work, keys[word], homes[word])
            if entry and emit_entry(work, entry, start, size):
                word += 1
            elif looks_ahead:
                looks_ahead = False
                self.add_new_words(
                    work, text, starts + word, ends + word, keys + word, homes + word, count - word, parts
                )
            else:
                self.encode_word(work, start, size, parts)
                ids = output(work, 0) + written
                remember(work, self, keys[word], start, size, ids, work.count - written, work.margin)
                word += 1
        return poll_signals(work, 16 * count)

    @cython.cfunc
    @cython.final
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add_new_words(
        self,
        work: Workspace,
        text: Bytes,
        starts: cython.p_Py_ssize_t,
        ends: cython.p_Py_ssize_t,
        keys: cython.pointer[WordKey],
        homes: cython.pointer[cython.pointer[Entry]],
        count: cython.Py_ssize_t,
        parts: cython.bint,
    ) -> cython.int:
        """Encodes the uncached words among these by `encode_many`, and caches those that it finishes."""
        away = cython.declare(cython.int[WORDS_AT_ONCE])  # the words that are not in their home line
        words = cython.declare(NewWord[NEW_AT_ONCE])
        taken = cython.declare(uint64_t[64])  # a bit for each hash, since a new word tends to come again soon
        memset(taken, 0, cython.sizeof(taken))
        total: cython.int = 0
        for word in range(count):
            entry = homes[word]
            away[total] = word
            total += (entry[0].key.low != keys[word].low) & (entry[1].key.low != keys[word].low)
        at: cython.int = 0
        while total - at >= FEWEST_NEW:
            new: cython.int = 0
            while at < total and new < NEW_AT_ONCE:
                word, at = away[at], at + 1
                size: cython.Py_ssize_t = ends[word] - starts[word]
                words[new].text, words[new].key = text + starts[word], keys[word]
                words[new].size, words[new].count = size, WAITING
                entry, bit = find(work, keys[word]), hash_of(keys[word]) >> 52
                new += (size <= LONGEST_NEW) & (not holds(entry, keys[word])) & ~(taken[bit >> 6] >> (bit & 63))
                taken[bit >> 6] |= cython.cast(uint64_t, 1) << (bit & 63)
            self.encode_many(work, words, new, parts)
            for word in range(new):
                encoded: cython.pointer[NewWord] = words + word
                if encoded.count >= 0:
                    remember(
                        work, self, encoded.key, encoded.text, encoded.size, encoded.ids, encoded.count, encoded.margin
                    )
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def emit_entry(work: Workspace, entry: cython.pointer[Entry], word: Bytes, size: cython.Py_ssize_t) -> cython.int:
    """Emits the ids of any entry with the word's key, or returns False if they might not be the word's."""
    spilled = cython.cast(cython.pointer[Spilled], entry.ids)
    ids: cython.pointer[int32_t] = entry.ids
    count: cython.Py_ssize_t = entry.count
    if not entry.margin:
        ids, count = cython.cast(cython.pointer[int32_t], work.cache.spill.data) + spilled.start, spilled.count
    if (entry.margin or spilled.margin) < work.safe_margin or work.count >= work.safe_ids:
        return False
    if size > KEY_BYTES and memcmp(ids + count, word, size):
        return False
    out = output(work, count) + work.count
    for at in range(0, count, 16):  # the buffers are padded
        memcpy(out + at, ids + at, 64)
    work.count += count
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def bring_home(work: Workspace, key: WordKey, home: cython.pointer[Entry]) -> cython.pointer[Entry]:
    """The entry that holds `key`, or NULL. It moves to its home line, since the word may be a common one."""
    entry = find(work, key)
    if not holds(entry, key):
        return cython.NULL
    if entry > home + 1:
        moved: Entry = home[1]
        home[1], entry[0] = entry[0], moved
        return home + 1
    return entry


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def find(work: Workspace, key: WordKey) -> cython.pointer[Entry]:
    """The entry that holds `key`, or else the one that it would take."""
    entries = entries_of(work)
    at: cython.size_t = home_of(key, entries, work.cache.size) - entries
    for _ in range(MOST_PROBES):
        if holds(entries + at, key) or not entries[at].key.high:
            break
        at = at + 1 & work.cache.size - 1
    return entries + at


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(-1, check=False)
def remember(
    work: Workspace,
    model: WordModel,
    key: WordKey,
    text: Bytes,
    size: cython.Py_ssize_t,
    ids: cython.pointer[int32_t],
    count: cython.Py_ssize_t,
    margin: cython.int,
) -> cython.int:
    """Caches the `count` ids of a word, unless it is too long or its margin is below 1. This may move the table."""
    if margin < 1 or size > LONGEST_CACHED:
        return 0
    size = size if size > KEY_BYTES else 0  # the text that the key does not hold
    needed: cython.size_t = count + (size + 3) // 4 if size or count > ENTRY_IDS else 0
    cache = cython.address(work.cache)
    most_spilled = model.most_entries * cython.sizeof(Entry) // 4
    if needed > most_spilled:
        return 0
    if 2 * cache.words >= model.most_entries or cache.spilled + needed > most_spilled:
        memset(entries_of(work), 0, cache.size * cython.sizeof(Entry))
        cache.words = cache.spilled = 0
    elif 2 * cache.words >= cache.size:
        resize(work, min(cache.size * (4 if cache.size < 1 << 16 else 2), model.most_entries))
    entry = find(work, key)
    cache.words += not entry.key.high
    entry.key, entry.margin = key, 0 if needed else margin
    if needed:
        spill = reserve(work, cython.address(cache.spill), 4 * (cache.spilled + needed)) + 4 * cache.spilled
        memcpy(spill, ids, 4 * count)
        memcpy(spill + 4 * count, text, size)
        cython.cast(cython.pointer[Spilled], entry.ids)[0] = Spilled(cache.spilled, count, margin)
        cache.spilled += needed
    else:
        memcpy(entry.ids, ids, 4 * ENTRY_IDS)
        entry.count = count
    return 0


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def resize(work: Workspace, size: cython.size_t) -> cython.int:
    """Grows the table to `size` entries in place, to spare page faults. Homes keep their order, so words move up."""
    old_size = work.cache.size
    skew: cython.Py_ssize_t = cython.cast(cython.p_uchar, entries_of(work)) - work.cache.table.data
    old = reserve(work, cython.address(work.cache.table), (size + 2) * cython.sizeof(Entry)) + skew
    entries = entries_of(work)
    if cython.cast(cython.p_uchar, entries) != old:
        memmove(entries, old, old_size * cython.sizeof(Entry))
    memset(entries + old_size, 0, (size - old_size) * cython.sizeof(Entry))
    work.cache.size = size
    at: cython.Py_ssize_t
    for at in range(cython.cast(cython.Py_ssize_t, old_size) - 1, -1, -1):
        if entries[at].key.high:
            entry: Entry = entries[at]
            memset(entries + at, 0, cython.sizeof(Entry))
            find(work, entry.key)[0] = entry
    return 0
