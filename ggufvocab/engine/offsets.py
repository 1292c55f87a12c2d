"""Which characters of a text each token covers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.engine.coverage import coverage_of
from ggufvocab.engine.front import front
from ggufvocab.engine.placing import Placing, offsets_of
from ggufvocab.engine.runner import OffsetEngine, PlacingEngine
from ggufvocab.engine.stage import Stage, link
from ggufvocab.engine.tracking import Track
from ggufvocab.recipe import Recipe
from ggufvocab.strings import as_text

Numbers = NDArray[np.int32]


class Placed(NamedTuple):
    """The tokens of some texts, end to end, with no special token added."""

    texts: Sequence[str | bytes]
    ids: Numbers
    places: Numbers  # a row for each id, with the fields of `Place` in placing.pxd. They count characters.
    starts: NDArray[np.int64]  # where each text's tokens start, and the last one's end

    @property
    def word_ids(self) -> Numbers:
        return self.places[:, 2]


class Placer:
    """Runs a chain of its own, so that plain encoding pays nothing, and shares only the `model` with that."""

    def __init__(self, recipe: Recipe, never_split: Sequence[str], model: Stage, *, to_next: bool) -> None:
        stages = front(recipe, never_split, tracking=True)
        self._trims = recipe.post.trim_offsets
        placing = Placing(
            coverage_of(recipe.model, model),
            byte_level=stages.byte_level,
            to_next=to_next,
            counts_spaces=bool(self._trims),
        )
        chain: list[Stage] = [Track(), *stages.special_tokens, *stages.normalize, *stages.pre_tokenize, placing]
        first, template = link(chain, model), [item.id for item in recipe.post.single]
        self._engine: Any = PlacingEngine(first, template=template)
        self._singly: Any = OffsetEngine(
            first, template=template, prefix_size=len(recipe.post.sides[0]), trims=self._trims
        )

    def encode(self, text: str | bytes, add_special: bool, parse_special: bool) -> tuple[Numbers, Numbers]:
        ids, offsets = self._singly.encode(text, add_special, parse_special)
        return ids, offsets if isinstance(text, str) else _in_bytes(offsets, text)

    def place(self, texts: Sequence[str | bytes], parse_special: bool) -> Placed:
        (ids, places), starts = self._engine.encode_rows(tuple(texts), False, parse_special)
        return Placed(texts, ids, places, starts)

    def offsets(self, placed: Placed, firsts: Sequence[int]) -> Numbers:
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
    if data.isascii():
        return offsets
    codes = np.frombuffer(as_text(data).encode("utf-32-le", "surrogatepass"), "<u4")
    sizes = np.digitize(codes, [0, 0x80, 0x800, 0x10000])
    sizes[(codes >= 0xDC80) & (codes <= 0xDCFF)] = 1  # each stands for a byte that is not UTF-8
    return np.insert(sizes.cumsum(dtype=np.int32), 0, 0)[offsets]
