"""GGUF bytes: where they are, how they are read, how they are written."""

import mmap
import os
from pathlib import Path

from ggufvocab.container.header import read_header
from ggufvocab.escape import printable
from ggufvocab.vocab import Vocab

Source = str | os.PathLike[str]


class _LocalFile:
    def __init__(self, path: Path) -> None:
        self.location, self.size = str(path), path.stat().st_size

    def prefix(self, size: int) -> mmap.mmap:
        with Path(self.location).open("rb") as file:
            return mmap.mmap(file.fileno(), min(self.size, max(2 * size, 1 << 26)), access=mmap.ACCESS_READ)


def read(source: Source) -> Vocab:
    """The vocabulary of a GGUF file."""
    fields, shard = read_header(_LocalFile(Path(source)))
    return Vocab(fields, printable(os.fspath(source)), (shard,))


def as_vocab(source: Vocab | Source) -> Vocab:
    return source if isinstance(source, Vocab) else read(source)
