"""How the benchmark times two contestants, and the inputs that it gives them."""

import gc
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import ggufvocab

CORPUS = ("english", "multilingual", "cjk", "code", "world")
T5, XLMR, MISTRAL, GPT2, BERT = (
    f"models/{name}.gguf" for name in ("t5-small", "xlm-roberta-base", "mistral-v1", "gpt2", "bert-base-uncased")
)
LLAMA3, QWEN2, GEMMA4 = (f"upstream/ggml-vocab-{name}.gguf" for name in ("llama-bpe", "qwen2", "gemma-4"))
QWEN3, GEMMA3, DEEPSEEK3 = (f"families/{name}/official.gguf" for name in ("qwen3", "gemma3", "deepseek-v3"))


class Setup(NamedTuple):
    data: Path
    llama: Path
    passes: int
    size: int | None

    def text(self, name: str) -> str:
        return (self.data / f"corpus/{name}.txt").read_bytes()[: self.size].decode(errors="ignore")

    def tokenizer(self, model: str, dialect: str) -> ggufvocab.Tokenizer:
        return ggufvocab.Tokenizer(self.data / model, dialect=dialect)

    def encoder(self, model: str, dialect: str, texts: list[str], threads: int = 1) -> Callable[[], ggufvocab.Batch]:
        """A call on a fresh tokenizer, whose cache is empty."""
        return partial(
            self.tokenizer(model, dialect).encode_batch, texts, add_special=False, parse_special=False, threads=threads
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


def race(
    passes: int, *makers: Callable[[], Callable[[], Any]], clock: Callable[[], float] = time.process_time
) -> tuple[list[float], list[Any]]:
    """Each contestant's best time, and its result. A maker's own work is not timed."""
    rounds = [[timed(make(), clock) for make in makers] for _ in range(passes)]
    return [min(times) for times in zip(*([seconds for seconds, _ in one] for one in rounds), strict=True)], [
        result for _, result in rounds[-1]
    ]


def require_equal(label: str, ours: Any, theirs: Any) -> None:
    if not np.array_equal(ours, theirs):
        raise SystemExit(f"{label}: the results differ, so no time is reported.")


def times_as_fast(ratio: float) -> str:
    """Two figures, which is all that the noise allows."""
    return f"{ratio:.1f}x" if ratio < 9.95 else f"{float(f'{ratio:.2g}'):,.0f}x"
