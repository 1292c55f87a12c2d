"""What `encode` prints for one text: pieces above their ids, or JSON. Drawn without rich, which would slow it."""

import json
import shutil
import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain, cycle
from typing import NamedTuple

import click

from ggufvocab.base.messages import counted, json_text, printable
from ggufvocab.base.spelling import shown
from ggufvocab.showing import shown_token
from ggufvocab.tokenizer import Tokenizer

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


_Trace = list[tuple[str, list[bytes]]]


class Encoded(NamedTuple):
    """One text, with whatever the options ask for."""

    text: str | bytes
    ids: list[int]
    offsets: list[list[int]] | None
    stages: _Trace | None
    place: tuple[int, int] | None  # of a chunk


class Layout:
    """Lays an `Encoded` out as text or JSON, without rich, which would slow it.

    Each id and piece is spelt once: over a corpus, spelling them costs more than encoding does.
    """

    def __init__(self, tokenizer: Tokenizer, *, ids_only: bool, chat: bool) -> None:
        self.ids_only, self.chat, self.width = ids_only, chat, shutil.get_terminal_size().columns
        self.number = cache(str)
        self.loaded = tokenizer.loaded
        self.shown_piece = cache(lambda token: shown_token(tokenizer.vocab, token))
        self.json_piece = cache(lambda token: json.dumps(json_text(tokenizer.pieces([token])[0])))

    def as_text(self, encoded: Encoded) -> Iterable[str]:
        ids, total = encoded.ids, counted(len(encoded.ids), "token")
        if self.ids_only:
            return [" ".join(map(self.number, ids))]
        if encoded.offsets is None:
            rows = piece_rows(map(self.shown_piece, ids), map(self.number, ids), self.width)
        else:
            rows = self._offset_rows(encoded.text, ids, encoded.offsets)
        if encoded.place:
            unit = "characters" if isinstance(encoded.text, str) else "bytes"
            total += f" for {unit} {encoded.place[0]:,} to {encoded.place[1]:,}"
        return chain(self._trace_rows(encoded.stages) if encoded.stages else (), rows, [total])

    def _offset_rows(self, text: str | bytes, ids: list[int], offsets: list[list[int]]) -> Iterator[str]:
        wide, id_wide = max(len(str(len(text))), len("start")), max(len(str(max(ids, default=0))), len("id"))
        yield click.style(f"{'start':>{wide}}  {'end':>{wide}}  {'id':>{id_wide}}  piece and text", bold=True)
        for token, (start, end) in zip(ids, offsets, strict=True):
            piece = printable(self.shown_piece(token))
            yield f'{start:>{wide}}  {end:>{wide}}  {token:>{id_wide}}  {piece} "{printable(text[start:end])}"'

    def _trace_rows(self, stages: _Trace) -> Iterator[str]:
        width = max(len(stage) for stage, _ in stages)
        for stage, parts in stages:
            texts = (f'"{printable(self._shown_part(stage, part))}"' for part in parts)
            yield " ".join([click.style(stage.ljust(width + 1), bold=True), *texts])
        yield ""

    def _shown_part(self, stage: str, part: bytes) -> bytes:
        """Returns a stage's output as text: a token from the last stages, or text whose spaces may be marked."""
        has_marks = self.loaded.escape_spaces and stage != "special tokens"
        if (has_marks or stage in ("model", "post-process")) and (token := self.loaded.tokens.find(part)) is not None:
            return self.shown_piece(token)
        return shown(part) if has_marks else part

    def as_json(self, encoded: Encoded) -> Iterable[str]:
        members = [f'"ids": [{", ".join(map(self.number, encoded.ids))}]']
        if not self.ids_only:
            members.append(f'"pieces": [{", ".join(map(self.json_piece, encoded.ids))}]')
        if encoded.offsets is not None:
            members.append(f'"offsets": {encoded.offsets}')
        if encoded.place:
            members.append(
                f'"text": {json.dumps(json_text(encoded.text))}, "start": {encoded.place[0]}, "end": {encoded.place[1]}'
            )
        if self.chat:
            members.append(f'"prompt": {json.dumps(json_text(encoded.text))}')
        if encoded.stages is not None:
            steps = [{"stage": stage, "parts": list(map(json_text, parts))} for stage, parts in encoded.stages]
            members.append(f'"trace": {json.dumps(steps)}')
        return ["{" + ", ".join(members) + "}"]
