"""`ggufvocab count`. A text that comes in parts is counted exactly as if it had been encoded whole.

A text is cut only where `engine.threads` proves that no id changes. Where it has no such place, or the tokenizer
allows none, as when a Unigram's running sum decides its ties, the text is kept and encoded at once.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import click
import numpy as np

from ggufvocab.base.messages import json_text, printable
from ggufvocab.cli.options import (
    add_special_option,
    dialect_option,
    encoding_option,
    json_option,
    parse_special_option,
    raw_option,
)
from ggufvocab.cli.output import echo, print_json, progress
from ggufvocab.engine.threads import can_cut, places_in
from ggufvocab.formats import SUFFIXES
from ggufvocab.formats.files import read_parts
from ggufvocab.locations.opening import scheme_of
from ggufvocab.strings import as_bytes
from ggufvocab.tokenizer import Tokenizer

_BLOCK_BYTES = 1 << 21


class Counts(NamedTuple):
    tokens: int = 0
    bytes: int = 0
    unknown: int = 0
    byte_fallback: int = 0


def total(counts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*counts, strict=True)))


class Counter:
    """Counts one text for one tokenizer: `add` each of its `blocks` in order, then `finish`."""

    def __init__(self, tokenizer: Tokenizer, *, add_special: bool | None, parse_special: bool | None) -> None:
        self._tokenizer = tokenizer
        self._options = {"add_special": add_special, "parse_special": parse_special}
        self._is_byte = np.zeros(len(tokenizer), np.bool_)
        if not tokenizer.loaded.byte_level:
            self._is_byte[[token for token in tokenizer.recipe.model.byte_ids or () if token >= 0]] = True
        self._start_text()

    def add(self, block: bytes) -> None:
        # The proof takes time, so a text of one block never asks for it.
        if self._waiting and self._can_cut:
            self._count_waiting()
        self._waiting.append(block)

    def finish(self) -> Counts:
        """Returns the text's counts, and makes ready for another text."""
        self._count_waiting()
        counts = self._counts
        self._start_text()
        return counts

    @cached_property
    def _can_cut(self) -> bool:
        return can_cut(self._tokenizer.recipe)

    def _start_text(self) -> None:
        self._counts, self._letter_before = Counts(), b""
        self._waiting: list[bytes] = []

    def _count_waiting(self) -> None:
        # After the letter before it, a block is not taken for the start of a text. What that letter gives alone is
        # taken off again, and with it whatever goes round a text, such as BOS.
        text = b"".join([self._letter_before, *self._waiting])
        self._waiting.clear()
        added = self._counts_of(text)
        if self._letter_before:
            added = Counts(*np.subtract(added, self._counts_of(self._letter_before)).tolist())
        self._counts, self._letter_before = total([self._counts, added]), text[-1:]

    def _counts_of(self, text: bytes) -> Counts:
        ids = self._tokenizer.encode(text, **self._options)
        unknown = ids == self._tokenizer.recipe.model.unknown_id
        return Counts(len(ids), len(text), int(unknown.sum()), int(self._is_byte[ids].sum()))


def count_text(counters: Sequence[Counter], parts: Iterable[bytes]) -> list[Counts]:
    """Returns each counter's counts of the text. It is read once for all of them, so it can come from a pipe."""
    for block in blocks(parts):
        for counter in counters:
            counter.add(block)
    return [counter.finish() for counter in counters]


def blocks(parts: Iterable[bytes]) -> Iterator[bytes]:
    """Yields the text in one or more blocks, cut at the places that `engine.threads` finds."""
    pending, wanted = bytearray(), 2 * _BLOCK_BYTES
    for part in parts:
        pending += part
        if len(pending) >= wanted:
            text = bytes(pending)
            cuts = [0, *places_in(text, _BLOCK_BYTES)]
            yield from (text[start:end] for start, end in pairwise(cuts))
            del pending[: cuts[-1]]
            # Doubling keeps the search linear in a text that has no place.
            wanted = 2 * max(len(pending), _BLOCK_BYTES)
    yield bytes(pending)


_HEADINGS = ("model", "file", "tokens", "bytes", "bytes a token", "unknown", "byte fallback")


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """One --file takes all the names that follow it, as a shell's wildcard gives them, once a model is named."""
        before, _, _ = self.make_parser(ctx).parse_args(args[: args.index("--file")] if "--file" in args else [])
        models = before.get("models")
        spelt: list[str] = []
        for word in args:
            is_another = spelt[-2:-1] == ["--file"] and (word == "-" or not word.startswith("-"))
            spelt += ["--file", word] if is_another and isinstance(models, tuple) and models else [word]
        return super().parse_args(ctx, spelt)


@click.command(cls=_Command)
@click.argument("models", metavar="MODEL... [TEXT]", nargs=-1, required=True)
@click.option("--file", "files", metavar="FILE...", multiple=True, help="The texts; - is standard input.")
@encoding_option
@raw_option
@dialect_option
@add_special_option
@parse_special_option
@json_option
def command(
    models: tuple[str, ...],
    files: tuple[str, ...],
    encoding: str | None,
    raw: bool,
    dialect: str,
    add_special: bool | None,
    parse_special: bool | None,
    as_json: bool,
) -> None:
    """Count the tokens of texts, and compare models on them.

    The text is TEXT, --file or standard input. Each file counts as one text. The last argument is TEXT unless it
    exists or is written as a path or an address.
    """
    typed = None
    if not files and len(models) > 1 and not _names_model(models[-1]):
        # An argument comes in the locale's encoding, and tokenizers take UTF-8.
        typed = os.fsencode(models[-1]) if raw else as_bytes(models[-1])
        models, files = models[:-1], ("(text)",)
    if not files and sys.stdin.isatty():
        raise click.UsageError("Give TEXT or --file, or pipe the text in.")
    files = files or ("-",)
    if files.count("-") > 1:
        raise click.UsageError("Standard input can be read only once. Give - once.")
    tokenizers = [Tokenizer(model, dialect=dialect) for model in models]
    counters = [Counter(tokenizer, add_special=add_special, parse_special=parse_special) for tokenizer in tokenizers]
    by_file = []
    with progress("Counting") as report:
        for file in files:
            moved = partial(_report, report, f"Counting {printable(file)}")
            parts = read_parts(file, encoding=encoding, raw=raw, progress=moved) if typed is None else [typed]
            by_file.append(count_text(counters, parts))
    by_model = list(zip(*by_file, strict=True))
    if not as_json:
        echo("\n".join(_table(models, files, by_model)))
        return
    for model, counts in zip(models, by_model, strict=True):
        each = [{"file": json_text(file), **found._asdict()} for file, found in zip(files, counts, strict=True)]
        print_json({"model": json_text(model), **total(counts)._asdict(), "files": each})


def _names_model(word: str) -> bool:
    """Whether an argument is meant as a model. A mistyped path is one too, so that it is reported and not counted."""
    if os.path.lexists(word):
        return True
    is_path = word.lower().endswith((*SUFFIXES, ".gguf")) or re.fullmatch(r"[\w.:~-]*([/\\][\w.@-]+)+/?", word)
    return bool(is_path or scheme_of(word)) and not re.search(r"\s", word)


def _report(report: Callable[..., None], description: str, done: int, size: int | None) -> None:
    report(done, size, description)


def _table(models: Sequence[str], files: Sequence[str], by_model: Sequence[Sequence[Counts]]) -> Iterator[str]:
    """Yields the lines of the table. The models stand together under each file, since they are what is compared."""
    groups = [(file, [counts[at] for counts in by_model]) for at, file in enumerate(files)]
    if len(files) > 1:
        groups.append(("(all)", list(map(total, by_model))))
    rows: list[Sequence[str]] = [_HEADINGS]
    for file, group in groups:
        for model, counts in zip(models, group, strict=True):
            rows.append((printable(model), printable(file), *_figures(counts)))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        line = "  ".join(cell.ljust(widths[at]) if at < 2 else cell.rjust(widths[at]) for at, cell in enumerate(row))
        yield click.style(line, bold=True) if row is _HEADINGS else line


def _figures(counts: Counts) -> list[str]:
    ratio = f"{counts.bytes / counts.tokens:.2f}" if counts.tokens else "-"
    shares = (_share(part, counts.tokens) for part in (counts.unknown, counts.byte_fallback))
    return [f"{counts.tokens:,}", f"{counts.bytes:,}", ratio, *shares]


def _share(part: int, whole: int) -> str:
    if not part:
        return "0%"
    return "<0.1%" if part * 1000 < whole else f"{part / whole:.1%}"
