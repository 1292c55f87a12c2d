"""The tables of the four normal forms at a pinned version of Unicode, and NFD in plain Python."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode

# The fields of an entry in `FormTables`.
CLASS = 0xFF  # the combining class
MAY_CHANGE = 0x100  # the form can replace the character, or join it to the one before
JOINS = 0x200  # it is the second of a pair that composes
PARTS_SHIFT = 10  # the rest is where its decomposition stands in `parts`
# Unicode's arithmetic for Hangul syllables.
SYLLABLES = range(0xAC00, 0xAC00 + 11172)
_LEADS, _VOWELS, _TAILS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A7, 0x11C3)


def decompose(code: int, version: str) -> tuple[int, ...]:
    """The full canonical decomposition of one code point, which is itself if it has none."""
    if code not in SYLLABLES:
        return unicode.decompositions(version).get(code, (code,))
    rest, tail = divmod(code - SYLLABLES.start, len(_TAILS))
    lead, vowel = divmod(rest, len(_VOWELS))
    if tail:
        return _LEADS[lead], _VOWELS[vowel], _TAILS[tail]
    return _LEADS[lead], _VOWELS[vowel]


def nfd(codes: Iterable[int], version: str) -> list[int]:
    """Decomposes the code points, and puts each run of combining marks in canonical order."""
    classes = unicode.combining_classes(version)
    parts = (part for code in codes for part in decompose(code, version))
    runs = groupby(parts, classes.__contains__)
    return [code for are_marks, run in runs for code in (sorted(run, key=classes.__getitem__) if are_marks else run)]


class FormTables(NamedTuple):
    entries: NDArray[np.uint32]  # by code point
    parts: NDArray[np.uint32]  # each decomposition after its length. The first is empty, and stands for none.
    pairs: NDArray[np.uint64]  # sorted; 21 bits each for two characters and their composite


@cache
def form_tables(version: str, *, compose: bool, compatibility: bool) -> FormTables:
    """The tables from which the engine makes one of the four normal forms."""
    classes, pairs = unicode.combining_classes(version), unicode.compositions(version)
    canonical = unicode.decompositions(version)
    decompositions = unicode.compatibility_decompositions(version) if compatibility else canonical
    entries = np.zeros(unicode.CODE_POINTS, np.uint32)
    entries[list(classes)] = list(classes.values())
    parts, starts = [0], []
    for found in decompositions.values():
        starts.append(len(parts) << PARTS_SHIFT)
        parts += len(found), *found
    entries[list(decompositions)] |= np.array(starts, np.uint32)
    if compose:
        joining = {*(second for _, second in pairs), *_VOWELS, *_TAILS[1:]}
        entries[list(joining)] |= JOINS | MAY_CHANGE
        stable = {code for code in pairs.values() if decompositions[code] == canonical[code]}
        changing = [code for code, found in decompositions.items() if code not in stable or found[0] in joining]
    else:
        changing = [*decompositions, *SYLLABLES]
    entries[changing] |= MAY_CHANGE
    packed = sorted(first << 42 | second << 21 | code for (first, second), code in pairs.items())
    return FormTables(entries, np.array(parts, np.uint32), np.array(packed, np.uint64))
