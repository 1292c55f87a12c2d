"""`Recipe`: everything that decides how a vocabulary runs, as plain values.

Each way in which two dialects differ is one setting, so that `verify` can find a cause by swapping one at a time.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.recipe.specials import Special as Special
from ggufvocab.strings import Strings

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


class Refusal(NamedTuple):
    """A reason why the dialect's reference cannot load the vocabulary."""

    kind: RefusalKind
    cause: str  # a clause that can follow "cannot be run: "
    step: str  # a sentence
    ids: tuple[int, ...] = ()
    key: str | None = None


def _setting(default: Any, topic: str) -> Any:
    """`topic` says what the setting governs, in words that can follow "they differ in"."""
    return field(default_factory=lambda: default, metadata={"topic": topic})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recipe:
    dialect: str
    algorithm: Algorithm
    # Tokens, types and scores are of one length, and hold what the reference holds once it has loaded.
    tokens: Strings
    types: NDArray[np.int32]
    special_ids: Mapping[str, int] = field(default_factory=dict)  # by role; always in range
    stop_ids: tuple[int, ...] = ()
    add_bos: bool = False
    add_eos: bool = False
    # Keyed by role, or by "add_bos", "add_eos", "add_space_prefix", "lowercase", "clean_spaces", "pre", "strip".
    origins: Mapping[str, Origin] = field(default_factory=dict)
    refusals: tuple[Refusal, ...] = ()  # with any, the rest is a best effort for `inspect` and `check`
    warnings: tuple[str, ...] = ()

    # What None means in `encode` and `decode`.
    add_special: bool = True
    parse_special: bool = True
    skip_special: bool = False

    # Special tokens
    invalid_utf8: Literal["replace", "allow-surrogates", "keep"] = _setting("replace", "how invalid UTF-8 is read")
    specials: tuple[Special, ...] = _setting((), "how special tokens are cut out of the text")
    longest_special_first: bool = _setting(False, "which of two overlapping special tokens wins")

    # Normalize
    rewrites: tuple[str, ...] = _setting((), "Unicode normalization before splitting")
    charsmap: bytes | None = _setting(None, "whether the charsmap is applied")
    charsmap_by_grapheme: bool = _setting(False, "whether the charsmap reads grapheme clusters or longest prefixes")
    shielded: tuple[int, ...] = _setting((), "which tokens are shielded from the charsmap")
    shield_prefixes: bool = _setting(False, "whether a mere prefix of a user-defined token escapes the charsmap")
    escape_spaces: bool = False
    collapse_spaces: bool = _setting(False, "whether runs of spaces are collapsed")
    collapse_by_piece: bool = _setting(False, "how a trailing U+2581 and spaces inside a piece are collapsed")
    any_whitespace: bool = _setting(False, "whether all Unicode whitespace ends a word, or the space alone")
    space_prefix: bool = _setting(False, "whether a space is put before the text")
    prefix_after_special: bool = _setting(True, "whether a space is put after a special token")
    prefix_before_space: bool = _setting(True, "whether text that starts with a space gets another")
    prefix_blank: bool = _setting(True, "whether text that is all spaces gets another")
    space_as_suffix: bool = _setting(False, "whether the added space goes after the text")
    lowercase: bool = _setting(False, "whether text is lower-cased")
    decompose: Literal["no", "first", "full"] = _setting("no", "how much of a decomposed character is kept")
    drop_marks: Literal["none", "nonspacing", "all"] = _setting("none", "which combining marks are dropped")
    drop_control_spaces: bool = _setting(False, "whether U+000B, U+000C and U+0085 are deleted or end a word")

    # Pre-tokenize
    unicode: str = _setting("15.1", "the version of Unicode")
    patterns: tuple[str, ...] = _setting((), "the pattern that splits text into words")
    byte_level: bool = False
    byte_level_prefix: bool = _setting(False, "whether a space is put before byte-level text")
    spaced_words: bool = False  # whitespace is dropped, and ends a word
    dna_auto_tags: bool = False

    # Model
    scores: NDArray[np.float32] = _setting(np.zeros(0, np.float32), "the score given to user-defined and added tokens")
    pieces: NDArray[np.bool_] = _setting(np.zeros(0, bool), "which types of token the algorithm may produce")
    frozen: tuple[int, ...] = _setting((), "whether user-defined pieces are kept whole while merging")
    split_unused: bool = _setting(False, "whether unused pieces are split up again")
    sums: Literal["float32", "mixed", "float64", "per-word"] = _setting("float64", "how scores are summed and rounded")
    merges: Strings | None = None
    merge_by_list: bool = _setting(False, "whether pieces merge by score or by a list of pairs")
    last_merge_wins: bool = _setting(False, "which of two equal merges sets the rank")
    whole_words: Literal["no", "newlines", "all"] = _setting("no", "whether a word that is a token skips merging")
    max_word_chars: int | None = _setting(None, "the length above which a word is unknown")
    mark_starts_word: bool = _setting(True, "whether a literal U+2581 starts a word")
    unknown_id: int | None = _setting(None, "which token is the unknown token")
    unknown_score: float = _setting(0.0, "the score of an unknown character")
    byte_ids: tuple[int, ...] | None = _setting(None, "whether unknown characters fall back to byte tokens")
    on_unknown: Literal["fuse", "each", "drop", "fail"] = _setting("fuse", "what a character with no token becomes")
    unknown_merges: bool = _setting(True, "whether text that has no token can take part in a merge")

    # Post-process. A role here that `special_ids` lacks is an error once special tokens are added.
    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    between: tuple[str, ...] = ()  # before the second text of a pair, after the first one's suffix
    second_type_id: int = 0

    # Decode
    decoding: Literal["llama.cpp", "sentencepiece", "hf"] = _setting("llama.cpp", "how tokens are turned into text")
    strip_first_space: bool = False
    unk_surface: bytes = " ⁇ ".encode()
    clean_spaces: bool = _setting(False, "whether decoding drops the space before punctuation")
