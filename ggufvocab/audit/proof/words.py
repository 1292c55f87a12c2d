"""Runs the steps before a recipe's model: on a text, for exclusions that are about its words, or on all of Unicode."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.engine.build import observer, text_stages
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import WordLevel
from ggufvocab.strings import Strings
from ggufvocab.unicode import CODE_POINTS, ranges

SEPARATOR = "\N{SNOWMAN}"  # No version of BERT's normalizer changes it, or makes it of another character.
_NO_MODEL = WordLevel(Strings.of([]), np.zeros(0, bool))


class Words:
    """A function from a text to the words that a recipe makes of it. It can be pickled, and threads can share it.

    `stages` replace those of the recipe: with `split=()`, it gives the normalized text between the special tokens.
    """

    def __init__(self, recipe: Recipe, parse_special: bool, **stages: Any) -> None:
        self._recipe = replace(recipe, model=_NO_MODEL, decode=(), **stages)
        self._parse_special = parse_special
        self._observe: Callable[[str, bool], list[int | bytes]] | None = None
        self._lock = Lock()

    def __call__(self, text: str) -> list[str]:
        with self._lock:
            if self._observe is None:
                specials, normalizers, splitters, *_ = text_stages(self._recipe, fuse=False)
                self._observe = observer([*specials, *normalizers, *splitters])
            parts = self._observe(text, self._parse_special)
        return [part.decode(errors="replace") for part in parts if isinstance(part, bytes) and part]

    def __reduce__(self) -> tuple[Any, ...]:
        return Words, (self._recipe, self._parse_special)


def every_character(at_once: int) -> Iterator[tuple[NDArray[np.intp], str]]:
    """Yields Unicode in blocks of `at_once` code points: those of a block, and a text with `SEPARATOR` after each."""
    for start in range(0, CODE_POINTS, at_once):
        codes = np.arange(start, start + at_once)
        codes = codes[(codes != ord(SEPARATOR)) & ~ranges.holds(ranges.SURROGATES, codes)]
        pairs = np.column_stack([codes, np.full_like(codes, ord(SEPARATOR))])
        yield codes, pairs.astype("<u4").tobytes().decode("utf-32-le")
