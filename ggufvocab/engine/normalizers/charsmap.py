"""SentencePiece's precompiled normalization rules, read by longest prefix or by grapheme cluster.

SentencePiece and llama.cpp read them by prefix, and Hugging Face by the extended clusters of Unicode's UAX #29. Most
text has no part in any rule, so both stages find the next character that might, and copy all before it at once.
"""

from __future__ import annotations

import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import (
    Bytes,
    byte_pair,
    char_size,
    code_point,
    is_space_mark,
    items_of,
    lowest_bit,
    valid_size,
)
from cython.cimports.ggufvocab.engine.normalizers.charsmap import (
    CONJUNCT_EXTEND,
    CONSONANT,
    CONTROL,
    CR,
    EXTEND,
    HANGUL_L,
    HANGUL_LV,
    HANGUL_LVT,
    HANGUL_T,
    HANGUL_V,
    LF,
    LINKER,
    OTHER,
    PICTOGRAPH,
    PREPEND,
    REGIONAL,
    SPACING_MARK,
    ZWJ,
    Chunk,
)
from cython.cimports.ggufvocab.engine.spans import (
    changes_to,
    chars_in,
    copy_spans,
    fill_spans,
    hand_over,
    realign,
    spans_at,
)
from cython.cimports.ggufvocab.engine.stage import Span, Stage, Workspace, poll_signals, scratch
from cython.cimports.ggufvocab.engine.trie import Trie, descend, longest_key
from cython.cimports.libc.stdint import int32_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, strlen

from ggufvocab import unicode
from ggufvocab.formats import charsmap as charsmap_format
from ggufvocab.formats.charsmap import CharsmapTables, character_roles, parse_charsmap
from ggufvocab.strings import Strings, is_utf8

SPACE = cython.declare(cython.uchar, 0x20)
REPLACEMENT = cython.declare(Bytes, b"\xef\xbf\xbd")
LONGEST_RULE = cython.declare(cython.Py_ssize_t, charsmap_format.LONGEST_RULE)
REPLACED = cython.declare(cython.uchar, charsmap_format.REPLACED)
CONTINUES = cython.declare(cython.uchar, charsmap_format.CONTINUES)
BY_THIRD_BYTE = cython.declare(cython.uchar, charsmap_format.CONTINUES + 1)


@cython.cclass
class CharsmapStage(Stage):
    tables: object
    units: cython.pointer[uint32_t]
    replacements: Bytes
    # What an ASCII byte becomes when another follows it, or 0 where that takes a closer look.
    ascii: cython.uchar[256]
    valid_replacements: cython.bint
    roles: Bytes
    pair_roles: cython.uchar[65536]  # of the character that starts with a `byte_pair`

    def __init__(self, blob: bytes | None) -> None:
        tables = parse_charsmap(blob) if blob else CharsmapTables(np.zeros(256, np.uint32), b"\0")
        roles = character_roles(blob) if blob else np.zeros(1 << 16, np.uint8)
        self.tables = tables, roles
        self.roles = cython.cast(Bytes, items_of(roles))
        pairs = np.zeros((256, 256), np.uint8)
        pairs[:, :0x80], pairs[:, 0xF0:] = roles[:0x80], CONTINUES
        pairs[0x80:0xC0, 0xC0:0xE0] = roles[:0x800].reshape(32, 64).T
        pairs[0x80:0xC0, 0xE0:0xF0] = roles.reshape(16, 64, 64).any(axis=2).T * BY_THIRD_BYTE
        memcpy(self.pair_roles, items_of(pairs), 256 * 256)
        self.units = cython.cast(cython.pointer[uint32_t], items_of(tables.units))
        self.replacements = cython.cast(Bytes, items_of(tables.replacements))
        starts = np.frombuffer(tables.replacements, np.uint8)[tables.units[tables.units >> 31 != 0] & 0x7FFFFFFF]
        self.valid_replacements = is_utf8(tables.replacements) and not (starts & 0xC0 == 0x80).any()
        byte: cython.uchar
        for byte in range(1, 128):
            chunk = self.rule(cython.address(byte), 1, False)
            if not self.starts_ascii_rule(byte):
                self.ascii[byte] = byte if not chunk.taken else chunk.text[0] if chunk.size == 1 else 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def starts_ascii_rule(self, byte: cython.uchar) -> cython.bint:
        at = offset(self.units[0]) ^ byte
        if label(self.units[at]) == byte:
            following: uint32_t
            for following in range(1, 128):
                if label(self.units[at ^ offset(self.units[at]) ^ following]) == following:
                    return True
        return False

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def untouched_size(self, text: Bytes, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """How much of the start of valid text is sure to have no part in any rule."""
        at: cython.Py_ssize_t = 0
        while at < size:
            role = self.pair_roles[byte_pair(text + at)]
            if not role:
                at = self.next_role(text, at, size)
            elif role == BY_THIRD_BYTE and not (role := self.roles[code_point(text + at, 3)]):
                at += 3
            else:
                end: cython.Py_ssize_t = at - (role == CONTINUES)
                while end > 0 and text[end] & 0xC0 == 0x80:
                    end -= 1
                return max(end, 0)
        return size

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def next_role(self, text: Bytes, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """The first place whose pair of bytes has a role, or one at or past `size`. Eight places share a branch."""
        for at in range(start, size, 8):
            roles: uint64_t = 0
            for index in range(8):
                roles |= cython.cast(uint64_t, self.pair_roles[byte_pair(text + at + index)]) << 8 * index
            if roles:
                return at + (lowest_bit(roles) >> 3)
        return size

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def rule(self, text: Bytes, size: cython.Py_ssize_t, shortest: cython.bint) -> Chunk:
        """The longest or the shortest rule that starts `text`. With none, `taken` is 0."""
        found = Chunk(text, 0, 0)
        at = offset(self.units[0])
        for index in range(min(size, LONGEST_RULE)):
            unit = self.units[at ^ text[index]]
            if label(unit) != text[index] or not text[index]:
                break
            at ^= text[index] ^ offset(unit)
            if unit & 0x100:
                found.text, found.taken = self.replacements + (self.units[at] & 0x7FFFFFFF), index + 1
                if shortest:
                    break
        if found.taken:
            found.size = strlen(cython.cast(cython.p_const_char, found.text))
        return found


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def offset(unit: uint32_t) -> uint32_t:
    return unit >> 10 << (unit >> 6 & 8)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def label(unit: uint32_t) -> uint32_t:
    """The top bit is part of it, so that a unit that holds a value matches no byte."""
    return unit & cython.cast(uint32_t, 0x800000FF)


@cython.final
@cython.cclass
class PrefixCharsmap(CharsmapStage):
    """Applies the longest rule at each place, and turns each invalid byte into U+FFFD.

    `shielded` texts pass unchanged. With `squeeze`, a replacement loses its leading spaces after a space, and the text
    loses the spaces at its ends; with `trim_marks` the end loses U+2581 too. With `keep_empty`, the next stage also
    hears of a text of which nothing is left, unless that was all spaces and they were squeezed.
    """

    shielded: Trie
    shield_prefixes: cython.bint
    squeeze: cython.bint
    trim_marks: cython.bint
    keep_empty: cython.bint
    allow_surrogates: cython.bint

    def __init__(
        self,
        blob: bytes | None,
        *,
        shielded: Strings,
        shield_prefixes: bool,
        squeeze: bool,
        allow_surrogates: bool,
        trim_marks: bool = False,
        keep_empty: bool = True,
    ) -> None:
        super().__init__(blob)
        self.shielded = Trie(shielded)
        self.shield_prefixes, self.squeeze, self.allow_surrogates = shield_prefixes, squeeze, allow_surrogates
        self.trim_marks, self.keep_empty = trim_marks, keep_empty
        for first in {text[0] for text in shielded if text}:
            self.ascii[first] = 0
            for second in range(256):
                self.pair_roles[second << 8 | first] = CONTINUES
        if squeeze:
            self.pair_roles[0x2020] = max(self.pair_roles[0x2020], REPLACED)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        out = scratch(work, self, 0, size)
        at: cython.Py_ssize_t = 0
        written: cython.Py_ssize_t = 0
        squeeze: cython.uchar = SPACE if self.squeeze else 0
        unwanted: cython.uchar = squeeze  # a space while spaces are being dropped
        blank: cython.bint = self.squeeze
        was_valid: cython.bint = work.valid
        work.valid = self.valid_replacements
        tracking: cython.bint = work.spans != cython.NULL
        if tracking and squeeze:
            work.origin = spans_at(work, text + self.leading_spaces(work, text, size)).start
        while at < size:
            if was_valid and text[at] != unwanted and text[at] & 0xC0 != 0x80:
                untouched = self.untouched_size(text + at, size - at)
                if untouched > 0:
                    memcpy(out + written, text + at, untouched)
                    if tracking:
                        copy_spans(work, self, written, text + at, untouched)
                    written, at = written + untouched, at + untouched
                    unwanted = squeeze if text[at - 1] == SPACE else 0
                    if at == size:
                        break

            byte = self.ascii[text[at]] if text[at + 1] < 0x80 or at == size - 1 else 0
            if byte:
                out[written] = byte
                if tracking:
                    copy_spans(work, self, written, text + at, 1)
                written, at = written + (byte != unwanted), at + 1
                unwanted = squeeze if byte == SPACE else 0
                continue

            chunk = self.shield(work, text + at, size - at)
            is_prefix: cython.bint = self.shield_prefixes and chunk.taken > 0
            if not chunk.taken:
                chunk = self.rule(text + at, size - at, False)
            if not chunk.taken:
                length = valid_size(text + at, size - at, self.allow_surrogates)
                chunk = Chunk(text + at, length, length) if length else Chunk(REPLACEMENT, 3, 1)
            at += chunk.taken
            blank = blank and chunk.size == 1
            while unwanted and chunk.size and chunk.text[0] == SPACE:
                chunk.text, chunk.size = chunk.text + 1, chunk.size - 1
            if chunk.size:
                poll_signals(work, chunk.size)
                out = scratch(work, self, 0, written + chunk.size + size - at)
                memcpy(out + written, chunk.text, chunk.size)
                if tracking and is_prefix:
                    copy_spans(work, self, written, chunk.text, chunk.size)
                elif tracking:
                    span = Span(spans_at(work, text + at - chunk.taken).start, spans_at(work, text + at - 1).end)
                    fill_spans(work, self, written, chunk.size, span)
                written += chunk.size
                unwanted = squeeze if out[written - 1] == SPACE else 0
        kept = self.trimmed_size(out, written) if squeeze else written
        if kept or (self.keep_empty and not blank):
            hand_over(work, self, out, kept, text + size if kept == written else cython.NULL)
        work.valid = was_valid
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def trimmed_size(self, text: Bytes, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        while size and (text[size - 1] == SPACE or (self.trim_marks and size >= 3 and is_space_mark(text + size - 3))):
            size -= 1 if text[size - 1] == SPACE else 3
        return size

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def leading_spaces(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
        """How many bytes at the start turn into one space after another."""
        at: cython.Py_ssize_t = 0
        while at < size:
            chunk = self.shield(work, text + at, size - at)
            if not chunk.taken:
                chunk = self.rule(text + at, size - at, False)
            if chunk.text[0] != SPACE or (chunk.taken and chunk.size != 1):
                break
            at += chunk.taken or 1
        return at

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def shield(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> Chunk:
        node = descend(self.shielded.nodes, 0, text, 1)
        length: cython.Py_ssize_t = 0
        if node < 0:
            return Chunk(text, 0, 0)
        if self.shield_prefixes:
            while node >= 0:
                length += 1
                node = descend(self.shielded.nodes, node, text + length, 1) if length < size else -1
        else:
            token: int32_t = 0
            length = longest_key(self.shielded.nodes, text, size, cython.address(token))
        checked: cython.Py_ssize_t = 0
        while checked < length and work.valid:  # a prefix can end inside a character
            work.valid = valid_size(text + checked, length - checked, True) > 0
            checked += char_size(text[checked])
        return Chunk(text, length, length)


@cython.final
@cython.cclass
class GraphemeCharsmap(CharsmapStage):
    """Replaces a short cluster whole by the rule for its shortest prefix, and other text a character at a time."""

    classes: object
    class_of: Bytes

    def __init__(self, blob: bytes) -> None:
        super().__init__(blob)
        self.classes = unicode.grapheme_classes()
        self.class_of = cython.cast(Bytes, items_of(self.classes))
        self.ascii[ord("\r")] = 0  # the one ASCII character that clusters with another

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        out = scratch(work, self, 0, size)
        at: cython.Py_ssize_t = 0
        written: cython.Py_ssize_t = 0
        touched: cython.Py_ssize_t = -1
        noted: cython.Py_ssize_t = 0
        while at < size:
            if at > touched:
                end = touched = at + self.untouched_size(text + at, size - at)
                while at < end < size and not surely_starts_cluster(self.class_of, text + end):
                    end -= 1
                memcpy(out + written, text + at, max(end - at, 0))
                written, at = written + end - at, end
                if at == size:
                    break
            if self.ascii[text[at]] and (text[at + 1] < 0x80 or at == size - 1):
                out[written] = self.ascii[text[at]]
                written, at = written + 1, at + 1
                continue

            end = at + cluster_size(self.class_of, text + at, size - at)
            whole: cython.bint = end - at < 6
            while at < end:
                length: cython.Py_ssize_t = min(char_size(text[at]), end - at)
                chunk = self.rule(text + at, end - at if whole else length, True)
                if chunk.taken:
                    taken = end - at if whole else length
                    poll_signals(work, chunk.size)
                    out = scratch(work, self, 0, written + chunk.size + size - at)
                    memcpy(out + written, chunk.text, chunk.size)
                    written += chunk.size
                    if work.spans:
                        added = chars_in(chunk.text, chunk.size) - chars_in(text + at, taken)
                        note_added(changes_to(work, self, noted, written), out, written, added)
                        noted = written
                    at += taken
                else:
                    memcpy(out + written, text + at, 4)
                    written, at = written + length, at + length
                whole = False
        work.valid = work.valid and self.valid_replacements
        if work.spans:
            realign(work, self, text, size, out, written, changes_to(work, self, noted, written))
        return hand_over(work, self, out, written, text + size) if written else 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def note_added(
    changes: cython.pointer[int32_t], out: Bytes, end: cython.Py_ssize_t, added: cython.Py_ssize_t
) -> cython.void:
    """Notes in `changes` that the rule whose output ends at `end` gave `added` more characters than it took.

    Its last characters count as the new ones, and the very last stands for any that were lost. So tokenizers forgets
    what a rule deletes at the start of a text, and all that follows gets too early a span.
    """
    if added < 0 and end:
        changes[end - 1] += added
    while added > 0 and end:
        changes[end - 1], added, end = 1, added - 1, end - 1
        while end and out[end] & 0xC0 == 0x80:
            end -= 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def cluster_size(classes: Bytes, text: Bytes, size: cython.Py_ssize_t) -> cython.Py_ssize_t:
    """The length of the cluster that starts `text`."""
    at: cython.Py_ssize_t = char_size(text[0])
    last: cython.int = classes[code_point(text, at)]
    in_emoji: cython.bint = last == PICTOGRAPH  # a pictograph, then only extenders
    in_conjunct: cython.bint = last == CONSONANT
    linked: cython.bint = False
    half_flag: cython.bint = last == REGIONAL
    joins: cython.bint
    while at < size:
        length = char_size(text[at])
        kind: cython.int = classes[code_point(text + at, length)]
        if CR <= last <= CONTROL or CR <= kind <= CONTROL:
            joins = last == CR and kind == LF
        elif EXTEND <= kind <= SPACING_MARK or last == PREPEND:
            joins = True
        elif kind == CONSONANT:
            joins = linked
        elif kind == PICTOGRAPH:
            joins = in_emoji and last == ZWJ
        elif kind == REGIONAL:
            joins = half_flag
        elif last == HANGUL_L:
            joins = kind in (HANGUL_L, HANGUL_V, HANGUL_LV, HANGUL_LVT)
        elif last in (HANGUL_V, HANGUL_LV):
            joins = kind in (HANGUL_V, HANGUL_T)
        else:
            joins = kind == HANGUL_T and last in (HANGUL_T, HANGUL_LVT)
        if not joins:
            break
        in_emoji = kind == PICTOGRAPH or (in_emoji and last != ZWJ and EXTEND <= kind <= ZWJ)
        in_conjunct = kind == CONSONANT or (in_conjunct and CONJUNCT_EXTEND <= kind <= ZWJ)
        linked = in_conjunct and kind != CONSONANT and (linked or kind == LINKER)
        half_flag = kind == REGIONAL and not half_flag
        last = kind
        at += length
    return min(at, size)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def surely_starts_cluster(classes: Bytes, at: Bytes) -> cython.bint:
    """Whether one starts at `at`, going by the character there and the whole one that must lie before it."""
    if at[0] & 0xC0 == 0x80:
        return False
    length: cython.int = 1
    while at[-length] & 0xC0 == 0x80:
        length += 1
    last, kind = classes[code_point(at - length, length)], classes[code_point(at, char_size(at[0]))]
    return kind in (CR, CONTROL) or (kind == LF and last != CR) or (kind == OTHER and last != PREPEND)
