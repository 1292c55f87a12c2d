"""The tokenizers that scripts/benchmark.py measures us against, behind one interface."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import ggufvocab
from ggufvocab.base.spelling import from_letters
from ggufvocab.upstream import newest

HUB_FILES = {
    "t5-small": ("google-t5/t5-small", "spiece.model"),
    "xlm-roberta-base": ("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model"),
    "gpt2": ("openai-community/gpt2", "tokenizer.json"),
    "bert-base-uncased": ("google-bert/bert-base-uncased", "tokenizer.json"),
}


class Peer(NamedTuple):
    encode: Callable[[list[str]], Any]  # the part that is timed
    flatten: Callable[[Any], NDArray[Any]]  # its result as the GGUF's ids, end to end


def source_file(gguf: Path) -> str:
    return (
        hf_hub_download(*HUB_FILES[gguf.stem])
        if gguf.stem in HUB_FILES
        else str(gguf.with_suffix("") / "tokenizer.model")
    )


@cache
def tokenizer_json(gguf: Path) -> str:
    """The source's or the Hub's, else the same pipeline around the GGUF's tokens and merges."""
    if (source := gguf.parent / "source/tokenizer.json").exists():
        return source.read_text(encoding="utf-8")
    if gguf.stem in HUB_FILES:
        return Path(hf_hub_download(HUB_FILES[gguf.stem][0], "tokenizer.json")).read_text(encoding="utf-8")
    vocab = ggufvocab.read(gguf)
    row = newest().pretokenizers[vocab.pre or "default"]
    split = {"type": "Split", "pattern": {"Regex": row.published[0]}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    model = {
        "type": "BPE",
        "ignore_merges": row.ignore_merges,
        "vocab": {token.decode(): index for index, token in enumerate(vocab.tokens)},
        "merges": [merge.decode().split(" ") for merge in vocab.merges or ()],
    }
    splitter = {"type": "Sequence", "pretokenizers": [split, byte_level]}
    return json.dumps(
        {"version": "1.0", "added_tokens": [], "pre_tokenizer": splitter, "decoder": byte_level, "model": model}
    )


def _joined(rows: list[Any]) -> NDArray[Any]:
    return np.fromiter((token for row in rows for token in row), np.int32)


def sentencepiece(gguf: Path) -> Peer:
    from sentencepiece import SentencePieceProcessor

    processor, vocab = SentencePieceProcessor(source_file(gguf)), ggufvocab.read(gguf)
    to_gguf = np.array([vocab.id_of(piece) for piece in processor.id_to_piece(list(range(len(processor))))])
    return Peer(lambda texts: processor.encode(texts, num_threads=1), lambda rows: to_gguf[_joined(rows)])


def gigatoken(gguf: Path) -> Peer:
    import awkward
    from gigatoken import Tokenizer

    is_spm = gguf.with_suffix("").is_dir()  # the folder holds the tokenizer.model
    tokenizer = Tokenizer.from_sentencepiece(source_file(gguf)) if is_spm else Tokenizer.from_json(tokenizer_json(gguf))
    return Peer(
        lambda texts: tokenizer.encode_batch(texts, parallel=False), lambda rows: np.asarray(awkward.flatten(rows))
    )


def tokie(gguf: Path) -> Peer:
    from tokie import Tokenizer

    tokenizer: Any = Tokenizer.from_json(source_file(gguf))
    return Peer(lambda texts: tokenizer.encode_batch_flat(texts, False), lambda result: np.asarray(result[0]))


def tiktoken(gguf: Path) -> Peer:
    from tiktoken import Encoding
    from tiktoken_ext.openai_public import r50k_pat_str

    ranks = {from_letters(token) or token: index for index, token in enumerate(ggufvocab.read(gguf).tokens)}
    encoding = Encoding(gguf.stem, pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={})
    return Peer(lambda texts: [encoding.encode_ordinary(text) for text in texts], _joined)
