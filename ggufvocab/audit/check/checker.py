"""Runs the rules on a file, and makes the report."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ggufvocab.audit.check.consequences import root_causes
from ggufvocab.audit.check.rules import Problem, Rule, Severity, Subject, chosen_rules
from ggufvocab.audit.check.rules.base import gravity
from ggufvocab.container import Source
from ggufvocab.escape import json_text
from ggufvocab.formats.reading import as_vocab
from ggufvocab.vocab import Vocab


@dataclass(frozen=True)
class Finding:
    code: str
    name: str
    severity: Severity
    message: str  # the fault and its effect on the first line, the repair on the second
    ids: tuple[int, ...]
    key: str | None
    fix: Literal["safe", "unsafe"] | None  # whether `fix` repairs it, and whether that needs --unsafe


@dataclass(frozen=True)
class CheckReport:
    file: str
    ok: bool  # no error and no warning
    findings: tuple[Finding, ...]  # the gravest first


def check(source: Vocab | Source, *, select: Iterable[str] = (), ignore: Iterable[str] = ()) -> CheckReport:
    """Runs the rules of docs/rules.md. `select` and `ignore` take codes, beginnings of codes, and names."""
    rules = chosen_rules(select, ignore)
    return report_on(Subject(as_vocab(source)), rules)


def report_on(subject: Subject, rules: Iterable[Rule]) -> CheckReport:
    found = [(rule, problem) for rule in rules for problem in rule.problems(subject)]
    findings = [_finding(rule, problem) for rule, problem in root_causes(subject, found)]
    findings.sort(key=lambda finding: -gravity(finding.severity))
    return CheckReport(subject.vocab.source, all(one.severity == "info" for one in findings), tuple(findings))


def _finding(rule: Rule, problem: Problem) -> Finding:
    return Finding(
        code=rule.code,
        name=rule.name,
        severity=problem.severity or rule.severity,
        message=f"{problem.cause}\n{problem.step}",
        ids=tuple(map(int, problem.ids)),
        key=problem.key and json_text(problem.key),
        fix=problem.repair and ("safe" if problem.safe else "unsafe"),
    )
