"""A model of zeros round a vocabulary. llama-server loads no file without weights, and runs a tokenizer on any."""

import math
from pathlib import Path

from ggufvocab.container.serialize import header_bytes
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.vocab import Tensor, Vocab

_WIDTH = 32
_F32, _F32_BYTES = 0, 4
_COUNTS = {
    "context_length": 4096,
    "block_count": 1,
    "attention.head_count": 1,
    "embedding_length": _WIDTH,
    "feed_forward_length": _WIDTH,
}
_VECTORS = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_ALIGNMENT = 32


def write_stand_in(vocab: Vocab, path: Path) -> None:
    """Writes a one-layer llama with the vocabulary's keys, and its name, which some of llama.cpp's load rules read."""
    name_key = KEYS["name"].name
    fields = {
        KEYS["architecture"].name: Field(ValueType.STRING, "llama"),
        **{f"llama.{name}": Field(ValueType.UINT32, count) for name, count in _COUNTS.items()},
        "llama.attention.layer_norm_rms_epsilon": Field(ValueType.FLOAT32, 1e-5),
        **{key: field for key, field in vocab.fields.items() if key.startswith("tokenizer.") or key == name_key},
    }
    shapes = {
        "token_embd": (_WIDTH, len(vocab)),
        **dict.fromkeys(_VECTORS, (_WIDTH,)),
        **{f"blk.0.{name}": (_WIDTH, _WIDTH) for name in _MATRICES},
    }
    tensors, size = [], 0
    for name, shape in shapes.items():
        tensors.append(Tensor(f"{name}.weight", shape, _F32, size))
        size += math.prod(shape) * _F32_BYTES
    with path.open("wb") as file:
        header = file.write(header_bytes(fields, tensors))
        file.truncate(header + -header % _ALIGNMENT + size)
