"""What a report of `verify` says and in which order. The terminal, Markdown and the web page only draw it."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ggufvocab.audit.alignment import Side, with_text
from ggufvocab.audit.purpose import ONLY_READS_TEXT
from ggufvocab.audit.verify.impact import Measure
from ggufvocab.audit.verify.phases import Outcome
from ggufvocab.audit.verify.release import FileGroup, ReleaseReport
from ggufvocab.audit.verify.verdict import Verdict
from ggufvocab.audit.verify.verification import Difference, Result, Verification, reach
from ggufvocab.base.messages import counted, first_few, listed, percent, quoted, them
from ggufvocab.base.shell import command_line
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.dialects import DIALECTS

Naming = Callable[[str], str]

_ELSEWHERE = "/path/to"
# By the severity of the diagnostics under it: a heading, and the class that colours it.
_PARTS = {
    "error": ("What makes it unsafe", "file"),
    "warning": ("What leaves it in doubt", "unexplained"),
    "info": ("Notes", "harmless"),
}
_ENGINE_HEADINGS = {
    "unexplained": "Where the engine goes wrong",
    "reference": "Differences that come from the engine's release",
}


class Remedy(NamedTuple):
    """How to repair one group of files."""

    files: tuple[str, ...]
    left: set[str]  # the faults that it does not repair
    unsafe: bool
    commands: tuple[tuple[str, ...], ...]  # the words of each; none if it repairs nothing
    otherwise: str = ""  # sentences on what the user can do about the faults that are left
    is_unsure: bool = False  # the file's own source is not known, so `otherwise` is all that can be said


class Entry(NamedTuple):
    """A diagnostic, ready to be drawn."""

    kind: str
    cause: str
    text: str | None = None  # the example, if there is one
    reach: str = ""
    sides: tuple[Side, ...] = ()
    failure: str = ""  # what a side with no answer does


class Part(NamedTuple):
    heading: str
    blame: str
    items: list[Entry]
    folded: bool


class Section(NamedTuple):
    """One group of files."""

    files: list[str]
    against: str
    verdict: Verdict | None
    remarks: list[str]  # its own summary, where there are several
    parts: list[Part]
    compared: list[tuple[str, str]]


class Outline(NamedTuple):
    summary: str
    good: bool
    sections: list[Section]
    unreadable: list[tuple[str, str]]  # a name and a message
    skipped: list[str]
    repairs: list[tuple[str, list[str]]]  # a sentence and its commands


def outline(
    release: ReleaseReport, remedies: Sequence[Remedy] = (), *, unfold: bool = False, shared: bool = False
) -> Outline:
    """The report on a release. `unfold` shows every example. A `shared` one leaves out the folders above its files."""
    name: Naming = str
    if shared:
        name = _public_names([*release.names, *(group.outcome.report.against for group in release.groups)])
    told: set[tuple[str, str]] = set()
    # A difference that needs no action is told once, with the files that are safe if there are any.
    sections = [_section(release, group, name, told, unfold=unfold) for group in reversed(release.groups)][::-1]
    repairs = []
    for remedy in remedies:
        commands = [[_near(word, name) if shared else word for word in words] for words in remedy.commands]
        advice = _advice(remedy, name, alone=len(release.names) == 1)
        if any(word.startswith(_ELSEWHERE) for words in commands for word in words):
            advice = f"{advice.removesuffix(':')}, with the real folder in place of {_ELSEWHERE}:"
        repairs.append((advice, [command_line(words) for words in commands]))
    return Outline(
        summary=release.summary(name),
        good=release.ok and release.safe is not False,
        sections=sections,
        unreadable=[(name(file), str(error).replace(file, name(file))) for file, error in release.unreadable],
        skipped=[f"{name(file)} was left out: it is {what}." for file, what in release.skipped],
        repairs=repairs,
    )


def _advice(remedy: Remedy, name: Naming, *, alone: bool) -> str:
    who = "the file" if alone else first_few(remedy.files, name)
    if remedy.is_unsure:
        return remedy.otherwise if alone else f"For {who}: {remedy.otherwise}"
    if not remedy.commands:
        return f"Do not ship {who}. {remedy.otherwise}"
    advice = f"Do not ship {who} yet. "
    if remedy.unsafe:
        advice += "The repair needs --unsafe, since it makes a guess or could do harm; --dry-run shows the changes. "
    if remedy.left:
        return f"{advice}{remedy.otherwise} This repairs the rest:"
    return f"{advice}To repair {them(remedy.files)}, run:"


def _section(
    release: ReleaseReport, group: FileGroup, name: Naming, told: set[tuple[str, str]], *, unfold: bool
) -> Section:
    outcome, report = group.outcome, group.outcome.report
    is_refused = outcome.verdict is not None and bool(group.session.load(outcome.file).refusals)
    lists: dict[tuple[str, str, bool], list[Entry]] = {}
    for found in outcome.diagnostics:
        if found.allowed:
            place = "Accepted with --allow", "allowed", not unfold
        elif outcome.verdict is None and (found.blame == "unexplained" or not report.ok):
            place = _ENGINE_HEADINGS.get(found.blame, "Differences"), found.blame, False
        elif found.severity in ("error", "warning"):
            place = *_PARTS[found.severity], False
        elif (found.label, found.cause) in told or (found.stage == "decode" and not _shows_decoding(report)):
            continue
        else:  # a note, whose example is shown if an option makes it the reason for failing
            place = *_PARTS["info"], not unfold and (report.ok or not report.safe)
            told.add((found.label, found.cause))
        lists.setdefault(place, []).append(_entry(found, outcome, is_refused=is_refused))
    parts = [Part(heading, blame, entries, folded) for (heading, blame, folded), entries in lists.items()]
    several = len(release.groups) + len(release.unreadable) > 1
    return Section(
        files=[name(member.name) for member in group.members],
        against=f"{name(report.against)} ({report.reference})" if report.against else "no source",
        verdict=outcome.verdict,
        remarks=[report.summary, *filter(None, [release.outlier_note(group)])] if several else [],
        parts=sorted(parts, key=lambda part: part.blame in ("allowed", "harmless")),
        compared=[*_ordinary_input(outcome.measures), *_overview(report, is_refused=is_refused)],
    )


def _shows_decoding(report: Verification) -> bool:
    """An embedder or a reranker decodes nothing, so that is left out unless an option may fail the file for it."""
    return report.purpose not in ONLY_READS_TEXT or report.safe is None or (report.safe and not report.ok)


def _entry(found: Diagnostic, outcome: Outcome, *, is_refused: bool) -> Entry:
    """The diagnostic with the two answers that show its own effect. A file that llama.cpp refuses gives no answer."""
    example, sentences = found.example, [_effect(found, outcome.measures), found.cause, found.advice]
    if example and example.once_fixed:
        sentences.append("That shows once the file is repaired.")
    cause = " ".join(filter(None, sentences))
    if example is None or (is_refused and example.actual.output is None and not example.once_fixed):
        return Entry(found.label, cause)
    reference, program = outcome.report.reference, DIALECTS[example.dialect].library
    if outcome.verdict is None:
        label = "ggufvocab" if reference.startswith(program) else program  # or both rows would be called llama.cpp
    else:
        reference, is_target = reference.split()[0], example.dialect == outcome.report.results[-1].dialect
        label = program if is_target else f"file in {program}"
    upper = with_text(Side(reference, *example.expected), outcome.original)
    if example.once_fixed:
        lower = with_text(Side(f"{label}, file fixed", *example.once_fixed), outcome.original)
    else:
        lower = with_text(Side(label, *example.actual), outcome.file)
    failure = "gives no prompt" if found.stage == "chat" else "fails on this text"
    return Entry(found.label, cause, example.text, reach(Difference.of(found)), (upper, lower), failure)


def _effect(found: Diagnostic, measures: Sequence[Measure]) -> str:
    """A sentence on the ordinary input that a difference changes, or nothing if it changes none."""
    touched = [measure for measure in measures if measure.share_of(found.label)]
    if not touched or found.stage not in ("encode", "chat"):
        return ""
    touched.sort(key=lambda measure: (measure.counts, measure.share_of(found.label)), reverse=True)
    if any(measure.labels != [found.label] for measure in measures if measure.share()):
        return f"This changes {_shares({measure.title: measure.share_of(found.label) for measure in touched}, most=4)}."
    # Nothing else changes any input, so the verdict and the table have these very shares.
    titles = listed([measure.title for measure in touched], most=4)
    return "" if found.severity == "error" else f"This is what changes {titles}."


def _shares(shares: dict[str, float], *, most: int) -> str:
    """Lists groups of input, each with the share of it that gets other ids."""
    if len(shares) > 1 and set(shares.values()) == {1}:
        return f"{listed(list(shares), most=4)} (100% of each)"
    return listed([f"{title} ({percent(share)})" for title, share in shares.items()], most=most)


def _ordinary_input(measures: Sequence[Measure]) -> list[tuple[str, str]]:
    """A label and a finding for the groups that bear on the verdict, and for the rest."""
    rows = []
    for label, counts in ("counted", True), ("also tried", False):
        groups = [measure for measure in measures if measure.counts is counts]
        differing = sorted((group for group in groups if group.share()), key=Measure.share, reverse=True)
        same = [group.title for group in groups if not group.share()]
        parts = []
        if differing:
            parts.append(f"other ids on {_shares({group.title: group.share() for group in differing}, most=8)}")
        if same:
            parts.append(f"the same ids on {listed(same, most=4)}")
        if parts:
            rows.append((label, "; ".join(parts)))
    return rows


def _overview(report: Verification, *, is_refused: bool) -> list[tuple[str, str]]:
    """A label and a finding for the data, for each dialect and for the proof."""
    rows = [("source", report.against_reason)] if report.against and report.against_reason else []
    if report.data_differences is not None:
        rows += [("runtime", report.runtime.replace("@", " ")), ("oldest build", str(report.oldest_build))]
        found = counted(report.data_differences, "difference") if report.data_differences else "equal"
        settings = "the settings that the source has" if report.uncompared else "all settings"
        rows.append(("data", f"{found} ({counted(report.tokens, 'token')} and {settings} compared)"))
    if report.results and not is_refused:
        *others, (target, in_target) = ((DIALECTS[r.dialect].library, _agreement(report, r)) for r in report.results)
        # Another program is of interest only where it fares otherwise, which shows that the runtime is to blame.
        rows += [(f"file in {program}", finding) for program, finding in others if finding != in_target]
        rows.append(("ids" if report.data_differences is None else f"in {target}", in_target))
    if report.data_differences is not None and report.proof.status != "differs":
        rows.append(("proof", report.proof.statement))
    elif report.data_differences is not None and report.safe:
        # Under "Safe to ship", a bare "The ids differ" would read as a contradiction.
        rows.append(("proof", f"No proof: the ids differ on {quoted(report.proof.text or '')}."))
    return rows + [("not checked", sentence) for sentence in report.unchecked]


def _agreement(report: Verification, result: Result) -> str:
    """How often one dialect gives the reference's ids and decoded text."""
    finding = f"the same ids on {_share(result.probes, report.cases - report.corpus_cases, 'test text')}"
    if report.corpus_cases:
        finding += f" and {_share(result.corpus, report.corpus_cases, 'corpus line')}"
    if result.decoding is None or not _shows_decoding(report):
        return finding
    if not result.decoding:
        return f"{finding}, and the same decoding"
    return f"{finding}; {counted(result.decoding, 'decoded text')} {'differs' if result.decoding == 1 else 'differ'}"


def _share(wrong: int, total: int, noun: str) -> str:
    if not wrong:
        return f"all {counted(total, noun)}"
    agreeing = f"{total - wrong:,}" if wrong < total else "none"
    return f"{agreeing} of {counted(total, noun)}"


def _public_names(locations: Sequence[str]) -> Naming:
    """A function that names a local file by as little of its path as tells it from the others."""
    paths = {location: Path(location).absolute().parts for location in locations if os.path.exists(location)}  # noqa: PTH110

    def name(location: str) -> str:
        if location not in paths:
            return Path(location).name if os.path.isabs(location) else location  # noqa: PTH117
        parts, depth = paths[location], 1
        while any(other != parts and other[-depth:] == parts[-depth:] for other in paths.values()):
            depth += 1
        return "/".join(parts[-depth:])

    return name


def _near(word: str, name: Naming) -> str:
    """A word of a command in a shared report, where an absolute path would show the folders above a file.

    A path in or beside the working folder is written from there. Any other gets a stand-in for its folders, with which
    the command can fail but cannot change the wrong file.
    """
    if not os.path.isabs(word):  # noqa: PTH117 (a word may be too long for Path)
        return word
    path, here = Path(word).parent.resolve() / Path(word).name, Path.cwd()
    if not path.is_relative_to(here.parent if len(here.parts) > 2 else here):
        return f"{_ELSEWHERE}/{name(word)}"
    near = os.path.relpath(path)
    # It must not pass for an option, or for a scheme such as ollama:.
    return f"./{near}" if near.startswith("-") or ":" in near else near
