"""Many texts' ids in one flat array, and the threads that fill it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from ggufvocab.errors import InputError

Rows = tuple[NDArray[np.int32], NDArray[np.int64]]
# Below this many characters a thread costs more than it saves.
_CHARS_PER_THREAD = 1 << 16
_CHARS_PER_TASK = 1 << 17  # small, so that the threads finish together


@dataclass(frozen=True, eq=False)
class Batch(Sequence[NDArray[np.int32]]):
    """Row `i` is `ids[starts[i]:starts[i + 1]]`."""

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
        flat = self.ids.tolist()
        return [flat[start:end] for start, end in pairwise(self.starts.tolist())]

    def to_arrow(self) -> Any:
        """A `pyarrow.LargeListArray` over the same memory."""
        try:
            import pyarrow
        except ImportError:
            raise InputError("Converting a batch needs pyarrow.\nInstall it with `pip install pyarrow`.") from None
        return pyarrow.LargeListArray.from_arrays(self.starts, self.ids)

    def __arrow_array__(self, type: Any = None) -> Any:
        return self.to_arrow() if type is None else self.to_arrow().cast(type)


def encode_on_threads(encode: Callable[[tuple[Any, ...]], Rows], texts: tuple[Any, ...], threads: int | None) -> Batch:
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    elif not isinstance(threads, int) or threads < 1:
        raise InputError(f"threads is {threads!r}.\nGive a whole number from 1 up, or None for all cores.")
    sample = texts[:: max(1, len(texts) // 256)] if threads > 1 else ()
    chars = sum(len(text) for text in sample if isinstance(text, str | bytes)) * len(texts) // max(len(sample), 1)
    threads = min(threads, len(texts), chars // _CHARS_PER_THREAD)
    if threads <= 1:
        return Batch(*encode(texts))

    from concurrent.futures import ThreadPoolExecutor

    step = max(1, len(texts) // max(4 * threads, chars // _CHARS_PER_TASK))
    pool = ThreadPoolExecutor(threads)
    try:
        parts = list(pool.map(lambda first: encode(texts[first : first + step]), range(0, len(texts), step)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C or an error, the rest is not wanted
    shifts = np.cumsum([0, *(len(ids) for ids, _ in parts)])
    starts = [rows[:-1] + shift for (_, rows), shift in zip(parts, shifts, strict=False)]
    return Batch(np.concatenate([ids for ids, _ in parts]), np.concatenate([*starts, shifts[-1:]]))
