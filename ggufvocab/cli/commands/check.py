"""`ggufvocab check`."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from ggufvocab.audit.check.checker import CheckReport, Finding, report_on
from ggufvocab.audit.check.rules import Rule, Subject, chosen_rules, rules_named
from ggufvocab.cli.output import json_option, print_error, print_json
from ggufvocab.cli.repairing import print_finding, rule_options
from ggufvocab.container.locations import scheme_of
from ggufvocab.container.shards import SHARD_SUFFIX
from ggufvocab.errors import GGUFVocabError, SourceError, VocabError
from ggufvocab.escape import printable
from ggufvocab.formats.reading import read


@click.command()
@click.argument("models", nargs=-1, metavar="MODEL...")
@rule_options
@click.option("--explain", metavar="RULE", help="Say what a rule finds and how to repair it.")
@click.option("--rules", "list_rules", is_flag=True, help="List the rules.")
@json_option
def command(
    models: tuple[str, ...],
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    explain: str | None,
    list_rules: bool,
    as_json: bool,
) -> None:
    """Find what is wrong with a file, without its source.

    A MODEL may be a folder, which is searched for .gguf files. Exit 1 means an error or a warning, and 2 that some
    file could not be read.
    """
    rules = chosen_rules(select, ignore)
    if explain or list_rules:
        _describe(rules_named(explain) if explain else rules, in_full=bool(explain), as_json=as_json)
        return
    if not models:
        raise click.UsageError("Give a MODEL to check, or --rules to list the rules.")
    status = 0
    # A line of JSON goes out at once. Text waits, so that files with the same findings can share them.
    reports: list[CheckReport] = []
    for location, outcome in _outcomes(models, rules):
        if isinstance(outcome, GGUFVocabError):
            status = 2
            print_error(outcome)
            if as_json:
                print_json({"file": location, "ok": False, "findings": [], "error": str(outcome)})
            continue
        status = max(status, not outcome.ok)
        if as_json:
            print_json(asdict(outcome))
        else:
            reports.append(outcome)
    _print_reports(reports)
    sys.exit(int(status))


def _outcomes(models: Sequence[str], rules: Sequence[Rule]) -> Iterator[tuple[str, CheckReport | GGUFVocabError]]:
    for model in models:
        is_folder = os.path.isdir(model)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        locations = _models_in(Path(model)) if is_folder else [model]
        if not locations:
            yield printable(model), SourceError(f"{printable(model)} holds no .gguf file.\nGive a folder that does.")
        for location in locations:
            try:
                report = report_on(Subject(read(location)), rules)
            except GGUFVocabError as error:
                # A projector or an adapter beside a model has no tokenizer, and is no fault of the folder.
                if is_folder and isinstance(error, VocabError) and len(locations) > 1:
                    print_error(str(error).partition("\n")[0], "skipped")
                else:
                    yield _display_name(location), error
            else:
                yield report.file, report


def _display_name(location: str) -> str:
    if scheme_of(location) in (None, "ollama"):
        return printable(location)
    from ggufvocab.container.remote import without_secrets

    return without_secrets(location)


def _models_in(folder: Path) -> list[str]:
    """Each model once: any shard leads to the others."""
    found: dict[str, str] = {}
    for path in sorted(folder.rglob("*")):
        # On other systems' disks and in archives, macOS keeps a file's attributes beside it as ._NAME.
        if path.suffix.lower() == ".gguf" and not path.name.startswith("._") and not path.is_dir():
            found.setdefault(SHARD_SUFFIX.sub("-shards", str(path)), str(path))
    return list(found.values())


def _print_reports(reports: Sequence[CheckReport]) -> None:
    """Each file's tally, then each finding once, under the files that have it."""
    files: dict[Finding, list[str]] = {}
    for report in reports:
        counts = Counter(finding.severity for finding in report.findings)
        parts = [f"{count} {name}{'s' * (count > 1 and name != 'info')}" for name, count in counts.items()]
        click.echo(f"{click.style(report.file, bold=True)}: {', '.join(['ok'] * report.ok + parts)}")
        for finding in dict.fromkeys(report.findings):
            files.setdefault(finding, []).append(report.file)
    groups: dict[tuple[str, ...], list[Finding]] = {}
    for finding, names in files.items():
        groups.setdefault(tuple(names), []).append(finding)
    for group, findings in sorted(groups.items(), key=lambda item: -len(item[0])):
        if len(reports) > 1:
            place = f"all {len(group)} files" if len(group) == len(reports) else ", ".join(group)
            click.echo(click.style(f"\nIn {place}:", bold=True))
        for finding in findings:
            print_finding(finding)


def _describe(rules: Sequence[Rule], *, in_full: bool, as_json: bool) -> None:
    for rule in rules:
        if as_json:
            print_json(
                {"code": rule.code, "name": rule.name, "severity": rule.severity, "explanation": rule.explanation}
            )
        elif in_full:
            text = click.wrap_text(rule.explanation, preserve_paragraphs=True)
            click.echo(f"{click.style(f'{rule.code} {rule.name}', bold=True)} ({rule.severity})\n\n{text}\n")
        else:
            click.echo(f"{rule.code}  {rule.name:<25} {rule.severity:<8} {rule.explanation.splitlines()[0]}")
