"""What `verify` and `diff` both draw: labelled paragraphs, and one tokenization above another."""

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from ggufvocab.audit.alignment import Cell, Side, columns, marked_text, shown_text

_MOST_TOKENS = 9


def print_paragraph(out: Console, label: Text, text: Text, *, indent: int) -> None:
    """`text` wrapped beside its label. In a pipe it stays on one line, for grep."""
    lines = text.wrap(out, max(out.width - indent, 20)) if out.is_terminal else [text]
    for at, line in enumerate(lines):
        line.rstrip()
        margin = Text.assemble(label, " " * (indent - label.cell_len)) if at == 0 else Text(" " * indent)
        out.print(margin + line, soft_wrap=True)


def print_sides(out: Console, text: str, upper: Side, lower: Side, *, note: str, indent: int, failure: str) -> None:
    """The text with its note, carets under the part of it where the tokens differ, and the two rows of tokens."""
    width = max(len(label) for label in ("text", upper.label, lower.label)) + 2
    before, inside, after = marked_text(text, upper, lower)
    rows = [("text", Text.assemble(before, (inside, "bold"), after, (f"  ({note})" if note else "", "dim")))]
    if inside:
        rows.append(("", Text(" " * cell_len(before) + "^" * max(cell_len(inside), 1), "bold yellow")))
    room = out.width - indent - width if out.is_terminal else None
    rows += zip((upper.label, lower.label), _rows(upper, lower, room, failure), strict=True)
    for label, row in rows:
        row.rstrip()
        out.print(Text.assemble(" " * indent, (label.ljust(width), "dim"), row), soft_wrap=True)


def _rows(upper: Side, lower: Side, room: int | None, failure: str) -> list[Text]:
    for most in range(_MOST_TOKENS, 2, -1):
        rows = _aligned(upper, lower, most)
        if room is None or max(row.cell_len for row in rows) <= room + 2:
            break
    for at, side in enumerate((upper, lower)):
        colour = "red" if at else "green"
        if isinstance(side.output, str):
            rows[at] = Text(shown_text(side.output), colour)
        elif not side.output:
            rows[at] = Text(f"({failure if side.output is None else 'no tokens'})", colour)
    return rows


def _aligned(upper: Side, lower: Side, most: int) -> list[Text]:
    rows = [Text(), Text()]
    for column in columns(upper, lower, most=most):
        for row, cells, colour in zip(rows, (column.upper, column.lower), ("green", "red"), strict=True):
            for cell in cells:
                row.append_text(_cell(cell, "" if column.equal else f"bold {colour}"))
        width = max(row.cell_len for row in rows)
        for row in rows:
            row.pad_right(width - row.cell_len)
    return rows


def _cell(cell: Cell, style: str) -> Text:
    if cell.id is None:
        return Text.assemble((cell.piece, "dim"), "  ")
    return Text.assemble((cell.piece, style), (f":{cell.id}", "dim"), "  ")
