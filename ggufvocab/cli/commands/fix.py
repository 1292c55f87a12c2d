"""`ggufvocab fix`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ggufvocab.audit.check.rules import chosen_rules
from ggufvocab.audit.references import open_reference
from ggufvocab.authoring.fix import Fixed, fix
from ggufvocab.cli.output import json_option, print_json
from ggufvocab.cli.repairing import destination, output_options, print_changes, print_finding, rule_options, save
from ggufvocab.errors import InputError
from ggufvocab.escape import json_text, printable
from ggufvocab.formats.reading import read
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.audit.verify.verification import Verification


@click.command()
@click.argument("model")
@output_options
@click.option(
    "--from",
    "source",
    metavar="REF",
    help="Restore what the conversion lost from a .model, a tokenizer.json, a folder or a Hub name, then verify.",
)
@click.option("--unsafe", is_flag=True, help="Also apply the repairs that are guesses.")
@rule_options
@click.option("--force", is_flag=True, help="Replace OUT if it exists.")
@json_option
def command(
    model: str,
    output: Path | None,
    dry_run: bool,
    source: str | None,
    unsafe: bool,
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Write a repaired copy of a file.

    Only repairs that the file itself proves right are applied, unless you ask for more. MODEL is never changed. Exit 1
    means that the copy still has an error or a warning, or does not verify.
    """
    rules, vocab = chosen_rules(select, ignore), read(model)
    path = destination(output, vocab, dry_run=dry_run, force=force)
    fixed = fix(vocab, reference=None if source is None else _data_of(source, vocab), unsafe=unsafe, rules=rules)
    verified = None
    if source is not None:
        from ggufvocab.audit.verify.verifier import verify

        verified = verify(fixed.vocab, against=source)
    written = save(fixed.vocab, path, force=force)
    ok = not fixed.remaining and (verified is None or verified.ok)
    if as_json:
        print_json(
            {
                "ok": ok,
                "changes": list(map(asdict, fixed.changes)),
                "remaining": list(map(asdict, fixed.remaining)),
                "verify": verified and asdict(verified),
                "written": [json_text(str(one)) for one in written],
            }
        )
    else:
        print_changes(fixed.changes, written)
        _print_outcome(fixed, verified)
    sys.exit(0 if ok else 1)


def _data_of(source: str, vocab: Vocab) -> Vocab:
    with open_reference(source, vocab) as reference:
        if reference.vocab is vocab:
            raise InputError(
                f"{printable(source)} has no vocabulary to restore from.\n"
                "Give the model's .model file, tokenizer.json, folder or Hub name."
            )
        return reference.vocab


def _print_outcome(fixed: Fixed, verified: "Verification | None") -> None:
    if verified is not None:
        verdict = "Verified" if verified.ok else "Does not verify"
        click.echo(f"{verdict} against {verified.reference} on {verified.cases:,} cases.")
        for difference in verified.differences:
            click.echo(f"  {difference.blame}: {printable(difference.cause)}")
        if not (verified.safe and fixed.remaining):
            click.echo(verified.summary)
    if fixed.remaining:
        click.echo("Still wrong:")
    for finding in fixed.remaining:
        print_finding(finding)
    if any(finding.fix == "unsafe" for finding in fixed.remaining) and verified is None:
        click.echo("To apply the guesses too, run it again with --unsafe. --dry-run shows them first.")
