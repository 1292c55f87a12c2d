"""Batches for a model: pairs, truncation, padding and masks, as transformers makes them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import quoted
from ggufvocab.batch import Batch
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.formats.hf.config import options_of
from ggufvocab.recipe.specials import TEXT
from ggufvocab.vocab import Vocab, context_length_of

if TYPE_CHECKING:
    from ggufvocab.engine.offsets import OffsetEncoder, SpannedTokens

Texts = str | bytes | Iterable[str | bytes]
Padding = bool | Literal["longest", "max_length", "do_not_pad"]
Truncation = bool | Literal["longest_first", "only_first", "only_second", "do_not_truncate"]
Side = Literal["right", "left"]
Counts = NDArray[np.int64]


class _Default(str):
    """A default value, which can be told from the same word given by a caller."""


_RIGHT_UNLESS_STATED = cast(Side, _Default("right"))


class Encoder(Protocol):
    """The part of `Tokenizer` that batches need."""

    vocab: Vocab
    loaded: Loaded

    @property
    def special_ids(self) -> Mapping[str, int]: ...

    def _offset_encoder(self) -> OffsetEncoder: ...

    def encode_batch(
        self, texts: Iterable[str | bytes], *, add_special: bool | None, parse_special: bool | None, threads: int | None
    ) -> Batch: ...


class _Part(NamedTuple):
    """A stretch of every row: `lengths[row]` of `ids`, from `starts[row]`."""

    ids: NDArray[np.int32]
    starts: Counts
    lengths: Counts
    text: int | None  # which of the texts it is, or None for an added token
    type_id: int = 0


def model_inputs(
    tokenizer: Encoder,
    texts: Texts,
    pairs: Texts | None = None,
    *,
    padding: Padding = False,
    truncation: Truncation = False,
    max_length: int | None = None,
    add_special: bool | None = None,
    parse_special: bool | None = None,
    padding_side: Side = _RIGHT_UNLESS_STATED,
    truncation_side: Side = _RIGHT_UNLESS_STATED,
    pad_to_multiple_of: int | None = None,
    threads: int | None = None,
    return_offsets_mapping: bool = False,
) -> dict[str, Any]:
    """`input_ids`, `attention_mask`, `special_tokens_mask` and `token_type_ids`, all int32.

    Each is a flat array for one text, a matrix for a batch padded to one length, and else a list of arrays.
    `return_offsets_mapping` adds `offset_mapping` and `word_ids`, where an added or padding token has (0, 0) and -1.
    In the `hf` dialect the sides default to those that the source states, as in transformers.

    >>> tok = ggufvocab.Tokenizer("tests/fixtures/wordpiece.gguf")
    >>> tok(["a", "a a a"], padding=True)["attention_mask"].tolist()
    [[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]
    """
    pad_to = _strategy("padding", padding, "longest", "max_length", off="do_not_pad")
    cut = _strategy("truncation", truncation, "longest_first", "only_first", "only_second", off="do_not_truncate")
    padding_side = _side(tokenizer, "padding_side", padding_side)
    truncation_side = _side(tokenizer, "truncation_side", truncation_side)
    for name, count in (("max_length", max_length), ("pad_to_multiple_of", pad_to_multiple_of)):
        if count is not None and not (isinstance(count, int | np.integer) and 0 < count < 1 << 31):
            raise InputError(f"{name} cannot be {quoted(str(count))}.\nGive a positive whole number.")
    if max_length is None and (cut or pad_to == "max_length"):
        max_length = _context_length(tokenizer)
    if cut and pad_to and max_length and pad_to_multiple_of and max_length % pad_to_multiple_of:
        raise InputError(
            f"Padding to a multiple of {pad_to_multiple_of} would pass max_length, {max_length}.\n"
            "Make max_length such a multiple."
        )

    single = isinstance(texts, str | bytes)
    loaded, given = tokenizer.loaded, _columns(texts, pairs)
    parse = loaded.parse_special if parse_special is None else parse_special
    placed = [tokenizer._offset_encoder().place(rows, parse) for rows in given] if return_offsets_mapping else []
    batches = [Batch(column.ids, column.starts) for column in placed] or [
        tokenizer.encode_batch(rows, add_special=False, parse_special=parse, threads=threads) for rows in given
    ]
    count = len(batches[0])
    adding = loaded.add_special if add_special is None else add_special
    if adding and loaded.missing_role:
        _id_of(tokenizer, loaded.missing_role)
    # Without its special tokens, `encode` still gives a text as often as the template has it.
    copies = max(1, sum(item.id == TEXT for item in loaded.recipe.post.single))
    parts = []
    for token, type_id in loaded.recipe.post.pair if len(batches) > 1 else loaded.recipe.post.single:
        if token < 0:
            batch = batches[token != TEXT]
            parts.append(_Part(batch.ids, batch.starts[:-1], np.diff(batch.starts) // copies, token != TEXT, type_id))
        elif adding:
            ones = np.ones(count, np.int64)
            parts.append(_Part(np.array([token], np.int32), 0 * ones, ones, None, type_id))
    if cut and max_length:
        parts = _truncated(parts, cut, max_length, truncation_side)

    lengths = np.sum([part.lengths for part in parts], axis=0)
    width = 0
    if pad_to == "longest":
        width = int(lengths.max(initial=0))
    elif pad_to and max_length:
        width = max_length
    widths = np.maximum(lengths, width + -width % (pad_to_multiple_of or 1))
    pad_id = _id_of(tokenizer, "pad") if pad_to else 0
    indents = widths - lengths if padding_side == "left" else 0
    columns = _joined(parts, widths, indents, pad_id)
    if placed:
        columns |= _joined_places(parts, widths, indents, tokenizer._offset_encoder(), placed)
    if single:
        return columns
    if pad_to and count and (widths == widths[0]).all():
        return {name: flat.reshape(count, widths[0], *flat.shape[1:]) for name, flat in columns.items()}
    ends = np.cumsum(widths)
    rows = list(map(slice, (ends - widths).tolist(), ends.tolist()))
    return {name: [flat[row] for row in rows] for name, flat in columns.items()}


def _side(tokenizer: Encoder, name: str, side: Side) -> Side:
    """Returns the side that was given, or else the source's in the `hf` dialect, or else the right."""
    if isinstance(side, _Default):
        stated = options_of(tokenizer.vocab) if tokenizer.loaded.runtime.reads_config else {}
        return "left" if stated.get(name) == "left" else "right"
    if side not in ("right", "left"):
        raise InputError(f'{name} cannot be {quoted(str(side))}.\nUse "right" or "left".')
    return side


def _strategy(name: str, value: object, *choices: str, off: str) -> str | None:
    """Returns which of `choices` an option names, or None if it is off. True names the first."""
    if value in (False, None, off):
        return None
    if value is not True and value not in choices:
        raise InputError(f"{name} cannot be {quoted(str(value))}.\nUse True, False or one of: {', '.join(choices)}.")
    return choices[0] if value is True else str(value)


def _columns(texts: Texts, pairs: Texts | None) -> list[list[str | bytes]]:
    if pairs is not None and isinstance(texts, str | bytes) != isinstance(pairs, str | bytes):
        raise InputError("One of texts and pairs is a batch and the other is not.\nGive two texts, or two lists.")
    if isinstance(texts, str | bytes):
        # As in transformers, a lone text with an empty second text is no pair.
        return [[texts], [pairs]] if pairs and isinstance(pairs, str | bytes) else [[texts]]
    columns: list[list[Any]] = [list(column) for column in (texts, pairs) if column is not None]
    if len(columns[0]) != len(columns[-1]):
        raise InputError(f"There are {len(columns[0]):,} texts and {len(columns[1]):,} pairs.\nGive as many of each.")
    return columns


def _context_length(tokenizer: Encoder) -> int | None:
    length = context_length_of(tokenizer.vocab)
    if length is not None and length > 0:
        return length
    message = "The file names no context length, so rows keep their length. Give max_length."
    warnings.warn(message, GGUFVocabWarning, stacklevel=4)
    return None


def _id_of(tokenizer: Encoder, role: str) -> int:
    if role not in tokenizer.special_ids:
        raise InputError(
            f"The vocabulary has no {role} token.\n"
            f'Name one, as in vocab.add_roles({{"{role}": "<{role}>"}}), or give the id of a token that it has.'
        )
    return tokenizer.special_ids[role]


def _truncated(parts: list[_Part], strategy: str, max_length: int, side: Side) -> list[_Part]:
    added = sum(len(part.ids) for part in parts if part.text is None)
    if max_length < added:
        raise InputError(f"max_length is {max_length}, but {added} special tokens are added.\nRaise max_length.")
    lengths = {part.text: part.lengths for part in parts if part.text is not None}
    texts = sorted(lengths)
    kept = dict(zip(texts, _kept_lengths([lengths[text] for text in texts], strategy, max_length - added), strict=True))
    cut = []
    for part in parts:
        length = part.lengths if part.text is None else kept[part.text]
        cut.append(part._replace(starts=part.starts + (part.lengths - length) * (side == "left"), lengths=length))
    return cut


def _kept_lengths(lengths: list[Counts], strategy: str, room: int) -> list[Counts]:
    if room == 0 or (strategy == "longest_first" and len(lengths) == 1):
        return [np.minimum(length, room) for length in lengths]
    if strategy == "longest_first":
        first, second = lengths
        # The shorter text keeps up to half. An odd token goes to the longer, or on a tie to the second.
        shorter = np.minimum(np.minimum(first, second), room // 2)
        longer = np.minimum(np.maximum(first, second), room - shorter)
        return [np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)]
    which = int(strategy == "only_second")
    excess = np.maximum(np.sum(lengths, axis=0) - room, 0)
    available = lengths[which] if which < len(lengths) else 0
    if (stuck := np.flatnonzero((excess > 0) & (excess >= available))).size:
        raise InputError(
            f"Row {stuck[0]} is {excess[stuck[0]]:,} tokens too long, and {strategy} would leave none of that text.\n"
            'Raise max_length, or use truncation="longest_first".'
        )
    return [length - excess * (at == which) for at, length in enumerate(lengths)]


def _joined(parts: list[_Part], widths: Counts, indents: Counts | int, pad_id: int) -> dict[str, NDArray[np.int32]]:
    """Returns each column with its rows laid end to end. A place that no part fills is padding."""
    size = int(widths.sum())
    ids, special = np.full(size, pad_id, np.int32), np.ones(size, np.int32)
    attention, type_ids = np.zeros(size, np.int32), np.zeros(size, np.int32)
    for part, sources, targets in _moves(parts, widths, indents):
        ids[targets] = part.ids[sources]
        attention[targets], special[targets], type_ids[targets] = 1, part.text is None, part.type_id
    return {"input_ids": ids, "attention_mask": attention, "special_tokens_mask": special, "token_type_ids": type_ids}


def _joined_places(
    parts: list[_Part],
    widths: Counts,
    indents: Counts | int,
    offset_encoder: OffsetEncoder,
    placed: list[SpannedTokens],
) -> dict[str, NDArray[np.int32]]:
    size = int(widths.sum())
    offsets, words = np.zeros((size, 2), np.int32), np.full(size, -1, np.int32)
    for part, sources, targets in _moves(parts, widths, indents):
        if part.text is not None:
            offsets[targets] = offset_encoder.offsets(placed[part.text], part.starts.tolist())[sources]
            words[targets] = placed[part.text].word_ids[sources]
    return {"offset_mapping": offsets, "word_ids": words}


def _moves(parts: list[_Part], widths: Counts, indents: Counts | int) -> Iterator[tuple[_Part, Counts, Counts]]:
    """For each part, which of its ids are taken, and where they go in the rows laid end to end."""
    places = np.cumsum(widths) - widths + indents
    for part in parts:
        before = np.cumsum(part.lengths) - part.lengths
        steps = np.arange(part.lengths.sum())
        sources, targets = (np.repeat(starts - before, part.lengths) + steps for starts in (part.starts, places))
        yield part, sources, targets
        places = places + part.lengths
