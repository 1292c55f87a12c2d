"""What an output may replace. Each reader notes its file here, so no command has to list its inputs."""

import errno
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ggufvocab.errors import OutputError
from ggufvocab.escape import printable

Input = str | os.PathLike[str] | int  # a path, or a descriptor such as that of standard input

_inputs: ContextVar[set[str | int] | None] = ContextVar("inputs", default=None)
# A blob is named by its content's hash, and other models may share it.
_STORES = {
    r"sha256[-:][0-9a-f]{64}": ("Ollama's store", "Write the file elsewhere, and import it with `ollama create`."),
    r"([0-9a-f]{40}|[0-9a-f]{64})$": ("the Hugging Face cache", "Write the file elsewhere."),
}


@contextmanager
def guarding_inputs() -> Iterator[None]:
    """One job: inside it, no output replaces a file that was read. A job within another is part of that one."""
    outer = _inputs.get()
    token = _inputs.set(set() if outer is None else outer)
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(*files: Input) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.update(file if isinstance(file, int) else str(Path(file).absolute()) for file in files)


def output_path(name: str | os.PathLike[str], *, folder: bool = False) -> Path:
    """Checks what `Path` would lose: it takes "" for this folder, and drops a last slash."""
    text = os.fspath(name)
    if not text:
        raise OutputError("The output's name is empty.\nGive a name. If it is in a variable, check that this is set.")
    if text == "-":
        raise OutputError('The output cannot be "-": it is never written to standard output.\nGive a file\'s name.')
    if text.endswith(("/", os.sep)) and not folder:
        raise OutputError(f"{printable(text)} names a folder, and the output is a file.\nGive the file's name too.")
    return Path(text)


def require_writable(path: Path, *, force: bool, inputs: Iterable[Input] = ()) -> None:
    """Refuses a path whose replacement would lose something. Call it early to fail before long work."""
    name = printable(str(path))
    require_ordinary_file(path)
    if any(_same_file(path, file) for file in (*inputs, *(_inputs.get() or ()))):
        raise OutputError(f"{name} is the input, which is never overwritten.\nGive another name for the output.")
    if os.path.lexists(path) and not force:
        raise OutputError(
            f"{name} exists already.\nGive another name, or --force (in Python, force=True) to replace it."
        )


def require_ordinary_file(path: Path) -> None:
    """Refuses a path where no file of ours belongs, whatever the user allows."""
    name, real = printable(str(path)), Path(os.path.realpath(path))
    for pattern, (store, step) in _STORES.items():
        if real.parent.name == "blobs" and re.match(pattern, real.name):
            raise OutputError(f"{name} is a blob in {store}, which is never written to.\n{step}")
    with writing_to(path):
        if not real.parent.is_dir():
            raise OutputError(f"{name} cannot be written: its folder does not exist.\nCreate the folder first.")
        if path.exists() and not path.is_file():
            raise OutputError(
                f"{name} is {'a folder' if path.is_dir() else 'a pipe or a device'}.\nGive a file's name."
            )


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turns the system's errors into ours."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise OutputError(
            f"{printable(str(path))} cannot be written: {error.strerror or error}.\n"
            + ("Free some space, or write to another disk." if full else "Write to another place.")
        ) from None


def _same_file(path: Path, other: Input) -> bool:
    try:
        return os.path.samestat(path.stat(), os.stat(other))  # noqa: PTH116 (it may be a descriptor)
    except (OSError, ValueError):
        return False
