"""Rewrites the start of a file where it lies, so that a kill or a full disk at any moment loses nothing.

The old and the new bytes first go into a journal beside the file, which appears whole or not at all. Only then is the
file written, and the journal removed. Whoever finds a journal puts the old bytes back, unless the new ones are whole.
"""

import os
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ggufvocab.container.atomic import replacement
from ggufvocab.container.guard import writing_to
from ggufvocab.errors import DamagedFileError, GGUFVocabWarning, OutputError, SourceError
from ggufvocab.escape import printable
from ggufvocab.limits import MAX_HEADER_BYTES

# A journal is this line, the old bytes, and as many new ones.
_MAGIC = b"ggufvocab journal 1\n"


def journal_of(path: Path) -> Path:
    real = Path(os.path.realpath(path))
    # The longest name that a file system allows leaves no room for an ending.
    name = real.name if len(os.fsencode(real.name)) < 200 else f"{zlib.crc32(os.fsencode(real.name)):08x}"
    return real.with_name(f"{name}.journal")


def overwrite_start(path: Path, new: bytes, check: Callable[[Path], None]) -> None:
    """`check` is called once no other process can be doing the same."""
    journal = journal_of(path)
    with writing_to(path), _locked(path) as file:
        _settle(file, path)
        check(path)
        old = file.read(len(new))
        with replacement(journal, _require_absent) as draft:
            draft.writelines((_MAGIC, old, new))
        _sync_folder(journal.parent)
        try:
            _write_difference(file, old, new)
        except BaseException:
            with suppress(OSError):  # then the journal stays for the next run
                file.seek(0)
                _write_difference(file, file.read(len(old)), old)
                journal.unlink()
            raise
        journal.unlink()


def recover(path: Path) -> None:
    """Mends a file whose rewriting was cut short. If it is still going on, this waits for its end."""
    if not _is_journal(journal_of(path)):
        return
    try:
        with _locked(path) as file:
            _settle(file, path)
    except OSError as error:
        raise SourceError(
            f"An edit of {printable(str(path))} was cut short, and cannot be undone: {error.strerror}.\n"
            "Run any ggufvocab command on it as a user who can write to it and to its folder."
        ) from None


def _settle(file: BinaryIO, path: Path) -> None:
    journal, name = journal_of(path), printable(str(path))
    if not _is_journal(journal):
        return
    with journal.open("rb") as record:
        record.seek(len(_MAGIC))
        length = min((journal.stat().st_size - len(_MAGIC)) // 2, MAX_HEADER_BYTES)
        old, new = record.read(length), record.read(length)
    now = file.read(length)
    if len(now) < length or (_differs(now, old) & _differs(now, new)).any():
        raise DamagedFileError(
            f"{printable(str(journal))} is left from an edit that was cut short, but does not fit {name}.\n"
            "If the model has been replaced since, delete the journal. If not, fetch the model again."
        )
    if now != new:
        _write_difference(file, now, old)
        warnings.warn(f"An edit of {name} was cut short. The file is as it was before it.", GGUFVocabWarning, 2)
    os.fsync(file.fileno())
    journal.unlink()
    file.seek(0)


def _is_journal(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        return False
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
    return False


def _require_absent(journal: Path) -> None:
    if os.path.lexists(journal):
        raise OutputError(f"{printable(str(journal))} is in the way of the edit's journal.\nMove it away.")


def _differs(one: bytes, other: bytes) -> NDArray[np.bool_]:
    return np.not_equal(np.frombuffer(one, np.uint8), np.frombuffer(other, np.uint8))


def _write_difference(file: BinaryIO, now: bytes, wanted: bytes) -> None:
    if now != wanted:
        differs = _differs(now, wanted)
        at, end = int(differs.argmax()), len(differs) - int(differs[::-1].argmax())
        file.seek(at)
        while at < end:
            at += os.write(file.fileno(), memoryview(wanted)[at:end])
    os.fsync(file.fileno())


@contextmanager
def _locked(path: Path) -> Iterator[BinaryIO]:
    with path.open("r+b", buffering=0) as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _sync_folder(folder: Path) -> None:
    """The journal's name must reach the disk before the file changes. Windows cannot open a folder."""
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
