"""Models: the step that turns a word into ids."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.split import SUMS, KeepWhole
from ggufvocab.recipe.step import Step, setting, step
from ggufvocab.strings import Strings

# An unknown character scores this far below the lowest piece.
UNKNOWN_PENALTY = 10.0

_BYTE_IDS = new_kind("byte-ids", "byte fallback, which spells unknown characters in byte tokens")
_SCORES = new_kind("scores", "the scores", by_runtime=True)
_WORD_STARTS = new_kind("mark-starts-word", "how the start of a word is marked", by_runtime=True)
_MERGE_BY_LIST = new_kind("merge-by-list", "whether pieces merge by score or by a list of pairs", by_runtime=True)


@step
class Model(Step):
    stage = "model"
    kind = new_kind("algorithm", "the algorithm")

    tokens: Strings = setting(new_kind("tokens", "which text each token stands for", by_runtime=True))
    pieces: NDArray[np.bool_] = setting(new_kind("pieces", "which tokens the algorithm may produce", by_runtime=True))
    _: KW_ONLY
    unknown_id: int | None = setting(new_kind("unknown-id", "which token is the unknown token"), default=None)
    byte_ids: tuple[int, ...] | None = setting(_BYTE_IDS, default=None)  # by byte; -1 where there is no token


@step
class Unigram(Model):
    """Rounding breaks ties, so `sums` must be the reference's. Each word starts from a sum of zero.

    - `float32`: single precision, set back to zero once it passes 100,000.
    - `mixed`: a double-precision candidate against a stored single, and never set back.
    - `float64`: double precision.

    With `bytes_by_run`, byte fallback is Hugging Face's: it takes a run of unknown text, the unknown token's own
    spelling included, as a whole.
    """

    scores: NDArray[np.floating[Any]] = setting(_SCORES)  # float32 unless that would round them
    unknown_score: float = setting(new_kind("unknown-score", "the score of an unknown character", by_runtime=True))
    sums: Literal["float32", "mixed", "float64"] = setting(SUMS, default="float64")
    bytes_by_run: bool = setting(_BYTE_IDS._replace(by_runtime=True), default=False)


@step
class Merging(Model):
    _: KW_ONLY
    byte_ids: tuple[int, ...] | None = setting(_BYTE_IDS._replace(by_runtime=True), default=None)
    on_unknown: Literal["fuse", "each", "drop", "fail"] = setting(
        new_kind(
            "on-unknown",
            "what a character with no token becomes",
        ),
        default="fuse",
    )


@step
class Spm(Merging):
    """`frozen` pieces are matched first and never merge. `unused` ones merge, and are then split again."""

    kind = _MERGE_BY_LIST

    scores: NDArray[np.float32] = setting(_SCORES)
    frozen: tuple[int, ...] = setting(KeepWhole.kind, default=())
    unused: tuple[int, ...] = setting(
        new_kind("split-unused", "whether unused pieces are split up again", by_runtime=True), default=()
    )

    def name(self) -> str:
        return "SPM"


_MERGE_ORDER = new_kind("merge-order", "the list of merges, where it is not in the order of the scores")


@step
class Bpe(Merging):
    """Each merge is its two parts with `separator` between them: a space, or the byte 0xFF if a part can hold one."""

    kind = _MERGE_BY_LIST

    merges: Strings = setting(_MERGE_ORDER)
    separator: bytes = setting(_MERGE_ORDER, default=b" ")
    whole_words: Literal["no", "newlines", "all"] = setting(
        new_kind("whole-words", "whether a word that is a token skips merging (ignore_merges)", by_runtime=True),
        default="no",
    )
    last_merge_wins: bool = setting(
        new_kind("last-merge-wins", "which of two equal merges sets the rank", by_runtime=True), default=True
    )
    # If not, as in Hugging Face, the unknown token or the byte tokens stand in for such text before merging.
    unknown_merges: bool = setting(
        new_kind("unknown-merges", "whether text that has no token can take part in a merge", by_runtime=True),
        default=False,
    )
    continuation: bytes = setting(
        new_kind("continuation-prefix", "the prefix of pieces inside a word (continuing_subword_prefix)"), default=b""
    )
    word_end: bytes = setting(
        new_kind("word-suffix", "the suffix of pieces that end a word (end_of_word_suffix)"), default=b""
    )

    def name(self) -> str:
        return "BPE"

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        """The parts of each merge. The first has at least one byte, and the second is empty if nothing parts them."""
        for merge in self.merges:
            left, _, right = merge[1:].partition(self.separator)
            yield merge[:1] + left, right


@step
class WordPiece(Model):
    """GGUF puts `word_start` before a word's first piece, and Hugging Face puts `continuation` before the others."""

    tokens: Strings = setting(_WORD_STARTS)
    word_start: bytes = setting(_WORD_STARTS, default=b"")
    continuation: bytes = setting(_WORD_STARTS, default=b"")
    max_word_chars: int | None = setting(
        new_kind("max-word-chars", "the length above which a word is unknown", by_runtime=True), default=None
    )


@step
class WordLevel(Model):
    """A word is one token, or else unknown."""


@step
class Rwkv(Model):
    pass


@step
class Plamo(Model):
    scores: NDArray[np.float32] = setting(_SCORES)
    segment: bool = False  # PLaMo 3 sets tags and runs apart first


@step
class HashedChunks(Model):
    """The stand-in tokenizer of llama.cpp's own test models."""
