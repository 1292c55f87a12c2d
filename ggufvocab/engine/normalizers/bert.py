"""The stages before WordPiece, run on the tables of `bert_rules`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import cython
import numpy as np
from cython.cimports.ggufvocab.engine.stage import WORDS_AT_ONCE, Stage, Work, emit, scratch
from cython.cimports.ggufvocab.lookup import Lookup
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point, items_of, leading_letters
from cython.cimports.libc.stdint import int32_t, int64_t, uint16_t
from cython.cimports.libc.string import memcpy

from ggufvocab.engine.normalizers import bert_rules, maps
from ggufvocab.strings import Strings

KEEP = cython.declare(cython.int, maps.KEEP)
ASK_RULES = cython.declare(cython.int, maps.ASK)
PAD = cython.declare(cython.int, maps.PAD)
IN_WORD = cython.declare(cython.int, bert_rules.IN_WORD)
SPACE = cython.declare(cython.int, bert_rules.SPACE)
IDEOGRAPH = cython.declare(cython.int, bert_rules.IDEOGRAPH)


@cython.final
@cython.cclass
class BertNormalizer(Stage):
    rules: object
    tables: object
    actions: cython.pointer[uint16_t]
    replacements: Bytes
    offsets: cython.pointer[int64_t]
    ascii: cython.uchar[128]  # 0 for a byte that is dropped

    def __init__(self, rules: bert_rules.BertRules) -> None:
        actions, replacements = bert_rules.actions(rules)
        self.rules, self.tables = rules, (actions, replacements)
        self.actions = cython.cast(cython.pointer[uint16_t], items_of(actions))
        self.replacements = cython.cast(Bytes, items_of(replacements.data))
        self.offsets = cython.cast(cython.pointer[int64_t], items_of(replacements.offsets))
        for byte in range(128):
            self.ascii[byte] = ord(rules.apply(bytes([byte])) or b"\0")

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        out = scratch(work, self, 0, size)
        at: cython.Py_ssize_t = 0
        written: cython.Py_ssize_t = 0
        while at < size:
            if text[at] < 0x80:
                byte = self.ascii[text[at]]
                out[written] = byte
                written, at = written + (byte != 0), at + 1
                continue
            length: cython.Py_ssize_t = min(char_size(text[at]), size - at)
            action = self.actions[code_point(text + at, length)]
            at += length
            if action == KEEP:
                memcpy(out + written, text + at - length, 4)
            elif action == ASK_RULES:
                return self.ask_rules(work, text, size)
            elif action == PAD:
                out = scratch(work, self, 0, written + 6 + size - at)
                memcpy(out + written + 1, text + at - length, 4)
                out[written] = out[written + 1 + length] = 0x20
                length += 2
            else:
                length = self.offsets[action + 1] - self.offsets[action]
                out = scratch(work, self, 0, written + length + size - at)
                for index in range(length):
                    out[written + index] = self.replacements[self.offsets[action] + index]
            written += length
        return self.next.run(work, out, written) if written else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def ask_rules(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        with cython.gil:
            self.pass_on(work, self.rules.apply(text[:size]))  # type: ignore[attr-defined]
        return 0


@cython.cclass
class ByKind(Stage):
    table: object
    kinds: Bytes

    def __init__(self, version: str) -> None:
        self.table = bert_rules.kinds(version)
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
class BertWords(ByKind):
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

    def __init__(self, version: str, words: Mapping[bytes, int], trigger_bytes: Iterable[int]) -> None:
        super().__init__(version)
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
                emit(work, self.ids[word])
                done = at
        return self.next.run(work, text + done, size - done) if size > done else 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def ends_word(self, at: Bytes) -> cython.bint:
        return at[0] & 0xC0 != 0x80 and self.kind(at) in (SPACE, IDEOGRAPH)
