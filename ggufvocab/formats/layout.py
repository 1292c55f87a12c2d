"""A tokenizer.json's vocabulary as GGUF's parallel arrays."""

import re
from collections.abc import Mapping
from typing import Any

from ggufvocab.errors import LimitError
from ggufvocab.escape import quoted
from ggufvocab.limits import MAX_ARRAY_ITEMS
from ggufvocab.strings import as_text
from ggufvocab.tokens import ADDED_SCORE, PADDING_SCORE, TokenOptions, TokenType
from ggufvocab.vocab import Vocab

MARK = "▁"
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
# llama.cpp's converter types these as control even where the source forgot to call them special.
_LOOKS_SPECIAL = re.compile(r"<\|.*\|>|<｜.*｜>|<unused.*>|<pad>|<mask>|<2mass>|\[@BOS@\]", re.DOTALL)


class Layout:
    """Tokens keep their Hugging Face spelling until `spell` is called."""

    def __init__(self, document: Mapping[str, Any], kind: str, source: str, pieces: Vocab | None) -> None:
        model = document["model"]
        added = document.get("added_tokens") or ()
        self._kind, self._source = kind, source
        self._continuation = model.get("continuing_subword_prefix") or ""
        self.tokens: list[str] = []
        self.types: list[int] = []
        self.scores: list[float] = []
        self.options: dict[int, TokenOptions] = {}
        self.unsupported: list[str] = []
        self.ids: dict[str, int] = {}

        if model["type"] == "Unigram":
            for token, (text, score) in enumerate(model["vocab"]):
                self._put(token, text, float(score))
        else:
            for text, token in model["vocab"].items():
                self._put(token, text, 0.0)
        self._in_model = set(self.ids.values())
        pairs = [merge.split(" ") if isinstance(merge, str) else merge for merge in model.get("merges", ())]
        # The first space ends a merge's left side, so spaces inside a side are written as the byte alphabet has them.
        self.merges = [f"{left.replace(' ', 'Ġ')} {right.replace(' ', 'Ġ')}" for left, right in pairs]
        if kind == "llama" and not (pieces and pieces.model == kind):
            self._score_by_merges(pairs, {entry["id"] for entry in added})
        if model.get("byte_fallback") and kind != "gpt2":
            for text in filter(_BYTE.fullmatch, self.ids):
                self.types[self.ids[text]] = TokenType.BYTE
        if pieces and pieces.model == kind:
            self._copy_from(pieces)
        for entry in added:
            self._add(entry)
        self.unknown_id: int | None = model.get("unk_id", self.ids.get(model.get("unk_token")))
        if self.unknown_id is not None:
            self.types[self.unknown_id] = TokenType.UNKNOWN if kind in ("t5", "llama") else TokenType.CONTROL

    def pad_to(self, size: object) -> None:
        """Fills up to the embedding's size."""
        if not isinstance(size, int):
            return
        if size > MAX_ARRAY_ITEMS:
            raise LimitError(f"{self._source} asks for {size:,} tokens.\nThe limit is {MAX_ARRAY_ITEMS:,}.")
        for token in range(len(self.tokens), size):
            self.tokens.append(f"[PAD{token}]")
            self.types.append(TokenType.UNUSED)
            self.scores.append(PADDING_SCORE)

    def mark_control(self, token: int) -> None:
        if self.types[token] == TokenType.NORMAL:
            self.types[token] = TokenType.CONTROL

    def mark_user_defined(self, texts: list[str]) -> None:
        for token in (self.ids[text] for text in texts):
            if self.types[token] == TokenType.NORMAL:
                self.types[token] = TokenType.USER_DEFINED

    def spell(self) -> None:
        """Rewrites the tokens as llama.cpp reads them. It aborts on two that are equal, so one gives way."""
        if self._kind == "bert":
            self.tokens = [self._word_piece(token) for token in range(len(self.tokens))]
        last = {text: token for token, text in enumerate(self.tokens)}
        for token in self.options:
            # User-defined tokens are matched in raw text, where Gemma's runs of U+2581 are runs of spaces.
            spaces = self.tokens[token].replace(MARK, " ")
            if self.types[token] == TokenType.USER_DEFINED and spaces.isspace() and spaces not in last:
                self.tokens[token], last[spaces] = spaces, token
        # Of two equal pieces, Hugging Face only ever gives the later.
        if shadowed := [token for token, text in enumerate(self.tokens) if last[text] != token]:
            self.unsupported.append(
                f"Tokens spelt as a later one, written as padding: {len(shadowed):,}, "
                f"such as {shadowed[0]}, {quoted(self.tokens[shadowed[0]])}."
            )
        for token in shadowed:
            self.tokens[token], self.types[token], self.scores[token] = f"[PAD{token}]", TokenType.UNUSED, PADDING_SCORE

    def _word_piece(self, token: int) -> str:
        text, prefix = self.tokens[token], self._continuation
        if token in self.options or self.types[token] == TokenType.CONTROL:
            # A bare text is matched in raw input, as an added token should be, unless a continuation has it.
            is_word = self.types[token] == TokenType.USER_DEFINED and token in self._in_model
            return MARK + text if is_word or prefix + text in self.ids else text
        return text[len(prefix) :] if prefix and text.startswith(prefix) and text != prefix else MARK + text

    def _put(self, token: int, text: str, score: float) -> None:
        if not isinstance(text, str) or not isinstance(token, int) or token < 0:
            raise TypeError("a token needs a text and an id that is not negative")
        text.encode()  # JSON can spell a lone surrogate, and UTF-8 cannot
        if token < len(self.tokens):
            self.tokens[token], self.types[token], self.scores[token] = text, TokenType.NORMAL, score
        else:
            self.pad_to(token)
            self.tokens.append(text)
            self.types.append(TokenType.NORMAL)
            self.scores.append(score)
        self.ids[text] = token

    def _add(self, entry: Mapping[str, Any]) -> None:
        token, text = entry["id"], entry["content"]
        special = entry.get("special") or _LOOKS_SPECIAL.fullmatch(text)
        # The score is all that tells an added token from a user-defined piece once it is in a GGUF.
        self._put(token, text, self.scores[token] if special and token in self._in_model else ADDED_SCORE)
        self.types[token] = TokenType.CONTROL if special else TokenType.USER_DEFINED
        self.options[token] = TokenOptions(*(bool(entry.get(name)) for name in TokenOptions._fields))

    def _copy_from(self, pieces: Vocab) -> None:
        assert pieces.types is not None and pieces.scores is not None
        for text, kind, score in zip(pieces.tokens, pieces.types.tolist(), pieces.scores.tolist(), strict=True):
            if (token := self.ids.get(as_text(text))) is not None:
                self.types[token] = kind
                if self._kind == "llama":
                    self.scores[token] = score

    def _score_by_merges(self, pairs: list[list[str]], added: set[int]) -> None:
        """SPM merges first the pair whose result scores highest, so a piece's score is minus its first merge's rank."""
        ranks = {text: rank for rank, text in enumerate(dict.fromkeys(left + right for left, right in pairs))}
        listed = {(left, right) for left, right in pairs}
        unlisted = []
        for text, token in self.ids.items():
            if token not in added and not _BYTE.fullmatch(text):
                self.scores[token] = -float(ranks.setdefault(text, len(ranks)))
                splits = ((text[:cut], text[cut:]) for cut in range(1, len(text)))
                if any(pair not in listed and pair[0] in self.ids and pair[1] in self.ids for pair in splits):
                    unlisted.append(text)
        if unlisted:
            self.unsupported.append(
                f"The list of merges, for which scores stand in: {len(unlisted):,} tokens, such as "
                f"{quoted(unlisted[0])}, can now form from a pair that it lacks."
            )
