"""How much room tensors take, and how many rows llama.cpp wants in those that have one for each token."""

import math

from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.upstream import newest
from ggufvocab.vocab import Shard, Tensor, Vocab

EMBEDDING, OUTPUT, PER_LAYER_EMBEDDING = "token_embd.weight", "output.weight", "per_layer_token_embd.weight"
# The embedding of these has ARCHITECTURE.vocab_size rows, and ARCHITECTURE.vocab_size_unpadded counts the tokens.
PADDED_ARCHITECTURES = ("inkling2", "inkling2_loop")
_ANY = range(1 << 64)


def size_of(tensor: Tensor) -> int:
    """In bytes. For a type that is not known, the least that it can be."""
    items, size = newest().tensor_types.get(tensor.type, (8, 1))  # no type takes less than a bit an item
    return math.prod(tensor.shape) // items * size


def missing_bytes(shard: Shard) -> int:
    """How far the file falls short of its last tensor's end."""
    ends = (shard.data_offset + tensor.offset + size_of(tensor) for tensor in shard.tensors)
    return max(0, max(ends, default=0) - shard.size)


def rows_of(tensor: Tensor) -> int:
    return (*tensor.shape, 1, 1)[0 if tensor.name.endswith(".bias") else 1]


def _wanted_rows(vocab: Vocab, size: int) -> dict[str, range]:
    """For each tensor whose size follows from the vocabulary's, the numbers of rows that llama.cpp accepts."""
    architecture = vocab.get("architecture")
    if architecture in PADDED_ARCHITECTURES and isinstance(
        padded := vocab.metadata.get(f"{architecture}.vocab_size"), int
    ):
        size = padded
    embedding = output = range(size, size + 1)
    if architecture in ("eagle3", "dflash") and "d2t" in vocab.tensors:  # a draft model scores only some tokens
        drafted = math.prod(vocab.tensors["d2t"].shape)
        output = range(drafted, drafted + 1)
    elif architecture in ("moshi", "qwen3tts", "qwen3vl"):  # the head may give sound or time instead of text
        output = range(1, size + 1)
    elif architecture in ("gemma-embedding2", "wavtokenizer-dec"):
        output = _ANY
    wanted = {EMBEDDING: embedding, OUTPUT: output, "output.bias": output}
    if architecture in ("gemma3n", "gemma4"):
        wanted[PER_LAYER_EMBEDDING] = embedding
    # EAGLE-3's embedding is its target's, and Ollama cuts Gemma 3n's to size.
    if architecture == "eagle3" or (architecture == "gemma3n" and is_in_ollama(vocab.source)):
        del wanted[EMBEDDING]
    return wanted


def misfits(vocab: Vocab, *, tokens: int | None = None) -> list[Tensor]:
    """The tensors whose rows do not fit the tokens, or that many `tokens`, so that llama.cpp refuses the model."""
    wanted = _wanted_rows(vocab, len(vocab) if tokens is None else tokens) if len(vocab) else {}
    present = (vocab.tensors[name] for name in wanted if name in vocab.tensors)
    return [tensor for tensor in present if rows_of(tensor) not in wanted[tensor.name]]
