"""Files that appear whole or not at all."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ggufvocab.errors import OutputError
from ggufvocab.escape import printable


def require_writable(path: Path, *, force: bool, inputs: Iterable[str | Path] = ()) -> None:
    """Refuses a path whose replacement would lose something. Call it early to fail before long work."""
    name = printable(str(path))
    with _explained(path):
        real = path.resolve()
        if real.parent.name == "blobs" and re.match(r"sha256[-:][0-9a-f]{64}", real.name):
            raise OutputError(
                f"{name} is a blob in Ollama's store, which is never written to.\n"
                "Write the file elsewhere, and import it with `ollama create`."
            )
        if not path.parent.is_dir():
            raise OutputError(f"{name} cannot be written: its folder does not exist.\nCreate the folder first.")
        if path.exists() and not path.is_file():
            raise OutputError(
                f"{name} is {'a folder' if path.is_dir() else 'a pipe or a device'}.\nGive a file's name."
            )
        if any(_same_file(path, source) for source in inputs):
            raise OutputError(f"{name} is the input, which is never overwritten.\nGive another name for the output.")
        if os.path.lexists(path) and not force:
            raise OutputError(
                f"{name} exists already.\nGive another name, or --force (in Python, force=True) to replace it."
            )


@contextmanager
def new_files(paths: Sequence[Path], *, force: bool, inputs: Sequence[str | Path] = ()) -> Iterator[Sequence[BinaryIO]]:
    """Yields a file for each path. None takes its name until all are complete and on disk; the first does so last."""
    for path in paths:
        require_writable(path, force=force, inputs=inputs)
    with _explained(paths[0]), ExitStack() as stack:
        drafts = [stack.enter_context(closing(_Draft(path))) for path in paths]
        yield [draft.file for draft in drafts]
        for draft in drafts:
            draft.file.flush()
            os.fsync(draft.file.fileno())
        for path in paths:  # a long copy leaves time for a file to turn up
            require_writable(path, force=force, inputs=inputs)
        for draft in reversed(drafts):
            draft.publish()


class _Draft:
    """On Linux the file has no name while it is written, so even a kill leaves nothing behind."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.part = path.with_name(f".ggufvocab-{os.urandom(6).hex()}.part")
        self.unnamed = _open_unnamed(path.parent)
        self.file: BinaryIO = self.part.open("xb") if self.unnamed is None else os.fdopen(self.unnamed, "wb")

    def publish(self) -> None:
        if self.unnamed is not None:
            # Any descriptor makes Python call linkat, which alone follows the link in /proc.
            os.link(f"/proc/self/fd/{self.unnamed}", self.part, src_dir_fd=self.unnamed)
        self.file.close()
        self.part.replace(self.path)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing fails again on the bytes still buffered
            self.file.close()
        self.part.unlink(missing_ok=True)


def _open_unnamed(folder: Path) -> int | None:
    if hasattr(os, "O_TMPFILE") and Path("/proc/self/fd").is_dir():
        with suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def _same_file(path: Path, other: str | Path) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):
        return False


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise OutputError(
            f"{printable(str(path))} cannot be written: {error.strerror or error}.\n"
            + ("Free some space, or write to another disk." if full else "Write to another place.")
        ) from None
