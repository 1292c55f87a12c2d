"""Behaviour as data. A `Recipe` is all that decides ids and decoded text, as small frozen steps in a fixed order.

Every dialect and every source gives one, the engine runs one, and `recipe.compare` says how two differ.
"""

from dataclasses import dataclass, field
from typing import TypeVar

from ggufvocab.recipe.decode import Decoder
from ggufvocab.recipe.model import Model
from ggufvocab.recipe.normalize import Normalizer
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8, Template
from ggufvocab.recipe.split import Splitter
from ggufvocab.recipe.step import Step

S = TypeVar("S", bound=Step)


@dataclass(frozen=True, kw_only=True, repr=False)
class Recipe:
    read: ReadUtf8 = field(default_factory=ReadUtf8)
    specials: MatchSpecials = field(default_factory=MatchSpecials)
    normalize: tuple[Normalizer, ...] = ()
    split: tuple[Splitter, ...] = ()
    model: Model
    post: Template = field(default_factory=Template)
    decode: tuple[Decoder, ...] = ()

    def find(self, kind: type[S]) -> S | None:
        """The first normalizer, pre-tokenizer or decoder of this kind."""
        return next((step for step in (*self.normalize, *self.split, *self.decode) if isinstance(step, kind)), None)
