"""The values of `tokenizer.ggml.model`, and what each means before the file's other keys are read."""

from collections.abc import Mapping
from typing import NamedTuple

from ggufvocab.dialects.runtime import Algorithm


class Model(NamedTuple):
    algorithm: Algorithm
    default_ids: Mapping[str, int]
    add_bos: bool = False
    add_eos: bool = False
    space_prefix: bool = False
    clean_spaces: bool = False
    has_merges: bool = False


_BPE = Model("bpe", {"bos": 11, "eos": 11}, has_merges=True)
_PLAMO_IDS = {"bos": 1, "eos": 2, "unk": 0, "pad": 3}

MODELS = {
    "llama": Model("spm", {"bos": 1, "eos": 2, "unk": 0}, add_bos=True, space_prefix=True),
    "t5": Model("ugm", {"eos": 1, "unk": 2, "pad": 0}, add_eos=True),
    "bert": Model("wpm", {"bos": 101, "unk": 100, "sep": 102, "pad": 0, "mask": 103}, add_bos=True, clean_spaces=True),
    "gpt2": _BPE,
    "whitespace": _BPE,
    "hybriddna": _BPE._replace(algorithm="hybriddna"),
    "gemma4": _BPE._replace(default_ids={}),
    "rwkv": Model("rwkv", {}),
    "plamo2": Model("plamo2", _PLAMO_IDS),
    "plamo3": Model("plamo3", _PLAMO_IDS),
    "test": Model("test", {}),
    "none": Model("none", {}),
    "no_vocab": Model("none", {}),
}
