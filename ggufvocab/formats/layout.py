"""A Hugging Face vocabulary as GGUF's parallel arrays, laid out as llama.cpp's converter lays them out."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import Pieces
from ggufvocab.recipe.model import Bpe, Unigram
from ggufvocab.recipe.split import KeepWhole
from ggufvocab.spelling import SPACE_LETTER, as_word, padding_token, with_spaces
from ggufvocab.strings import Strings
from ggufvocab.tokens import ABSENT, ADDED_SCORE, PADDING_SCORE, TokenType
from ggufvocab.vocab import Vocab

# llama.cpp's converter types these as control even where the source forgot to call them special.
_LOOKS_SPECIAL = re.compile(r"<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]".encode(), re.DOTALL)


class Layout:
    """`kind` is the GGUF model. `pieces` is the SentencePiece model, which alone has types and SPM's own scores."""

    def __init__(self, recipe: Recipe, kind: str, pieces: Vocab | None = None) -> None:
        self._recipe, self._model, self._kind = recipe, recipe.model, kind
        first = recipe.find(Pieces)
        assert first is not None
        absent = first.types == ABSENT
        self.types: NDArray[np.int32] = np.where(absent, TokenType.UNUSED, TokenType.NORMAL).astype(np.int32)
        self.scores: NDArray[np.float32] = np.zeros(len(absent), np.float32)
        if isinstance(self._model, Unigram):
            self.scores[:] = self._model.scores
        if kind != "gpt2":
            self.types[[token for token in self._model.byte_ids or () if token >= 0]] = TokenType.BYTE
        if pieces and pieces.model == kind:
            self._copy_from(pieces)
        elif kind == "llama" and isinstance(self._model, Bpe):
            self._score_by_merges(self._model)
        self.scores[absent] = PADDING_SCORE
        self._type_special_tokens()
        self.tokens = self._spelt()

    @property
    def merges(self) -> Strings | None:
        model = self._model
        if self._kind == "llama" or not isinstance(model, Bpe):
            return None
        if model.separator == b" ":
            return model.merges
        # The first space ends a merge's left side, so spaces inside a side are written as the byte alphabet has them.
        return Strings.of(merge.replace(b" ", SPACE_LETTER).replace(model.separator, b" ") for merge in model.merges)

    def _type_special_tokens(self) -> None:
        recipe, model = self._recipe, self._model
        for one in recipe.specials.tokens:
            control = one.control or bool(_LOOKS_SPECIAL.fullmatch(one.text))
            self.types[one.id] = TokenType.CONTROL if control else TokenType.USER_DEFINED
            # The score is all that tells an added token from a user-defined piece once it is in a GGUF.
            if not (control and model.pieces[one.id]):
                self.scores[one.id] = ADDED_SCORE
        if model.unknown_id is not None:
            self.types[model.unknown_id] = TokenType.UNKNOWN if self._kind in ("t5", "llama") else TokenType.CONTROL
        whole = recipe.find(KeepWhole) if self._kind == "llama" else None
        retyped = dict.fromkeys(map(model.tokens.find, whole.texts if whole else ()), TokenType.USER_DEFINED)
        retyped |= {side[0]: TokenType.CONTROL for side in recipe.post.sides if len(side) == 1}
        for token, kind in retyped.items():
            if token is not None and self.types[token] == TokenType.NORMAL:
                self.types[token] = kind

    def _spelt(self) -> Strings:
        """The tokens as llama.cpp reads them. It aborts on two that are equal, so one gives way."""
        tokens = self._word_pieces() if self._kind == "bert" else self._model.tokens
        # User-defined tokens are matched in raw text, where Gemma's runs of U+2581 are runs of spaces.
        added = (one.id for one in self._recipe.specials.tokens if self.types[one.id] == TokenType.USER_DEFINED)
        spaces = {token: with_spaces(tokens[token]) for token in added if self._kind != "bert"}
        tokens = tokens.with_items({at: text for at, text in spaces.items() if text.isspace() and text not in tokens})
        # Of two equal pieces, Hugging Face only ever gives the later. llama.cpp ends a token at a NUL.
        loaded = Strings.of(text.partition(b"\0")[0] for text in tokens) if b"\0" in tokens.data else tokens
        equal: dict[int, list[int]] = {}
        for first, later in loaded.lookup.duplicates:
            equal.setdefault(first, [first]).append(later)
        shadowed = [token for ids in equal.values() if loaded[ids[0]] for token in ids[:-1]]
        self.types[shadowed], self.scores[shadowed] = TokenType.UNUSED, PADDING_SCORE
        return tokens.with_items({token: padding_token(token) for token in shadowed})

    def _word_pieces(self) -> Strings:
        tokens, prefix = self._model.tokens, getattr(self._model, "continuation", b"")
        normal = self.types == TokenType.NORMAL
        continues = normal & tokens.starting_with(prefix) & (tokens.lengths > len(prefix)) & bool(prefix)
        marked = normal & ~continues
        for token in np.flatnonzero(np.isin(self.types, (TokenType.CONTROL, TokenType.USER_DEFINED))).tolist():
            # A bare text is matched in raw input, as an added token should be, unless a continuation has it.
            is_word = self.types[token] == TokenType.USER_DEFINED and self._model.pieces[token]
            marked[token] = is_word or bool(prefix and prefix + tokens[token] in tokens)
        return tokens.with_starts(continues * len(prefix), as_word(b""), marked)

    def _copy_from(self, pieces: Vocab) -> None:
        assert pieces.types is not None and pieces.scores is not None
        tokens = self._model.tokens
        ids = np.where(pieces.tokens.same_as(tokens), np.arange(len(pieces)), -1)
        for piece in np.flatnonzero(ids < 0).tolist():
            ids[piece] = -1 if (token := tokens.find(pieces.tokens[piece])) is None else token
        self.types[ids[ids >= 0]] = pieces.types[ids >= 0]
        if self._kind == "llama":
            self.scores[ids[ids >= 0]] = pieces.scores[ids >= 0]

    def _score_by_merges(self, model: Bpe) -> None:
        """SPM merges first the pair whose result scores highest, so a piece's score is minus its first merge's rank."""
        results: Iterable[bytes] = (left + right[len(model.continuation) :] for left, right in model.pairs())
        if not model.continuation:  # the same but quicker, as each merge has one separator
            data, offsets = model.merges.data.replace(model.separator, b""), model.merges.offsets
            results = Strings(data, offsets - np.arange(len(offsets)))
        ranks = {text: rank for rank, text in enumerate(dict.fromkeys(results))}
        ranked = model.pieces & (self.types != TokenType.BYTE)
        ranked[[one.id for one in self._recipe.specials.tokens]] = False
        texts = (text for text, wanted in zip(model.tokens, ranked.tolist(), strict=True) if wanted)
        self.scores[ranked] = [-float(ranks.setdefault(text, len(ranks))) for text in texts]
