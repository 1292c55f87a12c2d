"""The words of `never_split`, which WordPiece must keep whole where they stand between spaces or ideographs.

Each is taken out just before the first stage that would break it. In an uncased BERT, "NASA" must go before the
normalizer, "c++" before the pre-tokenizer, and "gguf" is left to the model. The two extra scans, and a cut at each kept
word, bring the speed to about 0.7 of that without `never_split`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import cython
import numpy as np
from cython.cimports.ggufvocab.base.lookup import Lookup
from cython.cimports.ggufvocab.base.native import (
    Bytes,
    char_size,
    code_point,
    highest_bit,
    items_of,
    lowest_bit,
    prefetch,
)
from cython.cimports.ggufvocab.engine.cache import KEY_BYTES, WordKey, hash_of, key_of
from cython.cimports.ggufvocab.engine.splitters.never_split import Candidate, KeptSlot, Masks
from cython.cimports.ggufvocab.engine.stage import PADDING, Stage, Workspace
from cython.cimports.ggufvocab.engine.token_spans import emit_word
from cython.cimports.libc.stdint import int32_t, uint32_t, uint64_t
from numpy.typing import NDArray

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import CONTINUATION
from ggufvocab.engine.normalizers import bert_rules, maps
from ggufvocab.errors import InputError
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import WordPiece
from ggufvocab.recipe.normalize import BertNormalizer
from ggufvocab.recipe.split import BertPreTokenizer
from ggufvocab.strings import Strings
from ggufvocab.unicode.normal_forms import nfd

# What a byte is, spaced so that the flags of eight bytes can be shifted together.
ENDS_WORD = cython.declare(uint32_t, 1)
IS_TRIGGER = cython.declare(uint32_t, 1 << 8)
IS_LEAD = cython.declare(uint32_t, 1 << 16)


@cython.final
@cython.cclass
class KeptWords(Stage):
    """Cuts out `words` and emits their ids. Only a word that holds one of the `trigger_bytes` is looked up."""

    tables: object
    ends_word: Bytes  # by code point
    flags: uint32_t[256]
    words: Lookup
    ids: cython.pointer[int32_t]
    slots: cython.pointer[KeptSlot]  # a hash table by the word cache's keys, in which a short word takes one read
    filter: cython.p_uchar  # eight bits for each home, which turn away most other words in far less memory
    shift: cython.int

    def __init__(self, kinds: NDArray[np.uint8], words: Mapping[bytes, int], trigger_bytes: Iterable[int]) -> None:
        ends_word = (kinds == bert_rules.SPACE) | (kinds == bert_rules.IDEOGRAPH)
        ids, bits = np.array(list(words.values()), np.int32), (2 * len(words)).bit_length()
        # The slots past the last home take what overflows, so that a search need not wrap round.
        slots = np.zeros(((1 << bits) + len(words), cython.sizeof(KeptSlot)), np.uint8)
        seen = np.zeros(1 << bits, np.uint8)
        self.words, self.tables, self.shift = Strings.of(words).lookup, (ends_word, ids, slots, seen), 64 - bits
        self.filter = cython.cast(cython.p_uchar, items_of(seen))
        self.ends_word = cython.cast(Bytes, items_of(ends_word))
        self.ids = cython.cast(cython.pointer[int32_t], items_of(ids))
        self.slots = cython.cast(cython.pointer[KeptSlot], items_of(slots))
        for byte in range(256):
            self.flags[byte] = IS_LEAD if byte >= 0xC0 else ENDS_WORD if byte < 0x80 and self.ends_word[byte] else 0
        trigger: cython.uchar
        for trigger in trigger_bytes:
            self.flags[trigger] |= IS_TRIGGER
        for word, token in words.items():
            padded: bytes = word + bytes(PADDING)
            key = key_of(padded, len(word), False)
            hashed = hash_of(key) >> self.shift - 3
            self.slot_for(key, hashed >> 3)[0] = KeptSlot(key, token)
            self.filter[hashed >> 3] |= 1 << (hashed & 7)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        candidates = cython.declare(Candidate[64])  # up to 31 that wait, and a block's 32
        count: cython.Py_ssize_t = 0
        done: cython.Py_ssize_t = 0
        last_end: cython.Py_ssize_t = -1  # the last character that ends a word, in the blocks before
        carry: uint64_t = 0
        for block in range(0, size + 1, 64):
            masks = self.masks_of(text + block, size - block)
            # A word is a run of ones, so a trigger added to it carries through to the bit of what ends it.
            total: uint64_t = ~masks.ends + (masks.triggers | carry)
            closing, carry = total & masks.ends, total < ~masks.ends
            while closing:
                earlier: uint64_t = masks.ends & (closing & -closing) - 1
                before: cython.Py_ssize_t = block + highest_bit(earlier) if earlier else last_end
                end: cython.Py_ssize_t = block + lowest_bit(closing)
                start: cython.Py_ssize_t = min(before + char_size(text[before]), end - 1) if before >= 0 else 0
                key = key_of(text + start, end - start, False)
                hashed = hash_of(key) >> self.shift - 3
                may_be_kept: cython.size_t = self.filter[hashed >> 3] >> (hashed & 7) & 1
                candidates[count] = Candidate(key, hashed >> 3, start, end)
                prefetch(self.slots + (hashed >> 3) * may_be_kept)
                count, closing = count + may_be_kept, closing & closing - 1
            last_end = block + highest_bit(masks.ends) if masks.ends else last_end
            if count >= 32 or block + 64 > size:
                for index in range(count):
                    done = self.cut_out(work, text, done, candidates + index)
                count = 0
        return self.next.run(work, text + done, size - done) if size > done else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def masks_of(self, text: Bytes, size: cython.Py_ssize_t) -> Masks:
        """A bit for each of the first 64 bytes. The end of the text ends a word too."""
        ends: uint64_t = 0
        triggers: uint64_t = 0
        leads: uint64_t = 0
        for at in range(0, min(size, 64), 8):
            flags: uint64_t = 0
            for index in range(8):
                flags |= self.flags[text[at + index]] << index
            ends, triggers = ends | (flags & 255) << at, triggers | (flags >> 8 & 255) << at
            leads |= flags >> 16 << at
        inside: uint64_t = (cython.cast(uint64_t, 1) << size) - 1 if size < 64 else ~cython.cast(uint64_t, 0)
        leads &= inside
        while leads:
            at = lowest_bit(leads)
            ends |= cython.cast(uint64_t, self.ends_word[code_point(text + at, char_size(text[at]))]) << at
            leads &= leads - 1
        return Masks(ends | ~inside, triggers & inside & ~ends)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def cut_out(
        self, work: Workspace, text: Bytes, done: cython.Py_ssize_t, word: cython.pointer[Candidate]
    ) -> cython.Py_ssize_t:
        """If the word is a kept one, encodes the text from `done` through it. Returns how far the text is done."""
        slot, size = self.slot_for(word.key, word.slot), word.end - word.start
        if not slot.key.high:
            return done
        token = slot.token
        if size > KEY_BYTES:
            index = self.words.index_of(text + word.start, size)
            if index < 0:
                return done
            token = self.ids[index]
        if word.start > done:
            self.next.run(work, text + done, word.start - done)
        emit_word(work, token, text + word.start, size)
        return word.end

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def slot_for(self, key: WordKey, home: cython.size_t) -> cython.pointer[KeptSlot]:
        slot: cython.pointer[KeptSlot] = self.slots + home
        while slot.key.high and slot.key.low ^ key.low | slot.key.high ^ key.high:
            slot += 1
        return slot


class KeptGroup(NamedTuple):
    ids: dict[bytes, int]
    trigger_bytes: set[int]  # each word has one of these bytes


class NeverSplit(NamedTuple):
    before_normalizing: KeptGroup
    before_splitting: KeptGroup
    in_model: dict[bytes, int]


class Kept(NamedTuple):
    before_normalizing: Sequence[Stage]
    before_splitting: Sequence[Stage]
    in_model: dict[bytes, int]


def kept_words(recipe: Recipe, words: Sequence[str]) -> Kept:
    """The stages that keep `words` whole under `recipe`, and the words that are left to the model."""
    if not words:
        return Kept([], [], {})
    if len(recipe.normalize) == len(recipe.split) == 1:
        step, splitter, model = recipe.normalize[0], recipe.split[0], recipe.model
        if isinstance(step, BertNormalizer) and isinstance(splitter, BertPreTokenizer) and isinstance(model, WordPiece):
            rules = bert_rules.rules_of(replace(step, pad_ideographs=False))
            early, late, in_model = sort_words(words, rules, partial(_id_of, recipe, model))
            kinds = bert_rules.kinds(step.unicode, ideographs=step.pad_ideographs)
            before_normalizing = [KeptWords(kinds, early.ids, early.trigger_bytes)] if early.ids else []
            before_splitting = [KeptWords(kinds, late.ids, late.trigger_bytes)] if late.ids else []
            return Kept(before_normalizing, before_splitting, in_model)
    needed = "BERT's normalizer and pre-tokenizer" if isinstance(recipe.model, WordPiece) else "WordPiece"
    raise InputError(
        f"never_split works with {needed} only.\n"
        "Add the words as tokens: `ggufvocab edit --add-token`, or in Python add_tokens(words, single_word=True)."
    )


def _id_of(recipe: Recipe, model: WordPiece, word: bytes) -> int:
    continues = word.startswith(CONTINUATION)
    token = model.tokens.find((model.continuation if continues else model.word_start) + word.removeprefix(CONTINUATION))
    if token is None:
        token = next((special.id for special in recipe.specials.tokens if special.text == word), model.unknown_id)
    if token is None:
        raise InputError(f"{quoted(word)} is not a token, and there is no unknown token.\nAdd it with add_tokens.")
    return token


def sort_words(words: Iterable[str], rules: bert_rules.BertRules, id_of: Callable[[bytes], int]) -> NeverSplit:
    """Groups `words`, with their ids, by the first stage that would break them."""
    actions, kinds = bert_rules.actions(rules)[0], bert_rules.kinds(rules.unicode)
    groups = NeverSplit(KeptGroup({}, set()), KeptGroup({}, set()), {})
    for word in words:
        token = id_of(word.encode())
        # BertTokenizerLegacy composes the text before it looks, so the decomposed spelling counts too.
        spellings = {word}
        if not word.isascii():
            spellings.add("".join(map(chr, nfd(map(ord, word), "16.0"))))
        for spelling in spellings:
            changed = [letter for letter in spelling if actions[ord(letter)] not in (maps.KEEP, maps.PAD)]
            breaking = changed or [letter for letter in spelling if kinds[ord(letter)] == bert_rules.PUNCTUATION]
            if not changed:
                groups.in_model[spelling.encode()] = token
            if breaking:
                group = groups.before_normalizing if changed else groups.before_splitting
                group.ids[spelling.encode()] = token
                group.trigger_bytes.add(breaking[0].encode()[0])
    return groups
