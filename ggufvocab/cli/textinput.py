"""Text as people save it: with or without a BOM, as UTF-8 or UTF-16, with any line ending. `-` is standard input."""

import codecs
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import click

from ggufvocab.container.source import unreadable
from ggufvocab.errors import InputError
from ggufvocab.escape import printable, quoted

encoding_option = click.option(
    "--encoding", metavar="NAME", help="The text's encoding, such as cp1252.  [default: UTF-8, or as its BOM says]"
)
raw_option = click.option(
    "--raw", is_flag=True, help="Take the text's bytes exactly: no decoding, and BOM and CR stay."
)

Progress = Callable[[int, int | None], object]

_CHUNK_BYTES = 1 << 16
# UTF-32's little-endian mark starts with UTF-16's, so it goes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "UTF-32"),
    (codecs.BOM_UTF32_BE, "UTF-32"),
    (codecs.BOM_UTF16_LE, "UTF-16"),
    (codecs.BOM_UTF16_BE, "UTF-16"),
)


def read_text(path: str | os.PathLike[str], *, encoding: str | None = None, raw: bool = False) -> bytes:
    """A whole file as UTF-8, with no BOM. Line endings are part of the text, and stay."""
    if raw:
        return b"".join(_raw_chunks(path, encoding, None))
    return b"".join(text.encode() for text in _decoded(path, encoding, None))


def read_lines(
    path: str | os.PathLike[str], *, encoding: str | None = None, raw: bool = False, progress: Progress | None = None
) -> Iterator[bytes]:
    """Each line as UTF-8 without its ending (LF, CRLF or CR; with `raw`, LF alone). It streams."""
    for lines in read_blocks(path, encoding=encoding, raw=raw, progress=progress):
        yield from lines


def read_blocks(
    path: str | os.PathLike[str], *, encoding: str | None = None, raw: bool = False, progress: Progress | None = None
) -> Iterator[list[bytes]]:
    """As `read_lines`, but the lines that arrive together stay together."""
    chunks = _raw_chunks(path, encoding, progress) if raw else _with_line_feeds(_decoded(path, encoding, progress))
    unfinished: list[bytes] = []
    for chunk in chunks:
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*unfinished, lines[0]])
            unfinished.clear()
            yield lines
        unfinished.append(rest)
    if last := b"".join(unfinished):
        yield [last]


def _with_line_feeds(texts: Iterator[str]) -> Iterator[bytes]:
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for text in texts:
        yield newlines.decode(text).encode()
    yield newlines.decode("", final=True).encode()


def _raw_chunks(path: str | os.PathLike[str], encoding: str | None, progress: Progress | None) -> Iterator[bytes]:
    if encoding:
        raise InputError("--raw and --encoding exclude each other.\nGive one of them.")
    return _chunks(path, progress)


def _decoded(path: str | os.PathLike[str], encoding: str | None, progress: Progress | None) -> Iterator[str]:
    chunks = _chunks(path, progress)
    chunk = next(chunks, b"")
    while len(chunk) < 4 and b"\n" not in chunk and (more := next(chunks, b"")):
        chunk += more  # a pipe can deliver half a BOM
    chosen = encoding or next((name for mark, name in _MARKS if chunk.startswith(mark)), "UTF-8")
    if not encoding and chosen == "UTF-8" and b"\0" in chunk[:2]:
        raise InputError(
            f"{_name(path)} starts with a NUL byte, as UTF-16 with no BOM or a binary file does.\n"
            f"Give --encoding utf-16-{'be' if chunk[0] == 0 else 'le'}, or --raw to take its bytes as they are."
        )
    decoder = _decoder(chosen)
    line, at_start = 1, True
    while True:
        try:
            text = decoder.decode(chunk, final=not chunk)
            if encoding:
                text.encode()  # a few codecs let half a surrogate pair through
        except UnicodeError as error:
            raise _undecodable(path, chosen, line, error) from None
        if at_start and text:
            text, at_start = text.removeprefix("\ufeff"), False
        yield text
        if not chunk:
            return
        line += text.count("\n")
        chunk = next(chunks, b"")


def _decoder(encoding: str) -> codecs.IncrementalDecoder:
    try:
        "a".encode(encoding)  # refuses codecs that are not for text, such as zip
        return codecs.getincrementaldecoder(encoding)()
    except (LookupError, ValueError):
        raise InputError(
            f"{quoted(encoding)} is not a text encoding.\nGive a name such as utf-8, utf-16-le, cp1252 or shift_jis."
        ) from None


def _undecodable(path: str | os.PathLike[str], encoding: str, line: int, error: UnicodeError) -> InputError:
    cause = printable(str(error))
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        cause = f"line {line:,} has the byte 0x{error.object[error.start]:02x}"
    return InputError(
        f"{_name(path)} is not {printable(encoding)} text: {cause}.\n"
        "Name its encoding, as in --encoding cp1252, or give --raw to take its bytes as they are."
    )


def _chunks(path: str | os.PathLike[str], progress: Progress | None) -> Iterator[bytes]:
    with _opened(path) as file:
        done, total = 0, _size(file)
        # read1 returns what a pipe has, so a line is handled as soon as it is typed.
        while chunk := getattr(file, "read1", file.read)(_CHUNK_BYTES):
            yield chunk
            done += len(chunk)
            if progress:
                progress(done, total)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        with nullcontext(sys.stdin.buffer) if os.fspath(path) == "-" else Path(path).open("rb") as file:
            yield file
    except IsADirectoryError:
        raise InputError(f"{_name(path)} is a folder.\nGive a text file.") from None
    except OSError as error:
        raise unreadable(_name(path), error) from None


def _size(file: BinaryIO) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _name(path: str | os.PathLike[str]) -> str:
    return "Standard input" if os.fspath(path) == "-" else printable(os.fspath(path))
