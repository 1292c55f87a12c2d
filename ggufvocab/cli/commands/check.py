"""`ggufvocab check`."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from itertools import chain

import click

from ggufvocab.audit.check.checker import CheckReport, Finding, whole_report_on
from ggufvocab.audit.check.rule import Rule
from ggufvocab.audit.check.rules import chosen_rules, rules_named
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.session import Session
from ggufvocab.base.messages import all_of, printable
from ggufvocab.cli.options import json_option, rows_option, rule_options, runtime_option
from ggufvocab.cli.output import print_error, print_finding, print_json, progress
from ggufvocab.container.rows import RowChoice
from ggufvocab.container.shards import Companion, display_name, read_models
from ggufvocab.dialects import llama_cpp_named
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import GGUFVocabError
from ggufvocab.formats.reading import names_source, read
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab


@click.command()
@click.argument("models", nargs=-1, metavar="MODEL...")
@rule_options
@rows_option
@runtime_option
@click.option("--explain", metavar="RULE", help="Say what a rule finds and how to repair it.")
@click.option("--rules", "list_rules", is_flag=True, help="List the rules.")
@json_option
def command(
    models: tuple[str, ...],
    select: tuple[str, ...],
    ignore: tuple[str, ...],
    rows: RowChoice,
    runtime: str | None,
    explain: str | None,
    list_rules: bool,
    as_json: bool,
) -> None:
    """Find what is wrong with a file, without its source.

    A MODEL may be a folder or hf://owner/repo, which is searched for .gguf files. Exit 1 means an error or a warning,
    and 2 that some file could not be read.
    """
    rules, release = chosen_rules(select, ignore), llama_cpp_named(runtime)
    if explain or list_rules:
        _describe(rules_named(explain) if explain else rules, in_full=bool(explain), as_json=as_json)
        return
    if not models:
        raise click.UsageError("Give a MODEL to check, or --rules to list the rules.")
    status = 0
    # A line of JSON goes out at once. Text waits, so that files with the same findings can share them.
    reports: list[CheckReport] = []
    for location, outcome in _outcomes(models, rules, release, rows):
        if isinstance(outcome, GGUFVocabError):
            status = 2
            print_error(outcome)
            if as_json:
                print_json(
                    {"file": location, "ok": False, "findings": [], "runtime": release.name, "error": str(outcome)}
                )
            continue
        status = max(status, not outcome.ok)
        if as_json:
            print_json(asdict(outcome))
        else:
            reports.append(outcome)
    _print_reports(reports)
    if reports:
        click.echo(f"Checked for {release.title}.")
    if any(finding.fix for report in reports for finding in report.findings):
        click.echo("To repair what is marked [fix], run `ggufvocab fix MODEL -o OUT`, with `--unsafe` where marked.")
    sys.exit(int(status))


def _outcomes(
    models: Sequence[str], rules: Sequence[Rule], runtime: Runtime, rows: RowChoice
) -> Iterator[tuple[str, CheckReport | GGUFVocabError]]:
    walks = (read_models(model, read, is_source=names_source, architectures=newest().architectures) for model in models)
    for location, found in chain.from_iterable(walks):
        if isinstance(found, Companion):
            print_error(f"{display_name(location)} is {found.what}, and has no tokenizer.", "skipped")
            continue
        try:
            with progress("Reading rows") if rows == "all" else nullcontext() as advance:
                session = Session(runtime, rows=rows, progress=advance)
                outcome = whole_report_on(Subject(session, found), rules) if isinstance(found, Vocab) else found
        except GGUFVocabError as error:
            outcome = error
        yield display_name(location), outcome


def _print_reports(reports: Sequence[CheckReport]) -> None:
    """Prints each file's tally, then each finding, and each thing left unchecked, once under the files that have it."""
    files: dict[Finding | str, list[str]] = {}
    for report in reports:
        counts = Counter(finding.severity for finding in report.findings)
        parts = ["ok"] if report.ok else []
        for severity, count in counts.items():
            parts.append(f"{count} {severity}s" if count > 1 and severity != "info" else f"{count} {severity}")
        click.echo(f"{click.style(report.file, bold=True)}: {', '.join(parts)}")
        if report.oldest_build and report.oldest_build.build:
            click.echo(f"  Oldest build: {printable(str(report.oldest_build))}")
        for finding in dict.fromkeys(report.findings + report.unchecked):
            files.setdefault(finding, []).append(report.file)
    groups: dict[tuple[str, ...], list[Finding | str]] = {}
    for finding, names in files.items():
        groups.setdefault(tuple(names), []).append(finding)
    for group, findings in sorted(groups.items(), key=lambda item: -len(item[0])):
        if len(reports) > 1:
            place = all_of(len(group), "file") if len(group) == len(reports) else ", ".join(group)
            click.echo(click.style(f"\nIn {place}:", bold=True))
        for finding in findings:
            if isinstance(finding, Finding):
                print_finding(finding)
            else:
                click.echo(f"  {click.style('unchecked', dim=True)} {finding}")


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
