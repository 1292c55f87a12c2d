"""`Delta`: what differs between two vocabularies, entry by entry and key by key, and how messages put that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import json_text, printable, quoted
from ggufvocab.base.spelling import padding_token
from ggufvocab.fields import KEYS, Field, ValueType, role_of
from ggufvocab.showing import quoted_token, told_apart
from ggufvocab.strings import Strings
from ggufvocab.tokens import PADDING_SCORE, TokenType, type_name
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
        """The token's text, or None for padding and for an id past the end."""
        return None if token >= len(self.tokens) or token in self.padding else self.tokens[token]


class Delta:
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
            old, new = self.first.text(token), self.second.text(token)
            if old is None and new is None:
                continue
            if old is None:
                self.only_second.append(token)
            elif new is None:
                self.only_first.append(token)
            elif old in second.tokens:
                self.moved.append(token)
            else:
                self.respelt.append(token)
        self.same = ids = np.flatnonzero(same)
        self.retyped: list[int] = ids[self.first.types[ids] != self.second.types[ids]].tolist()
        before, after = self.first.scores[ids], self.second.scores[ids]
        self.rescored: NDArray[np.intp] = ids[(before != after) & ~(np.isnan(before) & np.isnan(after))]
        self.ranks = unequal_entries(first.merges, second.merges)  # of the merges that differ
        self.keys = unequal_keys(first, second)


def unequal_keys(first: Vocab, second: Vocab) -> list[str]:
    """The keys whose values differ, or that only one of the two has."""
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


def shown_value(value: object) -> str:
    """A setting's value, as a message shows it."""
    if value is None:
        return "absent"
    return quoted(value) if isinstance(value, str | bytes) else str(value).lower()


def token_label(vocab: Vocab, token: int | None) -> str:
    """An id with its token, as in: 2 ("</s>")."""
    if token is None:
        return "absent"
    return f"{token} ({quoted_token(vocab, token) if 0 <= token < len(vocab) else 'out of range'})"


def shown_score(score: np.float32) -> str:
    """A score with just the digits that tell it from every other score."""
    return np.format_float_positional(score, trim="-") if abs(score) < 1e12 else str(score)


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common before they part."""
    unequal = (at for at, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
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


_NAMES = {key.name: name for name, key in KEYS.items()}
_BY_ID = ("tokens", "types", "scores")


@dataclass(frozen=True)
class Change:
    kind: str  # a setting such as "pre" or "types", a role such as "eos", or else the key
    key: str
    ids: tuple[int, ...]
    message: str
    reason: str  # a rule's code, "reference" or "edit"


def changes_between(before: Vocab, after: Vocab, reason: str) -> Iterator[Change]:
    for key in unequal_keys(before, after):
        old, new = before.fields.get(key), after.fields.get(key)
        role = role_of(key)
        kind = role or _NAMES.get(key, key)
        ids = tuple(unequal_entries(before.get(kind), after.get(kind))) if kind in _BY_ID and not role else ()
        if ids:
            count = f"{len(ids):,} entries, first " if ids[1:] else ""
            token = f" {quoted_token(after, ids[0])}" if kind != "tokens" and ids[0] < len(after) else ""
            what = f"{count}id {ids[0]}{token}: {' -> '.join(_entries(before, after, kind, ids[0]))}"
        elif old and new and old.type_name != new.type_name:
            what = f"{old.type_name} {_value(before, key, old)} -> {new.type_name} {_value(after, key, new)}"
        else:
            what = f"{_value(before, key, old)} -> {_value(after, key, new)}"
        if role and after.special_ids.get(role, -1) in range(len(after)):
            ids = (after.special_ids[role],)
        yield Change(json_text(kind), json_text(key), ids, f"{printable(key)}: {what}", reason)


def _entries(before: Vocab, after: Vocab, kind: str, token: int) -> Iterator[str]:
    for side, values in enumerate((before.get(kind), after.get(kind))):
        if values is None or token >= len(values):
            yield "absent"
        elif kind == "tokens":
            yield told_apart(before, after, token)[side]
        else:
            yield type_name(int(values[token])) if kind == "types" else f"{values[token]:g}"


def _value(vocab: Vocab, key: str, stored: Field | None) -> str:
    if stored is None:
        return "absent"
    value = stored.value
    if stored.type is ValueType.ARRAY:
        return f"{len(value):,} entries"
    if isinstance(value, str):
        return quoted(value, limit=40) + (f" ({len(value):,} characters)" if value[40:] else "")
    if role_of(key) and stored.type.is_integer and 0 <= value < len(vocab):
        return f"{value} {quoted_token(vocab, value)}"
    return str(value).lower()
