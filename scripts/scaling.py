"""Measures how time and memory grow with the size of a vocabulary, for docs/limits.md. Linux only."""

import argparse
import multiprocessing
import random
import re
import string
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ggufvocab import Tokenizer, Vocab, read, write

FIXTURES = Path(__file__).parent.parent / "tests/fixtures"
NAMES = ("unigram", "spm", "bpe", "wordpiece")


def grown(vocab: Vocab, size: int) -> Vocab:
    """`vocab` with made-up tokens, each an earlier one and a letter, so that merging can reach them."""
    rng, taken = random.Random(0), set(vocab.tokens)
    letters = [letter.encode() for letter in string.ascii_lowercase]
    tokens, merges = list(vocab.tokens), list(vocab.merges or ())
    stems = [token for token in tokens if token.isalpha()]
    while len(tokens) < size:
        stem, letter = rng.choice(stems), rng.choice(letters)
        if stem + letter not in taken:
            taken.add(stem + letter)
            stems.append(stem + letter)
            tokens.append(stem + letter)
            merges.append(stem + b" " + letter)
    added = size - len(vocab)
    return vocab.replace(
        tokens=tokens,
        types=[*vocab.get("types"), *[1] * added],
        scores=None if vocab.scores is None else [*vocab.scores, *(-10 - rank / 1000 for rank in range(added))],
        merges=merges if vocab.merges else None,
    )


def peak_megabytes() -> int:
    # getrusage would count the parent's peak too.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def measure(path: Path, dialect: str) -> str:
    start = time.process_time()
    vocab = read(path)
    was_read, read_peak = time.process_time(), peak_megabytes()
    tokenizer = Tokenizer(vocab, dialect=dialect)
    tokenizer.decode(tokenizer.encode("The quick brown fox"))
    built = time.process_time() - was_read
    return f"{was_read - start:.2f} s, {read_peak} MB | {built:.2f} s, {peak_megabytes():,} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[260_000, 2_600_000])
    parser.add_argument("--dialects", nargs="+", default=["llama.cpp"])
    options = parser.parse_args()
    print("| Fixture | Tokens | Dialect | File | `read` | `Tokenizer`, first encode and decode |\n" + "|---" * 6 + "|")
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as folder:
        for name in NAMES:
            for size in options.sizes:
                (path,) = write(grown(read(FIXTURES / f"{name}.gguf"), size), Path(folder, "large.gguf"), force=True)
                for dialect in options.dialects:
                    figures = fresh.submit(measure, path, dialect).result()
                    print(f"| {name} | {size:,} | {dialect} | {path.stat().st_size >> 20} MB | {figures} |", flush=True)


if __name__ == "__main__":
    main()
