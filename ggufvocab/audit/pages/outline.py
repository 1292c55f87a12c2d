"""What a report of `verify` says and in which order. The terminal, Markdown and the web page only draw it."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ggufvocab.audit.alignment import Side, with_text
from ggufvocab.audit.verify.gate import Gate, Group, Repair
from ggufvocab.audit.verify.verification import Difference, Verification, reach
from ggufvocab.escape import quoted
from ggufvocab.phrases import counted, first_few
from ggufvocab.strings import as_bytes

Naming = Callable[[str], str]

_HEADINGS = {
    "file": "Faults of the file",
    "unexplained": "Differences that no experiment explains",
    "format": "Differences in what GGUF can store (format)",
    "runtime": "Differences in how llama.cpp runs it (runtime)",
    "reference": "Differences that come from the source or its library (reference)",
}


class Item(NamedTuple):
    kind: str
    cause: str
    text: str | None = None  # the example, if there is one
    reach: str = ""
    sides: tuple[Side, ...] = ()
    failure: str = ""  # what a side with no answer does


class Part(NamedTuple):
    heading: str
    blame: str
    items: list[Item]
    folded: bool


class Section(NamedTuple):
    """One group of files."""

    files: list[str]
    against: str
    safe: bool | None
    undecided: bool  # not safe only because we cannot tell
    remarks: list[str]  # its own verdict, where there are several
    parts: list[Part]
    compared: list[tuple[str, str]]


class Outline(NamedTuple):
    summary: str
    good: bool
    sections: list[Section]
    unreadable: list[tuple[str, str]]  # a name and a message
    skipped: list[str]
    repairs: list[tuple[str, list[str]]]  # a sentence and its commands


def outline(gate: Gate, repairs: Sequence[Repair] = (), *, unfold: bool = False, shared: bool = False) -> Outline:
    """A report that is to be `shared` leaves out the folders above its files."""
    name = _public_names([*gate.names, *(one.report.against for one in gate.groups)]) if shared else str
    told: set[tuple[str, str]] = set()
    # A difference that needs no action is told once, with the files that are safe if there are any.
    sections = [_section(gate, group, name, told, unfold=unfold) for group in reversed(gate.groups)][::-1]
    return Outline(
        summary=gate.summary(name),
        good=gate.ok and gate.safe is not False,
        sections=sections,
        unreadable=[(name(file), str(error).replace(file, name(file))) for file, error in gate.unreadable],
        skipped=[f"{name(file)} was left out: it is {what}." for file, what in gate.skipped],
        repairs=[
            (
                _advice(repair, name, alone=len(gate.names) == 1),
                [" ".join(_word(_near(word) if shared else word) for word in one) for one in repair.commands],
            )
            for repair in repairs
        ],
    )


def _advice(repair: Repair, name: Naming, *, alone: bool) -> str:
    who = "the file" if alone else first_few(repair.files, name)
    left = " and ".join(sorted(repair.left))
    if not repair.commands:
        return f"Do not ship {who}. `ggufvocab fix` cannot repair {left} from this source."
    advice = f"Do not ship {who} yet. "
    if repair.unsafe:
        advice += "The repair needs --unsafe, since it makes a guess or could do harm; --dry-run shows the changes. "
    return advice + (
        f"This repairs all but {left}:" if left else f"To repair {'them' if repair.files[1:] else 'it'}, run:"
    )


def _section(gate: Gate, group: Group, name: Naming, told: set[tuple[str, str]], *, unfold: bool) -> Section:
    report = group.report
    findings = [one for one in report.findings if one.code not in report.allowed]
    grave = [
        one for one in report.differences if one.blame in ("file", "unexplained") and one.kind not in report.allowed
    ]
    # With no fault to show for it, a failure comes from the other differences.
    others_count = not grave and (not report.ok or report.safe is False) and not findings
    lists: dict[tuple[str, str, bool], list[Item]] = {}
    allowed = "Accepted with --allow", "allowed", not unfold
    for finding in report.findings:
        place = allowed if finding.code in report.allowed else ("Found by ggufvocab check", "file", False)
        lists.setdefault(place, []).append(Item(finding.code, finding.message.replace("\n", " ")))
    for one in report.differences:
        if one.kind in report.allowed:
            place = allowed
        elif one in grave or others_count:
            place = _HEADINGS[one.blame], one.blame, False
        elif (one.kind, one.cause) in told:
            continue
        else:
            place = "Differences that need no action", "harmless", not unfold
            told.add((one.kind, one.cause))
        lists.setdefault(place, []).append(_item(one, group))
    parts = [Part(heading, blame, items, folded) for (heading, blame, folded), items in lists.items()]
    several = len(gate.groups) + len(gate.unreadable) > 1
    return Section(
        files=[name(member.name) for member in group.members],
        against=f"{name(report.against)} ({report.reference})",
        safe=report.safe,
        undecided=report.undecided,
        remarks=[report.summary, *filter(None, [gate.oddness(group)])] if several else [],
        parts=sorted(parts, key=lambda part: part.blame in ("allowed", "harmless")),
        compared=_overview(report),
    )


def _item(difference: Difference, group: Group) -> Item:
    upper, lower = _sides(difference)
    upper = with_text(upper, group.reference)
    lower = with_text(lower, group.reference if difference.needs_fix else group.vocab)
    library = group.report.reference
    if group.report.safe is None:  # both rows would be called llama.cpp
        labels = library, f"{lower.label} dialect"
    else:
        labels = library.split()[0], lower.label if difference.dialect == "llama.cpp" else f"file as {lower.label}"
    pair = upper._replace(label=labels[0]), lower._replace(label=labels[1])
    failure = "gives no prompt" if difference.stage == "chat" else "refuses the file or aborts"
    return Item(difference.kind, difference.cause, difference.text, reach(difference), pair, failure)


def _sides(difference: Difference) -> tuple[Side, Side]:
    """The two answers that show a difference's own effect."""
    expected = Side("reference", difference.expected, difference.expected_pieces, difference.expected_offsets)
    if difference.needs_fix:
        return expected, Side(
            f"{difference.dialect}, file fixed",
            difference.once_fixed,
            difference.once_fixed_pieces,
            difference.once_fixed_offsets,
        )
    return expected, Side(
        difference.dialect or "", difference.actual, difference.actual_pieces, difference.actual_offsets
    )


def _overview(report: Verification) -> list[tuple[str, str]]:
    """A label and a finding for the data, for each dialect and for the proof."""
    rows = []
    if report.data_differences is not None:
        found = counted(report.data_differences, "difference") if report.data_differences else "equal"
        save = f", save {_listed(report.uncompared)}, which the reference lacks" if report.uncompared else ""
        rows.append(("data", f"{found} ({counted(report.tokens, 'token')} and all settings compared{save})"))
    for result in report.results:
        totals = [(result.probes, report.cases - report.corpus_cases, "probe")]
        totals += [(result.corpus, report.corpus_cases, "corpus line")] if report.corpus_cases else []
        ids = " and ".join(_share(wrong, total, noun) for wrong, total, noun in totals)
        decoding = (
            f"; {counted(result.decoding, 'decoded text')} differ" if result.decoding else ", and the same decoding"
        )
        decoding += "s" if result.decoding == 1 else ""
        label = "in llama.cpp" if result.dialect == "llama.cpp" else f"read as {result.dialect}"
        rows.append((label, f"the same ids on {ids}{'' if result.decoding is None else decoding}"))
    if report.data_differences is not None:
        # Under "Safe to ship", a bare "The ids differ" would read as a contradiction.
        harmless = report.safe and report.proof.status == "differs"
        example = f"None, since a difference that needs no action shows on {quoted(report.proof.text or '')}."
        rows.append(("proof", example if harmless else report.proof.statement))
    return rows


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _share(wrong: int, total: int, noun: str) -> str:
    return f"{total - wrong:,} of {counted(total, noun)}" if wrong else f"all {counted(total, noun)}"


def _public_names(locations: Sequence[str]) -> Naming:
    """A local file is named by as little of its path as tells it from the others."""
    paths = {one: Path(one).absolute().parts for one in locations if os.path.exists(one)}  # noqa: PTH110

    def name(location: str) -> str:
        if location not in paths:
            return Path(location).name if os.path.isabs(location) else location  # noqa: PTH117
        parts, depth = paths[location], 1
        while any(other != parts and other[-depth:] == parts[-depth:] for other in paths.values()):
            depth += 1
        return "/".join(parts[-depth:])

    return name


def _near(word: str) -> str:
    """A word of a command, with no more of an absolute path than lies below the working folder."""
    path = Path(word)
    if not path.is_absolute():
        return word
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else path.name


def _word(word: str) -> str:
    """Quoted for a shell. A control character is written as an escape, which bash and zsh read."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\x{byte:02x}" for byte in as_bytes(word)) + "'"
