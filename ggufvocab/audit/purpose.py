"""What a model is for, which decides the input that it gets, and the keys that say so."""

import re
from collections.abc import Sized
from typing import Literal

from ggufvocab.dialects.runtime import Loaded
from ggufvocab.fields import Key, ValueType
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab

Purpose = Literal["chat", "completion", "embedding", "reranking", "encoder-decoder"]
GENERATES_TEXT = ("chat", "completion", "encoder-decoder")
ONLY_READS_TEXT = ("embedding", "reranking")
# llama.cpp's pooling types, by their number in a file. These are the names that its --pooling takes.
POOLINGS = ("none", "mean", "cls", "last", "rank")
RERANK_TEMPLATE = "rerank"
_DENSE, _CLASSIFIER = "cls.weight", "cls.output.weight"  # the two layers of a head


def purpose_of(vocab: Vocab, loaded: Loaded, original: Vocab | None = None) -> Purpose:
    """What a model is for, by its file's keys and tensors, and by its source `original` if that is at hand.

    The source comes first, since the file may have lost the very key that would tell.
    """
    stated, pooling = (vocab if original is None else original).facts, pooling_of(vocab)
    if stated.pooling and not stated.scores_pairs:
        return "embedding"
    if pooling == "rank" or RERANK_TEMPLATE in vocab.chat_templates:
        return "reranking"
    is_bare = not describes_model(vocab) and pooling is None and loaded.algorithm != "wpm"
    if is_bare and vocab.chat_templates and not stated.scores_pairs:  # its architecture is only a placeholder
        return "chat"
    # A decoder with one score is as likely a reward model, which is given conversations.
    if is_bidirectional(vocab, loaded) and (stated.scores_pairs or (pooling in (None, "none") and _has_head(vocab))):
        return "reranking"
    if pooling not in (None, "none") or is_bidirectional(vocab, loaded) or "embed" in _architecture(vocab):
        return "embedding"
    if _architecture(vocab).startswith("t5"):
        return "encoder-decoder"
    go_template = vocab.ollama.template or ""  # a base model's has only .Prompt, and perhaps .Suffix
    chats_in_ollama = vocab.ollama.renderer or any(name in go_template for name in (".Messages", ".System"))
    return "chat" if vocab.chat_templates or chats_in_ollama else "completion"


def is_bidirectional(vocab: Vocab, loaded: Loaded) -> bool:
    """Whether the model is an encoder alone, as BERT is, in which every token sees the whole input."""
    if is_diffusion(vocab):
        return False
    if _model_key(vocab, "attention.causal") is False or loaded.algorithm == "wpm":
        return True
    return bool(re.search("bert|encoder", _architecture(vocab)))


def is_diffusion(vocab: Vocab) -> bool:
    """Whether the model generates text by filling in mask tokens, as LLaDA does."""
    return _architecture(vocab) in newest().diffusion_architectures


def describes_model(vocab: Vocab) -> bool:
    """Whether the file is a model's, and not a bare tokenizer whose architecture is only a placeholder."""
    return bool(vocab.tensors) or _model_key(vocab, "block_count") is not None


def pooling_key(vocab: Vocab) -> Key:
    return Key(f"{_architecture(vocab)}.pooling_type", ValueType.UINT32)


def pooling_of(vocab: Vocab) -> str | None:
    """The file's pooling type as one of `POOLINGS`, or None if it states none that llama.cpp knows."""
    number = vocab.metadata.get(pooling_key(vocab).name)
    return POOLINGS[number] if isinstance(number, int) and 0 <= number < len(POOLINGS) else None


def with_pooling(vocab: Vocab, pooling: str) -> Vocab:
    """A copy whose pooling type is this one of `POOLINGS`."""
    key = pooling_key(vocab)
    return vocab.replace_fields({key.name: key.field(POOLINGS.index(pooling))})


def lacks_pooler(vocab: Vocab) -> bool:
    """Whether the file is a BERT that has its classifier's last layer, and not the dense layer before that.

    Every classifier of this architecture has both. llama.cpp's converter keeps the dense layer of RoBERTa and of
    DistilBERT, and drops BERT's own, which is called the pooler.
    """
    return _architecture(vocab) == "bert" and _CLASSIFIER in vocab.tensors and _DENSE not in vocab.tensors


def _has_head(vocab: Vocab) -> bool:
    """Whether the model ends in a classifier that gives one score. A head with named classes is no reranker's."""
    labels = _model_key(vocab, "classifier.output_labels")
    count = len(labels) if isinstance(labels, Sized) else 0
    if vocab.tensors:  # the converter writes a config's labels even for a model that has no head
        return count <= 1 and any(name in vocab.tensors for name in (_DENSE, _CLASSIFIER))
    return count == 1


def _architecture(vocab: Vocab) -> str:
    return vocab.get("architecture") or ""


def _model_key(vocab: Vocab, name: str) -> object:
    return vocab.metadata.get(f"{_architecture(vocab)}.{name}")
