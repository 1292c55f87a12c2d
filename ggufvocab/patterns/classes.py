"""Which characters Oniguruma's named classes hold, and what ignoring case adds to a set."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain

import numpy as np

from ggufvocab.patterns.tree import Chars, Choice, Node, PatternError, Series
from ggufvocab.unicode import WHITESPACE, ranges
from ggufvocab.unicode.ranges import Ranges, complement, of_categories, of_codes, union

POSIX = (
    *("alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph"),
    *("lower", "print", "punct", "space", "upper", "word", "xdigit"),
)


@cache
def named(name: str, version: str) -> Ranges:
    """What `\\p{name}` matches between brackets."""
    match ranges.loose(name):
        case "any":
            return ranges.EVERYTHING
        case "ascii":
            return (0, 0x80)
        case "assigned":
            return complement(of_categories(version, "Cn"))
        case "alnum":
            return union(named("alpha", version), named("digit", version))
        case "blank":
            return union(of_categories(version, "Zs"), of_codes(b"\t"))
        case "digit":
            return of_categories(version, "Nd")
        case "graph":
            return complement(union(of_codes(WHITESPACE), of_categories(version, "Cc", "Cn", "Cs")))
        case "print":
            return union(named("graph", version), of_categories(version, "Zs"))
        case "space":
            return of_codes(WHITESPACE)
        case "word":
            return union(named("alpha", version), of_categories(version, "M", "Nd", "Pc"))
        case "xdigit":
            return of_codes(b"0123456789ABCDEFabcdef")
    if not name.isascii() or (members := ranges.of_property(version, name)) is None:
        raise PatternError(f"the property {name!a} is not supported")
    return members


def posix(name: str, version: str) -> Ranges:
    if name not in POSIX:
        raise PatternError(f"there is no POSIX class {name!a}")
    return of_categories(version, "P", "S") if name == "punct" else named(name, version)


@cache
def bare_word(version: str) -> Ranges:
    """Outside brackets, `\\w` and `\\b` use a table of their own for Latin-1, which has six numbers more."""
    return union(named("word", version), of_codes(map(ord, "²³¹¼½¾")))


@cache
def _by_folding() -> dict[tuple[int, ...], list[int]]:
    """The characters that fold to each text, the text itself included if it is one character."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for code, folded in ranges.case_folding().items():
        groups.setdefault(folded, [*folded] if len(folded) == 1 else []).append(code)
    return groups


def _folded(code: int) -> tuple[int, ...]:
    return ranges.case_folding().get(code, (code,))


def any_case(code: int) -> Chars:
    return Chars(of_codes(_by_folding().get(_folded(code), [code])))


def class_in_any_case(members: Ranges, *, negated: bool) -> Node:
    """A class in brackets also matches the longer texts that its members fold to, such as "ss" for U+00DF."""
    codes = np.fromiter(chain.from_iterable(_by_folding().values()), int)
    foldings = sorted(set(map(_folded, codes[ranges.holds(members, codes)].tolist())), key=len)
    members = union(members, of_codes(code for folded in foldings for code in _by_folding()[folded]))
    if negated:
        return Chars(complement(members))
    longer = [Series(tuple(map(any_case, folded))) for folded in foldings if len(folded) > 1]
    return Choice((Chars(members), *longer)) if longer else Chars(members)


def require_simple_folding(codes: Sequence[int]) -> None:
    """Whether "ss" matches U+00DF, or the reverse, depends on how Oniguruma happens to join the pattern's letters."""
    folded = tuple(chain.from_iterable(map(_folded, codes)))
    parts: Iterable[tuple[int, ...]] = (folded[at : at + size] for size in (2, 3) for at in range(len(folded)))
    if longer := next((part for part in parts if len(part) > 1 and part in _by_folding()), None):
        text = "".join(map(chr, longer))
        raise PatternError(f"ignoring the case of {text!a}, which one character can stand for, is not supported")
