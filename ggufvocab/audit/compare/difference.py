"""One way in which a vocabulary's data departs from another's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ggufvocab.vocab import Vocab


@dataclass(frozen=True, eq=False)
class DataDifference:
    kind: str
    cause: str  # a sentence
    apply: Callable[[Vocab], Vocab] = field(repr=False)  # copies the reference's value into a vocabulary
    ids: tuple[int, ...] = field(default=(), repr=False)
    storable: bool = True  # GGUF has a key for it
    conventional: bool = False  # sound conversions differ so too; it is a fault only where it changes a result
    blame: Literal["file", "format", "runtime", "reference"] = "file"  # of a storable one
