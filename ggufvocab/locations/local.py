"""What readers and writers need of a file, and a file on this machine, with its lock."""

import mmap
import os
import stat
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal, Protocol

from ggufvocab.base.messages import printable
from ggufvocab.errors import GGUFVocabWarning, OutputError, SourceError, WrongFormatError
from ggufvocab.locations.guard import note_inputs

CHUNK_BYTES = 1 << 20
# The size of a file whose server does not give one, until its end has been seen.
UNKNOWN_SIZE = 1 << 62


class HeaderSource(Protocol):
    """What the header reader needs of a file."""

    location: str  # opens the same file again, from any folder
    name: str  # for messages: printable, and free of secrets
    size: int
    stamp: str

    def prefix(self, size: int) -> bytes | bytearray | mmap.mmap:
        """At least the first `size` bytes, unless the file turns out shorter.

        It replaces whatever an earlier call returned."""


class ByteSource(HeaderSource, Protocol):
    """An open file, wherever it is."""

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


# "read" is shared, and the others are exclusive. Where the file system has no locks, "edit" is refused, because it
# could lose another edit. Then nobody can be editing, so "read" and "replace" go ahead without the lock.
Purpose = Literal["read", "edit", "replace"]

_QUIET_TRIES, _PAUSE_SECONDS = 100, 0.02


@contextmanager
def locked(path: Path, purpose: Purpose) -> Iterator[BinaryIO]:
    """Waits for the lock on `path`, and yields the open, unbuffered file that holds it.

    The lock is held on the file itself, so a reader needs no write access, no lock file is left behind, and the system
    releases it when a process is killed. Other programs, such as llama.cpp, do not take it.
    """
    # NFS gives an exclusive lock only on a file that is open for writing.
    for_writing = purpose == "edit" or (purpose == "replace" and os.access(path, os.W_OK))
    while True:
        with path.open("r+b", buffering=0) if for_writing else path.open("rb", buffering=0) as file:
            try:
                _acquire(file, path, purpose)
                # A writer that we waited for may have given the name to a new file, which has a lock of its own.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    yield file
                    return
            finally:
                # Closing is not enough: a memory map or a forked child shares the descriptor, and so the lock.
                if not file.closed:
                    with suppress(OSError):
                        _unlock(file)


def _acquire(file: BinaryIO, path: Path, purpose: Purpose) -> None:
    name = printable(str(path))
    tries = 0
    while True:
        try:
            _lock(file, shared=purpose == "read", wait=tries >= _QUIET_TRIES)
            return
        except (BlockingIOError, PermissionError):  # it is held; on Windows even a waiting call gives up
            tries += 1
            if tries == _QUIET_TRIES:
                warnings.warn(f"Waiting for another program to finish with {name}.", GGUFVocabWarning, stacklevel=2)
            time.sleep(_PAUSE_SECONDS)
        except OSError:
            if purpose == "edit":
                raise OutputError(
                    f"{name} cannot be changed in place, because its file system cannot lock it.\nGive -o OUT."
                ) from None
            return


if sys.platform == "win32":
    import portalocker

    def _lock(file: BinaryIO, *, shared: bool, wait: bool) -> None:
        flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
        try:
            portalocker.lock(file, flags if wait else flags | portalocker.LOCK_NB)
        except portalocker.LockException as error:
            raise (BlockingIOError if isinstance(error, portalocker.AlreadyLocked) else OSError)(error) from None

    def _unlock(file: BinaryIO) -> None:
        with suppress(portalocker.LockException):
            portalocker.unlock(file)

else:
    # portalocker makes these same calls, but importing it would add 50 ms to every command.
    import fcntl

    def _lock(file: BinaryIO, *, shared: bool, wait: bool) -> None:
        flags = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, flags if wait else flags | fcntl.LOCK_NB)

    def _unlock(file: BinaryIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)
