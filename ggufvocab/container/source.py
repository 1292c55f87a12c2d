"""What the reader and the writer need of a file, and the local kind."""

import mmap
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Protocol

from ggufvocab.base.messages import printable
from ggufvocab.container.guard import note_inputs
from ggufvocab.container.lock import locked
from ggufvocab.errors import SourceError, WrongFormatError

CHUNK_BYTES = 1 << 20
# The size of a file whose server does not give one, until its end has been seen.
UNKNOWN_SIZE = 1 << 62


class ByteSource(Protocol):
    location: str  # opens the same file again, from any folder
    name: str  # for messages: printable, and free of secrets
    size: int
    stamp: str

    def prefix(self, size: int) -> bytes | bytearray | mmap.mmap:
        """At least the first `size` bytes, unless the file turns out shorter.

        It replaces whatever an earlier call returned."""

    def chunks(self, start: int) -> Iterator[bytes]:
        """Everything from `start` on. Raises SourceError if the file changes meanwhile."""

    def read(self, offset: int, size: int) -> bytes:
        """Returns `size` bytes from `offset`, or fewer at the file's end. Raises SourceError if the file has changed.

        Several threads may call it at once."""

    def close(self) -> None: ...


def changed(name: str) -> SourceError:
    return SourceError(f"{name} has changed since it was read.\nWait until nothing writes to it, then start again.")


def unreadable(name: str, error: OSError | ValueError) -> SourceError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return SourceError(f"{name} does not exist.\nCheck the path.")
    if isinstance(error, PermissionError):
        return SourceError(f"{name} cannot be read: permission denied.\nGet read access to it and to its folders.")
    cause = printable(getattr(error, "strerror", None) or str(error))
    return SourceError(f"{name} cannot be read: {cause}.\nCheck the path and the disk that it is on.")


def size_and_stamp(file: BinaryIO) -> tuple[int, str]:
    """Returns the `size` and `stamp` of an open file, as `ByteSource` has them."""
    status = os.fstat(file.fileno())
    return status.st_size, str(status.st_mtime_ns)


class LocalFile:
    """A file on this machine, which no ggufvocab can change until it is closed. It is never written to."""

    def __init__(self, path: str | Path, name: str | None = None) -> None:
        self.name = name or printable(str(path))
        self.path = path = Path(path)
        self.overlay = b""  # read in place of the file's first bytes
        self._lock, self._seeking = ExitStack(), threading.Lock()
        try:
            # Before opening, which would wait for ever on a pipe that has no writer.
            self._require_regular(path, path.stat().st_mode)
            self.file = self._lock.enter_context(locked(path, "read"))
        except FileNotFoundError:
            raise SourceError(f"{self.name} does not exist.\n{_step_for_missing(path)}") from None
        except (OSError, ValueError) as error:
            raise unreadable(self.name, error) from None
        note_inputs(path)
        self.location = str(path.absolute())
        self.size, self.stamp = size_and_stamp(self.file)

    def prefix(self, size: int) -> bytes | mmap.mmap:
        length = min(self.size, max(2 * size, 1 << 24))
        if not self.overlay:
            with suppress(OSError, ValueError):  # some network and FUSE file systems cannot map
                return mmap.mmap(self.file.fileno(), length, access=mmap.ACCESS_READ)
        data = self._read(0, length)
        if len(data) < size:
            raise changed(self.name)
        return data

    def chunks(self, start: int) -> Iterator[bytes]:
        while start < self.size and (chunk := self._read(start, min(CHUNK_BYTES, self.size - start))):
            start += len(chunk)
            yield chunk
        if start < self.size or size_and_stamp(self.file) != (self.size, self.stamp):
            raise changed(self.name)

    def read(self, offset: int, size: int) -> bytes:
        size = max(0, min(size, self.size - offset))
        data = b""
        while len(data) < size and (chunk := self._read(offset + len(data), size - len(data))):
            data += chunk
        if len(data) < size or size_and_stamp(self.file) != (self.size, self.stamp):
            raise changed(self.name)
        return data

    def close(self) -> None:
        self._lock.close()

    def _read(self, start: int, length: int) -> bytes:
        old = self.overlay[start : start + length]
        try:
            with self._seeking:
                self.file.seek(start + len(old))
                return old + self.file.read(length - len(old))
        except OSError as error:
            raise unreadable(self.name, error) from None

    def _require_regular(self, path: Path, mode: int) -> None:
        if stat.S_ISDIR(mode):
            raise WrongFormatError(f"{self.name} is a folder, not a GGUF file.\n{_step_for_folder(path)}")
        if not stat.S_ISREG(mode):
            raise SourceError(f"{self.name} is a pipe or a device, not a file.\nSave the model, and give its path.")


def _step_for_folder(folder: Path) -> str:
    if model := min(folder.glob("*.gguf"), default=None):
        return f"Give a file in it, such as {printable(str(model))}."
    return "Give the path of a .gguf file."


def _step_for_missing(path: Path) -> str:
    import difflib

    if path.is_symlink():
        return "It is a link whose target has gone; fetch the file again."
    try:
        models = sorted(entry.name for entry in path.parent.iterdir() if entry.suffix == ".gguf")
    except OSError:
        models = []
    shards = [name for name in models if name.startswith(f"{path.stem}-00001-of-")]
    if near := shards or difflib.get_close_matches(path.name, models, 1, 0.8):
        return f"Did you mean {printable(str(path.parent / near[0]))}?"
    return "Give a path, an http(s) URL, hf://owner/repo/file.gguf or ollama:name."
