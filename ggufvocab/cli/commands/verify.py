"""`ggufvocab verify`."""

from __future__ import annotations

import dataclasses
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ggufvocab.cli.output import console, json_option, output_file, print_json, progress
from ggufvocab.cli.textinput import encoding_option, read_lines
from ggufvocab.container.atomic import new_files
from ggufvocab.container.guard import require_writable
from ggufvocab.formats.reading import read

if TYPE_CHECKING:
    from ggufvocab.audit.verify.verification import Verification

_STYLES = {"file": "bold red", "unexplained": "bold magenta"}


@click.command("verify")
@click.argument("model")
@click.option("--against", required=True, metavar="REF", help="The tokenizer to compare with.")
@click.option("--server", metavar="PATH", help="A real llama-server, or its URL, to render the conversations.")
@click.option(
    "--corpus",
    "corpora",
    multiple=True,
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="Also compare on each line of this text file. May be repeated.",
)
@encoding_option
@click.option("--strict", is_flag=True, help="Exit 1 on any difference, whoever is to blame.")
@click.option("--html", type=output_file, metavar="FILE", help="Also write the report as a web page.")
@click.option("--force", is_flag=True, help="Replace the page if it exists.")
@json_option
def command(
    model: str,
    against: str,
    server: str | None,
    corpora: tuple[str, ...],
    encoding: str | None,
    strict: bool,
    html: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Compare a GGUF with the real tokenizer, and say why they differ.

    REF is a SentencePiece .model, a Hugging Face folder or Hub name, a tokenizer.json, the path of llama-server,
    llama-tokenize or libllama, the URL of a llama-server, or 'cmd:PROGRAM'. Each difference is blamed on one of:

    \b
      file         its data or settings are not the reference's (exit 1)
      format       GGUF cannot store the setting
      runtime      llama.cpp treats the same data differently
      reference    that library or release is the odd one out
      unexplained  no experiment found a cause (exit 1)
    """
    from ggufvocab.audit.verify.verifier import verify

    if html:
        require_writable(html, force=force, inputs=(model, against, *corpora))
    with progress("Comparing") as advance:
        lines = (line for path in corpora for line in read_lines(path, encoding=encoding, progress=advance))
        report = verify(read(model), against=against, corpus=lines, strict=strict, server=server)
    if html:
        from ggufvocab.audit.pages import verify_page

        with new_files([html], force=force) as (file,):
            file.write(verify_page(report).encode())
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        _print(report, strict=strict)
    sys.exit(0 if report.ok else 1)


def _print(report: Verification, *, strict: bool) -> None:
    from rich.text import Text

    from ggufvocab.audit.compare.vocabs import foreign_tokens
    from ggufvocab.audit.verify.verification import overview, reach, sides
    from ggufvocab.cli.sidebyside import print_paragraph, print_sides

    out = console()
    out.print(Text.assemble((report.file, "bold"), f" against {report.against} ({report.reference})"), soft_wrap=True)
    rows = overview(report)
    for label, finding in rows:
        print_paragraph(out, Text(f"  {label}", "dim"), Text(finding), indent=max(len(row[0]) for row in rows) + 4)

    indent = max((len(difference.blame) for difference in report.differences), default=0) + 2
    for one in report.differences:
        out.print()
        print_paragraph(out, Text(one.blame, _STYLES.get(one.blame, "bold yellow")), Text(one.cause), indent=indent)
        if one.text is not None:
            failure = "gives no prompt" if one.stage == "chat" else "refuses the file or aborts"
            print_sides(out, one.text, *sides(one), note=reach(one), indent=indent, failure=failure)

    summary = Text(report.summary)
    summary.highlight_regex(r"^(Not )?[Ss]afe to ship|^Not known[^:]*", "bold green" if report.safe else "bold red")
    out.print()
    print_paragraph(out, Text(), summary, indent=0)
    if any(one.blame == "file" for one in report.differences) and not foreign_tokens(report.differences, report.tokens):
        repair = shlex.join(["ggufvocab", "fix", report.file, "--from", report.against, "-o", "fixed.gguf"])
        print_paragraph(out, Text(), Text("To copy the reference's values:"), indent=0)
        out.print(f"  {repair}", soft_wrap=True)
    elif strict and not report.ok and not report.data_differences:
        out.print("With --strict, any difference fails.")
