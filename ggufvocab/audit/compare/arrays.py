"""Two vocabularies' tokens, types, scores and merges, compared entry by entry."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.spelling import padding_token
from ggufvocab.strings import Strings
from ggufvocab.tokens import PADDING_SCORE, TokenType
from ggufvocab.vocab import Vocab, padding_ids


class Table:
    """A vocabulary's arrays at one length, with llama.cpp's defaults where an array is absent or short."""

    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab
        self.tokens = vocab.tokens
        self.types = stored_types(vocab)
        self.scores = _filled(vocab.scores, np.zeros(len(vocab), np.float32))
        # Where an array falls short, padding is known by its spelling alone, and has padding's values.
        typed = 0 if vocab.types is None else len(vocab.types)
        unused = np.full(len(vocab), TokenType.UNUSED, np.int32)
        self.padding = frozenset(padding_ids(vocab.replace(types=_filled(vocab.types, unused))))
        self.types[[token for token in self.padding if token >= typed]] = TokenType.UNUSED
        if vocab.scores is not None:
            self.scores[[token for token in self.padding if token >= len(vocab.scores)]] = PADDING_SCORE

    def text(self, token: int) -> bytes | None:
        """None for padding, and for an id past the end."""
        return None if token >= len(self.tokens) or token in self.padding else self.tokens[token]


class Comparison:
    """The one comparison of two vocabularies' data. `verify`, `diff`, `fix` and `edit` each put it in their own words.

    Ids are sorted by how the first vocabulary's token there relates to the second's. Padding is in none of the lists.
    """

    def __init__(self, first: Vocab, second: Vocab) -> None:
        self.first, self.second = Table(first), Table(second)
        self.only_first: list[int] = []
        self.only_second: list[int] = []
        self.moved: list[int] = []  # the second vocabulary has this text under another id
        self.respelt: list[int] = []
        same = np.ones(min(len(first), len(second)), bool)
        for token in sorted({*unequal_entries(first.tokens, second.tokens), *self.first.padding, *self.second.padding}):
            same[token : token + 1] = False
            one, other = self.first.text(token), self.second.text(token)
            if one is None:
                self.only_second += [] if other is None else [token]
            elif other is None:
                self.only_first.append(token)
            else:
                (self.moved if one in second.tokens else self.respelt).append(token)
        self.same = ids = np.flatnonzero(same)
        self.retyped: list[int] = ids[self.first.types[ids] != self.second.types[ids]].tolist()
        before, after = self.first.scores[ids], self.second.scores[ids]
        self.rescored: NDArray[np.intp] = ids[(before != after) & ~(np.isnan(before) & np.isnan(after))]
        self.ranks = unequal_entries(first.merges, second.merges)  # of the merges that differ
        self.keys = unequal_keys(first, second)


def unequal_keys(first: Vocab, second: Vocab) -> list[str]:
    pairs = ((key, first.fields.get(key), second.fields.get(key)) for key in {**first.fields, **second.fields})
    return [key for key, old, new in pairs if old is not new and old != new]


def unequal_entries(first: Strings | NDArray[Any] | None, second: Strings | NDArray[Any] | None) -> list[int]:
    """The places where two stored arrays differ, or where only one has an entry."""
    sizes = sorted(0 if values is None else len(values) for values in (first, second))
    same = np.zeros(sizes[1], bool)
    if isinstance(first, Strings) and isinstance(second, Strings):
        same[: len(first)] = first.same_as(second)
    elif isinstance(first, np.ndarray) and isinstance(second, np.ndarray):  # by bits, so that NaN equals itself
        same[: sizes[0]] = first[: sizes[0]].view("i4") == second[: sizes[0]].view("i4")
    places: list[int] = np.flatnonzero(~same).tolist()
    return places


def shown_score(score: np.float32) -> str:
    """With just the digits that tell it from every other score."""
    return np.format_float_positional(score, trim="-") if abs(score) < 1e12 else str(score)


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common before they part."""
    unequal = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(unequal, min(len(first), len(second)))


def merged_ids(vocab: Vocab, ranks: list[int], *lists: Strings) -> tuple[int, ...]:
    """The tokens that the merges of these ranks make."""
    made = (merges[rank].replace(b" ", b"", 1) for rank in ranks for merges in lists if rank < len(merges))
    return tuple(dict.fromkeys(token for token in map(vocab.id_of, made) if token is not None))


def copy_tokens(vocab: Vocab, *, source: Table, ids: tuple[int, ...]) -> Vocab:
    """`vocab` with the source's text, type and score at each id, or with padding where the source has none."""
    table, old_size = Table(vocab), len(vocab)
    size = max(old_size, max(ids) + 1)
    types, scores = (np.pad(values, (0, size - old_size)) for values in (table.types, table.scores))
    texts = {}
    for token in {*ids, *range(old_size, size)}:
        if (text := source.text(token)) is None:
            text, types[token], scores[token] = padding_token(token), TokenType.UNUSED, PADDING_SCORE
        else:
            types[token], scores[token] = source.types[token], source.scores[token]
        texts[token] = text
    tokens = Strings(table.tokens.data, np.pad(table.tokens.offsets, (0, size - old_size), "edge")).with_items(texts)
    scored = vocab.scores is not None or source.vocab.scores is not None
    return vocab.replace(tokens=tokens, types=types, scores=scores if scored else None)


def copy_values(vocab: Vocab, *, source: Table, name: str, ids: tuple[int, ...]) -> Vocab:
    """`vocab` with the source's `types` or `scores` at each id."""
    values, chosen = getattr(Table(vocab), name), np.array(ids, np.intp)
    values[chosen] = getattr(source, name)[chosen]
    return vocab.replace(**{name: values})


def stored_types(vocab: Vocab) -> NDArray[np.int32]:
    """One type a token, with normal for those that the file leaves out."""
    return _filled(vocab.types, np.full(len(vocab), TokenType.NORMAL, np.int32))


def _filled(values: NDArray[Any] | None, defaults: NDArray[Any]) -> NDArray[Any]:
    if values is not None:
        defaults[: len(values)] = values[: len(defaults)]
    return defaults
