"""Finds llama.cpp's name for a Hugging Face pre-tokenizer from the patterns that it splits by."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.patterns.automaton import TooComplex
from ggufvocab.patterns.chains import chain
from ggufvocab.patterns.equality import split_alike
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.split import AddSpace, ByteLevel, Digits, Punctuation, Split, Splitter
from ggufvocab.recipe.step import Pattern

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
    """Of the names with these patterns, the first that agrees best in the rest."""
    rows = {name: row for name, row in PRETOKENIZERS.items() if row.byte_level}
    equal = _equal_chains(tuple(patterns), {one for row in rows.values() for one in (row.published, row.patterns)})
    names = [name for name, row in rows.items() if equal & {row.published, row.patterns}]

    def mismatches(name: str) -> tuple[bool, ...]:
        row = PRETOKENIZERS[name]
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
    """Compiling every row takes most of a second, so those that are spelt the same, or nearly, are tried first."""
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
