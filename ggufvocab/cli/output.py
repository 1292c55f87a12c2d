"""Results go to standard output and everything else to standard error. rich loads only when it is used."""

from __future__ import annotations

import json
import math
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from ggufvocab.base.messages import counted, printable

if TYPE_CHECKING:
    from rich.console import Console

    from ggufvocab.audit.check.checker import Finding
    from ggufvocab.audit.delta import Change

# Exit statuses, as a shell reports a process that SIGINT or SIGPIPE ended.
INTERRUPTED, PIPE_CLOSED = 130, 141
# What a terminal would act on, and stray bytes. Tabs, line ends, joiners and wide spaces belong to ordinary text.
_UNSAFE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\udc80-\udcff]|\r(?!\n)")
_COLOURS = {"error": "red", "warning": "yellow", "info": "blue"}
_FIXES = {None: "", "safe": " [fix]", "unsafe": " [fix --unsafe]"}


class InterruptedWrite(KeyboardInterrupt):
    """Ctrl-C came while a result was being written, so the last line of output may have no end."""


def console(*, stderr: bool = False) -> Console:
    """Returns a rich console that prints text as it is, with no markup, emoji codes or highlighting."""
    from rich.console import Console

    class PipeConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with 1, which here means findings

    # On Windows, rich would take a file or a pipe for an old console, and draw it differently.
    legacy = None if (sys.stderr if stderr else sys.stdout).isatty() else False
    return PipeConsole(stderr=stderr, markup=False, emoji=False, highlight=False, legacy_windows=legacy)


def echo(text: str) -> None:
    """Prints a line of results. Its colours are kept only on a terminal, or as NO_COLOR and FORCE_COLOR say."""
    try:
        click.echo(text, color=False if os.environ.get("NO_COLOR") else bool(os.environ.get("FORCE_COLOR")) or None)
    except KeyboardInterrupt:
        raise InterruptedWrite from None


def print_text(text: bytes, *, newline: bool) -> None:
    """Prints a text that is itself the result. A file or a pipe gets its exact bytes, and a terminal gets escapes."""
    if sys.stdout.isatty():
        echo(_UNSAFE.sub(lambda found: printable(found[0]), text.decode(errors="surrogateescape")))
    else:
        click.echo(text, nl=newline)


def json_number(value: float | None) -> float | None:
    """Returns `value`, or None for NaN and infinity, which JSON lacks."""
    return value if value is not None and math.isfinite(value) else None


def print_json(value: Any) -> None:
    echo(json.dumps(value, allow_nan=False))


def print_error(error: object, label: str = "error") -> None:
    lines = [printable(line) for line in str(error).split("\n")]
    click.echo(f"{label}: " + ("\n" + " " * (len(label) + 2)).join(lines), err=True)


def print_changes(changes: Sequence[Change], written: Sequence[str], *, dry_run: bool) -> None:
    for change in changes:
        reason = click.style("source" if change.reason == "reference" else change.reason, bold=True)
        click.echo(change.message if change.reason == "edit" else f"{reason}  {change.message}")
    count = counted(len(changes), "change") if changes else "no changes"
    if dry_run:
        click.echo(f"Dry run: {count}, nothing written.")
    elif not written:
        click.echo("There is nothing to change, so nothing was written.")
    else:
        shards = f" and {counted(len(written) - 1, 'more shard')}" if len(written) > 1 else ""
        click.echo(f"Wrote {printable(written[0])}{shards} with {count}.")


def print_finding(finding: Finding, *, err: bool = False) -> None:
    import shutil  # it brings in the compression libraries, which most commands never need

    label = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
    click.echo(f"  {label} {finding.code} {finding.name}{_FIXES[finding.fix]}", err=err)
    # A pipe gets whole lines, which grep can search.
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for line in map(printable, finding.message.split("\n")):
        for part in textwrap.wrap(line, max(min(width, 120) - 4, 20), break_on_hyphens=False) if width else [line]:
            click.echo(f"    {part}", err=err)


@contextmanager
def progress(description: str) -> Iterator[Callable[..., None]]:
    """Yields a callback for the work done, all of it if known, and a new description. Only a terminal gets the bar."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    errors = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    # rich would otherwise send results that are printed meanwhile to the bar's stream.
    with Progress(*columns, console=errors, transient=True, redirect_stdout=False) as bar:
        errors.show_cursor()  # a signal may leave no chance to bring it back
        task = bar.add_task(description, total=None)

        def update(done: int, total: int | None, stage: str = description) -> None:
            nonlocal task
            if stage != bar.tasks[0].description:
                bar.remove_task(task)
                task = bar.add_task(stage, total=total)
            shown = min(done, total - 1) if total else done  # a full bar would stop its clock
            bar.update(task, completed=shown, total=total)

        yield update
