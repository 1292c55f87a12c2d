"""Measures ggufvocab beside its peers and prints the tables of docs/performance.md.

Each pair runs interleaved, with a fresh tokenizer for each pass, and ids are compared before a time is reported.
"""

import argparse
import compileall
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import benchmark_bulk as bulk
import benchmark_offsets as offsets
import benchmark_others as others
import benchmark_patterns as patterns
import benchmark_peers as peers
import numpy as np
from benchmark_timing import (
    BERT,
    CORPUS,
    DEEPSEEK3,
    GEMMA3,
    GPT2,
    LLAMA3,
    MISTRAL,
    QWEN3,
    T5,
    XLMR,
    Setup,
    race,
    require_equal,
    times_as_fast,
)

import ggufvocab

OTHER_TABLES = {
    table.__name__: table
    for table in (
        bulk.documents,
        bulk.long_text,
        bulk.command,
        others.wordpiece,
        others.calls,
        offsets.offsets,
        offsets.chunking,
        others.decoding,
        others.threads,
        others.never_split,
        others.reading,
        others.startup,
        others.growth,
        patterns.pretokenizers,
    )
}
INPUTS = [f"{name}, {form}" for name in CORPUS for form in ("lines", "document")]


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
    Match("SPM, Gemma 3", GEMMA3, "hf", peers.gigatoken, "hf"),
    Match("BPE, GPT-2", GPT2, "hf", peers.tiktoken, "hf"),
    Match("BPE, GPT-2", GPT2, "hf", peers.gigatoken, "hf"),
    Match("BPE, Llama 3", LLAMA3, "llama.cpp", peers.gigatoken, "llama.cpp"),
    Match("BPE, Qwen3", QWEN3, "hf", peers.gigatoken, "hf"),
    Match("BPE, DeepSeek V3", DEEPSEEK3, "hf", peers.gigatoken, "hf"),
    Match("WordPiece, BERT", BERT, "hf", peers.tokie, "hf"),
)


def encoding(setup: Setup, only: str, results: dict[str, list[float]]) -> Iterator[str]:
    yield "| Encoding | Peer | Ours, MB/s | Peer, MB/s | Ratio | Worst | Worst input |"
    yield "|---|---|--:|--:|--:|--:|---|"
    for match in MATCHES:
        label = f"{match.label} vs {match.peer.__name__}"
        if re.search(only, label):
            files = (agreed_lines(setup, match, name) for name in CORPUS)
            inputs = (texts for lines in files for texts in (lines, ["\n".join(lines)]))
            speeds = [speeds_of(setup, match, texts) for texts in inputs]
            ratios = results[label] = [ours / theirs for ours, theirs in speeds]
            print(label, *(f"{ours:.0f}/{theirs:.0f}" for ours, theirs in speeds), file=sys.stderr)
            ours, theirs = map(geometric_mean, zip(*speeds, strict=True))
            worst, where = min(zip(ratios, INPUTS, strict=True))
            figures = f"{ours:.0f} | {theirs:.0f} | {times_as_fast(ours / theirs)} | {times_as_fast(worst)} | {where}"
            yield f"| {match.label} | {match.peer.__name__} | {figures} |"


def agreed_lines(setup: Setup, match: Match, name: str) -> list[str]:
    """A file's lines, less the very few that a peer gets wrong. The parity tests hold us to the references on all."""
    lines, peer = setup.text(name).split("\n"), match.peer(setup.data / match.model)
    ours = setup.encoder(match.model, match.peer_dialect, lines)()

    def wrong(first: int, end: int) -> list[int]:
        if np.array_equal(ours.ids[ours.starts[first] : ours.starts[end]], peer.flatten(peer.encode(lines[first:end]))):
            return []
        return [first] if end - first == 1 else wrong(first, (first + end) // 2) + wrong((first + end) // 2, end)

    left_out = wrong(0, len(lines))
    if left_out:
        print(f"{match.label}: {match.peer.__name__} differs on {len(left_out)} lines of {name}", file=sys.stderr)
    require_equal(match.label, len(left_out) <= 5, True)
    return [line for number, line in enumerate(lines) if number not in left_out]


def speeds_of(setup: Setup, match: Match, texts: list[str]) -> list[float]:
    def make_peer() -> Callable[[], Any]:
        peer = match.peer(setup.data / match.model)
        peer.encode(["a"])  # gigatoken finishes its set-up in the first call
        return lambda: (peer, peer.encode(texts))

    times, (ours, (peer, theirs)) = race(
        setup.passes, partial(setup.encoder, match.model, match.dialect, texts), make_peer
    )
    if match.dialect != match.peer_dialect:
        ours = setup.encoder(match.model, match.peer_dialect, texts)()
    require_equal(match.label, ours.ids, peer.flatten(theirs))
    return [sum(len(text.encode()) for text in texts) / 1e6 / seconds for seconds in times]


def chart(results: dict[str, list[float]], path: Path) -> None:
    from matplotlib import pyplot, rcParams

    rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 4.6), layout="constrained")
    means = [geometric_mean(ratios) for ratios in results.values()]
    axes.barh(list(results), means, color="#9ec5e8", label="geometric mean")
    dots = [(ratio, row) for row, ratios in enumerate(results.values()) for ratio in ratios]
    across, down = np.transpose(dots)
    axes.scatter(across, down, s=9, color="#1f3b57", label="one corpus file, as lines or as a document")
    axes.axvline(1, color="#b3261e", linewidth=1)
    axes.set(xscale="log", xlim=0.4, xlabel="times as fast as the peer")
    axes.set_xticks([0.5, 1, 2, 4, 8, 16, 32], ["0.5", "1", "2", "4", "8", "16", "32"])
    axes.minorticks_off()
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None})


def unpacked(data: Path, folder: Path) -> Path:
    """Fills `folder` with the shared data, and takes the families that are measured out of their archives."""
    for name in "corpus", "models", "upstream":
        (folder / name).symlink_to(data.resolve() / name)
    for model in QWEN3, GEMMA3, DEEPSEEK3:
        shutil.unpack_archive(data / f"{Path(model).parent}.tar.xz", folder / "families", filter="data")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of shared test data")
    parser.add_argument("llama", type=Path, help="the prefix where llama.cpp is installed")
    parser.add_argument("--tables", nargs="+", choices=["encoding", *OTHER_TABLES], default=["encoding", *OTHER_TABLES])
    parser.add_argument("--only", default="", help="only the rows of the encoding table in which this regex matches")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--bytes", type=int, help="use only the start of each corpus file")
    parser.add_argument("--chart", type=Path, help="where to draw the encoding table, as SVG")
    options = parser.parse_args()
    os.environ.update(RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    compileall.compile_dir(Path(ggufvocab.__file__).parent, quiet=1)  # as an installed package is

    results: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        setup = Setup(unpacked(options.data, Path(folder)), options.llama, options.passes, options.bytes)
        for name in options.tables:
            for row in encoding(setup, options.only, results) if name == "encoding" else OTHER_TABLES[name](setup):
                print(row, flush=True)
            print()
    if options.chart:
        chart(results, options.chart)


if __name__ == "__main__":
    main()
