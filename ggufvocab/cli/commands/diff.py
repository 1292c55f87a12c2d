"""`ggufvocab diff`."""

from __future__ import annotations

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from ggufvocab.cli.options import json_option
from ggufvocab.cli.output import console, print_json

if TYPE_CHECKING:
    from ggufvocab.audit.diff import Diff
    from ggufvocab.vocab import Vocab


@click.command("diff")
@click.argument("a")
@click.argument("b")
@json_option
def command(a: str, b: str, as_json: bool) -> None:
    """Show how two GGUF files' tokenizers differ.

    Lists what changed from A to B, and gives a short text on which they part. Exits 1 unless llama.cpp turns every
    text into the same ids for both. Also says whether llama.cpp takes B as a draft model for A.
    """
    from ggufvocab.audit.diff import diff
    from ggufvocab.formats.reading import read

    first, second = read(a), read(b)
    report = diff(first, second)
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        _print(report, first, second)
    sys.exit(0 if report.same_tokenization else 1)


def _print(report: Diff, first: Vocab, second: Vocab) -> None:
    from rich.text import Text

    from ggufvocab.audit.alignment import Side, with_text
    from ggufvocab.audit.purpose import GENERATES_TEXT, purpose_of
    from ggufvocab.cli.reports import print_paragraph, print_sides
    from ggufvocab.dialects import LLAMA_CPP

    out = console()
    out.print(Text(report.summary, "bold green" if report.same_tokenization else "bold red"), soft_wrap=True)
    if example := report.example:
        note = "" if example.parse_special else "with `ggufvocab encode --no-parse-special`"
        sides = (
            Side("A", example.a, example.a_pieces, example.a_offsets),
            Side("B", example.b, example.b_pieces, example.b_offsets),
        )
        print_sides(
            out,
            example.text,
            *map(with_text, sides, (first, second)),
            note=note,
            indent=2,
            failure="llama.cpp refuses the file or aborts",
        )
    if any(purpose_of(vocab, LLAMA_CPP.load(vocab)) in GENERATES_TEXT for vocab in (first, second)):
        out.print(report.draft_summary, soft_wrap=True)
    out.print()
    for label, fingerprint, file in zip("AB", report.fingerprints, report.files, strict=True):
        out.print(Text.assemble((label, "bold"), (f"  {fingerprint}  ", "dim"), file), soft_wrap=True)
    if report.changes:
        out.print()
    indent = max((len(change.kind) for change in report.changes), default=0) + 2
    for change in report.changes:
        print_paragraph(out, Text(change.kind, "bold yellow"), Text(change.message), indent=indent)
