"""Extended grapheme clusters, by the rules of Unicode's UAX #29."""

from __future__ import annotations

import cython
from cython.cimports.ggufvocab.engine.normalizers.graphemes import (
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
)
from cython.cimports.ggufvocab.native import Bytes, char_size, code_point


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
