"""Two tokenizations side by side, for the terminal, a page or a test's failure."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import NamedTuple
from unicodedata import category, normalize

from ggufvocab.audit.arrays import shared_start
from ggufvocab.escape import printable

_PIECE_CHARACTERS = 24
_COMPARED_TOKENS = 400  # matching is quadratic at worst


class Cell(NamedTuple):
    piece: str  # printable
    id: int | None  # None for a note that stands for tokens left out


class Column(NamedTuple):
    equal: bool
    upper: list[Cell]
    lower: list[Cell]


def columns(
    upper: Sequence[int], upper_pieces: Sequence[str], lower: Sequence[int], lower_pieces: Sequence[str], *, most: int
) -> list[Column]:
    """Runs that agree and runs that do not, in turn. No run shows more than `most` tokens, nor a row many more."""
    rows = list(zip(upper, upper_pieces, strict=True)), list(zip(lower, lower_pieces, strict=True))
    start = shared_start(upper, lower)
    window = slice(start, start + _COMPARED_TOKENS)
    runs = [("equal", -start, 0, -start, 0)] if start else []
    found: list[Column] = []
    for tag, *edges in (*runs, *SequenceMatcher(None, upper[window], lower[window], autojunk=False).get_opcodes()):
        if sum(max(len(column.upper), len(column.lower)) for column in found) > most:
            return [*found, Column(True, [Cell("…", None)], [Cell("…", None)])]
        spans = rows[0][start + edges[0] : start + edges[1]], rows[1][start + edges[2] : start + edges[3]]
        found.append(Column(tag == "equal", *(_cells(span, 3 if tag == "equal" else most) for span in spans)))
    return found


def short(text: str, limit: int = _PIECE_CHARACTERS) -> str:
    """`text` made printable, with its middle left out if it is long."""
    half = limit // 2
    return printable(text) if len(text) <= limit else f"{printable(text[:half])}…{printable(text[1 - half :])}"


def shown_text(text: str) -> str:
    """A case's text in quotes. Combining marks are spelt out, since they look like the composed letter."""
    cut = text if len(text) <= 60 else f"{text[:28]}…{text[-20:]}"
    lone = normalize("NFC", cut) != cut
    spelt = "".join(
        ascii(char)[1:-1] if category(char)[0] == "M" and (lone or not cut[at - 1 : at].isalpha()) else printable(char)
        for at, char in enumerate(cut)
    )
    return f'"{spelt}"' + (f" ({len(text):,} characters)" if cut != text else "")


def _cells(span: list[tuple[int, str]], most: int) -> list[Cell]:
    cells = [Cell(short(piece), token) for token, piece in span]
    if len(cells) <= most:
        return cells
    return [*cells[: most - 2], Cell(f"… {len(cells) - most + 1:,} more", None), cells[-1]]
