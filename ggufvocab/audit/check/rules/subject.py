"""The vocabulary under examination, with the facts that several rules share."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.audit.check.rules.guess_model import Guess, guess_model, word_starts
from ggufvocab.audit.check.rules.trials import Trials
from ggufvocab.audit.compare.arrays import stored_types
from ggufvocab.chat.endings import specials_in
from ggufvocab.chat.samples import PLAIN
from ggufvocab.container.shards import read_shard
from ggufvocab.dialects import load
from ggufvocab.dialects.loaded import Refusal, RefusalKind
from ggufvocab.fields import Field
from ggufvocab.phrases import first_few
from ggufvocab.showing import quoted_token
from ggufvocab.spelling import byte_of, is_padding, without_mark
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

# Spelt as special tokens are: <s>, <|im_start|>, [INST], [gMASK].
MARKER = re.compile(rb"<[^<>\s]*[A-Za-z][^<>\s]*>|\[/?[a-z]?[A-Z][A-Z_0-9]{2,}\]")
# Spelt as nothing but special tokens are: between bars, ASCII or full-width, or like <end_of_turn>.
SURE_MARKER = re.compile(r"<(?:\||｜)[^<>\s]+(?:\||｜)>|<[a-z]+_of_[a-z]+>".encode())


class Subject:
    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab
        self.loaded = load(vocab)
        self.problems: dict[str, tuple[Any, ...]] = {}  # what each rule found, since `fix` asks again

    @cached_property
    def shard_fields(self) -> list[Mapping[str, Field]]:
        """The keys of each shard. A vocabulary keeps only the first one's."""
        shards = enumerate(self.vocab.shards)
        return [read_shard(shard.location)[0] if index else self.vocab.fields for index, shard in shards]

    def refusals(self, kind: RefusalKind) -> Iterator[Refusal]:
        return (refusal for refusal in self.loaded.refusals if refusal.kind == kind)

    def show(self, ids: Sequence[int]) -> str:
        return first_few(ids, lambda token: f"{token} {self.quote(token)}")

    def quote(self, token: int) -> str:
        return quoted_token(self.vocab, token, limit=40)

    def name(self, ids: Sequence[int]) -> str:
        return f"token{'s' * (len(ids) > 1)} {self.show(ids)}"

    @cached_property
    def tokens(self) -> list[bytes]:
        return list(self.vocab.tokens)

    @cached_property
    def types(self) -> NDArray[np.int32]:
        return stored_types(self.vocab)

    @cached_property
    def normal_ids(self) -> list[int]:
        ids: list[int] = np.flatnonzero(self.types == TokenType.NORMAL).tolist()
        return ids

    @cached_property
    def special(self) -> frozenset[int]:
        """The tokens that llama.cpp matches whole in text."""
        return frozenset(special.id for special in self.loaded.specials)

    def merge_pairs(self) -> Iterator[tuple[bytes, bytes]]:
        """Both halves of each merge. The second is empty where the merge has no space."""
        halves = ((merge[:1], merge[1:].partition(b" ")) for merge in self.vocab.merges or ())
        return ((first + left, right) for first, (left, _, right) in halves)

    @cached_property
    def merged(self) -> frozenset[bytes]:
        return frozenset(left + right for left, right in self.merge_pairs())

    def is_marker(self, token: int) -> bool:
        text = self.vocab.tokens[token]
        return bool(MARKER.fullmatch(without_mark(text))) and byte_of(text) is None and not is_padding(text)

    @cached_property
    def spells_bytes(self) -> bool:
        """Whether the tokens are in the byte alphabet, whatever the keys say."""
        byte_level, marked = word_starts(self.vocab)
        return byte_level >= marked

    @cached_property
    def likely_model(self) -> Guess | None:
        return guess_model(self.vocab, self.types)

    @cached_property
    def is_labelled_right(self) -> bool:
        if not len(self.vocab) or self.loaded.algorithm == "none" or any(self.refusals("unknown-model")):
            return False
        return self.likely_model is None or self.likely_model.admits(self.vocab.model)

    @property
    def architecture(self) -> str:
        return self.vocab.get("architecture") or ""

    @property
    def describes_model(self) -> bool:
        """False for a bare tokenizer, whose architecture is only a placeholder."""
        return bool(self.vocab.tensors) or f"{self.architecture}.block_count" in self.vocab.fields

    @cached_property
    def is_encoder(self) -> bool:
        """Whether the model embeds or encodes its input, rather than continuing it."""
        causal, pooling = (
            self.vocab.metadata.get(f"{self.architecture}.{name}") for name in ("attention.causal", "pooling_type")
        )
        return (
            causal is False
            or (isinstance(pooling, int) and pooling > 0)
            or self.loaded.algorithm == "wpm"
            or bool(re.search("bert|embed|^t5", self.architecture))
        )

    @cached_property
    def trials(self) -> Trials:
        return Trials(self.vocab, self.loaded)

    @cached_property
    def prompt(self) -> bytes | None:
        """The plain conversation in the default template, if that renders."""
        trial = self.trials.of(PLAIN)
        return None if trial is None or trial.rendering.prompt is None else as_bytes(trial.rendering.text)

    def specials_in(self, text: bytes) -> list[int]:
        return specials_in(self.loaded, text)
