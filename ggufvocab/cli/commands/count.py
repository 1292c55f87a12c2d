"""`ggufvocab count`."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import click

from ggufvocab.base.messages import json_text, printable
from ggufvocab.cli.counting import Counter, Counts, count_text, total
from ggufvocab.cli.options import (
    add_special_option,
    dialect_option,
    encoding_option,
    json_option,
    parse_special_option,
    raw_option,
)
from ggufvocab.cli.output import echo, print_json, progress
from ggufvocab.formats.text import read_parts
from ggufvocab.tokenizer import Tokenizer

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
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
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

    Each file counts as one text. With no --file, the text is standard input.
    """
    if not files and sys.stdin.isatty():
        raise click.UsageError("Give --file, or pipe the text in.")
    files = files or ("-",)
    if files.count("-") > 1:
        raise click.UsageError("Standard input can be read only once. Give - once.")
    tokenizers = [Tokenizer(model, dialect=dialect) for model in models]
    counters = [Counter(tokenizer, add_special=add_special, parse_special=parse_special) for tokenizer in tokenizers]
    by_file = []
    with progress("Counting") as report:
        for file in files:
            moved = partial(_report, report, f"Counting {printable(file)}")
            by_file.append(count_text(counters, read_parts(file, encoding=encoding, raw=raw, progress=moved)))
    by_model = list(zip(*by_file, strict=True))
    if not as_json:
        echo("\n".join(_table(models, files, by_model)))
        return
    for model, counts in zip(models, by_model, strict=True):
        each = [{"file": json_text(file), **found._asdict()} for file, found in zip(files, counts, strict=True)]
        print_json({"model": json_text(model), **total(counts)._asdict(), "files": each})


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
