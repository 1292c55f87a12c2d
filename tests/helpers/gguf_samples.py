"""Small models with tensors, written by the gguf package so that our reader and writer have something to agree with."""

import gguf
import numpy as np
from support import FIXTURES

import ggufvocab

SCALARS = {
    "uint8": 200,
    "int8": -100,
    "uint16": 60_000,
    "int16": -30_000,
    "uint32": 4_000_000_000,
    "int32": -2_000_000_000,
    "uint64": 2**63 + 5,
    "int64": -(2**62),
    "float32": 0.15625,
    "float64": 0.1,
    "bool": True,
    "string": "naïve",
}


def write_model(path, *, big_endian=False, alignment=None, tensors_per_shard=0):
    """The SPM fixture's vocabulary, a key of every type and three tensors. Returns the files."""
    vocab = ggufvocab.read(FIXTURES / "spm.gguf")
    order = gguf.GGUFEndian.BIG if big_endian else gguf.GGUFEndian.LITTLE
    writer = gguf.GGUFWriter(path, "llama", endianess=order, split_max_tensors=tensors_per_shard)
    if alignment:
        writer.add_custom_alignment(alignment)
    for kind, value in SCALARS.items():
        getattr(writer, f"add_{kind}")(f"sample.{kind}", value)
    writer.add_array("sample.nested", [[1, 2], [3]])
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(vocab.tokens))
    writer.add_token_scores(vocab.scores.tolist())
    writer.add_token_types(vocab.types.tolist())
    writer.add_eos_token_id(2)
    random = np.random.default_rng(0)
    writer.add_tensor("norm.weight", random.random(7).astype(np.float32))
    writer.add_tensor("quantized", random.integers(0, 256, (3, 34), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("token_embd.weight", random.random((len(vocab), 16)).astype(np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return sorted(path.parent.glob(f"{path.stem}-0*.gguf")) or [path]


def tensors_of(paths):
    return {
        tensor.name: (tensor.tensor_type, tensor.shape.tolist(), tensor.data.tobytes())
        for path in paths
        for tensor in gguf.GGUFReader(path).tensors
    }


def write_sparse_model(path, size):
    """The SPM fixture with one tensor of `size` bytes, which take no room on the disk."""
    from ggufvocab.container.header import header_bytes
    from ggufvocab.vocab import Tensor

    head = header_bytes(ggufvocab.read(FIXTURES / "spm.gguf").fields, [Tensor("large", (size // 4,), 0, 0)])
    with path.open("wb") as file:
        file.write(head)
        file.truncate(len(head) + -len(head) % 32 + size)
    return path
