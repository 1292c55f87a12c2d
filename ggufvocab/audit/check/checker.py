"""Runs the rules on a file, and makes the report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ggufvocab.audit.builds import OldestBuild, oldest_build
from ggufvocab.audit.check.rule import Rule
from ggufvocab.audit.check.rules import RULE_OF, chosen_rules
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.session import Session
from ggufvocab.base.messages import json_text
from ggufvocab.container.rows import RowChoice
from ggufvocab.diagnostics import Diagnostic, Severity, gravity
from ggufvocab.dialects import LLAMA_CPP, llama_cpp_named
from ggufvocab.formats.reading import as_vocab
from ggufvocab.locations import Source
from ggufvocab.vocab import Vocab

# Each trial of a repair loads the vocabulary again. Past these, consequences are reported too.
_MOST_TRIALS = 6


@dataclass(frozen=True)
class Finding:
    """The public view of a `Diagnostic` that a rule yields."""

    code: str
    name: str
    severity: Severity
    message: str  # the fault and its effect on the first line, the repair on the second
    ids: tuple[int, ...]
    key: str | None
    fix: Literal["safe", "unsafe"] | None  # whether `fix` repairs it, and whether that needs --unsafe

    @classmethod
    def of(cls, found: Diagnostic) -> "Finding":
        rule = RULE_OF[found.kind]
        return cls(
            code=rule.code,
            name=rule.name,
            severity=found.severity or rule.severity,
            message=f"{found.cause}\n{found.advice}",
            ids=tuple(map(int, found.ids)),
            key=found.key and json_text(found.key),
            fix=found.repair and ("safe" if found.safe else "unsafe"),
        )


@dataclass(frozen=True)
class CheckReport:
    file: str
    ok: bool  # no error and no warning
    findings: tuple[Finding, ...]  # the gravest first
    unchecked: tuple[str, ...] = ()  # a sentence for each thing that could not be judged
    runtime: str = LLAMA_CPP.name  # the release that the findings are for, named as its dialect is
    oldest_build: OldestBuild | None = None  # `check` always gives it


def check(
    source: Vocab | Source,
    *,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    rows: RowChoice = "sample",
    runtime: str | None = None,
) -> CheckReport:
    """Runs the rules of docs/rules.md. `select` and `ignore` take codes, beginnings of codes, and names.

    `rows` says how much of the embedding is read: a "sample" of at most 4 MB, "all" or "none".
    `runtime` names the release of llama.cpp to judge by, such as "b9222". The default is the newest.
    """
    rules, session = chosen_rules(select, ignore), Session(llama_cpp_named(runtime), rows=rows)
    return whole_report_on(Subject(session, as_vocab(source)), rules)


def report_on(subject: Subject, rules: Iterable[Rule]) -> CheckReport:
    """The findings alone, for callers that do not need the oldest build, which takes further loads."""
    findings = tuple(map(Finding.of, diagnose(subject, rules)))
    is_ok = all(finding.severity == "info" for finding in findings)
    unchecked = tuple(dict.fromkeys(subject.unchecked))
    return CheckReport(subject.vocab.source, is_ok, findings, unchecked, subject.loaded.runtime.name)


def whole_report_on(subject: Subject, rules: Iterable[Rule]) -> CheckReport:
    """The report that `check` gives."""
    return replace(report_on(subject, rules), oldest_build=oldest_build(subject.vocab, subject.loaded))


def diagnose(subject: Subject, rules: Iterable[Rule]) -> list[Diagnostic]:
    """What the rules find, the gravest first, without the faults that only follow from another."""
    found = [diagnostic for rule in rules for diagnostic in rule.diagnostics(subject)]
    return sorted(_root_causes(subject, found), key=gravity, reverse=True)


def _root_causes(subject: Subject, found: Sequence[Diagnostic]) -> list[Diagnostic]:
    """Drops each fault that goes away when an earlier one is repaired. Rules are ordered so that causes come first."""
    causes, left, trials = [], list(found), 0
    while left:
        cause = left.pop(0)
        causes.append(cause)
        # A graver fault is never hidden behind a milder one.
        suspects = [other for other in left if other.kind != cause.kind and gravity(other) <= gravity(cause)]
        if cause.repair and suspects and trials < _MOST_TRIALS:
            repaired, trials = subject.with_vocab(cause.repair(subject.vocab)), trials + 1
            gone = {other for other in suspects if _is_gone(other, repaired)}
            left = [other for other in left if other not in gone]
    return causes


def _is_gone(found: Diagnostic, repaired: Subject) -> bool:
    rule = RULE_OF[found.kind]
    return rule.applies(repaired) and all(other.key != found.key for other in rule.diagnostics(repaired))
