"""Measures ggufvocab beside its peers and prints the tables of docs/performance.md.

Each pair runs interleaved, with a fresh tokenizer for each pass, and ids are compared before a time is reported.
"""

import argparse
import gc
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import benchmark_peers as peers
import numpy as np

import ggufvocab

CORPUS = ("english", "multilingual", "cjk", "code", "world")
T5, XLMR, MISTRAL, GPT2, BERT = (f"models/{name}.gguf" for name in ("t5-small", "xlm-roberta-base", "mistral-v1", "gpt2", "bert-base-uncased"))
LLAMA3, QWEN2, GEMMA4 = (f"upstream/ggml-vocab-{name}.gguf" for name in ("llama-bpe", "qwen2", "gemma-4"))
FIFTY_BYTES = 50


class Match(NamedTuple):
    label: str
    model: str
    dialect: str
    peer: Callable[[Path], peers.Peer]
    peer_dialect: str  # the dialect whose ids the peer must give


MATCHES = (
    *(
        Match(f"Unigram, {label}, {dialect}", model, dialect, peers.sentencepiece, "sentencepiece")
        for label, model in (("T5", T5), ("XLM-R", XLMR))
        for dialect in ("sentencepiece", "llama.cpp", "hf")
    ),
    Match("SPM, Mistral", MISTRAL, "sentencepiece", peers.sentencepiece, "sentencepiece"),
    Match("SPM, Mistral", MISTRAL, "sentencepiece", peers.gigatoken, "sentencepiece"),
    Match("BPE, GPT-2", GPT2, "hf", peers.tiktoken, "hf"),
    Match("BPE, GPT-2", GPT2, "hf", peers.gigatoken, "hf"),
    Match("BPE, Llama 3", LLAMA3, "llama.cpp", peers.gigatoken, "llama.cpp"),
    Match("BPE, Qwen 2", QWEN2, "llama.cpp", peers.gigatoken, "llama.cpp"),
    Match("WordPiece, BERT", BERT, "hf", peers.tokie, "hf"),
)


def timed(function: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> tuple[float, Any]:
    gc.collect()
    gc.disable()  # a collection would bill a peer for the lists that it has just made
    try:
        start = clock()
        result = function()
        return clock() - start, result
    finally:
        gc.enable()


def race(passes: int, *makers: Callable[[], Callable[[], Any]], clock: Callable[[], float] = time.process_time) -> tuple[list[float], list[Any]]:
    """Each contestant's best time, and its result. A maker's own work is not timed."""
    rounds = [[timed(make(), clock) for make in makers] for _ in range(passes)]
    return [min(times) for times in zip(*([seconds for seconds, _ in one] for one in rounds), strict=True)], [result for _, result in rounds[-1]]


def require_equal(label: str, ours: Any, theirs: Any) -> None:
    if not np.array_equal(ours, theirs):
        raise SystemExit(f"{label}: the results differ, so no time is reported.")


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.data: Path = options.data
        self.options = options
        self.ratios: dict[str, list[float]] = {}

    def text(self, name: str) -> str:
        return (self.data / f"corpus/{name}.txt").read_bytes()[: self.options.bytes].decode(errors="ignore")

    def fresh(self, model: str, dialect: str, texts: list[str], threads: int = 1) -> Callable[[], ggufvocab.Batch]:
        tokenizer = ggufvocab.Tokenizer(self.data / model, dialect=dialect)
        return partial(tokenizer.encode_batch, texts, add_special=False, parse_special=False, threads=threads)

    def encoding(self) -> Iterator[str]:
        yield "| Encoding | Peer | Ours, MB/s | Peer, MB/s | Ratio | Lowest | Highest |\n|---|---|--:|--:|--:|--:|--:|"
        for match in MATCHES:
            label = f"{match.label} vs {match.peer.__name__}"
            if self.options.match in label:
                inputs = (texts for text in map(self.text, CORPUS) for texts in (text.split("\n"), [text]))
                speeds = [self.speeds(match, texts) for texts in inputs]
                ratios = self.ratios[label] = [ours / theirs for ours, theirs in speeds]
                print(label, *(f"{ours:.0f}/{theirs:.0f}" for ours, theirs in speeds), file=sys.stderr)
                ours, theirs = map(geometric_mean, zip(*speeds, strict=True))
                spread = f"{min(ratios):.1f}x | {max(ratios):.1f}x"
                yield f"| {match.label} | {match.peer.__name__} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x | {spread} |"

    def speeds(self, match: Match, texts: list[str]) -> list[float]:
        def make_peer() -> Callable[[], Any]:
            peer = match.peer(self.data / match.model)
            return lambda: (peer, peer.encode(texts))

        times, (ours, (peer, theirs)) = race(self.options.passes, partial(self.fresh, match.model, match.dialect, texts), make_peer)
        if match.dialect != match.peer_dialect:
            ours = self.fresh(match.model, match.peer_dialect, texts)()
        require_equal(match.label, ours.ids, peer.flatten(theirs))
        return [sum(len(text.encode()) for text in texts) / 1e6 / seconds for seconds in times]

    def chart(self, path: Path) -> None:
        from matplotlib import pyplot, rcParams

        rcParams["svg.fonttype"] = "none"
        figure, axes = pyplot.subplots(figsize=(8, 4.6), layout="constrained")
        means = [geometric_mean(ratios) for ratios in self.ratios.values()]
        axes.barh(list(self.ratios), means, color="#9ec5e8", label="geometric mean")
        dots = [(ratio, row) for row, ratios in enumerate(self.ratios.values()) for ratio in ratios]
        axes.scatter(*np.transpose(dots), s=9, color="#1f3b57", label="one corpus file, as lines or as a document")
        axes.axvline(1, color="#b3261e", linewidth=1)
        axes.set(xscale="log", xlim=0.5, xlabel="times as fast as the peer")
        axes.set_xticks([0.5, 1, 2, 4, 8, 16, 32], ["0.5", "1", "2", "4", "8", "16", "32"])
        axes.minorticks_off()
        axes.invert_yaxis()
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
        figure.savefig(path, metadata={"Date": None})
