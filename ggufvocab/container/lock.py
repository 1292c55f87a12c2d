"""The lock that keeps the readers and writers of one file apart.

It is held on the file itself, so a reader needs no write access, no lock file is left behind, and the system releases
it when a process is killed. Other programs, such as llama.cpp, do not take it.
"""

import os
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
    """Waits for the lock on `path`, and yields the open, unbuffered file that holds it."""
    import portalocker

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
                    with suppress(portalocker.LockException):
                        portalocker.unlock(file)


def _acquire(file: BinaryIO, path: Path, purpose: Purpose) -> None:
    import portalocker

    name = printable(str(path))
    kind = portalocker.LOCK_SH if purpose == "read" else portalocker.LOCK_EX
    tries = 0
    while True:
        try:
            portalocker.lock(file, kind | portalocker.LOCK_NB if tries < _QUIET_TRIES else kind)
            return
        except portalocker.AlreadyLocked:  # on Windows even a waiting call gives up after a while
            tries += 1
            if tries == _QUIET_TRIES:
                warnings.warn(f"Waiting for another program to finish with {name}.", GGUFVocabWarning, stacklevel=2)
            time.sleep(_PAUSE_SECONDS)
        except portalocker.LockException:
            if purpose == "edit":
                raise OutputError(
                    f"{name} cannot be changed in place, because its file system cannot lock it.\nGive -o OUT."
                ) from None
            return
