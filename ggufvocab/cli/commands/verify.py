"""`ggufvocab verify`."""

from __future__ import annotations

import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ggufvocab.cli.options import encoding_option, json_option, output_file
from ggufvocab.cli.output import console, print_error, print_json, progress
from ggufvocab.cli.repairing import allow_option
from ggufvocab.container.atomic import new_files
from ggufvocab.container.guard import require_writable
from ggufvocab.escape import quoted
from ggufvocab.formats.text import read_lines

if TYPE_CHECKING:
    from ggufvocab.audit.verify.gate import FailOn, Gate


@click.command("verify")
@click.argument("model", nargs=-1, required=True)
@click.option("--against", metavar="REF", help="The tokenizer to compare with.  [default: the one beside MODEL]")
@click.option(
    "--fail-on",
    type=click.Choice(["blame", "unsafe", "any"]),
    default="blame",
    show_default=True,
    help="Exit 1 if a file is to blame or a difference is unexplained, if a file is not safe, or on any difference.",
)
@allow_option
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
@click.option("-v", "--verbose", is_flag=True, help="Show examples of the differences that need no action, too.")
@click.option("--markdown", is_flag=True, help="Print a short report for a model card or a CI summary.")
@click.option("--html", type=output_file, metavar="FILE", help="Also write the report as a web page.")
@click.option("--force", is_flag=True, help="Replace the page if it exists.")
@json_option
def command(
    model: tuple[str, ...],
    against: str | None,
    fail_on: FailOn,
    corpora: tuple[str, ...],
    encoding: str | None,
    verbose: bool,
    markdown: bool,
    html: Path | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Say whether GGUF files are safe to ship, and how to repair them.

    Each MODEL is a file, or a folder that is searched for .gguf files. It is checked, and compared with REF: the
    Hugging Face folder or Hub name that it was converted from, a tokenizer.json or a SentencePiece .model. To test an
    engine instead, give the path of llama-server, llama-tokenize or libllama, a llama-server's URL, or 'cmd:PROGRAM'.
    """
    from ggufvocab.audit.verify.gate import run_gate

    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both.")
    if html:
        require_writable(html, force=force, inputs=(*model, against or "", *corpora))
    with progress("Comparing") as advance:
        lines = (line for path in corpora for line in read_lines(path, encoding=encoding, progress=advance))
        gate = run_gate(model, against, corpus=lines, fail_on=fail_on, **options)
    if html or not as_json:
        from ggufvocab.audit.pages import verify_page
        from ggufvocab.audit.pages.markdown import as_markdown
        from ggufvocab.audit.pages.outline import outline
        from ggufvocab.authoring.advice import repairs
        from ggufvocab.cli.verdict import print_outline

        advice = list(repairs(gate, options["allow"]))
    if html:
        with new_files([html], force=force) as (file,):
            file.write(verify_page(outline(gate, advice, shared=True)).encode())
    if as_json:
        _print_lines(gate)
    elif markdown:
        click.echo(as_markdown(outline(gate, advice, unfold=verbose, shared=True)))
    else:
        print_outline(console(), outline(gate, advice, unfold=verbose))
    if not as_json:
        _explain_status(gate, "--strict" if options["strict"] else f"--fail-on {fail_on}")
    _note_idle(gate, options["allow"])
    sys.exit(2 if gate.unreadable else 0 if gate.ok else 1)


def _print_lines(gate: Gate) -> None:
    lines: dict[str, object] = {}
    for group in gate.groups:
        lines |= {one.name: dataclasses.asdict(group.report) | {"file": one.name} for one in group.members}
    for name, error in gate.unreadable:
        print_error(error)
        lines[name] = {"file": name, "ok": False, "safe": False, "error": str(error)}
    for name in gate.names:
        print_json(lines[name])


def _explain_status(gate: Gate, option: str) -> None:
    """Where the exit status and the verdict disagree."""
    if gate.ok and gate.safe is False:
        print_error("The exit status is 0, as no difference is the file's fault. --fail-on unsafe makes it 1.", "note")
    elif not gate.ok and gate.safe:
        print_error(f"The exit status is 1 because of {option}: any difference fails.", "note")


def _note_idle(gate: Gate, allow: tuple[str, ...]) -> None:
    used = {part for group in gate.groups for kind in group.report.allowed for part in (kind, *kind.split("+"))}
    for kind in allow:
        if kind not in used:
            print_error(f"--allow has no effect: no difference or finding is called {quoted(kind)}.", "note")
