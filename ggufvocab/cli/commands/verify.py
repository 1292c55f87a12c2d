"""`ggufvocab verify`."""

from __future__ import annotations

import dataclasses
import gc
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ggufvocab.base.messages import quoted
from ggufvocab.cli.options import (
    add_special_option,
    allow_option,
    encoding_option,
    input_file,
    json_option,
    output_file,
    parse_special_option,
    rows_option,
    runtime_option,
)
from ggufvocab.cli.output import console, print_error, print_json, progress
from ggufvocab.formats.files import read_lines
from ggufvocab.locations.guard import require_writable

if TYPE_CHECKING:
    from ggufvocab.audit.allow import Allow
    from ggufvocab.audit.verify.release import ReleaseReport


@click.command("verify")
@click.argument("model", nargs=-1, required=True)
@click.option("--against", metavar="REF", help="The tokenizer to compare with.  [default: MODEL's source, if found]")
@click.option(
    "--fail-on",
    type=click.Choice(["blame", "unsafe", "any"]),
    help="Exit 1 if a file is not known to be safe, if one is to blame for a difference, or on any difference.  "
    "[default: unsafe]",
)
@allow_option
@click.option("--server", metavar="PATH", help="A real llama-server or llama, or a URL, to render the conversations.")
@click.option(
    "--corpus",
    "corpora",
    multiple=True,
    metavar="FILE",
    type=input_file,
    help="Also compare on each line of this text file. May be repeated.",
)
@click.option(
    "--conversations",
    metavar="FILE",
    type=input_file,
    help="Also compare these conversations: a request as JSON on each line.",
)
@click.option("--language", multiple=True, metavar="CODE", help="Count this language in the verdict. May be repeated.")
@click.option(
    "--tolerance",
    metavar="PERCENT",
    type=lambda given: float(str(given).rstrip("%")),
    default="5",
    show_default=True,
    help="How much of a group that counts may get other ids.",
)
@runtime_option
@rows_option
@click.option("--dialect", metavar="NAME", help="What a cmd: engine should equal.  [default: the closest dialect]")
@click.option("--original", metavar="SOURCE", help="Hold an engine to the model's source, and not to the GGUF.")
@add_special_option
@parse_special_option
@encoding_option
@click.option("--strict", is_flag=True, help="Exit 1 on any difference, whoever is to blame.")
@click.option("-v", "--verbose", is_flag=True, help="Show examples of the differences that need no action, too.")
@click.option("--markdown", is_flag=True, help="Print a short report for a model card or a CI summary.")
@click.option("--markdown-to", type=output_file, metavar="FILE", help="Also write that short report to a file.")
@click.option("--html", type=output_file, metavar="FILE", help="Also write the report as a web page.")
@click.option("--force", is_flag=True, help="Replace the report's files if they exist.")
@json_option
def command(
    model: tuple[str, ...],
    against: str | None,
    allow: tuple[str, ...],
    corpora: tuple[str, ...],
    conversations: str | None,
    language: tuple[str, ...],
    encoding: str | None,
    verbose: bool,
    markdown: bool,
    markdown_to: Path | None,
    html: Path | None,
    force: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Say whether GGUF files are safe to ship, and how to repair them.

    Each MODEL is a file, or a folder or hf://owner/repo that is searched for .gguf files. It is checked, and compared
    with REF: the Hugging Face folder or Hub name that it was converted from, a tokenizer.json or a SentencePiece
    .model. Without REF, the source is looked for beside the file, then on the Hub. To test an engine instead, give the
    path of llama, llama-server, llama-tokenize or libllama, a llama-server's URL, or 'cmd:PROGRAM'.
    """
    # Importing transformers and parsing a tokenizer.json make a million objects, none of them garbage. Python would
    # look them over again and again, for a tenth of the run.
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(2_000_000)
    from ggufvocab.audit.allow import Allow
    from ggufvocab.audit.verify.conversations import read_conversations
    from ggufvocab.audit.verify.impact import checked_languages
    from ggufvocab.audit.verify.phases import Options
    from ggufvocab.audit.verify.release import verify_release

    own = read_conversations(conversations or ())
    options = Options(allow=Allow(allow), conversations=own, languages=checked_languages(language), **given)
    if markdown and as_json:
        raise click.UsageError("Give --markdown or --json, not both. With --json, give --markdown-to FILE.")
    outputs = [path for path in (markdown_to, html) if path]
    inputs = (*model, against or "", given["original"] or "", conversations or "", *corpora)
    for path in outputs:
        require_writable(path, force=force, inputs=inputs)
    with progress("Comparing") as advance:
        lines = (line for path in corpora for line in read_lines(path, encoding=encoding, progress=advance))
        release = verify_release(model, against, lines, options, lambda *done: advance(*done, "Reading rows"))
    if outputs or not as_json:
        from ggufvocab.audit.report.markdown import as_markdown
        from ggufvocab.audit.report.outline import outline
        from ggufvocab.authoring.reporting import remedies, save_reports
        from ggufvocab.cli.reports import print_outline

        advice = list(remedies(release, options))
    if outputs:
        save_reports(outline(release, advice, unfold=verbose, shared=True), markdown_to, html, force=force)
    if as_json:
        _print_lines(release)
    elif markdown:
        click.echo(as_markdown(outline(release, advice, unfold=verbose, shared=True)))
    else:
        print_outline(console(), outline(release, advice, unfold=verbose))
    if not as_json:
        _explain_status(release, "--strict" if options.strict else f"--fail-on {options.fail_on}")
    _note_unused(release, options.allow)
    if release.unreadable:
        sys.exit(2)
    sys.exit(0 if release.ok else 1)


def _print_lines(release: ReleaseReport) -> None:
    lines: dict[str, object] = {}
    for group in release.groups:
        lines |= {name: dataclasses.asdict(report) | {"file": name} for name, report in group.reports.items()}
    for name, error in release.unreadable:
        print_error(error)
        lines[name] = {"file": name, "ok": False, "safe": False, "error": str(error)}
    for name in release.names:
        print_json(lines[name])


def _explain_status(release: ReleaseReport, option: str) -> None:
    """Prints a note where an option makes the exit status disagree with the verdict."""
    if release.ok and release.safe is False:
        print_error(f"The exit status is 0 because of {option}: no difference is the file's fault.", "note")
    elif not release.ok and release.safe:
        print_error(f"The exit status is 1 because of {option}: any difference fails.", "note")


def _note_unused(release: ReleaseReport, allow: Allow) -> None:
    for word in allow.unused(label for group in release.groups for label in group.outcome.report.allowed):
        print_error(f"--allow has no effect: no difference or finding is called {quoted(word)}.", "note")
