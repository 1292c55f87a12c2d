"""Two tokenizations side by side, for the terminal, a page or a test's failure."""

from itertools import pairwise
from typing import NamedTuple

from ggufvocab.base.messages import is_in_word, json_text, legible, shared_start, told_apart
from ggufvocab.diagnostics import Offsets, Output
from ggufvocab.errors import GGUFVocabError
from ggufvocab.showing import shown_token
from ggufvocab.strings import as_text
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab

_PIECE_CHARACTERS = 24
_TEXT_CHARACTERS = 60
_CONTEXT_TOKENS = 3
_MOST_PARTINGS = 3  # the last takes in any that follow


class Side(NamedTuple):
    """One row of an example."""

    label: str
    output: Output
    pieces: tuple[str, ...]
    offsets: Offsets = ()

    @property
    def ids(self) -> tuple[int, ...]:
        return self.output if isinstance(self.output, tuple) else ()


class Cell(NamedTuple):
    piece: str  # printable
    id: int | None  # None for a note that stands for tokens left out


class Column(NamedTuple):
    equal: bool
    upper: list[Cell]
    lower: list[Cell]


def columns(upper: Side, lower: Side, *, most: int) -> list[Column]:
    """By turns, the tokens that they share and at `most` so many of those in which they differ."""
    rows = [list(zip(side.ids, side.pieces, strict=True)) for side in (upper, lower)]
    bounds = [(0, 0), *_partings(upper, lower), (len(upper.ids), len(lower.ids))]
    found = []
    for at, (starts, ends) in enumerate(pairwise(bounds)):
        equal = at % 2 == 0
        limit = _CONTEXT_TOKENS if equal else most
        cells = [_cells(row[start:end], limit) for row, start, end in zip(rows, starts, ends, strict=True)]
        if any(cells):
            found.append(Column(equal, *cells))
    return found


def _partings(upper: Side, lower: Side) -> list[tuple[int, int]]:
    """Where in each row a stretch of differing tokens starts, where it ends, where the next starts, and so on."""
    start = shared_start(upper.ids, lower.ids)
    end = shared_start(upper.ids[start:][::-1], lower.ids[start:][::-1])
    bounds, last = [(start, start)], (len(upper.ids) - end, len(lower.ids) - end)
    # Dialects differ on whether a token covers the space before it, so a token is known by its id and its end.
    places = {(lower.ids[at], span[1]): at for at, span in enumerate(lower.offsets[: last[1]]) if span[1]}
    for above, span in enumerate(upper.offsets[start : last[0]], start):
        below = places.get((upper.ids[above], span[1]), -1)
        if (above, below) == bounds[-1] and len(bounds) > 1:
            bounds[-1] = above + 1, below + 1
        elif below >= bounds[-1][1] and len(bounds) < 2 * _MOST_PARTINGS - 1:
            bounds += [(above, below), (above + 1, below + 1)]
    return [*bounds, last]


def marked_text(text: str, upper: Side, lower: Side) -> tuple[str, str, str]:
    """`shown_text` in three parts. The middle one is where the tokens first differ, unless that is all of the text."""
    starts, ends = _partings(upper, lower)[:2]
    spans = [
        span
        for side, first, last in zip((upper, lower), starts, ends, strict=True)
        for span in side.offsets[first:last]
    ]
    covering = [span for span in spans if span[0] < span[1]] if upper.ids and lower.ids else []
    start, end = min((span[0] for span in covering), default=0), max((span[1] for span in covering), default=0)
    if end - start in (0, len(text)):
        return shown_text(text), "", ""
    before, inside, after, length = text[:start], text[start:end], text[end:], ""
    if len(text) > _TEXT_CHARACTERS:
        limit, length = _TEXT_CHARACTERS // 3, f" ({len(text):,} characters)"
        before, inside, after = _cut(before, limit), _cut(inside, limit), _cut(after, limit)
    spelt = legible(before + inside + after)
    cut = len(before), len(before + inside)
    return '"' + "".join(spelt[: cut[0]]), "".join(spelt[cut[0] : cut[1]]), "".join(spelt[cut[1] :]) + f'"{length}'


def stand_ins(upper: Side, lower: Side, failure: str) -> list[str]:
    """Returns what each row shows in place of tokens: decoded text, or why there are none. It is empty for tokens."""
    if isinstance(upper.output, str) and isinstance(lower.output, str):
        return list(told_apart(upper.output, lower.output))
    notes: dict[object, str] = {None: f"({failure})", (): "(no tokens)"}
    outputs = upper.output, lower.output
    return [shown_text(output) if isinstance(output, str) else notes.get(output, "") for output in outputs]


def with_text(side: Side, vocab: Vocab) -> Side:
    """The side with its tokens as text."""
    return side._replace(pieces=tuple(as_text(shown_token(vocab, token)) for token in side.ids))


def stored_pieces(vocab: Vocab, ids: object) -> tuple[str, ...]:
    """The tokens of `ids` in the file's spelling, for JSON. An answer that is not ids has none."""
    if not isinstance(ids, tuple):
        return ()
    return tuple(json_text(vocab.tokens[token]) if 0 <= token < len(vocab) else "(no such id)" for token in ids)


def offsets_of(
    tokenizer: Tokenizer | None, text: str, ids: object, *, add_special: bool | None, parse_special: bool | None
) -> Offsets:
    """The offsets of `ids`, if they are what the tokenizer gives for the text, and else none."""
    if tokenizer is None or not isinstance(ids, tuple):
        return ()
    try:
        own, offsets = tokenizer.encode_with_offsets(text, add_special=add_special, parse_special=parse_special)
    except GGUFVocabError:
        return ()
    return tuple((start, end) for start, end in offsets.tolist()) if tuple(own.tolist()) == ids else ()


def shown_piece(piece: str, limit: int = _PIECE_CHARACTERS) -> str:
    """A token made printable, with its middle left out if it is long."""
    return "".join(legible(_cut(piece, limit)))


def shown_text(text: str) -> str:
    """A case's text made printable and put in quotes, with its middle left out if it is long."""
    length = f" ({len(text):,} characters)" if len(text) > _TEXT_CHARACTERS else ""
    return f'"{shown_piece(text, _TEXT_CHARACTERS)}"{length}'


def _cut(text: str, limit: int) -> str:
    """Leaves out the middle of a long text. The rest starts with a whole word, unless the last word is too long."""
    if len(text) <= limit:
        return text
    places = range(len(text) - limit // 3, len(text))
    start = next((at for at in places if not is_in_word(text[at - 1])), len(text) - limit // 4)
    return f"{text[: limit // 2]}…{text[start:]}"


def _cells(tokens: list[tuple[int, str]], most: int) -> list[Cell]:
    if len(tokens) <= most:
        return [Cell(shown_piece(piece), token) for token, piece in tokens]
    note = Cell(f"… {len(tokens) - most + 1:,} more", None)
    return [*_cells(tokens[: most - 2], most), note, *_cells(tokens[-1:], most)]
