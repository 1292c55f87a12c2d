"""Two tokenizations side by side, for the terminal, a page or a test's failure."""

from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import category, normalize

from ggufvocab.audit.compare.arrays import shared_start
from ggufvocab.escape import printable

_PIECE_CHARACTERS = 24
_TEXT_CHARACTERS = 60
_CONTEXT_TOKENS = 3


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
    """The start that they share, at `most` so many of the tokens in which they differ, and the end that they share."""
    start = shared_start(upper, lower)
    end = shared_start(upper[start:][::-1], lower[start:][::-1])
    rows = []
    for ids, pieces in (upper, upper_pieces), (lower, lower_pieces):
        tokens, stop = list(zip(ids, pieces, strict=True)), len(ids) - end
        before, after = _cells(tokens[:start], _CONTEXT_TOKENS), _cells(tokens[stop:], _CONTEXT_TOKENS)
        rows.append((before, _cells(tokens[start:stop], most), after))
    return [Column(*column) for column in zip((True, False, True), *rows, strict=True) if any(column[1:])]


def shown_piece(piece: str, limit: int = _PIECE_CHARACTERS) -> str:
    """A token made printable, with its middle left out if it is long."""
    return _spelt(_cut(piece, limit))


def shown_text(text: str) -> str:
    """The same for a case's text, in quotes."""
    length = f" ({len(text):,} characters)" if len(text) > _TEXT_CHARACTERS else ""
    return f'"{_spelt(_cut(text, _TEXT_CHARACTERS))}"{length}'


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 4 :]}"


def _spelt(text: str) -> str:
    """A combining mark is spelt out where it has no letter to sit on, or would pass for the composed letter."""
    chars, on_letter = [], False
    for at, char in enumerate(text):
        is_mark, cluster = category(char)[0] == "M", text[max(at - 1, 0) : at + 1]
        hidden = is_mark and (not on_letter or normalize("NFKC", cluster) != cluster)
        chars.append(ascii(char)[1:-1] if hidden else printable(char))
        on_letter = on_letter if is_mark else char.isalpha()
    return "".join(chars)


def _cells(tokens: list[tuple[int, str]], most: int) -> list[Cell]:
    if len(tokens) <= most:
        return [Cell(shown_piece(piece), token) for token, piece in tokens]
    note = Cell(f"… {len(tokens) - most + 1:,} more", None)
    return [*_cells(tokens[: most - 2], most), note, *_cells(tokens[-1:], most)]
