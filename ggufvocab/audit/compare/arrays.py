"""Two vocabularies' tokens, types, scores and merges, compared entry by entry."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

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


class Alignment(NamedTuple):
    """Ids, by how the first vocabulary's token there relates to the second's. Padding is in none."""

    same: NDArray[np.intp]
    only_first: list[int]
    only_second: list[int]
    moved: list[int]  # the second vocabulary has this text under another id
    respelt: list[int]


def align(first: Table, second: Table) -> Alignment:
    same = np.ones(min(len(first.tokens), len(second.tokens)), bool)
    found = Alignment(np.zeros(0, np.intp), [], [], [], [])
    unequal = set(unequal_indexes(first.tokens, second.tokens)) | first.padding | second.padding
    for token in sorted(unequal):
        same[token : token + 1] = False
        one, other = first.text(token), second.text(token)
        if one is None:
            if other is not None:
                found.only_second.append(token)
        elif other is None:
            found.only_first.append(token)
        else:
            (found.moved if one in second.tokens else found.respelt).append(token)
    return found._replace(same=np.flatnonzero(same))


def unequal_indexes(first: Strings, second: Strings) -> Iterator[int]:
    if first != second:
        yield from (at for at, (one, other) in enumerate(zip_longest(first, second)) if one != other)


def unequal_scores(first: Table, second: Table, ids: NDArray[np.intp]) -> NDArray[np.intp]:
    one, other = first.scores[ids], second.scores[ids]
    return np.compress((one != other) & ~(np.isnan(one) & np.isnan(other)), ids)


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
    types, scores, lengths = (
        np.pad(values, (0, size - old_size)) for values in (table.types, table.scores, table.tokens.lengths)
    )
    # The bytes between two changed tokens are copied in one piece: experiments repeat this on large vocabularies.
    data, offsets, parts, copied = table.tokens.data, table.tokens.offsets, [], 0
    for token in sorted({*ids, *range(old_size, size)}):
        if (text := source.text(token)) is None:
            text, types[token], scores[token] = padding_token(token), TokenType.UNUSED, PADDING_SCORE
        else:
            types[token], scores[token] = source.types[token], source.scores[token]
        parts += [data[offsets[copied] : offsets[min(token, old_size)]], text]
        lengths[token], copied = len(text), min(token + 1, old_size)
    tokens = Strings(b"".join([*parts, data[offsets[copied] :]]), np.concatenate([[0], np.cumsum(lengths)]))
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
