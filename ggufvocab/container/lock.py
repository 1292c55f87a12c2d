"""The lock that keeps the readers and writers of one file apart."""

import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

from ggufvocab.base.messages import printable
from ggufvocab.errors import GGUFVocabWarning, OutputError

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
