"""Many texts' ids in one flat array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from ggufvocab.errors import InputError


@dataclass(frozen=True, eq=False)
class Batch(Sequence[NDArray[np.int32]]):
    """The ids of many texts in one array. Row `i` is `ids[starts[i]:starts[i + 1]]`."""

    ids: NDArray[np.int32]
    starts: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.starts) - 1

    @overload
    def __getitem__(self, index: SupportsIndex) -> NDArray[np.int32]: ...
    @overload
    def __getitem__(self, index: slice) -> list[NDArray[np.int32]]: ...
    def __getitem__(self, index: SupportsIndex | slice) -> NDArray[np.int32] | list[NDArray[np.int32]]:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = range(len(self))[index]
        return self.ids[self.starts[row] : self.starts[row + 1]]

    def __iter__(self) -> Iterator[NDArray[np.int32]]:
        return (self.ids[start:end] for start, end in pairwise(self.starts.tolist()))

    def tolist(self) -> list[list[int]]:
        """A list of ids for each text.

        >>> ggufvocab.Tokenizer("tests/fixtures/bpe.gguf").encode_batch(["<|im_end|>", ""]).tolist()
        [[599], []]
        """
        flat = self.ids.tolist()
        return [flat[start:end] for start, end in pairwise(self.starts.tolist())]

    def to_arrow(self) -> Any:
        """A `pyarrow.LargeListArray` over the same memory.

        >>> ggufvocab.Tokenizer("tests/fixtures/bpe.gguf").encode_batch(["<|im_end|>", ""]).to_arrow().to_pylist()
        [[599], []]
        """
        try:
            import pyarrow
        except ImportError:
            raise InputError("Converting a batch needs pyarrow.\nInstall it with `pip install pyarrow`.") from None
        return pyarrow.LargeListArray.from_arrays(self.starts, self.ids)

    def __arrow_array__(self, type: Any = None) -> Any:
        return self.to_arrow() if type is None else self.to_arrow().cast(type)
