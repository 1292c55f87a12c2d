"""Finds llama.cpp's name for a Hugging Face pre-tokenizer from the patterns that it splits by."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ggufvocab.formats.pretokenizers import PRETOKENIZERS

_ESCAPE = re.compile(r"\\(?:[rnt]|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})")
# Older builds of llama.cpp know these too, and none of them changes a token's options.
_BEST_KNOWN = ("llama-bpe", "dbrx", "qwen2", "smollm", "gpt-4o", "deepseek-v3", "bloom", "tekken", "bailingmoe")


class Match(NamedTuple):
    name: str
    ignore_merges: bool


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
