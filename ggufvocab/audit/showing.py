"""A vocabulary's tokens as the text that they stand for: `␣café`, and never `ĠcafÃ©`."""

from ggufvocab.spelling import SPACE_MARK, shown, with_gaps
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab


def shown_token(vocab: Vocab, token: int) -> bytes:
    """Added and special tokens are matched as they are spelt, so only their spaces are marked."""
    if not 0 <= token < len(vocab):
        return b"(no such id)"
    if vocab.types is not None and token < len(vocab.types) and vocab.types[token] != TokenType.NORMAL:
        return with_gaps(vocab.tokens[token])
    return shown(vocab.tokens[token], byte_level=_is_byte_level(vocab))


def shown_merge(vocab: Vocab, merge: bytes) -> bytes:
    return b" ".join(shown(half, byte_level=_is_byte_level(vocab)) for half in merge.split(b" "))


def _is_byte_level(vocab: Vocab) -> bool:
    """Judged by the tokens, since the pre-tokenizer's name may be the very thing that is wrong."""
    return vocab.model in ("gpt2", "hybriddna") and SPACE_MARK not in vocab.tokens
