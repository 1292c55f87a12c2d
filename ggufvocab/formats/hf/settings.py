"""The GGUF model, pre-tokenizer and keys that come nearest to a recipe. Reading them back shows what they miss."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ggufvocab.base.spelling import MARK
from ggufvocab.formats.hf.rows import prepend_scheme_of
from ggufvocab.patterns.automaton import TooComplex
from ggufvocab.patterns.chains import chain
from ggufvocab.patterns.equality import split_alike
from ggufvocab.recipe import Recipe, normalize, split
from ggufvocab.recipe.model import Bpe, Unigram
from ggufvocab.recipe.simplify import MARK_SPACES
from ggufvocab.recipe.split import AddSpace, ByteLevel, Digits, Punctuation, Split, Splitter
from ggufvocab.recipe.step import Pattern
from ggufvocab.upstream import newest

_SAMPLE = "I'LL say: camelCase's 1234567,  (e\u0301t\xe9)/\n \n\u65e5\u672ca!\n  "  # which most rows split differently
# The tokenizers library counts all of ASCII's symbols as punctuation.
_PUNCTUATION = r"[\p{P}\$\+<=>\^~\|`]"
# Older builds of llama.cpp know these too, and none of them changes a token's options.
_BEST_KNOWN = ("llama-bpe", "dbrx", "qwen2", "smollm", "gpt-4o", "deepseek-v3", "bloom", "tekken", "bailingmoe")


def patterns_of(recipe: Recipe) -> list[str] | None:
    """Patterns whose matches a byte-level recipe sets apart, or None if patterns cannot say how it splits."""
    steps = [step for step in recipe.split if not isinstance(step, AddSpace)]
    if steps[-1:] != [ByteLevel()]:
        return None
    patterns = [_pattern_of(step) for step in steps[:-1]]
    return None if None in patterns else [pattern for pattern in patterns if pattern is not None]


def _pattern_of(step: Splitter) -> str | None:
    if isinstance(step, Digits):
        return r"\p{N}" if step.individual else r"\p{N}+"
    if isinstance(step, Punctuation) and step.keep in ("isolated", "contiguous"):
        return _PUNCTUATION + ("+" if step.keep == "contiguous" else "")
    # Removing all but the matches, for one, is the same as isolating them if the pattern leaves no gaps.
    if isinstance(step, Split) and (step.keep == "isolated" or split_alike([step], [replace(step, keep="isolated")])):
        return step.pattern.text if step.pattern.is_regex else re.escape(step.pattern.text)
    return None


def recognise(patterns: Sequence[str], *, ignore_merges: bool, nfc: bool, add_bos: bool, add_sep: bool) -> str | None:
    """Returns the pre-tokenizer name that has these patterns and best matches the flags, or None if none has them."""
    rows = {name: row for name, row in newest().pretokenizers.items() if row.byte_level}
    equal = _equal_chains(tuple(patterns), {known for row in rows.values() for known in (row.published, row.patterns)})
    names = [name for name, row in rows.items() if equal & {row.published, row.patterns}]

    def mismatches(name: str) -> tuple[bool, ...]:
        row = newest().pretokenizers[name]
        return (
            row.ignore_merges != ignore_merges,
            row.nfc != nfc,
            name != ("roberta-bpe" if add_sep else "gpt-2"),
            row.add_bos != add_bos,
            name not in _BEST_KNOWN,
        )

    return min(names, key=mismatches, default=None)


def same_patterns(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether the two are known to split every text alike, however they are worded."""
    return tuple(first) == tuple(second) or bool(split_alike(_steps(first), _steps(second)))


def _steps(patterns: Sequence[str]) -> list[Split]:
    return [Split(Pattern(pattern)) for pattern in patterns]


def _equal_chains(patterns: tuple[str, ...], chains: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Returns those of `chains` that split every text as `patterns` does."""
    # Compiling every row takes most of a second, so those that are spelt the same, or nearly, are tried first.
    escaped = tuple(pattern.replace("\r", r"\r").replace("\n", r"\n") for pattern in patterns)
    for known in patterns, escaped:
        if known in chains and same_patterns(patterns, known):
            return {known}
    if (cuts := _sample_cuts(patterns)) is None:
        return set()
    return {known for known in chains if _sample_cuts(known) == cuts and same_patterns(patterns, known)}


@lru_cache(maxsize=256)
def _sample_cuts(patterns: tuple[str, ...]) -> list[int] | None:
    try:
        return chain(_steps(patterns)).run(_SAMPLE)
    except TooComplex:
        return None


def model_of(recipe: Recipe) -> str:
    """A value for tokenizer.ggml.model."""
    if not isinstance(recipe.model, Bpe):
        return "t5" if isinstance(recipe.model, Unigram) else "bert"
    if recipe.find(split.ByteLevel) or recipe.find(normalize.ByteLetters):
        return "gpt2"
    return "llama" if _metaspace(recipe) or MARK_SPACES in recipe.normalize else "whitespace"


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """Returns the GGUF settings for a simplified recipe, as `Vocab.replace` takes them."""
    model, (before, after) = model_of(recipe), recipe.post.sides
    settings: dict[str, Any] = {"pre": "whitespace" if model == "whitespace" else "default"}
    settings |= {"add_bos": len(before) == 1, "add_eos": len(after) == 1, "add_sep": len(separator(recipe)) == 1}
    if model != "bert" and recipe.find(normalize.Nfc):
        settings["nfc"] = True
    if model in ("bert", "whitespace"):
        settings |= _casing(recipe, accents=model == "bert")
    elif model == "gpt2":
        if recipe.find(split.AddSpace):
            settings["add_space_prefix"] = True
        patterns, whole_words = patterns_of(recipe), getattr(recipe.model, "whole_words", "no") == "all"
        flags = {name: bool(settings.get(name)) for name in ("nfc", "add_bos", "add_sep")}
        settings["pre"] = None if patterns is None else recognise(patterns, ignore_merges=whole_words, **flags)
    else:
        settings |= _spaces(recipe)
    return settings


def separator(recipe: Recipe) -> list[int]:
    """What goes between the texts of a pair. Llama's template repeats BOS there, which is no separator."""
    (before, after), between = recipe.post.sides, recipe.post.between
    return [] if between == before and not after else between


def _metaspace(recipe: Recipe) -> split.Metaspace | None:
    steps = (step for step in recipe.split if isinstance(step, split.Metaspace))
    return next((step for step in steps if step.replacement == MARK), None)


def _casing(recipe: Recipe, *, accents: bool) -> dict[str, bool]:
    bert = recipe.find(normalize.BertNormalizer)
    settings = {"lowercase": bool(recipe.find(normalize.Lowercase) or (bert and bert.lowercase))}
    if accents:
        settings["strip_accents"] = bool(recipe.find(normalize.StripAccents) or (bert and bert.drop_marks != "none"))
    return settings


def _spaces(recipe: Recipe) -> dict[str, Any]:
    metaspace, charsmap = _metaspace(recipe), recipe.find(normalize.Charsmap)
    collapses = any(getattr(step, "pattern", None) == Pattern(" {2,}") for step in recipe.normalize)
    settings: dict[str, Any] = {
        "add_space_prefix": bool(metaspace and metaspace.prefix) or normalize.Prepend(MARK) in recipe.normalize,
        "remove_extra_whitespaces": collapses
        or bool(recipe.find(normalize.CollapseSpaces) or recipe.find(split.WhitespaceSplit)),
        "charsmap": charsmap and charsmap.blob,
    }
    if metaspace and metaspace.prefix == settings["add_space_prefix"]:
        settings["prepend_scheme"] = prepend_scheme_of(metaspace)
    return settings
