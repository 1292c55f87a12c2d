"""Shares a batch of texts among threads."""

import os
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.batch import Batch
from ggufvocab.errors import InputError

Rows = tuple[NDArray[np.int32], NDArray[np.int64]]
_CHARS_PER_THREAD = 1 << 16  # below this a thread costs more than it saves
_CHARS_PER_TASK = 1 << 17  # small, so that the threads finish together


def encode_on_threads(encode: Callable[[list[Any]], Rows], texts: list[Any], threads: int | None) -> Batch:
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    elif not isinstance(threads, int) or threads < 1:
        raise InputError(f"threads is {threads!r}.\nGive a whole number from 1 up, or None for all cores.")
    sample = texts[:: max(1, len(texts) // 256)] if threads > 1 else ()
    chars = sum(len(text) for text in sample if isinstance(text, str | bytes)) * len(texts) // max(len(sample), 1)
    threads = min(threads, len(texts), chars // _CHARS_PER_THREAD)
    if threads <= 1:
        return Batch(*encode(texts))

    step = max(1, len(texts) // max(4 * threads, chars // _CHARS_PER_TASK))
    parts: list[Any] = [None] * -(-len(texts) // step)

    def encode_part(part: int) -> None:
        parts[part] = encode(texts[part * step : (part + 1) * step])

    _share(encode_part, len(parts), threads)
    shifts = np.cumsum([0, *(len(ids) for ids, _ in parts)]).tolist()
    batch = Batch(np.empty(shifts[-1], np.int32), np.zeros(1 + sum(len(starts) - 1 for _, starts in parts), np.int64))

    def copy_part(part: int) -> None:
        ids, starts = parts[part]
        batch.ids[shifts[part] : shifts[part + 1]] = ids
        np.add(starts[1:], shifts[part], out=batch.starts[part * step + 1 :][: len(starts) - 1])

    _share(copy_part, len(parts), threads)
    return batch


def _share(task: Callable[[int], None], count: int, threads: int) -> None:
    """Runs `task` on each number below `count`, on this thread and others.

    Each thread takes a stretch of its own, because neighbouring texts have words in common and each thread has its own
    cache. It then helps with the end of the longest stretch left.
    """
    from concurrent.futures import ThreadPoolExecutor

    stretches = [deque(range(count * at // threads, count * (at + 1) // threads)) for at in range(threads)]

    def work(own: deque[int]) -> None:
        try:
            while any(stretches):
                try:
                    number = own.popleft() if own else max(stretches, key=len).pop()
                except IndexError:  # another thread was quicker
                    continue
                task(number)
        finally:
            for stretch in stretches:  # after Ctrl-C or an error, the rest is not wanted
                stretch.clear()

    pool = ThreadPoolExecutor(threads - 1)
    try:
        others = [pool.submit(work, own) for own in stretches[1:]]
        work(stretches[0])
        for other in others:
            other.result()
    finally:
        pool.shutdown(wait=False)
