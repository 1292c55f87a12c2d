"""Where tokenizers 1.0 runs a step in another way than 0.23 does. The steps' defaults are those of 0.23."""

from dataclasses import replace
from typing import TypeVar

from ggufvocab.recipe import Recipe
from ggufvocab.recipe.normalize import BertNormalizer, Lowercase, NormalForm
from ggufvocab.recipe.split import BertPreTokenizer, Digits, Punctuation
from ggufvocab.recipe.step import Step

S = TypeVar("S", bound=Step)


def as_tokenizers_1(recipe: Recipe) -> Recipe:
    """Takes a recipe of the `hf` dialect, and returns it as tokenizers 1.0.1 runs it."""
    return replace(
        recipe,
        normalize=tuple(map(_with_newer_unicode, recipe.normalize)),
        split=tuple(map(_with_newer_unicode, recipe.split)),
    )


def _with_newer_unicode(step: S) -> S:
    """The tables come from several libraries, so their ages differ."""
    if isinstance(step, NormalForm):
        return replace(step, unicode="17.0")
    if isinstance(step, Lowercase | BertNormalizer | Digits):
        return replace(step, unicode="18.0")
    if isinstance(step, BertPreTokenizer) or (isinstance(step, Punctuation) and step.keep in ("isolated", "removed")):
        return replace(step, unicode="16.0")
    return step
