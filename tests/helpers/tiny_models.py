"""Whole models of one layer with zeros for weights, and whether the real libllama loads them."""

import json
import subprocess
import sys
from pathlib import Path

from ggufvocab.container.header import header_bytes
from ggufvocab.container.tensors import size_of
from ggufvocab.fields import Field, ValueType
from ggufvocab.vocab import Tensor

WIDTH = 64
# Each file gets a fork, since the library aborts on some.
_LOADER = """
import ctypes, json, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.environ["GGML_NO_BACKTRACE"] = "1"
library = ctypes.CDLL(sys.argv[1])
class Params(ctypes.Structure):
    _fields_ = [("words", ctypes.c_uint64 * 64)]
library.llama_model_default_params.restype = Params
load = library.llama_model_load_from_file
load.restype, load.argtypes = ctypes.c_void_p, [ctypes.c_char_p, Params]
def loads(path):
    if not os.fork():
        os._exit(not load(path.encode(), library.llama_model_default_params()))
    return os.wait()[1] == 0
print(json.dumps([loads(path) for path in sys.argv[2:]]))
"""


def loaded_by(library, paths):
    """For each file, whether libllama loads it with its tensors; and the library's log."""
    done = subprocess.run([sys.executable, "-IS", "-c", _LOADER, library, *paths], capture_output=True, check=True)
    return json.loads(done.stdout), done.stderr.decode(errors="replace")


def u32(value):
    return Field(ValueType.UINT32, value)


def model_keys(architecture, **more):
    counts = {"context_length": 64, "embedding_length": WIDTH, "block_count": 1, "feed_forward_length": WIDTH}
    keys = {name: u32(value) for name, value in (counts | {"attention.head_count": 2}).items()}
    keys |= {f"attention.layer_norm{kind}_epsilon": Field(ValueType.FLOAT32, 0.5**16) for kind in ("", "_rms")}
    named = {f"{architecture}.{name}": field for name, field in (keys | more).items()}
    return {"general.architecture": Field(ValueType.STRING, architecture), **named}


def llama_shapes(rows):
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    return {
        "token_embd.weight": (WIDTH, rows),
        "output.weight": (WIDTH, rows),
        **{f"{name}_norm.weight": (WIDTH,) for name in ("output", "blk.0.attn", "blk.0.ffn")},
        **{f"blk.0.{name}.weight": (WIDTH, WIDTH) for name in matrices},
    }


def bert_shapes(rows):
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
    norms = ("token_embd", "blk.0.attn_output", "blk.0.layer_output")
    return {
        "token_embd.weight": (WIDTH, rows),
        "token_types.weight": (WIDTH, 2),
        "position_embd.weight": (WIDTH, 64),
        **{f"{name}_norm.{part}": (WIDTH,) for name in norms for part in ("weight", "bias")},
        **{f"blk.0.{name}.weight": (WIDTH, WIDTH) for name in matrices},
    }


def write_tiny(path: Path, fields, shapes, *, types=None, cut=0, gap=0):
    """`shapes` and `types` are by tensor name; None leaves a key or a tensor out. `gap` follows each tensor."""
    fields = {key: field for key, field in fields.items() if field is not None}
    alignment = fields.get("general.alignment", u32(32)).value
    tensors, end, size = [], 0, 0
    for name, shape in shapes.items():
        if shape is not None:
            tensors.append(Tensor(name, shape, (types or {}).get(name, 0), size))
            end = size + size_of(tensors[-1])
            size = end + -end % alignment + gap
    head = header_bytes(fields, tensors)
    path.write_bytes(head + bytes(-len(head) % alignment + end - cut))
    return path
