"""Whether a file holds all the tensor data that its header describes."""

import math

from ggufvocab.vocab import Shard, Tensor


def missing_bytes(shard: Shard) -> int:
    """How far the file falls short of the end of its last tensor."""
    if not shard.tensors:
        return 0
    return max(0, shard.data_offset + max(tensor.offset + _size(tensor) for tensor in shard.tensors) - shard.size)


def _size(tensor: Tensor) -> int:
    from gguf.constants import GGML_QUANT_SIZES

    # A type newer than the gguf package is taken to need a bit for each element, which none undercuts.
    block_items, block_bytes = GGML_QUANT_SIZES.get(tensor.type, (8, 1))  # type: ignore[call-overload]
    return int(math.prod(tensor.shape) // block_items * block_bytes)
