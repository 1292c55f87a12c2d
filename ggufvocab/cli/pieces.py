"""Pieces side by side in colour, each above its id. Drawn without rich, which would slow `encode`'s start."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import cycle

import click

from ggufvocab.escape import printable

# Pale backgrounds from the 256-colour palette, under black text, read on dark and light terminals alike.
_COLOURS = [click.style("", fg=16, bg=background, reset=False) for background in (153, 223, 157, 218, 189)]
_RESET = click.style("")


def piece_rows(pieces: Iterable[bytes], ids: Iterable[str], width: int) -> Iterator[str]:
    """Pairs of lines that fit `width`: pieces, then their ids."""
    above: list[str] = []
    below: list[str] = []
    used = 0
    for piece, token, colour in zip(pieces, ids, cycle(_COLOURS)):
        text, text_width = _shown(piece)
        cell = max(text_width, len(token)) + 1
        if above and used + cell > width:
            yield _pair(above, below)
            above, below, used = [], [], 0
        above.append(colour + text + _RESET + " " * (cell - text_width))
        below.append(token.ljust(cell))
        used += cell
    if above:
        yield _pair(above, below)


def _pair(above: list[str], below: list[str]) -> str:
    return "".join(above).rstrip() + "\n" + click.style("".join(below).rstrip(), dim=True)


@lru_cache(maxsize=1 << 16)
def _shown(piece: bytes) -> tuple[str, int]:
    text = printable(piece)
    return text, sum(map(_cells, text))


def _cells(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1
