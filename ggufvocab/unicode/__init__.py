"""Unicode properties at the versions that each reference was built with, whatever Python's own version is.

| Table | llama.cpp | tokenizers |
|---|---|---|
| categories | 15.1 | 16.0 in patterns, 8.0 in BERT's normalizer and pre-tokenizer |
| lowercase | 15.1 | 17.0 |
| normalization | 15.1 for NFD, 16.0 for NFC | 9.0 |
| marks, writing systems | | 9.0 |
| numbers, graphemes | | 17.0 |

scripts/make_unicode.py writes the data. Results are cached and shared, so callers must not change them.
"""

import json
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TABLES = Path(__file__).parent / "ucd"
CODE_POINTS = 0x110000
CATEGORIES = (
    *("Cn", "Cc", "Cf", "Co", "Cs"),
    *("Ll", "Lm", "Lo", "Lt", "Lu"),
    *("Mc", "Me", "Mn"),
    *("Nd", "Nl", "No"),
    *("Pc", "Pd", "Pe", "Pf", "Pi", "Po", "Ps"),
    *("Sc", "Sk", "Sm", "So"),
    *("Zl", "Zp", "Zs"),
)
# The White_Space property, unchanged since Unicode 6.3.
WHITESPACE = (*range(9, 14), 0x20, 0x85, 0xA0, 0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000)


class Grapheme(IntEnum):
    """Grapheme_Cluster_Break, refined by Indic_Conjunct_Break and Extended_Pictographic."""

    OTHER = 0
    CR = 1
    LF = 2
    CONTROL = 3
    EXTEND = 4
    CONJUNCT_EXTEND = 5
    LINKER = 6
    ZWJ = 7
    SPACING_MARK = 8
    PREPEND = 9
    REGIONAL_INDICATOR = 10
    L = 11
    V = 12
    T = 13
    LV = 14
    LVT = 15
    PICTOGRAPHIC = 16
    CONSONANT = 17


@cache
def categories(version: str) -> NDArray[np.uint8]:
    """Each code point's general category, as an index into CATEGORIES."""
    return _expand(*_runs(f"categories-{version}"))


@cache
def in_categories(version: str, *prefixes: str) -> NDArray[np.bool_]:
    """Whether each code point's category starts with one of the prefixes: `in_categories("15.1", "L", "Mn")`."""
    values, lengths = _runs(f"categories-{version}")
    return _expand(np.array([name.startswith(prefixes) for name in CATEGORIES])[values], lengths)


@cache
def lowercase(version: str) -> dict[int, int]:
    """The simple mappings. The only full one that holds in any context is U+0130 to "i" and U+0307."""
    return dict(_load(f"lowercase-{version}"))


@cache
def decompositions(version: str) -> dict[int, tuple[int, ...]]:
    """Full canonical decompositions, without the Hangul syllables."""
    return {row[0]: tuple(row[1:]) for row in _load(f"decompositions-{version}")}


@cache
def compatibility_decompositions(version: str) -> dict[int, tuple[int, ...]]:
    """Full compatibility decompositions, without the Hangul syllables."""
    return decompositions(version) | {row[0]: tuple(row[1:]) for row in _load(f"compatibility-{version}")}


@cache
def combining_classes(version: str) -> dict[int, int]:
    """The canonical combining classes other than 0."""
    return dict(_load(f"combining-{version}"))


@cache
def compositions(version: str) -> dict[tuple[int, int], int]:
    """The primary composites, without the Hangul syllables."""
    return {(first, second): code for code, first, second in _load(f"compositions-{version}")}


@cache
def grapheme_classes() -> NDArray[np.uint8]:
    """Each code point's `Grapheme` in Unicode 17.0."""
    return _expand(*_runs("graphemes-17.0"))


@cache
def word_characters() -> NDArray[np.bool_]:
    """What `\\w` matches in Rust's regex crate, at Unicode 16.0."""
    return _members("word-16.0")


@cache
def marks() -> NDArray[np.bool_]:
    """The category M in Unicode 9.0."""
    return _members("marks-9.0")


@cache
def numbers() -> NDArray[np.bool_]:
    """The category N in Unicode 17.0."""
    return _members("numbers-17.0")


@cache
def whitespace() -> NDArray[np.bool_]:
    table = np.zeros(CODE_POINTS, np.bool_)
    table[list(WHITESPACE)] = True
    return table


@cache
def writing_systems() -> NDArray[np.uint8]:
    """A number for each script of Unicode 9.0, with kana counted as Han. The space and unassigned code points get 0."""
    return _expand(*_runs("writing-systems-9.0"))


def _members(name: str) -> NDArray[np.bool_]:
    values, lengths = _runs(name)
    return _expand(values.astype(np.bool_), lengths)


def _load(name: str) -> Any:
    return json.loads((TABLES / f"{name}.json").read_bytes())


@cache
def _runs(name: str) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    pairs = np.array(_load(name), np.intp)
    return pairs[::2].astype(np.uint8), pairs[1::2]


def _expand(values: NDArray[Any], lengths: NDArray[np.intp]) -> NDArray[Any]:
    table = np.repeat(values, lengths)
    table.flags.writeable = False
    return table
