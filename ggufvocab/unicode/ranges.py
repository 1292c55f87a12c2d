"""Sets of code points as ranges, and the sets that Unicode names.

A set is the sorted tuple of the code points at which membership changes: (48, 58) is the ASCII digits.
"""

import re
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ggufvocab.unicode import CATEGORIES, CODE_POINTS, _load, _runs

Ranges = tuple[int, ...]
EVERYTHING: Ranges = (0, CODE_POINTS)
SURROGATES: Ranges = (0xD800, 0xE000)


def spans(members: Ranges) -> list[tuple[int, int]]:
    """Each range's first code point, and the one after its last."""
    return list(zip(members[::2], members[1::2], strict=True))


def union(*sets: Ranges) -> Ranges:
    bounds: list[int] = []
    for start, stop in sorted(span for members in sets for span in spans(members)):
        if bounds and start <= bounds[-1]:
            bounds[-1] = max(bounds[-1], stop)
        else:
            bounds += start, stop
    return tuple(bounds)


def complement(members: Ranges) -> Ranges:
    return tuple(sorted(set(members) ^ set(EVERYTHING)))


def intersection(*sets: Ranges) -> Ranges:
    return complement(union(*map(complement, sets)))


def without(members: Ranges, others: Ranges) -> Ranges:
    return complement(union(complement(members), others))


def of_codes(codes: Iterable[int]) -> Ranges:
    return union(*((code, code + 1) for code in codes))


def of_table(table: NDArray[np.bool_]) -> Ranges:
    return tuple(np.flatnonzero(np.diff(table, prepend=False, append=False)).tolist())


def size(members: Ranges) -> int:
    return sum(members[1::2]) - sum(members[::2])


def holds(members: Ranges, codes: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Whether each of `codes` is in the set."""
    return (np.searchsorted(members, codes, "right") & 1).astype(np.bool_)


@cache
def of_categories(version: str, *prefixes: str) -> Ranges:
    """The code points whose general category starts with one of `prefixes`."""
    values, lengths = _runs(f"categories-{version}")
    wanted = np.array([name.startswith(prefixes) for name in CATEGORIES])[values]
    return tuple(np.append(0, np.cumsum(lengths))[list(of_table(wanted))].tolist())


def loose(name: str) -> str:
    """A property's name without what Unicode ignores in it."""
    return re.sub("[ _-]", "", name).lower()


@cache
def of_property(version: str, name: str) -> Ranges | None:
    """A general category, a script or a binary property, by any of its names.

    Scripts and binary properties are those of 16.0, for the characters that `version` has.
    """
    key = loose(name)
    if any(key in (category.lower(), category[0].lower()) for category in CATEGORIES):
        return of_categories(version, key.capitalize())
    for names, value in _properties().items():
        if key in names.split():
            if isinstance(value, str):
                return of_categories(version, *value.split())
            return tuple(value) if version == "16.0" else without(tuple(value), of_categories(version, "Cn"))
    return None


@cache
def _properties() -> dict[str, str | list[int]]:
    return dict(_load("properties-16.0"))


@cache
def case_folding() -> dict[int, tuple[int, ...]]:
    """The full case folding of Unicode 16.0, for the characters that it changes."""
    return {row[0]: tuple(row[1:]) for row in _load("folding-16.0")}
