"""Models: the step that turns a word into ids."""

from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import SPACE_MARK
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.split import SUMS, KeepWhole
from ggufvocab.recipe.step import Naming, Step, either, setting, step, token_spelling
from ggufvocab.strings import Strings

# An unknown character scores this far below the lowest piece.
UNKNOWN_PENALTY = 10.0

_BYTE_IDS = new_kind("byte-ids", "byte fallback, which spells unknown characters in byte tokens")
_SCORES = new_kind("scores", "the scores", by_runtime=True)
_WORD_STARTS = new_kind("mark-starts-word", "how the start of a word is marked", by_runtime=True)
_MERGE_BY_LIST = new_kind("merge-by-list", "whether pieces merge by score or by a list of pairs", by_runtime=True)


def space_spelling(step: Any, token: int, name: Naming) -> str:
    """Words for how the `tokens` of a model or a decoder spell the spaces in `token`."""
    text = step.tokens[token] if token < len(step.tokens) else b""
    if b" " in text:
        return f"stores {name(token)} with plain spaces"
    return f"stores {name(token)} with U+2581" if SPACE_MARK in text else ""


def unknown_token(step: Any, token: int, name: Naming) -> str:
    """Words for the `unknown_id` of a model or a decoder."""
    found = step.unknown_id
    return "has no unknown token" if found is None else f"takes token {found}, {name(found)}, for the unknown token"


def _piece_words(step: "Model", token: int, name: Naming) -> str:
    return f"can make {name(token)} out of ordinary text" if step.pieces[token : token + 1].any() else ""


def _fallback_words(step: "Model", token: int, name: Naming) -> str:
    return "" if step.byte_ids is None else "spells a character that has no token in byte tokens"


def _byte_words(step: "Model", byte: int, name: Naming) -> str:
    token = step.byte_ids[byte] if step.byte_ids and byte < len(step.byte_ids) else -1
    return f"falls back on token {token} for the byte 0x{byte:02X}" if token >= 0 else ""


def _score_words(step: "Unigram | Spm | Plamo", token: int, name: Naming) -> str:
    return f"gives {name(token)} the score {step.scores[token]!s}" if token < len(step.scores) else ""


@step
class Model(Step):
    stage = "model"
    kind = new_kind("algorithm", "the algorithm")

    tokens: Strings = setting(
        new_kind("tokens", "which text each token stands for", by_runtime=True), words=(space_spelling, token_spelling)
    )
    pieces: NDArray[np.bool_] = setting(
        new_kind("pieces", "which tokens the algorithm may produce", by_runtime=True), words=_piece_words
    )
    _: KW_ONLY
    unknown_id: int | None = setting(
        new_kind("unknown-id", "which token is the unknown token"), words=unknown_token, default=None
    )
    # The token of each byte, or -1 where there is no token.
    byte_ids: tuple[int, ...] | None = setting(_BYTE_IDS, words=(_fallback_words, _byte_words), default=None)


@step
class Unigram(Model):
    """Rounding breaks ties, so `sums` must be the reference's. Each word starts from a sum of zero.

    - `float32`: single precision, set back to zero once it passes 100,000.
    - `mixed`: a double-precision candidate against a stored single, and never set back.
    - `float64`: double precision.

    With `bytes_by_run`, byte fallback is Hugging Face's: it takes a run of unknown text, the unknown token's own
    spelling included, as a whole.
    """

    does = "picks the pieces with the best sum of scores (Unigram)"

    # They are float32 unless that would round them.
    scores: NDArray[np.floating[Any]] = setting(_SCORES, words=_score_words)
    unknown_score: float = setting(
        new_kind("unknown-score", "the score of an unknown character", by_runtime=True),
        words="gives an unknown character the score {}",
    )
    sums: Literal["float32", "mixed", "float64"] = setting(
        SUMS,
        words={
            "float32": "adds scores in 32 bits",
            "mixed": "adds scores in 64 bits and stores them in 32",
            "float64": "adds scores in 64 bits",
        },
        default="float64",
    )
    bytes_by_run: bool = setting(
        _BYTE_IDS._replace(by_runtime=True),
        words=either("falls back on bytes for a whole run of unknown text", "falls back on bytes by character"),
        default=False,
    )


@step
class Merging(Model):
    _: KW_ONLY
    byte_ids: tuple[int, ...] | None = setting(
        _BYTE_IDS._replace(by_runtime=True), words=(_fallback_words, _byte_words), default=None
    )
    on_unknown: Literal["fuse", "each", "drop", "fail"] = setting(
        new_kind("on-unknown", "what a character with no token becomes"),
        words={
            "fuse": "gives one unknown token for a run of characters that have no token",
            "each": "gives an unknown token for each character that has none",
            "drop": "drops a character that has no token",
            "fail": "aborts on a character that has no token",
        },
        default="fuse",
    )


@step
class Spm(Merging):
    """`frozen` pieces are matched first and never merge. `unused` ones merge, and are then split again."""

    kind = _MERGE_BY_LIST
    does = "merges pieces in the order of their scores"

    scores: NDArray[np.float32] = setting(_SCORES, words=_score_words)
    frozen: tuple[int, ...] = setting(KeepWhole.kind, words="keeps {} whole while it merges", default=())
    unused: tuple[int, ...] = setting(
        new_kind("split-unused", "whether unused pieces are split up again", by_runtime=True),
        words="splits {} up again after merging",
        default=(),
    )

    def name(self) -> str:
        return "SPM"


_MERGE_ORDER = new_kind("merge-order", "the list of merges, where it is not in the order of the scores")


def _merge_words(step: "Bpe", token: int, name: Naming) -> str:
    text = step.tokens[token] if token < len(step.tokens) else b""
    cuts = ((text[:at], step.continuation + text[at:]) for at in range(1, len(text)))
    ranks = [rank for halves in cuts if (rank := step.merges.find(step.separator.join(halves))) is not None]
    return f"builds {name(token)} by merge {min(ranks):,} of its list" if ranks else f"has no merge for {name(token)}"


@step
class Bpe(Merging):
    """Each merge is its two parts with `separator` between them: a space, or the byte 0xFF if a part can hold one."""

    kind = _MERGE_BY_LIST
    does = "merges pieces by a list of pairs"

    merges: Strings = setting(_MERGE_ORDER, words=_merge_words)
    separator: bytes = setting(_MERGE_ORDER, words="parts the halves of a merge with {}", default=b" ")
    whole_words: Literal["no", "newlines", "all"] = setting(
        new_kind("whole-words", "whether a word that is a token skips merging (ignore_merges)", by_runtime=True),
        words={
            "no": "builds every word by merging",
            "newlines": "takes a run of newlines whole if it is a token",
            "all": "takes a word whole if it is a token",
        },
        default="no",
    )
    last_merge_wins: bool = setting(
        new_kind("last-merge-wins", "which of two equal merges sets the rank", by_runtime=True),
        words=either("ranks a merge that is listed twice by its last place", "ranks such a merge by its first place"),
        default=True,
    )
    # If not, as in Hugging Face, the unknown token or the byte tokens stand in for such text before merging.
    unknown_merges: bool = setting(
        new_kind("unknown-merges", "whether text that has no token can take part in a merge", by_runtime=True),
        words=either("lets a character that has no token take part in a merge"),
        default=False,
    )
    continuation: bytes = setting(
        new_kind("continuation-prefix", "the prefix of pieces inside a word (continuing_subword_prefix)"),
        words="writes {} before a piece that continues a word",
        default=b"",
    )
    word_end: bytes = setting(
        new_kind("word-suffix", "the suffix of pieces that end a word (end_of_word_suffix)"),
        words="writes {} after a piece that ends a word",
        default=b"",
    )

    def name(self) -> str:
        return "BPE"

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        """The parts of each merge. The first has at least one byte, and the second is empty if nothing parts them."""
        for merge in self.merges:
            left, _, right = merge[1:].partition(self.separator)
            yield merge[:1] + left, right


def _mark_words(step: "WordPiece", token: int, name: Naming) -> str:
    marks = (step.word_start, "starts a word"), (step.continuation, "continues a word")
    said = [f"{quoted(mark)} before a piece that {place}" for mark, place in marks if mark]
    return f"writes {' and '.join(said)}" if said else ""


@step
class WordPiece(Model):
    """GGUF puts `word_start` before a word's first piece, and Hugging Face puts `continuation` before the others."""

    does = "takes the longest piece that fits (WordPiece)"

    tokens: Strings = setting(_WORD_STARTS, words=(_mark_words, token_spelling))
    word_start: bytes = setting(_WORD_STARTS, words=_mark_words, default=b"")
    continuation: bytes = setting(_WORD_STARTS, words=_mark_words, default=b"")
    max_word_chars: int | None = setting(
        new_kind("max-word-chars", "the length above which a word is unknown", by_runtime=True),
        words="treats a word of over {} characters as unknown",
        default=None,
    )


@step
class WordLevel(Model):
    """A word is one token, or else unknown."""

    does = "looks each word up whole"


@step
class Rwkv(Model):
    does = "takes the longest token that fits (RWKV)"


@step
class Plamo(Model):
    does = "picks pieces as PLaMo does"

    scores: NDArray[np.float32] = setting(_SCORES, words=_score_words)
    # PLaMo 3 sets tags and runs apart first.
    segment: bool = setting(words=either("sets tags and runs of a character apart first"), default=False)


@step
class HashedChunks(Model):
    """The stand-in tokenizer of llama.cpp's own test models."""

    does = "hashes chunks of the text"
