"""A seam is a place in the text that no token can cross. The parts between seams are worked out alone, and cached.

Mostly the two bytes beside a place decide. They say little between two wide characters, as in Chinese, so there up to
three bytes on each side are looked up in a hashed set. A collision merely hides a seam.

For example, if no token holds "a" followed by ",", then "idea," is encoded as "idea" and ",". This is how text with no
spaces, or a model with no pre-tokenizer, gains from the word cache.
"""

from __future__ import annotations

from typing import Any

import cython
from cython.cimports.ggufvocab.base.native import Bytes, byte_pair, items_of, load8, lowest_bit
from cython.cimports.ggufvocab.engine.cache import WordModel
from cython.cimports.ggufvocab.engine.seams import BY_CONTEXT, CONTEXT_BITS, JOINED, REACH, SEAM
from cython.cimports.ggufvocab.engine.stage import BOUNDS_AT_ONCE, WORDS_AT_ONCE, Workspace
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memset


@cython.cclass
class SeamModel(WordModel):
    """A model that is run between seams. Every place starts as a seam; a subclass bridges those that tokens cross."""

    def __init__(self) -> None:
        memset(self.between, SEAM, 256 * 256)
        for shape in range(REACH * REACH):
            before, after = divmod(shape, REACH)
            self.masks[shape] = int.from_bytes(bytes(REACH - 1 - before) + b"\xff" * (before + after + 2), "little")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def bridge(self, at: Bytes, before: cython.Py_ssize_t, after: cython.Py_ssize_t) -> cython.void:
        """Removes the seam at `at`, a place inside a token that has `before` and `after` bytes on its two sides."""
        if at[0] < 0xE0 or at[-1] & 0xC0 != 0x80:
            self.between[at[0]][at[-1]] = JOINED
        elif self.between[at[0]][at[-1]] != JOINED:
            self.between[at[0]][at[-1]] = BY_CONTEXT
            before, after = min(before, REACH), min(after, REACH)
            self.shapes[at[0] & 31][at[-1] & 63] |= 1 << REACH * (before - 1) + after - 1
            context: uint64_t = 0
            for index in range(-before, after):
                context |= cython.cast(uint64_t, at[index]) << 8 * (REACH + index)
            self.contexts[bit_for(context) >> 6] |= cython.cast(uint64_t, 1) << (bit_for(context) & 63)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def bridge_within(self, tokens: Any) -> cython.int:
        """Leaves no seam inside any of the `Strings`, nor inside a character."""
        data = cython.cast(Bytes, items_of(tokens.data))
        offsets = cython.cast(cython.pointer[int64_t], items_of(tokens.offsets))
        token: cython.Py_ssize_t
        for token in range(len(tokens)):
            for at in range(offsets[token] + 1, offsets[token + 1]):
                SeamModel.bridge(self, data + at, at - offsets[token], offsets[token + 1] - at)
        self.bridge_characters()
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def bridge_characters(self) -> cython.void:
        memset(self.between + 0x80, JOINED, 0x40 * 256)

    @cython.cfunc
    @cython.exceptval(check=False)
    def forget_contexts(self) -> cython.void:
        """Makes every context count as joined, for a model that drops text and so can join distant characters."""
        memset(self.contexts, 0xFF, cython.sizeof(self.contexts))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_parts(
        self, work: Workspace, text: Bytes, size: cython.Py_ssize_t, whole_is_cached: cython.bint
    ) -> cython.int:
        """Cuts `text` at its seams and emits the ids of each part.

        With `whole_is_cached`, the caller caches the result, so a text with no seam is not looked up again.
        """
        between = cython.cast(Bytes, self.between)
        bounds = cython.declare(cython.Py_ssize_t[BOUNDS_AT_ONCE])
        bounds[0] = 0
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 1
        while at < size:
            stop = min(size, at + WORDS_AT_ONCE - 1 - count)  # so that the loop need not look for room
            while at < stop:
                kind: cython.Py_ssize_t = between[byte_pair(text + at - 1)]
                if kind == BY_CONTEXT:
                    kind = by_context(self, text + at) if at >= REACH else JOINED
                bounds[count + 1] = at
                count, at = count + kind, at + 1
            if count > WORDS_AT_ONCE // 2:
                self.encode_cached(work, text, bounds, bounds + 1, count, True)
                bounds[0], count = bounds[count], 0
        if whole_is_cached and not bounds[count]:
            return self.encode_word(work, text, size, True)
        bounds[count + 1] = size
        return self.encode_cached(work, text, bounds, bounds + 1, count + 1, True)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def by_context(model: SeamModel, at: Bytes) -> cython.int:
    """SEAM or JOINED, for a place between two wide characters."""
    around = load8(at - REACH)
    shapes: uint64_t = model.shapes[at[0] & 31][at[-1] & 63]
    found: uint64_t = 0
    while shapes:
        bit = bit_for(around & model.masks[lowest_bit(shapes)])
        found |= model.contexts[bit >> 6] >> (bit & 63)
        shapes &= shapes - 1
    return JOINED if found & 1 else SEAM


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def bit_for(context: uint64_t) -> uint64_t:
    return context * cython.cast(uint64_t, 0x9E3779B97F4A7C15) >> 64 - CONTEXT_BITS
