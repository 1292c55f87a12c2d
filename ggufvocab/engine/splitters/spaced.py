"""A splitter that drops whitespace. It reads a table of each code point's kind, as `bert_rules.kinds` makes one."""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Work
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, leading_letters
from numpy.typing import NDArray

from ggufvocab.engine.normalizers import bert_rules

IN_WORD = cython.declare(cython.int, bert_rules.IN_WORD)
SPACE = cython.declare(cython.int, bert_rules.SPACE)


@cython.final
@cython.cclass
class SpacedWords(Stage):
    """Spaces end a word, and each punctuation mark or ideograph is a word of its own."""

    table: object
    kinds: Bytes

    def __init__(self, kinds: NDArray[np.uint8]) -> None:
        self.table = kinds
        self.kinds = cython.cast(Bytes, items_of(self.table))

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def kind(self, at: Bytes) -> cython.int:
        return self.kinds[at[0] if at[0] < 0x80 else code_point(at, char_size(at[0]))]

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
