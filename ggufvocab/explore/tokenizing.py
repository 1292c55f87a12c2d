"""A text's tokens as the page draws them: where each lies, what each stage puts out, and where two tokenizers part."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ggufvocab.audit.alignment import shown_piece
from ggufvocab.base.spelling import with_gaps
from ggufvocab.errors import InputError
from ggufvocab.showing import shown_token
from ggufvocab.strings import as_text
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

MAX_TEXT_BYTES = 100_000
_PIECE_CHARACTERS = 48
_STAGE_PARTS = 300
_STAGE_CHARACTERS = 600


@dataclass(frozen=True)
class Tokens:
    """A text, its ids, and the characters that each covers. A token that covers none has an empty span."""

    text: str
    ids: list[int]
    spans: list[list[int]]


def piece_of(vocab: Vocab, token: int) -> str:
    """Returns the text that a token stands for, made printable."""
    return shown_piece(as_text(shown_token(vocab, token)), _PIECE_CHARACTERS)


def tokenize(tokenizer: Tokenizer, text: str, **options: bool | None) -> Tokens:
    """Encodes a text of at most `MAX_TEXT_BYTES`. `options` are those of `Tokenizer.encode`."""
    size = len(text.encode(errors="replace"))
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"The text has {size:,} bytes, and this page takes {MAX_TEXT_BYTES:,}.\n"
            "Shorten it, or give it to `ggufvocab encode --file`."
        )
    ids, spans = tokenizer.encode_with_offsets(text, **options)
    # A token that is added after the text has the span (0, 0), but belongs at the end.
    spans[(spans[:, 1] == 0) & (np.maximum.accumulate(spans[:, 1]) > 0)] = len(text)
    # SentencePiece gives a character to the last of its byte tokens, and an empty span to the others.
    is_early_byte = (tokenizer.loaded.types[ids] == TokenType.BYTE) & (spans[:, 0] == spans[:, 1])
    spans[is_early_byte & (spans[:, 1] < len(text)), 1] += 1
    return Tokens(text, ids.tolist(), spans.tolist())


def stages_of(tokenizer: Tokenizer, text: str, **options: bool | None) -> list[dict[str, Any]]:
    """Returns each stage's name, how many parts it puts out, and the first of those."""
    stages = []
    trace = tokenizer.trace(text, **options)
    for index, (name, parts) in enumerate(trace):
        shown = []
        for part in parts[:_STAGE_PARTS]:
            # The last two stages put out tokens, and the earlier ones text.
            token = tokenizer.loaded.tokens.find(part) if index >= len(trace) - 2 else None
            if token is None:
                shown.append(shown_piece(as_text(with_gaps(part)), _STAGE_CHARACTERS))
            else:
                shown.append(piece_of(tokenizer.vocab, token))
        stages.append({"name": name, "count": len(parts), "parts": shown})
    return stages


def partings(left: Tokens, right: Tokens, *, by_ids: bool) -> list[tuple[int, int, int, int]]:
    """Returns each stretch in which two tokenizations of one text differ: its start and end in `left`, then in `right`.

    Tokens are compared by their ids, or else by where they cut the text, which suits two unrelated vocabularies.
    """
    left_keys: Sequence[Hashable] = left.ids if by_ids else _cuts(left)
    right_keys: Sequence[Hashable] = right.ids if by_ids else _cuts(right)
    found = []
    at_left = at_right = 0
    opened: tuple[int, int] | None = None
    while at_left < len(left.ids) and at_right < len(right.ids):
        (left_start, left_end), (right_start, right_end) = left.spans[at_left], right.spans[at_right]
        # Dialects differ on which token covers a space, so spans count only in finding the way back together.
        in_one_place = left_end == right_end or max(left_start, right_start) < min(left_end, right_end)
        if left_keys[at_left] == right_keys[at_right] and (opened is None or in_one_place):
            if opened:
                found.append((opened[0], at_left, opened[1], at_right))
            opened, at_left, at_right = None, at_left + 1, at_right + 1
            continue
        opened = opened or (at_left, at_right)
        if left_end <= right_end:
            at_left += 1
        if right_end <= left_end:
            at_right += 1
    rest_left, rest_right = opened or (at_left, at_right)
    if (rest_left, rest_right) != (len(left.ids), len(right.ids)):
        found.append((rest_left, len(left.ids), rest_right, len(right.ids)))
    return found


def _cuts(tokens: Tokens) -> list[tuple[int, int, int]]:
    """Returns for each token the cut before it, the cut after it, and how many tokens lie between those two."""
    sharing = Counter(end for _, end in tokens.spans)
    before = dict(zip(sharing, [0, *sharing], strict=False))
    return [(before[end], end, sharing[end]) for _, end in tokens.spans]
