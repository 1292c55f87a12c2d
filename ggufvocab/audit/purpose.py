"""What a model is for, which decides the input that it gets."""

import re
from typing import Literal

from ggufvocab.dialects.runtime import Loaded
from ggufvocab.vocab import Vocab

Purpose = Literal["chat", "completion", "embedding", "reranking", "encoder-decoder"]
GENERATES_TEXT = ("chat", "completion", "encoder-decoder")
_RANK_POOLING = 4


def purpose_of(vocab: Vocab, loaded: Loaded) -> Purpose:
    """What the keys of a file say that its model is for."""
    architecture = vocab.get("architecture") or ""
    causal, pooling = (vocab.metadata.get(f"{architecture}.{name}") for name in ("attention.causal", "pooling_type"))
    pooling = pooling if isinstance(pooling, int) else 0
    if pooling == _RANK_POOLING:
        return "reranking"
    if causal is False or pooling > 0 or loaded.algorithm == "wpm" or re.search("bert|embed|encoder", architecture):
        return "embedding"
    if vocab.chat_templates:
        return "chat"
    return "encoder-decoder" if architecture.startswith("t5") else "completion"
