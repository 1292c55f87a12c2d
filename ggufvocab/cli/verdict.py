"""The report of `verify`, drawn in a terminal."""

from rich.console import Console
from rich.text import Text

from ggufvocab.audit.report.outline import Outline, Part, Section
from ggufvocab.audit.verify.verdict import Verdict
from ggufvocab.cli.sidebyside import print_paragraph, print_sides
from ggufvocab.escape import printable

_STYLES = {"file": "bold red", "unexplained": "bold magenta", "harmless": "bold", "allowed": "bold"}
_WIDEST_LABEL = 22  # a longer one gets a line of its own


def print_outline(out: Console, outline: Outline) -> None:
    _print_verdict(out, outline.summary, good=outline.good)
    for section in outline.sections:
        _print_section(out, section)
    for name, message in outline.unreadable:
        out.print()
        out.print(Text.assemble((name, "bold"), " cannot be read."), soft_wrap=True)
        _print_rows(out, [("", printable(line)) for line in message.split("\n")], "")
    if outline.skipped:
        out.print()
    for sentence in outline.skipped:
        print_paragraph(out, Text(), Text(sentence, "dim"), indent=0)
    for advice, commands in outline.repairs:
        out.print()
        print_paragraph(out, Text(), Text(advice, "bold"), indent=0)
        for command in commands:
            out.print(f"  {command}", soft_wrap=True)


def _print_verdict(out: Console, summary: str, *, good: bool) -> None:
    verdict, colon, reason = summary.partition(": ")
    style = "bold green" if good else "bold red"
    print_paragraph(out, Text(), Text.assemble((verdict, style if colon else ""), colon, reason), indent=0)


def _print_section(out: Console, section: Section) -> None:
    out.print()
    print_paragraph(
        out, Text(), Text.assemble((", ".join(section.files), "bold"), " against ", section.against), indent=0
    )
    if section.remarks:
        _print_verdict(out, " ".join(section.remarks), good=section.verdict in (None, Verdict.SAFE))
    for part in section.parts:
        _print_part(out, part)
    _print_heading(out, "What was compared", "bold")
    _print_rows(out, section.compared, "dim")


def _print_part(out: Console, part: Part) -> None:
    style = _STYLES.get(part.blame, "bold yellow")
    _print_heading(out, part.heading, style, " (--verbose shows examples)" if part.folded else "")
    indent = _indent([item.kind for item in part.items])
    for item in part.items:
        _print_row(out, Text(f"  {item.kind}", "dim" if part.folded else style), item.cause, indent)
        if item.text is not None and not part.folded:
            print_sides(out, item.text, *item.sides, note=item.reach, indent=indent, failure=item.failure)


def _print_heading(out: Console, heading: str, style: str, note: str = "") -> None:
    out.print()
    out.print(Text.assemble((heading, style), (note, "dim")), soft_wrap=True)


def _print_rows(out: Console, rows: list[tuple[str, str]], style: str) -> None:
    indent = _indent([label for label, _ in rows])
    for label, text in rows:
        _print_row(out, Text(f"  {label}", style), text, indent)


def _print_row(out: Console, label: Text, text: str, indent: int) -> None:
    if label.cell_len > _WIDEST_LABEL + 2:
        out.print(label, soft_wrap=True)
        label = Text()
    print_paragraph(out, label, Text(text), indent=indent)


def _indent(labels: list[str]) -> int:
    return max((len(label) for label in labels if len(label) <= _WIDEST_LABEL), default=0) + 4
