"""What `check`, `fix` and `edit` share: their options, and how they show findings and save a model."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from ggufvocab.audit.check.checker import Finding
from ggufvocab.authoring.changes import Change
from ggufvocab.authoring.outputs import format_of
from ggufvocab.cli.output import output_file, progress
from ggufvocab.container import write
from ggufvocab.container.guard import require_writable
from ggufvocab.escape import printable
from ggufvocab.vocab import Vocab

Command = TypeVar("Command", bound=Callable[..., Any])
_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
_FIXES = {None: "", "safe": " [fix]", "unsafe": " [fix --unsafe]"}


def rule_options(command: Command) -> Command:
    select = click.option(
        "--select", multiple=True, metavar="RULES", help="Only these rules: codes, their beginnings or names."
    )
    ignore = click.option("--ignore", multiple=True, metavar="RULES", help="Leave these rules out.")
    return select(ignore(command))


def output_options(command: Command) -> Command:
    output = click.option("-o", "--output", type=output_file, metavar="OUT", help="The file to write.")
    dry_run = click.option("--dry-run", is_flag=True, help="List the changes and write nothing.")
    return output(dry_run(command))


def destination(output: Path | None, vocab: Vocab, *, dry_run: bool, force: bool) -> Path | None:
    """Where to write, if anywhere. Fails now rather than after the work."""
    if dry_run:
        return None
    if output is None:
        raise click.UsageError("Give -o OUT, or --dry-run to see the changes only.")
    if format_of(output) in ("sentencepiece", "json"):
        raise click.UsageError("The output is always a GGUF. For another format, run `ggufvocab convert` on it.")
    if len(vocab.shards) == 1:  # shards get other names
        require_writable(output, force=force, inputs=[shard.location for shard in vocab.shards])
    return output


def save(vocab: Vocab, path: Path | None, *, force: bool) -> tuple[Path, ...]:
    if path is None:
        return ()
    with progress(f"Writing {printable(path.name)}") as update:
        return write(vocab, path, force=force, progress=update)


def print_changes(changes: Sequence[Change], written: Sequence[Path]) -> None:
    for change in changes:
        click.echo(
            change.message if change.reason == "edit" else f"{click.style(change.reason, bold=True)}  {change.message}"
        )
    count = f"{len(changes) or 'no'} change{'s' * (len(changes) != 1)}"
    if not written:
        click.echo(f"Dry run: {count}, nothing written.")
    else:
        shards = f" and {len(written) - 1} more shard{'s' * (len(written) > 2)}" if written[1:] else ""
        click.echo(f"Wrote {printable(str(written[0]))}{shards} with {count}.")


def print_finding(finding: Finding, *, err: bool = False) -> None:
    label = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
    click.echo(f"  {label} {finding.code} {finding.name}{_FIXES[finding.fix]}", err=err)
    # A pipe gets whole lines, which grep can search.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for line in map(printable, finding.message.split("\n")):
        for part in textwrap.wrap(line, max(min(width, 120) - 4, 20), break_on_hyphens=False) if width else [line]:
            click.echo(f"    {part}", err=err)
