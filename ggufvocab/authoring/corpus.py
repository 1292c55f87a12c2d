"""The text files that a tokenizer is trained on."""

import os
from collections.abc import Callable, Iterable, Iterator

from ggufvocab.container.guard import note_inputs
from ggufvocab.errors import InputError
from ggufvocab.formats.text import TextFile, read_lines

Show = Callable[[int, int | None, str], object]  # the bytes read, the bytes in all if known, and what is being done


class Corpus:
    """Can be read many times. A pipe cannot, so its lines are kept."""

    def __init__(self, files: TextFile | Iterable[TextFile], encoding: str | None, show: Show | None) -> None:
        listed = list(files) if isinstance(files, Iterable) and not isinstance(files, str) else [files]
        if not all(isinstance(file, str | os.PathLike) for file in listed):
            raise InputError("A corpus is made of files.\nGive the path of a text file, or a list of paths.")
        self._paths, self._encoding = [os.fspath(file) for file in listed], encoding
        self._show: Show = show or (lambda *_: None)
        self._piped: dict[str, list[str]] = {}
        note_inputs(*self._paths)  # now, so that an output among them is refused before the training

    def __call__(self) -> Iterator[str]:
        for path in self._paths:
            # This also finds a file that is missing before the others are read.
            if (path == "-" or not os.path.isfile(path)) and path not in self._piped:  # noqa: PTH113
                self._piped[path] = list(self._read(path))
        for path in self._paths:
            yield from self._piped[path] if path in self._piped else self._read(path)
        self._show(0, None, "Training")  # neither library reports how far it is

    def _read(self, path: str) -> Iterator[str]:
        stage = f"Reading corpus {self._paths.index(path) + 1} of {len(self._paths)}"
        lines = read_lines(path, encoding=self._encoding, progress=lambda done, total: self._show(done, total, stage))
        return (line.decode() for line in lines)
