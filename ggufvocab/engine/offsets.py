"""Which characters of a text each token covers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.spelling import rwkv_bytes
from ggufvocab.engine.build import text_stages
from ggufvocab.engine.python_stages import Fallback, PythonModel
from ggufvocab.engine.runner import OffsetEngine, TokenSpanEngine
from ggufvocab.engine.stage import Stage, link
from ggufvocab.engine.token_spans import AssignOffsets, Coverage, TrackSpans, offsets_of
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Bpe, HashedChunks, Model, Rwkv, Unigram, WordLevel, WordPiece
from ggufvocab.strings import Strings, as_text

Numbers = NDArray[np.int32]


class SpannedTokens(NamedTuple):
    """The tokens of some texts, end to end, with no special token added."""

    texts: Sequence[str | bytes]
    ids: Numbers
    places: Numbers  # a row for each id, with the fields of `TokenSpan` in token_spans.pxd. They count characters.
    starts: NDArray[np.int64]  # where each text's tokens start, and the last one's end

    @property
    def word_ids(self) -> Numbers:
        return self.places[:, 2]


class OffsetEncoder:
    """Encodes with offsets. It has a chain of its own, so that plain encoding pays nothing, and shares only `model`."""

    def __init__(self, recipe: Recipe, never_split: Sequence[str], model: Stage, *, to_next: bool) -> None:
        stages = text_stages(recipe, never_split, tracking=True)
        self._trims = recipe.post.trim_offsets
        placing = AssignOffsets(
            coverage_of(recipe.model, model),
            byte_level=stages.byte_level,
            to_next=to_next,
            counts_spaces=bool(self._trims),
        )
        chain: list[Stage] = [TrackSpans(), *stages.special_tokens, *stages.normalize, *stages.pre_tokenize, placing]
        first, template = link(chain, model), [item.id for item in recipe.post.single]
        self._engine: Any = TokenSpanEngine(first, template=template)
        self._singly: Any = OffsetEngine(
            first, template=template, prefix_size=len(recipe.post.sides[0]), trims=self._trims
        )

    def encode(self, text: str | bytes, add_special: bool, parse_special: bool) -> tuple[Numbers, Numbers]:
        """The ids of one text, and the start and end of each: in characters for a str, and in bytes for bytes."""
        ids, offsets = self._singly.encode(text, add_special, parse_special)
        return ids, offsets if isinstance(text, str) else _in_bytes(offsets, text)

    def place(self, texts: Sequence[str | bytes], parse_special: bool) -> SpannedTokens:
        """The tokens of all the texts with their untrimmed spans, for `offsets` to finish."""
        (ids, places), starts = self._engine.encode_rows(tuple(texts), False, parse_special)
        return SpannedTokens(texts, ids, places, starts)

    def offsets(self, placed: SpannedTokens, firsts: Sequence[int]) -> Numbers:
        """Each token's start and end. `firsts` has the index of each text's first token that truncation has left."""
        offsets = offsets_of(placed.places, firsts, self._trims)
        for row, text in enumerate(placed.texts):
            if isinstance(text, bytes):
                tokens = slice(*placed.starts[row : row + 2])
                offsets[tokens] = _in_bytes(offsets[tokens], text)
        return offsets

    def token_starts(self, text: str | bytes, parse_special: bool) -> Numbers:
        """The first character of each token, with none of its spaces trimmed."""
        return np.maximum.accumulate(self.place([text], parse_special).places[:, 0])


def _in_bytes(offsets: Numbers, data: bytes) -> Numbers:
    """Turns offsets that count the characters of `data` into ones that count its bytes."""
    if data.isascii():
        return offsets
    codes = np.frombuffer(as_text(data).encode("utf-32-le", "surrogatepass"), "<u4")
    sizes = np.digitize(codes, [0, 0x80, 0x800, 0x10000])
    sizes[(codes >= 0xDC80) & (codes <= 0xDCFF)] = 1  # each stands for a byte that is not UTF-8
    return np.insert(sizes.cumsum(dtype=np.int32), 0, 0)[offsets]


def coverage_of(model: Model, stage: Stage) -> Coverage:
    """How much of a word each of the model's tokens covers. `stage` is the first of those that run the model."""
    plain = Coverage(model.tokens, model.unknown_id, model.byte_ids or ())
    if isinstance(stage, PythonModel | Fallback) and not isinstance(model, WordLevel):
        plain = plain._replace(measure=lambda word: stage.function.tokens(word) if stage.takes(word) else None)
    match model:
        case Unigram():
            return plain._replace(bytes_by_run=model.bytes_by_run, keeps_unknown=True)
        case Bpe():
            return plain._replace(skips=model.unknown_merges)
        case WordPiece():
            return plain._replace(affixes=(len(model.word_start), len(model.continuation)), lone_is_word=True)
        case WordLevel():
            return plain._replace(lone_is_word=True)
        case Rwkv():
            return plain._replace(texts=Strings.of(map(rwkv_bytes, model.tokens)), skips=True)
        case HashedChunks():
            return plain._replace(fixed_size=5)
    return plain._replace(skips=True)
