"""How much room tensors take, and how many rows llama.cpp wants in those that have one for each token."""

import math
from typing import NamedTuple

from ggufvocab.container.locations import is_in_ollama
from ggufvocab.vocab import Shard, Tensor, Vocab


class Block(NamedTuple):
    items: int
    size: int  # in bytes


# By tensor type, as in llama.cpp f5e6915. The gguf package lacks the newest types, and is slow to import.
_BLOCK_SIZES = {
    1: {0: 4, 1: 2, 24: 1, 25: 2, 26: 4, 27: 8, 28: 8, 30: 2, 43: 1},
    32: {2: 18, 3: 20, 6: 22, 7: 24, 8: 34, 9: 36, 20: 18, 39: 17},
    64: {40: 36, 42: 18},
    128: {41: 18},
    256: {10: 84, 11: 110, 12: 144, 13: 176, 14: 210, 15: 292, 16: 66, 17: 74, 18: 98, 19: 50}
    | {21: 110, 22: 82, 23: 136, 29: 56, 34: 54, 35: 66},
}
BLOCKS = {kind: Block(items, size) for items, sizes in _BLOCK_SIZES.items() for kind, size in sizes.items()}
REMOVED_TYPES = {4: "Q4_2", 5: "Q4_3", 31: "Q4_0_4_4", 32: "Q4_0_4_8", 33: "Q4_0_8_8"}
REMOVED_TYPES |= {36: "IQ4_NL_4_4", 37: "IQ4_NL_4_8", 38: "IQ4_NL_8_8"}
_SMALLEST_BLOCK = Block(8, 1)  # no type takes less than a bit an item

EMBEDDING, PER_LAYER_EMBEDDING = "token_embd.weight", "per_layer_token_embd.weight"
# The embedding of these has ARCHITECTURE.vocab_size rows, and ARCHITECTURE.vocab_size_unpadded counts the tokens.
PADDED_ARCHITECTURES = ("inkling2", "inkling2_loop")
_ANY = range(1 << 64)


def size_of(tensor: Tensor) -> int:
    """In bytes. For a type that is not known, the least that it can be."""
    block = BLOCKS.get(tensor.type, _SMALLEST_BLOCK)
    return math.prod(tensor.shape) // block.items * block.size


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
    wanted = {EMBEDDING: embedding, "output.weight": output, "output.bias": output}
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
