"""Adding tokens and named roles to a vocabulary."""

import re
import warnings
from collections.abc import Iterable, Mapping

import numpy as np

from ggufvocab.errors import GGUFVocabWarning, InputError, VocabError
from ggufvocab.escape import quoted
from ggufvocab.fields import role_key, role_of
from ggufvocab.limits import MAX_TOKEN_BYTES
from ggufvocab.spelling import SPACE_MARK
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import ADDED_SCORE, TokenOptions, TokenType
from ggufvocab.vocab import Vocab

_PADDING = re.compile(f"(?:{SPACE_MARK.decode()})?".encode() + rb"\[PAD\d+\]")


def padding_ids(vocab: Vocab) -> list[int]:
    """The slots that a converter made up to reach the embedding's size."""
    if vocab.types is None:
        return []
    # Older converters typed them user-defined.
    candidates = np.flatnonzero(np.isin(vocab.types[: len(vocab)], (TokenType.UNUSED, TokenType.USER_DEFINED)))
    return [token for token in candidates.tolist() if _PADDING.fullmatch(vocab.tokens[token])]


def add_tokens(
    vocab: Vocab, texts: Iterable[str | bytes], *, special: bool, fill_padding: bool, options: TokenOptions
) -> Vocab:
    tokens = list(vocab.tokens)
    types = [TokenType.NORMAL] * len(tokens) if vocab.types is None else vocab.types[: len(tokens)].tolist()
    scores = [0.0] * len(tokens) if vocab.scores is None else vocab.scores[: len(tokens)].tolist()
    if min(len(types), len(scores)) < len(tokens):
        raise VocabError(f"{vocab.source} has fewer scores or types than tokens.\nRun `ggufvocab check` on it.")
    free = iter(padding_ids(vocab) if fill_padding else ())
    token_options = dict(vocab.token_options)
    for text in dict.fromkeys(map(_checked, [texts] if isinstance(texts, str | bytes) else texts)):
        token = _existing(vocab, text)
        if token is not None:
            _guard_bytes(vocab, token, text)
        else:
            token = next(free, len(tokens))
            # In WordPiece a bare text that exists already is the continuation "##text".
            tokens[token : token + 1] = [SPACE_MARK + text if text in vocab.tokens else text]
            types[token : token + 1] = [TokenType.UNUSED]
            scores[token : token + 1] = [ADDED_SCORE]
        if types[token] not in (TokenType.CONTROL, TokenType.UNKNOWN):
            types[token] = TokenType.CONTROL if special else TokenType.USER_DEFINED
        token_options[token] = options
    kept_scores = None if vocab.scores is None else scores
    return vocab.replace(tokens=tokens, types=types, scores=kept_scores, token_options=token_options)


def add_roles(vocab: Vocab, roles: Mapping[str, str | bytes | int], *, fill_padding: bool) -> Vocab:
    texts = [token for token in roles.values() if isinstance(token, str | bytes)]
    grown = vocab.add_tokens(texts, special=True, fill_padding=fill_padding)
    ids = {}
    for role, token in roles.items():
        if not re.fullmatch(r"\w+", role, re.ASCII):
            raise InputError(f"{quoted(role)} cannot name a role.\nUse ASCII letters, digits and underscores.")
        if (usual := role_of(role_key(role).name)) != role:
            raise InputError(f"{role} is how the file spells the role {usual}.\nCall it {usual}.")
        found = _existing(grown, as_bytes(token)) if isinstance(token, str | bytes) else token
        if not isinstance(found, int | np.integer) or not 0 <= found < len(grown):
            raise InputError(
                f"Role {role} cannot be {quoted(repr(found))}.\nGive a text, or an id from 0 to {len(grown) - 1}."
            )
        ids[role] = found
    return grown.replace(special_ids=ids)


def _guard_bytes(vocab: Vocab, token: int, text: bytes) -> None:
    if vocab.types is not None and vocab.types[token] == TokenType.BYTE:
        raise InputError(f"{quoted(text)} is byte token {token}, which byte fallback needs.\nChoose another text.")
    # The byte alphabet spells bytes above 127 as Latin letters. Hugging Face reuses the id too.
    is_normal = vocab.types is None or vocab.types[token] == TokenType.NORMAL
    if vocab.model == "gpt2" and is_normal and not text.isascii():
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


def _existing(vocab: Vocab, text: bytes) -> int | None:
    token = vocab.id_of(text)
    if vocab.model == "bert" and (token is None or vocab.types is None or vocab.types[token] == TokenType.NORMAL):
        return vocab.id_of(SPACE_MARK + text)
    return token
