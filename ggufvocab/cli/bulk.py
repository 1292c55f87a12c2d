"""`encode --ids` and `encode --npy`: blocks of texts are encoded on every core, spelt and written in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import click
import cython
import numpy as np
from cython.cimports.ggufvocab.base.native import Bytes, items_of
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

from ggufvocab.batch import Batch
from ggufvocab.engine.threads import core_count
from ggufvocab.errors import InputError, VocabError
from ggufvocab.locations.atomic import new_files
from ggufvocab.strings import Lines


class IdLines:
    """For ids below `size`."""

    def __init__(self, size: int) -> None:
        # A cell holds an id's digits and a space, and in its last byte their length.
        self.cells = np.zeros((size, 8 if size <= 10**6 else 16), np.uint8)
        width: cython.Py_ssize_t = self.cells.shape[1]
        cell = cython.cast(cython.p_uchar, items_of(self.cells))
        token: cython.Py_ssize_t
        digits: cython.Py_ssize_t = 1
        limit: int64_t = 10
        for token in range(size):
            if token == limit:
                digits, limit = digits + 1, limit * 10
            rest: cython.Py_ssize_t = token
            for at in range(digits - 1, -1, -1):
                cell[at], rest = 0x30 + rest % 10, rest // 10
            cell[digits], cell[width - 1] = 0x20, digits + 1
            cell += width

    def __call__(self, batch: Batch) -> bytes:
        id_array, start_array = np.ascontiguousarray(batch.ids, np.int32), np.ascontiguousarray(batch.starts, np.int64)
        if id_array.size and id_array.view(np.uint32).max() >= len(self.cells):
            raise ValueError("an id is out of range")
        width: cython.Py_ssize_t = self.cells.shape[1]
        rows: cython.Py_ssize_t = len(batch)
        total: cython.Py_ssize_t = len(id_array)
        room = np.empty(width * total + rows + 16, np.uint8)
        out, cells = cython.cast(cython.p_uchar, items_of(room)), cython.cast(Bytes, items_of(self.cells))
        ids = cython.cast(cython.pointer[int32_t], items_of(id_array))
        starts = cython.cast(cython.pointer[int64_t], items_of(start_array))
        size: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 0
        with cython.nogil:
            for row in range(rows):
                first = at
                while at < min(starts[row + 1], total):
                    cell: Bytes = cells + width * ids[at]
                    memcpy(out + size, cell, 8)
                    memcpy(out + size + width - 8, cell + width - 8, 8)
                    size, at = size + cell[width - 1], at + 1
                size += at == first  # otherwise the line's end takes the place of the last space
                out[size - 1] = 0x0A
        return out[:size]  # type: ignore[no-any-return]


T = TypeVar("T")
Block = Lines | list[bytes]
Encode = Callable[..., Batch]  # `encode_batch`, with every option but `threads` given
_FEW_LINES = 16


def print_ids(blocks: Iterable[Block], encode: Encode, *, size: int, lines: bool) -> None:
    """`size` is the number of tokens. With `lines`, an error names the text's line."""
    _run(blocks, encode, IdLines(size), lambda text: click.echo(text, nl=False), lines)


def save_ids(blocks: Iterable[Block], encode: Encode, *, path: Path, size: int, lines: bool, force: bool) -> None:
    """Writes all the ids to `path`, and beside it where each row starts and the last one ends."""
    beside = path.with_name(path.name.removesuffix(".npy") + ".starts.npy")
    with new_files([path, beside], force=force) as files:
        ids, starts = _Array(files[0], np.uint16 if size <= 1 << 16 else np.uint32), _Array(files[1], np.int64)
        starts.extend(np.zeros(1, np.int64))

        def write(batch: Batch) -> None:
            starts.extend(batch.starts[1:] + ids.length)
            ids.extend(batch.ids)

        _run(blocks, encode, lambda batch: batch, write, lines)
        ids.write_header()
        starts.write_header()


class _Array:
    """A .npy file of one dimension. numpy pads the header, so that its size does not change with the length."""

    def __init__(self, file: BinaryIO, kind: type[np.integer[Any]]) -> None:
        self.file, self.dtype, self.length = file, np.dtype(kind), 0
        self.write_header()

    def write_header(self) -> None:
        self.file.seek(0)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": (self.length,)}
        write: Callable[..., None] = np.lib.format.write_array_header_1_0  # untyped before numpy 2.4
        write(self.file, header)

    def extend(self, items: NDArray[Any]) -> None:
        self.file.write(items.astype(self.dtype, copy=False).data)
        self.length += len(items)


def _run(
    blocks: Iterable[Block],
    encode: Encode,
    prepare: Callable[[Batch], T],
    write: Callable[[T], None],
    lines: bool,
) -> None:
    """Each task writes its own result, so that no result waits for a read that may never return."""

    def task(texts: Block, first_line: int, before: Future[None] | None) -> None:
        batch, error = _until_error(texts, encode, first_line) if lines else (encode(texts), None)
        result = prepare(batch)
        if before:
            before.result()
        write(result)
        if error:
            raise error

    threads, line = core_count(), 1
    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for texts in blocks:
                before = waiting[-1] if waiting else None
                # Ctrl-C reaches only this thread, so it takes whatever may be one long text. It is also quicker to
                # answer a line that was typed.
                if len(texts) < _FEW_LINES or threads == 1:
                    task(texts, line, before)
                else:
                    waiting.append(pool.submit(task, texts, line, before))
                while len(waiting) > 2 * threads or (waiting and waiting[0].done()):
                    waiting.popleft().result()
                line += len(texts)
        finally:
            for future in waiting:  # an error in an earlier line comes before one in reading
                future.result()


def _until_error(texts: Block, encode: Encode, first_line: int) -> tuple[Batch, Exception | None]:
    try:
        return encode(texts, threads=1), None
    except (InputError, VocabError):
        for good, text in enumerate(texts):
            try:
                encode([text], threads=1)
            except (InputError, VocabError) as error:
                before = (
                    encode(islice(texts, good), threads=1)
                    if good
                    else Batch(np.empty(0, np.int32), np.zeros(1, np.int64))
                )
                return before, type(error)(f"Line {first_line + good:,}: {error}")
        raise
