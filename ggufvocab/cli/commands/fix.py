"""`ggufvocab fix`."""

import sys
from dataclasses import asdict
from typing import Any

import click

from ggufvocab.authoring.rewriting import FixReport, fix
from ggufvocab.base.messages import printable
from ggufvocab.cli.options import allow_option, json_option, output_options, rule_options
from ggufvocab.cli.output import print_changes, print_finding, print_json, progress


@click.command()
@click.argument("model")
@output_options
@click.option(
    "--from",
    "source",
    metavar="REF",
    help="Restore what the conversion lost from a .model, a tokenizer.json, a folder or a Hub name, then verify.",
)
@click.option("--unsafe", is_flag=True, help="Also apply the repairs that are guesses, or that could do harm.")
@rule_options
@allow_option
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@json_option
def command(model: str, output: str | None, as_json: bool, **options: Any) -> None:
    """Repair a file, or write a repaired copy of it.

    Only repairs that the file itself proves right are applied, unless you ask for more. MODEL is changed only with
    --in-place, and not if that would make it worse. Exit 1 means that the result still has an error or a warning, or
    does not verify.
    """
    with progress("Repairing") as update:
        report = fix(model, output, progress=lambda done, total: update(done, total, "Writing"), **options)
    if as_json:
        print_json(asdict(report))
    else:
        print_changes(report.changes, report.written, dry_run=options["dry_run"])
        _print_outcome(report)
    sys.exit(0 if report.ok else 1)


def _print_outcome(report: FixReport) -> None:
    if verified := report.verify:
        verdict = "Verified" if verified.ok else "Does not verify"
        click.echo(f"{verdict} against {verified.reference} on {verified.cases:,} cases.")
        for difference in verified.differences:
            if difference.blame in ("file", "unexplained") or not verified.safe:
                click.echo(f"  {difference.blame}: {printable(difference.cause)}")
        if not (verified.safe and report.remaining):
            click.echo(verified.summary)
    if report.remaining:
        click.echo("Still wrong:")
    for finding in report.remaining:
        print_finding(finding)
    if report.withheld:
        click.echo("Taking the source's side here could do harm, so it was not done:")
        for cause in report.withheld:
            click.echo(f"  {printable(cause)}")
        click.echo("If the source is right, run it again with --unsafe. --dry-run shows the changes first.")
    elif any(finding.fix == "unsafe" for finding in report.remaining) and verified is None:
        click.echo("To apply the guesses too, run it again with --unsafe. --dry-run shows them first.")
