"""Adding tokens to a vocabulary's arrays, and finding the tokens that roles name."""

import re
import warnings
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from ggufvocab.errors import GGUFVocabWarning, InputError, VocabError
from ggufvocab.escape import quoted
from ggufvocab.fields import role_key, role_of
from ggufvocab.limits import MAX_TOKEN_BYTES
from ggufvocab.spelling import as_word
from ggufvocab.strings import Strings, as_bytes
from ggufvocab.tokens import ADDED_SCORE, TokenType


class GrowingTable:
    def __init__(
        self,
        tokens: Strings,
        types: NDArray[np.int32] | None,
        scores: NDArray[np.float32] | None,
        *,
        model: str | None,
        source: str,
    ) -> None:
        self._old, self._model, self.tokens = tokens, model, list(tokens)
        self.types: list[int] = [TokenType.NORMAL] * len(tokens) if types is None else types[: len(tokens)].tolist()
        self.scores: list[float] = [0.0] * len(tokens) if scores is None else scores[: len(tokens)].tolist()
        if min(len(self.types), len(self.scores)) < len(tokens):
            raise VocabError(f"{source} has fewer scores or types than tokens.\nRun `ggufvocab check` on it.")
        self._old_types = list(self.types)

    def add(self, texts: Iterable[str | bytes], *, special: bool, free: Iterable[int]) -> list[int]:
        """The id of each text. A new one takes one of the `free` ids, or else the next."""
        ids, free = [], iter(free)
        for text in dict.fromkeys(map(_checked, [texts] if isinstance(texts, str | bytes) else texts)):
            token = self._existing(text)
            if token is not None:
                self._guard_bytes(token, text)
            else:
                token = next(free, len(self.tokens))
                # In WordPiece a bare text that exists already is a continuation.
                self.tokens[token : token + 1] = [as_word(text) if text in self._old else text]
                self.types[token : token + 1] = [TokenType.UNUSED]
                self.scores[token : token + 1] = [ADDED_SCORE]
            if self.types[token] not in (TokenType.CONTROL, TokenType.UNKNOWN):
                self.types[token] = TokenType.CONTROL if special else TokenType.USER_DEFINED
            ids.append(token)
        return ids

    def role_ids(self, roles: Mapping[str, str | bytes | int]) -> dict[str, int]:
        ids, size = {}, len(self.tokens)
        for role, token in roles.items():
            if not re.fullmatch(r"\w+", role, re.ASCII):
                raise InputError(f"{quoted(role)} cannot name a role.\nUse ASCII letters, digits and underscores.")
            if (usual := role_of(role_key(role).name)) != role:
                raise InputError(f"{role} is how the file spells the role {usual}.\nCall it {usual}.")
            found = self._existing(as_bytes(token)) if isinstance(token, str | bytes) else token
            if not isinstance(found, int | np.integer) or not 0 <= found < size:
                raise InputError(
                    f"Role {role} cannot be {quoted(repr(found))}.\nGive a text, or an id from 0 to {size - 1}."
                )
            ids[role] = found
        return ids

    def _existing(self, text: bytes) -> int | None:
        token = self._old.find(text)
        if self._model == "bert" and (token is None or self._old_types[token] == TokenType.NORMAL):
            return self._old.find(as_word(text))
        return token

    def _guard_bytes(self, token: int, text: bytes) -> None:
        if self._old_types[token] == TokenType.BYTE:
            raise InputError(f"{quoted(text)} is byte token {token}, which byte fallback needs.\nChoose another text.")
        # The byte alphabet spells bytes above 127 as Latin letters. Hugging Face reuses the id too.
        if self._model == "gpt2" and self._old_types[token] == TokenType.NORMAL and not text.isascii():
            message = f"{quoted(text)} is how token {token} spells other bytes, so decoding can confuse the two."
            warnings.warn(message, GGUFVocabWarning, stacklevel=4)


def _checked(text: str | bytes) -> bytes:
    try:
        data = as_bytes(text if isinstance(text, str) else memoryview(text).tobytes())
    except (TypeError, UnicodeEncodeError):
        raise InputError(f"{quoted(repr(text))} cannot be a token.\nGive valid text, or bytes.") from None
    if not data or b"\0" in data or len(data) > MAX_TOKEN_BYTES:
        raise InputError(f"{quoted(data)} cannot be a token.\nGive 1 to {MAX_TOKEN_BYTES:,} bytes, with no NUL.")
    return data
