"""Outputs that appear whole or not at all, and all of them or none."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import BinaryIO

from ggufvocab.container.guard import Input, require_writable, writing_to
from ggufvocab.errors import OutputError
from ggufvocab.escape import printable

_drafts: ContextVar["list[_Draft] | None"] = ContextVar("drafts", default=None)


@contextmanager
def together() -> Iterator[list["_Draft"]]:
    """What is written inside takes its name only at the end, the first output last. If one cannot, none does."""
    if (drafts := _drafts.get()) is not None:
        yield drafts
        return
    drafts = []
    token = _drafts.set(drafts)
    try:
        yield drafts
        for draft in drafts:  # long work leaves time for a file to turn up, or to be read
            draft.check()
        with ExitStack() as undoing:
            for draft in reversed(drafts):
                with writing_to(draft.path):
                    undoing.callback(draft.undo)
                    draft.publish(undoable=len(drafts) > 1)
            undoing.pop_all()
    finally:
        _drafts.reset(token)
        for draft in reversed(drafts):
            draft.discard()


@contextmanager
def new_files(paths: Sequence[Path], *, force: bool, inputs: Sequence[Input] = ()) -> Iterator[Sequence[BinaryIO]]:
    """Yields a file for each path. One that replaces another keeps its mode, and a symbolic link is followed."""
    with _new_files(paths, partial(require_writable, force=force, inputs=inputs)) as files:
        yield files


@contextmanager
def replacement(path: Path, check: Callable[[Path], None]) -> Iterator[BinaryIO]:
    """As `new_files`, for a file that is meant to be replaced though it was read. `check` stands in for the guard."""
    with _new_files([path], check) as (file,):
        yield file


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yields a folder to fill, which then takes the name."""
    with together() as drafts, writing_to(path):
        drafts.append(draft := _Draft(path, partial(require_writable, force=False)))
        draft.part.mkdir()
        yield draft.part


@contextmanager
def _new_files(paths: Sequence[Path], check: Callable[[Path], None]) -> Iterator[Sequence[BinaryIO]]:
    with together() as drafts, writing_to(paths[0]):
        files = []
        for path in paths:
            draft = _Draft(path, check)
            if any(draft.target == other.target for other in drafts):
                raise OutputError(f"{printable(str(path))} is named for two outputs.\nGive each a name of its own.")
            drafts.append(draft)
            files.append(draft.open())
        yield files
        for file in files:
            file.flush()
            os.fsync(file.fileno())


class _Draft:
    """An output before it has its name. On Linux a file has none at all, so even a kill leaves nothing behind."""

    def __init__(self, path: Path, check: Callable[[Path], None]) -> None:
        self.path, self.check = path, partial(check, path)
        self.check()
        self.target = Path(os.path.realpath(path))
        self.part = self.target.with_name(f".ggufvocab-{os.urandom(6).hex()}.part")
        self._old = self.part.with_suffix(".old")
        self._file: BinaryIO | None = None
        self._unnamed: int | None = None
        self._is_new = False

    def open(self) -> BinaryIO:
        old = self.target.stat() if self.target.exists() else None
        # From the start, the draft is no more open to others than the file that it replaces.
        mode = stat.S_IMODE(old.st_mode) | 0o600 if old else 0o666
        self._unnamed = _open_unnamed(self.target.parent, mode)
        if self._unnamed is None:
            self._file = open(self.part, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
        else:
            self._file = os.fdopen(self._unnamed, "wb")
        return self._file

    def publish(self, *, undoable: bool) -> None:
        if self._unnamed is not None:
            # Any descriptor makes Python call linkat, which alone follows the link in /proc.
            os.link(f"/proc/self/fd/{self._unnamed}", self.part, src_dir_fd=self._unnamed)
        if self._file:
            self._file.close()
        is_new = not self.target.exists()
        if not is_new:
            _copy_access(self.target, self.part)
            if undoable:
                try:
                    os.link(self.target, self._old)
                except OSError:  # FAT has no hard links
                    self.target.replace(self._old)
        self.part.replace(self.target)
        self._is_new = is_new

    def undo(self) -> None:
        if self._is_new:
            self.target.replace(self.part)
        elif self._old.exists():
            old, self._old = self._old, self.part  # should this fail too, the old file must not be discarded
            old.replace(self.target)
            old.unlink(missing_ok=True)  # renaming does nothing where both names are links to one file

    def discard(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails again on the bytes still buffered
            if self._file:
                self._file.close()
        if os.path.isdir(self.part):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            import shutil

            shutil.rmtree(self.part, ignore_errors=True)
        for path in self.part, self._old:
            with suppress(OSError):
                path.unlink()


def _open_unnamed(folder: Path, mode: int) -> int | None:
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    return None


def _copy_access(old: Path, new: Path) -> None:
    """As far as the user's rights and the file system allow."""
    status = old.stat()
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
        with suppress(OSError):
            os.chown(new, user, group)
    with suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))
