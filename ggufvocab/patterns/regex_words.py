"""Splits text by any list of patterns, on the `regex` package held to a pinned version of Unicode."""

from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import regex

from ggufvocab import unicode
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.patterns.known import HAN

# For each category, a character that has had it since Unicode 3 and that no pattern names.
_STAND_INS = dict(
    zip(
        (
            "Cn",
            "Cf",
            "Ll",
            "Lm",
            "Lo",
            "Lt",
            "Lu",
            "Mc",
            "Me",
            "Mn",
            "Nd",
            "Nl",
            "No",
            "Pd",
            "Po",
            "Sc",
            "Sk",
            "Sm",
            "So",
        ),
        "\uffff\u200e\u0250\u02b0\u01bb\u01c5\u0181\u0903\u20dd\u0300\u0660\u2160\u2153\u2010\u00bf\u00a2\u00a8\u00ac\u00a6",
        strict=True,
    )
) | {"Ps": "\u2045", "Pe": "\u2046"}
SECONDS_ALLOWED = 10.0  # for one pattern on a short text, and as much again for each 500,000 characters
_UNASSIGNED_HAN = "\ufaff"
_WORD = r"[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\xb2\xb3\xb9\xbc-\xbe]"
_WORD_BOUNDARY = f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))"


@cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    """As Oniguruma reads it, which is the engine that tokenizer.json's patterns are written for."""
    pattern = regex.sub(r"\\.", lambda escape: _WORD_BOUNDARY if escape[0] == r"\b" else escape[0], pattern)
    return regex.compile(pattern, regex.MULTILINE)


def pattern_problem(pattern: str) -> str | None:
    try:
        _compiled(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        return str(error)
    return None


def spans(pattern: str, version: str, text: str) -> Iterator[tuple[int, int]]:
    """The matches as tokenizers finds them: it passes over an empty one where the match before it ended."""
    compiled, at, last_end = _compiled(pattern), 0, -1
    pinned = text if text.isascii() or not regex.search(r"\\[pPdwb]", pattern) else text.translate(_stand_ins(version))
    while text and at <= len(text) and (match := compiled.search(pinned, at, timeout=SECONDS_ALLOWED)):
        if match.end() == last_end:
            at += 1
        else:
            at = last_end = match.end()
            yield match.span()


def substitute(pattern: tuple[str, bool], content: str, text: str) -> str:
    """What tokenizers' `Replace` makes of `text`. `pattern` is a recipe's `Pattern`."""
    wanted, is_regex = pattern
    if not is_regex:
        return text and text.replace(wanted, content)
    bounds = [0, *(bound for span in spans(wanted, "16.0", text) for bound in span), len(text)]
    return content.join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))


class RegexWords:
    def __init__(self, patterns: tuple[str, ...], version: str) -> None:
        # A pattern with no Unicode class sees the text as it is, so that its literal ranges hold.
        self.passes = [(_compiled(one), bool(regex.search(r"\\[pPdwb]", one))) for one in patterns]
        self.version = version

    def __call__(self, data: bytes) -> Iterator[bytes]:
        text = data.decode("utf-8", "surrogatepass")
        pinned = text if text.isascii() else text.translate(_stand_ins(self.version))
        bounds = [0, len(text)]
        for pattern, uses_classes in self.passes:
            bounds = _subdivide(pattern, pinned if uses_classes else text, bounds)
        return (text[start:end].encode("utf-8", "surrogatepass") for start, end in pairwise(bounds))


def _subdivide(pattern: regex.Pattern[str], text: str, bounds: list[int]) -> list[int]:
    cuts = [0]
    for start, end in pairwise(bounds):
        try:
            # A file can bring a pattern of its own, and a bad one would never finish.
            spans = [
                match.span()
                for match in pattern.finditer(text[start:end], timeout=SECONDS_ALLOWED * (1 + (end - start) / 500_000))
            ]
        except TimeoutError:
            raise InputError(
                f"The split pattern {quoted(pattern.pattern)} takes too long on {quoted(text[start:end])}.\n"
                "Encode shorter texts, or use the llama.cpp dialect."
            ) from None
        for first, last in spans:
            if start + first > cuts[-1]:
                cuts.append(start + first)
            if last > first:
                cuts.append(start + last)
        if end > cuts[-1]:
            cuts.append(end)
    return cuts


@cache
def _stand_ins(version: str) -> dict[int, str]:
    """For each character whose category the installed `regex` has otherwise, one with the pinned category."""
    categories = unicode.categories(version)
    table: dict[int, str] = {}
    for name, stand_in in _STAND_INS.items():
        members = (
            np.flatnonzero(categories == unicode.CATEGORIES.index(name)).astype("<u4").tobytes().decode("utf-32-le")
        )
        changed = "".join(regex.findall(rf"\P{{{name}}}+", members))
        table |= dict.fromkeys(map(ord, changed), stand_in)
        if name == "Cn":
            table |= dict.fromkeys(map(ord, regex.findall(HAN, changed)), _UNASSIGNED_HAN)
    return table
