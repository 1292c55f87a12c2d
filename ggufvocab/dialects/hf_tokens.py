"""A GGUF's tokens as Hugging Face has them: their spelling, which are added tokens, and the model over the rest."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.spelling import CONTINUATION, SPACE_MARK
from ggufvocab.dialects.loading import SourceLoader
from ggufvocab.formats.hf.merges import merges_by_score
from ggufvocab.formats.hf.to_vocab import Pipeline
from ggufvocab.recipe.decode import Pieces
from ggufvocab.recipe.model import UNKNOWN_PENALTY, Bpe, Model, Unigram, WordPiece
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import Strings
from ggufvocab.tokens import ABSENT, ADDED_SCORE, PADDING_SCORE, TokenOptions, TokenType

_SENTINEL = re.compile(rb"<extra_id_\d+>")
_MAX_WORD_CHARS = 100


class HfTokens:
    """Takes each token from the tokenizer.json, unless there is none or the GGUF's token was edited after conversion.

    `texts` has Hugging Face's spellings, `added` its added tokens, and `frozen` the pieces that SPM keeps whole.
    """

    def __init__(self, loader: SourceLoader, pipeline: Pipeline | None) -> None:
        self._loader, self._pipeline = loader, pipeline
        size = len(loader.tokens)
        self._kept = loader.tokens.same_as(pipeline.layout.tokens) if pipeline else np.zeros(size, bool)
        self._kept_ids = np.flatnonzero(self._kept)
        self._theirs = {special.id: special for special in pipeline.recipe.specials.tokens} if pipeline else {}
        self._options = {token: special.options for token, special in self._theirs.items()} | dict(
            loader.vocab.token_options
        )
        self.texts = self._spelt()
        self.frozen, self.added = self._sorted_by_matching()

    def pieces(self) -> Pieces:
        """The first step of decoding."""
        types = np.where(self._loader.types == ABSENT, ABSENT, TokenType.NORMAL).astype(np.int32)
        if self._pipeline and (theirs := self._pipeline.recipe.find(Pieces)):
            types[self._kept_ids] = np.minimum(theirs.types[self._kept_ids], TokenType.NORMAL)
        for special in self.added:
            types[special.id] = TokenType.CONTROL if special.control else TokenType.NORMAL
        return Pieces(self.texts, types)

    def model(self) -> Model:
        """The tokenizer.json's model, with the file's edits to tokens, scores and merges."""
        loader, pipeline = self._loader, self._pipeline
        if pipeline is None:
            return self._usual_model()
        theirs, kept = pipeline.recipe.model, self._kept_ids
        pieces = self._usual_pieces()
        pieces[[special.id for special in self.added if special.id >= len(theirs.pieces)]] = False
        pieces[kept] = theirs.pieces[kept]
        model = replace(theirs, tokens=self.texts, pieces=pieces)
        if max(model.unknown_id or 0, *(model.byte_ids or [0])) >= len(pieces):
            model = replace(model, unknown_id=loader.special_ids.get("unk"), byte_ids=loader.byte_fallback())
        if isinstance(model, Unigram):
            scores = loader.scores.astype(model.scores.dtype)
            unchanged = kept[loader.vocab.scores is None or self._stored_scores(kept) == pipeline.layout.scores[kept]]
            scores[unchanged] = model.scores[unchanged]
            return self._scored(model, scores)
        if isinstance(model, Bpe):
            merges = loader.vocab.merges if loader.model.has_merges else None
            if merges is not None and merges != pipeline.layout.merges and pipeline.model != "llama":
                return replace(model, merges=merges, separator=b" ")
            if not self._kept[np.flatnonzero(theirs.pieces[: len(pieces)])].all():
                return replace(model, merges=self._merges_by_score() if merges is None else merges, separator=b" ")
        return model

    def _stored_scores(self, ids: NDArray[np.intp]) -> NDArray[np.float32]:
        stored = self._loader.vocab.scores
        assert stored is not None
        return np.resize(stored, len(self.texts))[ids]

    def _spelt(self) -> Strings:
        """The tokens in Hugging Face's spelling. WordPiece marks continuations there, and GGUF the starts of words."""
        loader, pipeline = self._loader, self._pipeline
        tokens = loader.tokens
        if loader.model.algorithm == "wpm":
            prefix = getattr(pipeline.recipe.model, "continuation", b"") if pipeline else CONTINUATION
            words = tokens.starting_with(SPACE_MARK) & (tokens.lengths > len(SPACE_MARK)) & (loader.types != ABSENT)
            tokens = tokens.with_starts(words * len(SPACE_MARK), prefix, ~words & (loader.types == TokenType.NORMAL))
        if pipeline:
            theirs = pipeline.recipe.model.tokens
            respelt = np.flatnonzero(self._kept & ~tokens.same_as(theirs)).tolist()
            tokens = tokens.with_items({token: theirs[token] for token in respelt})
        return tokens

    def _sorted_by_matching(self) -> tuple[list[int], tuple[Special, ...]]:
        """The user-defined pieces that stay inside an SPM model, and the added tokens."""
        loader, frozen, added = self._loader, [], []
        typed = loader.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        for token in sorted({*typed, *(token for token in self._theirs if self._kept[token : token + 1].any())}):
            # A plain int, because numpy is slow to compare its own with an enum.
            kind, options = int(loader.types[token]), self._options.get(token)
            control = kind in (TokenType.CONTROL, TokenType.UNKNOWN)
            if self._pipeline and self._kept[token] and self._as_converted(token, self._pipeline):
                if options is not None:
                    control = self._theirs[token].control if token in self._theirs else control
                    added.append(Special(token, self.texts[token], control, options))
            elif kind == TokenType.USER_DEFINED and loader.model.algorithm == "spm" and self._is_own_piece(token):
                frozen.append(token)
            elif control or kind == TokenType.USER_DEFINED:
                options = TokenOptions(normalized=not control) if options is None else options
                added.append(Special(token, self.texts[token], control, options))
        return frozen, tuple(added)

    def _as_converted(self, token: int, pipeline: Pipeline) -> bool:
        """Whether a token still has the type that conversion gave it."""
        stored = self._loader.vocab.types
        return stored is not None and token < len(stored) and bool(stored[token] == pipeline.layout.types[token])

    def _is_own_piece(self, token: int) -> bool:
        """Whether a user-defined token came from the SentencePiece model, and was not added later."""
        return token not in self._options and bool(self._loader.scores[token] != ADDED_SCORE)

    def _usual_pieces(self) -> NDArray[np.bool_]:
        """Which tokens the model has. Those added after training come at the end, and it lacks them."""
        loader = self._loader
        pieces: NDArray[np.bool_] = loader.types != ABSENT
        if loader.model.algorithm == "ugm":
            # The converter's placeholder score marks a token that the .model lacks. T5's sentinels and XLM-R's mask
            # are in Hugging Face's model all the same, with the score 0.
            for token in loader.ids_of_type(TokenType.CONTROL, TokenType.USER_DEFINED):
                if loader.scores[token] in (ADDED_SCORE, PADDING_SCORE):
                    loader.scores[token] = 0
                    assumed = loader.types[token] == TokenType.CONTROL and token not in self._options
                    pieces[token] = assumed or bool(_SENTINEL.fullmatch(loader.tokens[token]))
            return pieces
        added = {special.id: special for special in self.added}
        if loader.model.algorithm == "wpm":
            pieces[list(added)] = list(map(self._was_trained, self.added))
            return pieces
        for token in reversed(range(len(pieces))):
            if pieces[token] and (token not in added or self._was_trained(added[token])):
                break
            pieces[token] = False
        return pieces

    def _was_trained(self, special: Special) -> bool:
        """Whether an added token is one of the model's own pieces too."""
        loader = self._loader
        if special.id == loader.special_ids.get("unk"):
            return True
        if loader.model.algorithm == "wpm":
            # A bare text is matched in raw input only, unless it is one of BERT's own, such as [CLS].
            return special.text != loader.tokens[special.id] or (
                special.control and special.text.startswith((b"[", b"<"))
            )
        if not loader.model.has_merges:
            return bool(loader.scores[special.id] != ADDED_SCORE)
        last = loader.vocab.merges[-1].replace(b" ", b"", 1) if loader.vocab.merges else None
        return special.text == last or len(special.text.decode(errors="replace")) == 1

    def _usual_model(self) -> Model:
        loader, pieces = self._loader, self._usual_pieces()
        unknown_id, byte_ids = loader.special_ids.get("unk"), loader.byte_fallback()
        if loader.model.algorithm == "wpm":
            return WordPiece(self.texts, pieces, b"", CONTINUATION, _MAX_WORD_CHARS, unknown_id=unknown_id)
        if loader.model.algorithm == "ugm":
            by_run = byte_ids is not None
            model = Unigram(
                self.texts, pieces, loader.scores, 0, bytes_by_run=by_run, unknown_id=unknown_id, byte_ids=byte_ids
            )
            return self._scored(model, loader.scores)
        if not loader.model.has_merges:
            return Bpe(
                self.texts,
                pieces,
                self._merges_by_score(),
                whole_words="all" if self.frozen else "no",
                unknown_id=unknown_id,
                byte_ids=byte_ids,
                on_unknown="drop" if unknown_id is None else "fuse",
            )
        row = loader.pretokenizer(warn=False)
        on_unknown: Literal["drop", "each", "fuse"] = "each" if row.unknown_token else "fuse"
        if unknown_id is None or row.byte_level:
            on_unknown = "drop"
        return Bpe(
            self.texts,
            pieces,
            loader.merges(),
            whole_words="all" if row.ignore_merges else "no",
            unknown_id=unknown_id,
            byte_ids=None if row.byte_level else byte_ids,
            on_unknown=on_unknown,
        )

    def _scored(self, model: Unigram, scores: NDArray[np.floating]) -> Unigram:
        self._loader.require_ordered_scores(model.pieces)
        lowest = float(scores[model.pieces].min(initial=np.finfo(np.float32).max))
        return replace(model, scores=np.where(model.pieces, scores, 0), unknown_score=lowest - UNKNOWN_PENALTY)

    def _merges_by_score(self) -> Strings:
        loader = self._loader
        merging = loader.types == TokenType.NORMAL
        # A piece that became a whole-word token still forms by merging inside other words.
        for special in self.added:
            if special.options.single_word:
                merging[special.id] = loader.scores[special.id] != ADDED_SCORE
        loader.require_ordered_scores(merging)
        # The other tokens are kept out of the cache's key, since it is mostly those that experiments change.
        size = int(np.flatnonzero(merging).max(initial=-1)) + 1
        offsets, merging = loader.tokens.offsets[: size + 1], merging[:size]
        tokens = Strings(loader.tokens.data[: offsets[-1]], offsets)
        return _derived_merges(tokens, np.where(merging, loader.scores[:size], 0).tobytes(), merging.tobytes())


@lru_cache(maxsize=4)  # `verify` loads one vocabulary many times
def _derived_merges(tokens: Strings, scores: bytes, merging: bytes) -> Strings:
    return merges_by_score(tokens, np.frombuffer(scores, np.float32), np.frombuffer(merging, bool))
