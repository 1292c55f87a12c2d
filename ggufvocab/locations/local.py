"""What readers and writers need of a file, and a file on this machine, with its lock."""

import mmap
import os
import stat
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol, TypeVar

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
                # It is closed with the file, since Windows neither replaces nor deletes a file that is mapped.
                return self._lock.enter_context(mmap.mmap(self.file.fileno(), length, access=mmap.ACCESS_READ))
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
Access = Literal["read", "edit", "replace"]

_Held = TypeVar("_Held")

_QUIET_TRIES, _PAUSE_SECONDS = 100, 0.02


@contextmanager
def locked(path: Path, purpose: Access) -> Iterator[BinaryIO]:
    """Waits for the lock on `path`, and yields the open, unbuffered file that holds it.

    The lock is held on the file itself, so a reader needs no write access, no lock file is left behind, and the system
    releases it when a process is killed. Other programs, such as llama.cpp, do not take it.
    """
    # NFS gives an exclusive lock only on a file that is open for writing.
    for_writing = purpose == "edit" or (purpose == "replace" and os.access(path, os.W_OK))
    with _turn_to_write(path) if purpose != "read" else nullcontext():
        while True:
            with path.open("r+b", buffering=0) if for_writing else path.open("rb", buffering=0) as file:
                try:
                    _acquire(file, path, purpose)
                    # A writer that we waited for may have given the name to a new file, which has a lock of its own.
                    if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        yield file
                        return
                finally:
                    # Closing is not enough: a forked child shares the descriptor, and so the lock.
                    if not file.closed:
                        with suppress(OSError):
                            _unlock(file)


def _acquire(file: BinaryIO, path: Path, purpose: Access) -> None:
    try:
        _when_free(path, lambda wait: _lock(file, shared=purpose == "read", wait=wait))
    except OSError:
        if purpose == "edit":
            raise OutputError(
                f"{printable(str(path))} cannot be changed in place, because its file system cannot lock it.\n"
                "Give -o OUT."
            ) from None


def _when_free(path: Path, take: Callable[[bool], _Held]) -> _Held:
    """Calls `take` until it finds its lock free. After a while it warns, and tells `take` that it may wait."""
    tries = 0
    while True:
        with suppress(BlockingIOError, PermissionError):  # SMB gives the second
            return take(tries >= _QUIET_TRIES)
        tries += 1
        if tries == _QUIET_TRIES:
            message = f"Waiting for another program to finish with {printable(str(path))}."
            warnings.warn(message, GGUFVocabWarning, stacklevel=2)
        time.sleep(_PAUSE_SECONDS)


if sys.platform == "win32":
    import msvcrt
    import zlib

    import pywintypes
    import win32con
    import win32file
    import winerror

    def _far_byte() -> "pywintypes.OVERLAPPEDType":
        """Returns the place that is locked. It lies past any file's end, since no other program may touch it then."""
        place = pywintypes.OVERLAPPED()
        place.OffsetHigh = 1 << 30
        return place

    def _lock(file: BinaryIO, *, shared: bool, wait: bool) -> None:
        # It never waits, since Ctrl-C could not end that.
        flags = win32con.LOCKFILE_FAIL_IMMEDIATELY | (0 if shared else win32con.LOCKFILE_EXCLUSIVE_LOCK)
        with _os_errors():
            win32file.LockFileEx(msvcrt.get_osfhandle(file.fileno()), flags, 1, 0, _far_byte())

    def _unlock(file: BinaryIO) -> None:
        with _os_errors():
            win32file.UnlockFileEx(msvcrt.get_osfhandle(file.fileno()), 1, 0, _far_byte())

    @contextmanager
    def _turn_to_write(path: Path) -> Iterator[None]:
        """Keeps other writers from opening `path`.

        Windows replaces no open file, so a writer must close it, and lose its lock, just before that. Writers therefore
        also hold an empty file beside it, which no two can open and which goes when it is closed, even by a kill.
        """
        real = Path(os.path.realpath(path))
        marker = real.with_name(f".ggufvocab-{zlib.crc32(os.fsencode(real.name)):08x}.lock")

        def take(_: bool) -> Any:
            access, flags = win32con.GENERIC_WRITE, win32con.FILE_FLAG_DELETE_ON_CLOSE
            with _os_errors():
                return win32file.CreateFile(str(marker), access, 0, None, win32con.OPEN_ALWAYS, flags, None)

        handle = _when_free(path, take)
        try:
            yield
        finally:
            handle.Close()

    @contextmanager
    def _os_errors() -> Iterator[None]:
        """Raises pywin32's errors as BlockingIOError if another process holds the lock, and else as a plain OSError."""
        try:
            yield
        except pywintypes.error as error:
            is_held = error.winerror in (winerror.ERROR_LOCK_VIOLATION, winerror.ERROR_SHARING_VIOLATION)
            raise (BlockingIOError if is_held else OSError)(error.strerror.rstrip(".")) from None

else:
    import fcntl

    def _lock(file: BinaryIO, *, shared: bool, wait: bool) -> None:
        flags = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(file, flags if wait else flags | fcntl.LOCK_NB)

    def _unlock(file: BinaryIO) -> None:
        fcntl.flock(file, fcntl.LOCK_UN)

    _turn_to_write = nullcontext  # the lock on the file lasts until it is replaced
