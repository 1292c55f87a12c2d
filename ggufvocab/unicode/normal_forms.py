"""NFD and NFC at a pinned version of Unicode."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode

MAY_CHANGE = 0x100
# Unicode's arithmetic for Hangul syllables.
SYLLABLES = range(0xAC00, 0xAC00 + 11172)
_LEADS, _VOWELS, _TAILS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A7, 0x11C3)


def decompose(code: int, version: str) -> tuple[int, ...]:
    if code not in SYLLABLES:
        return unicode.decompositions(version).get(code, (code,))
    rest, tail = divmod(code - SYLLABLES.start, len(_TAILS))
    lead, vowel = divmod(rest, len(_VOWELS))
    return (_LEADS[lead], _VOWELS[vowel], _TAILS[tail])[: 3 if tail else 2]


def nfd(codes: Iterable[int], version: str) -> list[int]:
    classes = unicode.combining_classes(version)
    parts = (part for code in codes for part in decompose(code, version))
    runs = groupby(parts, classes.__contains__)
    return [code for are_marks, run in runs for code in (sorted(run, key=classes.__getitem__) if are_marks else run)]


@cache
def quick_check(version: str) -> NDArray[np.uint16]:
    """Each code point's combining class, plus MAY_CHANGE if NFC can replace it or join it to the one before."""
    classes, pairs = unicode.combining_classes(version), unicode.compositions(version)
    table = np.zeros(unicode.CODE_POINTS, np.uint16)
    table[list(classes)] = list(classes.values())
    joining = {*(second for _, second in pairs), *_VOWELS, *_TAILS[1:]}
    composites = set(pairs.values())
    changing = [
        code for code, parts in unicode.decompositions(version).items() if code not in composites or parts[0] in joining
    ]
    table[[*joining, *changing]] |= MAY_CHANGE
    return table


def nfc(text: str, version: str) -> str:
    classes, pairs = unicode.combining_classes(version), unicode.compositions(version)
    result: list[int] = []
    starter = last_class = -1
    for code in nfd(map(ord, text), version):
        own_class = classes.get(code, 0)
        if starter >= 0 and (last_class == 0 or last_class < own_class):
            composite = pairs.get((result[starter], code)) or _syllable(result[starter], code)
            if composite:
                result[starter] = composite
                continue
        starter, last_class = starter if own_class else len(result), own_class
        result.append(code)
    return "".join(map(chr, result))


def _syllable(first: int, second: int) -> int | None:
    if first in _LEADS and second in _VOWELS:
        return SYLLABLES[(_LEADS.index(first) * len(_VOWELS) + _VOWELS.index(second)) * len(_TAILS)]
    if first in SYLLABLES[:: len(_TAILS)] and second in _TAILS[1:]:
        return first + _TAILS.index(second)
    return None
