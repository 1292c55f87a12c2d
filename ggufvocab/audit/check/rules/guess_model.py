"""Which algorithm a vocabulary's data was made for, whatever its label says."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.spelling import SPACE_LETTER, SPACE_MARK
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

# The other models are rare, and their data looks like that of these.
_JUDGED = {"llama", "t5", "bert", "gpt2", "gemma4"}


class Guess(NamedTuple):
    model: str
    evidence: str
    others: tuple[str, ...] = ()  # labels under which the same data can be right

    def admits(self, model: str | None) -> bool:
        return model not in _JUDGED or model in (self.model, *self.others)


def word_starts(vocab: Vocab) -> tuple[int, int]:
    """How often tokens spell a space as byte-level BPE does, and as SentencePiece does."""
    return vocab.tokens.data.count(SPACE_LETTER), vocab.tokens.data.count(SPACE_MARK)


def guess_model(vocab: Vocab, types: NDArray[np.int32]) -> Guess | None:
    byte_level, marked = word_starts(vocab)
    if byte_level > max(marked, len(vocab) // 50, 1):
        merges = f", and there are {len(vocab.merges):,} merges" if vocab.merges else ""
        return Guess("gpt2", f"its tokens spell a space as Ġ, as byte-level BPE does{merges}")
    if marked <= len(vocab) // 50:
        return None
    scores = ordinary_scores(vocab, types)
    scores = scores[np.isfinite(scores)]
    if len(np.unique(scores)) > max(len(scores) // 4, 8):
        # "gpt2" runs such tokens only under a pre-tokenizer that leaves the text as UTF-8.
        pre = PRETOKENIZERS.get(vocab.pre or "default")
        as_bpe = () if not vocab.merges else ("gemma4",) if pre and pre.byte_level else ("gpt2", "gemma4")
        fractions = scores[scores != np.round(scores)]
        mass = float(np.exp(np.minimum(fractions, 1), dtype=np.float64).sum())
        if len(fractions) > len(scores) / 2 and 0.2 < mass < 1.5:
            return Guess("t5", f"its scores are Unigram log-probabilities (as probabilities they sum to {mass:.2f})")
        if len(fractions) == 0:
            return Guess("llama", "its scores are whole numbers, the merge ranks of SentencePiece BPE", as_bpe)
    elif vocab.merges:
        return Guess("gemma4", "it has merges, and its tokens spell a space as ▁", ("gpt2", "llama"))
    elif not scores.any() and _has_bert_tokens(vocab):
        return Guess("bert", "it has [CLS], [SEP] and [UNK], and neither scores nor merges")
    return None


def _has_bert_tokens(vocab: Vocab) -> bool:
    # ALBERT has these too, but every SentencePiece vocabulary has the bare mark.
    return all(token in vocab.tokens for token in (b"[CLS]", b"[SEP]", b"[UNK]")) and SPACE_MARK not in vocab.tokens


def ordinary_scores(vocab: Vocab, types: NDArray[np.int32]) -> NDArray[np.float32]:
    scores = np.zeros(0, np.float32) if vocab.scores is None else vocab.scores[: len(types)]
    return scores.compress(types[: len(scores)] == TokenType.NORMAL)
