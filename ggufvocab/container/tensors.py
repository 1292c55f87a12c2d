"""Whether a file holds all the tensor data that its header describes."""

import math
from collections.abc import Mapping
from typing import Any

from ggufvocab.vocab import Shard, Tensor

# Items and bytes in a block of F32, F16 and BF16. Any other type needs a bit for each item, which none undercuts.
_PLAIN_SIZES = {0: (1, 4), 1: (1, 2), 30: (1, 2)}
_LEAST_SIZE = (8, 1)


def missing_bytes(shard: Shard, *, exact: bool = True) -> int:
    """How far the file falls short of its last tensor's end. Unless `exact`, at least how far: gguf is slow to load."""
    if not shard.tensors:
        return 0
    sizes: Mapping[Any, tuple[int, int]] = _PLAIN_SIZES
    if exact:
        from gguf.constants import GGML_QUANT_SIZES

        sizes = GGML_QUANT_SIZES

    def end_of(tensor: Tensor) -> int:
        block_items, block_bytes = sizes.get(tensor.type, _LEAST_SIZE)
        return tensor.offset + math.prod(tensor.shape) // block_items * block_bytes

    return max(0, shard.data_offset + max(map(end_of, shard.tensors)) - shard.size)
