"""Finds llama.cpp's name for a Hugging Face pre-tokenizer from the patterns that it splits by."""

import re
from collections.abc import Sequence

from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.split import AddSpace, ByteLevel, Digits, Punctuation, Split, Splitter

_ESCAPE = re.compile(r"\\(?:[rnt]|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})")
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
    # Removing all but the matches is the same as isolating them, for the patterns used so: they leave no gaps.
    if isinstance(step, Split) and (step.keep == "isolated" or (step.keep == "removed" and step.invert)):
        return step.pattern.text if step.pattern.is_regex else re.escape(step.pattern.text)
    return None


def recognise(patterns: Sequence[str], *, ignore_merges: bool, nfc: bool, add_bos: bool, add_sep: bool) -> str | None:
    """Of the names with these patterns, the first that agrees best in the rest."""
    rows = {name: row for name, row in PRETOKENIZERS.items() if row.byte_level}
    wanted = _comparable(patterns)
    names = [name for name, row in rows.items() if wanted in (_comparable(row.published), _comparable(row.patterns))]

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
    return _comparable(first) == _comparable(second)


def _comparable(patterns: Sequence[str]) -> tuple[str, ...]:
    """A character may be written as itself or escaped."""
    return tuple(_ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), one) for one in patterns)
