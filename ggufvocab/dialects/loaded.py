"""What a dialect makes of a vocabulary: the recipe to run, and a report of what it found on the way."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.recipe import Recipe, decode, normalize, split
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import Strings
from ggufvocab.vocab import Vocab

Algorithm = Literal["ugm", "spm", "bpe", "wpm", "rwkv", "plamo2", "plamo3", "hybriddna", "test", "none"]
# "pre" is a default of the pre-tokenizer, "type" a token's type, "spelling" its text, "name" the model's name.
Origin = Literal["file", "default", "pre", "type", "spelling", "name"]
RefusalKind = Literal[
    "no-tokenizer",
    "unknown-model",
    "unknown-pre",
    "wrong-type",
    "short-array",
    "missing-merges",
    "duplicate-token",
    "bad-charsmap",
    "bad-scores",
    "bad-prepend-scheme",
    "bad-byte-tokens",
    "bad-huggingface-json",
    "name-needs-tokens",
]
_ALGORITHMS = {"ugm": "Unigram", "spm": "SentencePiece BPE", "bpe": "BPE", "wpm": "WordPiece"}


class Refusal(NamedTuple):
    """A reason why the dialect's reference cannot load the vocabulary."""

    kind: RefusalKind
    cause: str  # a clause that can follow "cannot be run: "
    step: str  # a sentence
    ids: tuple[int, ...] = ()
    key: str | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Loaded:
    dialect: str
    recipe: Recipe  # with any refusal, a best effort for `inspect` and `check`
    algorithm: Algorithm
    # Of one length, in GGUF's spelling, and as the reference holds them once it has loaded.
    tokens: Strings
    types: NDArray[np.int32]
    special_ids: Mapping[str, int]  # by role; always in range
    # Keyed by role, or by "add_bos", "add_eos", "add_space_prefix", "lowercase", "clean_spaces", "pre", "strip".
    origins: Mapping[str, Origin]
    refusals: tuple[Refusal, ...]
    warnings: tuple[str, ...]
    stop_ids: tuple[int, ...] = ()
    add_bos: bool = False
    add_eos: bool = False
    # The roles added before a text and after it.
    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    # What None means in `encode` and `decode`.
    add_special: bool = True
    parse_special: bool = True
    skip_special: bool = False

    def all_special_ids(self, vocab: Vocab) -> dict[str, int]:
        """`special_ids`, with any further roles that the file names."""
        ids = {role: token for role, token in vocab.special_ids.items() if 0 <= token < len(self.tokens)}
        ids |= self.special_ids
        if self.algorithm == "wpm" and "bos" in ids:  # GGUF stores [CLS] as BOS
            ids.setdefault("cls", ids["bos"])
        return ids

    @property
    def missing_role(self) -> str | None:
        return next(iter(self.recipe.post.missing), None)

    @property
    def algorithm_name(self) -> str:
        return ("byte-level " if self.byte_level else "") + _ALGORITHMS.get(self.algorithm, self.algorithm)

    @property
    def specials(self) -> tuple[Special, ...]:
        return self.recipe.specials.tokens

    @property
    def byte_level(self) -> bool:
        return bool(self.recipe.find(split.ByteLevel))

    @property
    def escape_spaces(self) -> bool:
        return bool((step := self.recipe.find(split.Metaspace)) and step.marks_spaces)

    @property
    def space_prefix(self) -> bool:
        return bool((step := self.recipe.find(split.Metaspace)) and step.prefix)

    @property
    def lowercase(self) -> bool:
        return bool((step := self.recipe.find(normalize.BertNormalizer)) and step.lowercase)

    @property
    def clean_spaces(self) -> bool:
        return bool((step := self.recipe.find(decode.CleanSpaces)) and step.on)
