"""Algorithms that engines run in place of BPE or Unigram by mistake. They are run only to recognise that mistake.

With the merges `b c` and then `a b`, BPE cuts "abc" into `a` `bc`. Each algorithm here gives `ab` `c`.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from ggufvocab.base.spelling import to_letters
from ggufvocab.engine.build import observer, text_stages
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Bpe, Model
from ggufvocab.recipe.split import ByteLevel

Cutter = Callable[[Model, list[bytes]], list[bytes]]  # from a word's characters to its pieces

_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]*|.", re.DOTALL)


def with_cutter(recipe: Recipe, cutter: Cutter) -> Callable[[str, bool], list[int]]:
    """A function from a text, and whether to parse special tokens, to its ids with `cutter` as the algorithm."""
    stages, model = text_stages(recipe, ()), recipe.model
    words_of = observer([*stages.special_tokens, *stages.normalize, *stages.pre_tokenize])
    is_byte_level = recipe.find(ByteLevel) is not None

    @lru_cache(1 << 12)
    def ids_of(word: bytes) -> list[int]:
        ids: list[int] = []
        spelt = to_letters(word) if is_byte_level else word
        is_whole = isinstance(model, Bpe) and model.whole_words == "all" and _is_piece(model, spelt)
        for piece in [spelt] if is_whole else cutter(model, _CHARACTER.findall(spelt)):
            if (token := model.tokens.find(piece)) is not None:
                ids.append(token)
            elif model.byte_ids:
                ids += (model.byte_ids[byte] for byte in piece)
            elif model.unknown_id is not None and ids[-1:] != [model.unknown_id]:
                ids.append(model.unknown_id)
        return ids

    def encode(text: str, parse_special: bool) -> list[int]:
        parts = words_of(text, parse_special)
        return [token for part in parts for token in (ids_of(part) if isinstance(part, bytes) else [part])]

    return encode


def leftmost_first(model: Model, symbols: list[bytes]) -> list[bytes]:
    """Merges the leftmost pair that can merge, until none can."""
    merged: list[bytes] = []
    for symbol in symbols:
        merged.append(symbol)
        while len(merged) > 1 and _can_merge(model, merged[-2], merged[-1]):
            merged[-2:] = [merged[-2] + merged[-1]]
    return merged


def by_sweeps(model: Model, symbols: list[bytes], *, grows: bool) -> list[bytes]:
    """Sweeps the word from the left until no pair merges. With `grows`, a new piece can merge again in its sweep."""
    while True:
        merged: list[bytes] = []
        is_open = False
        for symbol in symbols:
            if is_open and _can_merge(model, merged[-1], symbol):
                merged[-1] += symbol
                is_open = grows
            else:
                merged.append(symbol)
                is_open = True
        if len(merged) == len(symbols):
            return merged
        symbols = merged


def longest_first(model: Model, symbols: list[bytes]) -> list[bytes]:
    """Takes the longest token that starts the rest of the word."""
    pieces, start, longest = [], 0, int(model.tokens.lengths.max())
    while start < len(symbols):
        end = min(len(symbols), start + longest)
        while end > start + 1 and not _is_piece(model, b"".join(symbols[start:end])):
            end -= 1
        pieces.append(b"".join(symbols[start:end]))
        start = end
    return pieces


def _can_merge(model: Model, left: bytes, right: bytes) -> bool:
    if isinstance(model, Bpe):
        return model.merges.find(left + model.separator + right) is not None
    return _is_piece(model, left + right)


def _is_piece(model: Model, text: bytes) -> bool:
    token = model.tokens.find(text)
    return token is not None and bool(model.pieces[token])
