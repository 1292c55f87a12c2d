"""Finds llama.cpp's name for a Hugging Face pre-tokenizer from the patterns that it splits by."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ggufvocab.dialects.pretokenizers import PRETOKENIZERS

# The tokenizers library counts all of ASCII's symbols as punctuation.
_PUNCTUATION = r"[\p{P}\$\+<=>\^~\|`]"
_ESCAPE = re.compile(r"\\(?:[rnt]|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})")
# Older builds of llama.cpp know these too, and none of them changes a token's options.
_BEST_KNOWN = ("llama-bpe", "dbrx", "qwen2", "smollm", "gpt-4o", "deepseek-v3", "bloom", "tekken", "bailingmoe")


class Match(NamedTuple):
    name: str
    ignore_merges: bool


def pattern_of(step: Mapping[str, Any]) -> list[str]:
    """The pattern whose matches a step sets apart, if it splits at all. Other steps get one that no name has."""
    kind, behavior = step["type"], step.get("behavior")
    if kind == "ByteLevel":
        return list(PRETOKENIZERS["gpt-2"].published) if step.get("use_regex", True) else []
    if kind == "Digits":
        return [r"\p{N}" if step.get("individual_digits") else r"\p{N}+"]
    if kind == "Punctuation" and behavior in ("Isolated", "Contiguous"):
        return [_PUNCTUATION + ("+" if behavior == "Contiguous" else "")]
    # Removing all but the matches is the same as isolating them, for the patterns used so: they leave no gaps.
    if kind == "Split" and (behavior == "Isolated" or (behavior == "Removed" and step.get("invert"))):
        return [step["pattern"].get("Regex") or re.escape(step["pattern"]["String"])]
    return [f"(?!){kind}"]


def recognise(patterns: Sequence[str], *, ignore_merges: bool, nfc: bool, add_bos: bool, add_sep: bool) -> Match | None:
    """Of the names with these patterns, the first that agrees best in the rest."""
    wanted = _comparable(patterns)
    names = [
        name
        for name, row in PRETOKENIZERS.items()
        if row.byte_level and wanted in (_comparable(row.published), _comparable(row.patterns))
    ]

    def mismatches(name: str) -> tuple[bool, ...]:
        row = PRETOKENIZERS[name]
        return (
            row.ignore_merges != ignore_merges,
            row.nfc != nfc,
            name != ("roberta-bpe" if add_sep else "gpt-2"),
            row.add_bos != add_bos,
            name not in _BEST_KNOWN,
        )

    best = min(names, key=mismatches, default=None)
    return None if best is None else Match(best, PRETOKENIZERS[best].ignore_merges)


def _comparable(patterns: Sequence[str]) -> tuple[str, ...]:
    """A character may be written as itself or escaped."""
    return tuple(_ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), one) for one in patterns)
