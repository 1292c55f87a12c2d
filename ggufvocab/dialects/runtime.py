"""`Runtime`: one release of one program that tokenizes, and `Loaded`: what it makes of a vocabulary."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from ggufvocab.diagnostics import Diagnostic, new_kind
from ggufvocab.recipe import Recipe, decode, normalize, split
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import Strings
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.upstream.release import Algorithm, Release

# "pre" is a default of the pre-tokenizer, "type" a token's type, "spelling" its text, "name" the model's name.
Origin = Literal["file", "default", "pre", "type", "spelling", "name"]
_ALGORITHMS = {"ugm": "Unigram", "spm": "SentencePiece BPE", "bpe": "BPE", "wpm": "WordPiece"}

# Why a runtime can refuse a vocabulary.
NO_TOKENIZER = new_kind("no-tokenizer", "a file that has no tokens, or names no algorithm", "loading")
UNKNOWN_MODEL = new_kind("unknown-model", "the name of an algorithm that llama.cpp does not know", "loading")
UNKNOWN_PRE = new_kind("unknown-pre", "the name of a pre-tokenizer that llama.cpp does not know", "loading")
WRONG_TYPE = new_kind("wrong-type", "a key that is stored in a type which llama.cpp refuses", "loading")
SHORT_ARRAY = new_kind("short-array", "fewer scores or types than tokens", "loading")
MISSING_MERGES = new_kind("missing-merges", "a BPE that has no merges", "loading")
DUPLICATE_TOKEN = new_kind("duplicate-token", "two tokens that have one text", "loading")
BAD_CHARSMAP = new_kind("bad-charsmap", "a damaged charsmap", "loading")
BAD_SCORES = new_kind("bad-scores", "scores that are not finite", "loading")
BAD_PREPEND_SCHEME = new_kind("bad-prepend-scheme", "a prepend scheme that this algorithm does not take", "loading")
BAD_BYTE_TOKENS = new_kind("bad-byte-tokens", "byte tokens that are missing or misspelt", "loading")
BAD_HUGGINGFACE_JSON = new_kind("bad-huggingface-json", "a damaged tokenizer.json inside the file", "loading")
NAME_NEEDS_TOKENS = new_kind("name-needs-tokens", "a name for which llama.cpp looks up absent tokens", "loading")


@dataclass(frozen=True, eq=False)
class Runtime:
    """All that other code knows of a program. It asks for a trait here, and never compares a dialect's name."""

    dialect: str  # the program's bare name, as `--dialect` takes it
    release: str  # the version that is reproduced; empty if the dialect has no versioned name
    library: str  # what messages call the program
    module: str  # in `ggufvocab.dialects`; it has `load`, may have `older_releases`, and is imported on first use
    tables: Callable[[], Release] = newest  # gives `upstream`, so that no table is imported before it is needed
    predecessors: tuple[Runtime, ...] = ()  # the earlier releases that are runtimes too, the newest first
    serves_chat: bool = False  # llama-server makes its prompts, and not transformers
    decodes_to_bytes: bool = False  # rather than to a string, in which invalid bytes become U+FFFD
    always_skips_special: bool = False  # its decoder cannot show special tokens
    offsets_to_next: bool = False  # a token's span runs on to where the next one starts
    reads_config: bool = False  # it follows the options of tokenizer_config.json, such as padding_side
    knows_added_tokens: bool = True  # its own files list the tokens added after training, and how they are matched

    @property
    def name(self) -> str:
        """The name that stays with this release, such as `sentencepiece@0.2.3`."""
        return f"{self.dialect}@{self.release}" if self.release else self.dialect

    @property
    def upstream(self) -> Release:
        """The tables by which it reads a GGUF. Programs other than llama.cpp take the names of the newest release."""
        return self.tables()

    @property
    def title(self) -> str:
        """What a report calls this release, such as "SentencePiece 0.2.3"."""
        return f"{self.library} {self.release}".strip()

    def load(self, vocab: Vocab) -> Loaded:
        """What this runtime makes of a vocabulary. It never raises: see `Loaded.refusals`."""
        loaded: Loaded = self._code.load(vocab, self)
        return loaded

    def older_releases(self, loaded: Loaded) -> Mapping[str, Recipe]:
        """The recipes that earlier releases are known to run in place of `loaded`'s, by the releases' names."""
        known = getattr(self._code, "older_releases", None)
        if known:
            return dict(known(loaded))
        older = (runtime.load(loaded.vocab) for runtime in self.predecessors)
        return {found.runtime.title: found.recipe for found in older if not found.refusals}

    @property
    def _code(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Loaded:
    """The recipe to run, and a report of what the runtime found on the way."""

    runtime: Runtime
    vocab: Vocab  # what was loaded
    recipe: Recipe  # with any refusal, a best effort for `inspect` and `check`
    algorithm: Algorithm
    # Of one length, in GGUF's spelling, and as the reference holds them once it has loaded.
    tokens: Strings
    types: NDArray[np.int32]
    special_ids: Mapping[str, int]  # by role; always in range
    # Keyed by role, or by "add_bos", "add_eos", "add_space_prefix", "lowercase", "clean_spaces", "pre", "strip".
    origins: Mapping[str, Origin]
    refusals: tuple[Diagnostic, ...]  # each cause is a clause that can follow "cannot be run: "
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
        """A role whose token should be added to each text, and that no token has."""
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
