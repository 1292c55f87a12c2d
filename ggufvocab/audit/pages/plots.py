"""The figures behind the plots on the page of `inspect`."""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from ggufvocab.audit.compare.arrays import Table

_LONGEST_BAR = 20
_SCORE_COLUMNS = 320
_SCRIPTS = (
    *("Latin", "Han", "Cyrillic", "Arabic", "Devanagari", "Hangul", "Hiragana", "Katakana", "Greek", "Hebrew", "Thai"),
    *("Bengali", "Tamil", "Telugu", "Kannada", "Malayalam", "Gujarati", "Gurmukhi", "Oriya", "Sinhala", "Georgian"),
    *("Armenian", "Ethiopic", "Khmer", "Lao", "Myanmar", "Tibetan"),
)


class Bar(NamedTuple):
    label: str
    tokens: int
    share: float  # of the longest bar
    characters: int = 0


class ScorePlot(NamedTuple):
    """Each column covers a range of ids, and runs from their highest score to their lowest. All are from 0 to 1."""

    columns: list[tuple[float, float, float]]
    highest: float
    lowest: float
    last_id: int
    clipped: int  # tokens far below the rest, drawn on the floor


def length_bars(texts: list[str | None]) -> list[Bar]:
    """Tokens by length in characters, a leading space not counted."""
    lengths = Counter(min(len(text.removeprefix(" ")) or 1, _LONGEST_BAR) for text in texts if text)
    most = max(lengths.values(), default=1)
    return [
        Bar(f"{length}{'+' if length == _LONGEST_BAR else ''}", lengths[length], lengths[length] / most)
        for length in range(1, max(lengths, default=0) + 1)
    ]


def score_plot(table: Table, ids: list[int]) -> ScorePlot | None:
    chosen = np.array(ids, np.intp)
    chosen = chosen[np.isfinite(table.scores[chosen])]
    scores = table.scores[chosen].astype(np.float64)
    if not len(scores) or scores.min() == scores.max():
        return None
    # Some models give a few pieces a score such as -1e9, which would flatten all the others.
    highest, usual = scores.max(), np.quantile(scores, 0.02)
    lowest = scores[scores >= usual - 2 * (highest - usual)].min() if usual < highest else scores.min()
    depths = np.minimum((highest - scores) / (highest - lowest), 1)
    places = chosen * _SCORE_COLUMNS // len(table.tokens)
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    tops, bottoms = np.minimum.reduceat(depths, starts), np.maximum.reduceat(depths, starts)
    columns = list(zip((places[starts] / _SCORE_COLUMNS).tolist(), tops.tolist(), bottoms.tolist(), strict=True))
    return ScorePlot(columns, float(highest), float(lowest), len(table.tokens) - 1, int((scores < lowest).sum()))


def script_bars(texts: list[str | None]) -> list[Bar]:
    """Tokens by the script of their first letter, with the number of that script's letters that occur in any token."""
    import regex

    pattern = regex.compile("|".join(f"(?P<{script}>\\p{{Script={script}}})" for script in _SCRIPTS))

    @cache
    def script_of(char: str) -> str | None:
        found = pattern.match(char)
        return found.lastgroup if found else "Other scripts" if char.isalpha() else None

    tokens = Counter(
        "Part of a character" if text is None else next(filter(None, map(script_of, text)), "No letters")
        for text in texts
    )
    characters: dict[str | None, int] = defaultdict(int)
    for char in set("".join(filter(None, texts))):
        characters[script_of(char)] += 1
    most = max(tokens.values(), default=1)
    return [Bar(script, count, count / most, characters[script]) for script, count in tokens.most_common()]
