"""The tables of the normalizers that look at one character at a time. They are cached and shared."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.strings import Strings

# What is done with a character. From DROP on, an action is the index of a replacement.
KEEP, ASK, PAD, DROP, TO_SPACE = range(5)


class CharacterMap(NamedTuple):
    actions: NDArray[np.uint16]  # by code point
    replacements: Strings


def character_map(actions: NDArray[np.uint16], replaced: Mapping[int, bytes]) -> CharacterMap:
    """Enters the replacements in `actions`."""
    actions[list(replaced)] = np.arange(len(replaced)) + TO_SPACE + 1
    return CharacterMap(actions, Strings.of([b"", b"", b"", b"", b" ", *replaced.values()]))


@cache
def lowercase(version: str, *, keep_dot: bool) -> CharacterMap:
    """With `keep_dot`, U+0130 becomes "i" and U+0307."""
    replaced = {code: chr(lower).encode() for code, lower in unicode.lowercase(version).items()}
    dotted = {0x130: "i\u0307".encode()} if keep_dot else {}
    return character_map(np.zeros(unicode.CODE_POINTS, np.uint16), replaced | dotted)


@cache
def without_marks() -> CharacterMap:
    return character_map(unicode.marks() * np.uint16(DROP), {})


@cache
def nmt() -> CharacterMap:
    actions = np.zeros(unicode.CODE_POINTS, np.uint16)
    actions[[*range(0x01, 0x20), 0x7F, 0x8F, 0x9F]] = DROP
    actions[[*b"\t\n\f\r", 0x1680, *range(0x200B, 0x2010), 0x2028, 0x2029, 0x2581, 0xFEFF, 0xFFFD]] = TO_SPACE
    return character_map(actions, {})
