"""Excludes the long runs of characters on which a real program's regex engine fails, though its pattern is right.

llama.cpp has code of its own for the commonest patterns, and runs the others in `std::regex`. GCC's recurses for each
character that a loop takes, so DeepSeek V3's `[\\p{L}\\p{M}]+` overflows a stack of 8 MB on some 26,000 letters. The
engines of tiktoken and tokenizers give up after a fixed amount of backtracking, the first at a million spaces.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from ggufvocab.audit.proof.report import ExcludedTexts
from ggufvocab.audit.proof.words import Words
from ggufvocab.patterns import known
from ggufvocab.patterns.syntax import parse
from ggufvocab.patterns.tree import Chars, Repeat, walk
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.split import Split
from ggufvocab.unicode import ranges
from ggufvocab.unicode.ranges import Ranges

# Both leave room for a match that takes several runs, and the first for a pattern that needs more stack for each step.
LONGEST_IN_STD_REGEX = 2_000
LONGEST_ELSEWHERE = 400_000
_HAND_CODED = (known.GPT2, known.LLAMA3, known.QWEN2, known.QWEN35, known.LINES)


def long_runs(first: Recipe, second: Recipe, *, parse_special: bool) -> Iterator[ExcludedTexts]:
    """Yields the exclusion of runs that are too long for the program that runs either recipe, if there are any."""
    same_steps = (first.normalize, first.split) == (second.normalize, second.split)
    if same_steps and _is_llama_cpp(first) == _is_llama_cpp(second):  # Both fail alike.
        return
    sides = []
    limit = LONGEST_ELSEWHERE
    for recipe in first, second:
        if not (classes := _repeated_classes(recipe)):
            continue
        if _is_llama_cpp(recipe):
            limit = LONGEST_IN_STD_REGEX
        before_patterns = tuple(takewhile(lambda step: not isinstance(step, Split), recipe.split))
        sides.append((Words(recipe, parse_special, split=before_patterns), classes))
    if sides:
        which = f"a run of more than {limit:,} characters of one kind, such as letters or spaces"
        yield ExcludedTexts(which, partial(_has_long_run, sides, limit))


def _is_llama_cpp(recipe: Recipe) -> bool:
    """Whether llama.cpp runs this recipe. No other program looks for the longest special token first."""
    return recipe.specials.order == "longest"


def _repeated_classes(recipe: Recipe) -> set[Ranges]:
    """Returns, for each loop without a bound that a regex engine runs, the characters that it can take."""
    classes = set()
    for step in recipe.split:
        if not isinstance(step, Split) or not step.pattern.is_regex:
            continue
        if _is_llama_cpp(recipe) and step.pattern.text in _HAND_CODED:
            continue
        for loop in walk(parse(step.pattern.text, step.unicode)):
            if isinstance(loop, Repeat) and loop.most is None:
                classes.add(ranges.union(*(node.members for node in walk(loop.body) if isinstance(node, Chars))))
    return classes


def _has_long_run(sides: Sequence[tuple[Words, set[Ranges]]], limit: int, text: str) -> bool:
    """Whether the patterns of either side see more than `limit` characters in a row from one of its classes."""
    for words, classes in sides:
        for word in words(text):
            if len(word) <= limit:
                continue
            codes = np.frombuffer(word.encode("utf-32-le"), "<u4")
            for members in classes:
                breaks = np.flatnonzero(~ranges.holds(members, codes))
                if np.diff(breaks, prepend=-1, append=len(codes)).max() - 1 > limit:
                    return True
    return False
