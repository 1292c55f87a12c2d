"""Where tokenizers 1.0 runs a step in another way than 0.23 does. The steps' defaults are those of 0.23."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from ggufvocab.base.spelling import from_letters
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import DecodeByteLevel, Decoder, Pieces
from ggufvocab.recipe.normalize import BertNormalizer, Lowercase, NormalForm, Prepend
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.split import BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation
from ggufvocab.recipe.step import Step

S = TypeVar("S", bound=Step)


def as_tokenizers_1(recipe: Recipe) -> Recipe:
    """Takes a recipe of the `hf` dialect, and returns it as tokenizers 1.0.1 runs it.

    A setting that plainly has no effect keeps its default, so that it does not show as a difference.
    """
    rewritten = [token for token in recipe.specials.tokens if _may_be_rewritten(token, recipe)]
    splitters = tuple(map(_with_newer_unicode, recipe.split))
    if any(not isinstance(step, NormalForm | Lowercase | Prepend) for step in recipe.normalize):
        splitters = tuple(
            replace(step, by_position=True) if isinstance(step, Metaspace) and not step.after_special else step
            for step in splitters
        )
    return replace(
        recipe,
        specials=replace(recipe.specials, searches_anew=_may_overlap(recipe.specials.tokens, rewritten)),
        normalize=tuple(map(_with_newer_unicode, recipe.normalize)),
        split=splitters,
        decode=_decoders(recipe, rewritten),
    )


def _may_be_rewritten(token: Special, recipe: Recipe) -> bool:
    keeps_ascii = all(isinstance(step, NormalForm) for step in recipe.normalize)
    return token.options.normalized and bool(recipe.normalize) and not (keeps_ascii and token.text.isascii())


def _may_overlap(tokens: Sequence[Special], rewritten: Sequence[Special]) -> bool:
    """Whether `MatchSpecials.searches_anew` can make a difference."""
    if any(token.options.single_word for token in tokens):
        return True
    if rewritten and sum(token.options.normalized for token in tokens) > 1:
        return True
    starts_with_space = any(token.text.decode(errors="replace")[:1].isspace() for token in tokens)
    return any(token.options.rstrip for token in tokens) and (starts_with_space or bool(rewritten))


def _decoders(recipe: Recipe, rewritten: Sequence[Special]) -> tuple[Decoder, ...]:
    pieces, *decoders, cleaning = recipe.decode
    assert isinstance(pieces, Pieces)
    by_id = any(token.control for token in rewritten)
    if recipe.find(ByteLevel):  # such a model decodes by itself
        decoders = [DecodeByteLevel()]
        text = b"".join(token.text for token in recipe.specials.tokens).decode(errors="replace")
        by_id = bool(rewritten) or any(from_letters(char.encode()) for char in set(text) if not char.isascii())
    return replace(pieces, by_id=by_id), *decoders, cleaning


def _with_newer_unicode(step: S) -> S:
    """The tables come from several libraries, so their ages differ."""
    if isinstance(step, NormalForm):
        return replace(step, unicode="17.0")
    if isinstance(step, Lowercase | BertNormalizer | Digits):
        return replace(step, unicode="18.0")
    if isinstance(step, BertPreTokenizer) or (isinstance(step, Punctuation) and step.keep in ("isolated", "removed")):
        return replace(step, unicode="16.0")
    return step
