"""Splitters that drop whitespace. They read a table of each code point's kind, as `bert_rules.kinds` makes one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.placing import emit_word
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Work
from cython.cimports.ggufvocab.lookup import Lookup
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, leading_letters
from cython.cimports.libc.stdint import int32_t
from numpy.typing import NDArray

from ggufvocab.engine.normalizers import bert_rules
from ggufvocab.strings import Strings

IN_WORD = cython.declare(cython.int, bert_rules.IN_WORD)
SPACE = cython.declare(cython.int, bert_rules.SPACE)
IDEOGRAPH = cython.declare(cython.int, bert_rules.IDEOGRAPH)


@cython.cclass
class ByKind(Stage):
    table: object
    kinds: Bytes

    def __init__(self, kinds: NDArray[np.uint8]) -> None:
        self.table = kinds
        self.kinds = cython.cast(Bytes, items_of(self.table))

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def kind(self, at: Bytes) -> cython.int:
        return self.kinds[at[0] if at[0] < 0x80 else code_point(at, char_size(at[0]))]


@cython.final
@cython.cclass
class SpacedWords(ByKind):
    """Spaces end a word, and each punctuation mark or ideograph is a word of its own."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        starts = cython.declare(cython.Py_ssize_t[WORDS_AT_ONCE])
        ends = cython.declare(cython.Py_ssize_t[WORDS_AT_ONCE])
        count: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            starts[count] = at
            kind = self.kind(text + at)
            if kind == IN_WORD:
                at += leading_letters(text + at)
                while at < size and self.kind(text + at) == IN_WORD:
                    at += char_size(text[at])
            else:
                at += char_size(text[at])
            ends[count] = min(at, size)
            count += kind != SPACE
            at += text[at] == 0x20
            if count == WORDS_AT_ONCE:
                self.next.run_words(work, text, starts, ends, count)
                count = 0
        return self.next.run_words(work, text, starts, ends, count)


@cython.final
@cython.cclass
class KeptWords(ByKind):
    """Cuts out given words where they stand between spaces or ideographs.

    Only words that hold one of the `trigger_bytes` bytes are looked up, so the rest of the text costs almost nothing.
    """

    words: Lookup
    id_table: object
    ids: cython.pointer[int32_t]
    is_trigger: cython.uchar[256]

    def __init__(self, kinds: NDArray[np.uint8], words: Mapping[bytes, int], trigger_bytes: Iterable[int]) -> None:
        super().__init__(kinds)
        self.words, self.id_table = Strings.of(words).lookup, np.array(list(words.values()), np.int32)
        self.ids = cython.cast(cython.pointer[int32_t], items_of(self.id_table))
        for byte in bytes(trigger_bytes):
            self.is_trigger[byte] = True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        done: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        while at < size:
            if not self.is_trigger[text[at]] or self.ends_word(text + at):
                at += 1
                continue
            start = at
            while start > done and not self.ends_word(text + start - 1):
                start -= 1
            start = min(at, start - 1 + char_size(text[start - 1])) if start > done else start
            while at < size and not self.ends_word(text + at):
                at += 1
            word = self.words.index_of(text + start, at - start)
            if word >= 0:
                if start > done:
                    self.next.run(work, text + done, start - done)
                emit_word(work, self.ids[word], text + start, at - start)
                done = at
        return self.next.run(work, text + done, size - done) if size > done else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def ends_word(self, at: Bytes) -> cython.bint:
        return at[0] & 0xC0 != 0x80 and self.kind(at) in (SPACE, IDEOGRAPH)
