"""Building blocks of repairs. Each gives a function from a vocabulary to the repaired one."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ggufvocab.audit.check.rules.base import Repair
from ggufvocab.audit.compare.arrays import stored_types
from ggufvocab.container.tensors import PADDED_ARCHITECTURES
from ggufvocab.fields import Field
from ggufvocab.spelling import padding_token
from ggufvocab.tokens import PADDING_SCORE, TokenType
from ggufvocab.vocab import Vocab


def setting(**changes: Any) -> Repair:
    return lambda vocab: vocab.replace(**changes)


def storing(key: str, field: Field | None) -> Repair:
    return lambda vocab: vocab.replace_fields({key: field})


def removing(keys: Iterable[str]) -> Repair:
    return lambda vocab: vocab.replace_fields(dict.fromkeys(keys))


def retyping(ids: Iterable[int], kind: int) -> Repair:
    chosen = list(ids)

    def repair(vocab: Vocab) -> Vocab:
        # An array of the wrong length stays so: filling it up is a guess, and another rule's.
        types = stored_types(vocab) if vocab.types is None else vocab.types.copy()
        types[[token for token in chosen if token < len(types)]] = kind
        return vocab.replace(types=types)

    return repair


def respelling(texts: Mapping[int, bytes], kind: TokenType | None = None) -> Repair:
    def repair(vocab: Vocab) -> Vocab:
        vocab = vocab.replace(tokens=[texts.get(token, text) for token, text in enumerate(vocab.tokens)])
        return vocab if kind is None else retyping(texts, kind)(vocab)

    return repair


def retiring(ids: Iterable[int]) -> Repair:
    """Turns tokens into padding, so that every other id stays where it is."""

    def repair(vocab: Vocab) -> Vocab:
        return respelling({token: _padding_text(vocab, token) for token in retired}, TokenType.UNUSED)(vocab)

    retired = list(ids)
    return repair


def resizing(size: int) -> Repair:
    def repair(vocab: Vocab) -> Vocab:
        added = range(len(vocab), size)
        changes: dict[str, Any] = {
            "tokens": [*list(vocab.tokens)[:size], *(_padding_text(vocab, token) for token in added)],
            "types": np.append(stored_types(vocab)[:size], [TokenType.UNUSED] * len(added)),
        }
        if vocab.scores is not None:
            changes["scores"] = np.append(vocab.scores[: min(size, len(vocab))], [PADDING_SCORE] * len(added))
        return with_declared_size(vocab.replace(**changes), len(vocab))

    return repair


def with_declared_size(vocab: Vocab, old_size: int) -> Vocab:
    """Lets `ARCHITECTURE.vocab_size` follow a change in the number of tokens."""
    architecture = vocab.get("architecture")
    key = f"{architecture}.vocab_size" + "_unpadded" * (architecture in PADDED_ARCHITECTURES)
    stored = vocab.fields.get(key)
    if stored and stored.type.is_integer and stored.value == old_size and len(vocab) <= np.iinfo(stored.type.dtype).max:
        return vocab.replace_fields({key: Field(stored.type, len(vocab))})
    return vocab


def _padding_text(vocab: Vocab, token: int) -> bytes:
    text = padding_token(token)
    while text in vocab.tokens:  # XLM-R's converter numbers its padding one too low
        text = text.replace(b"PAD", b"PAD0")
    return text
