"""The one way from a file's bytes to text: UTF-8, or as its BOM says. `-` is standard input."""

import codecs
import io
import json
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from types import EllipsisType
from typing import BinaryIO

from ggufvocab.base.lines import Lines, line_feeds_in
from ggufvocab.base.messages import printable, quoted
from ggufvocab.container.guard import note_inputs
from ggufvocab.container.source import unreadable
from ggufvocab.errors import InputError

TextFile = str | os.PathLike[str]
# An error advises --encoding or --raw only where the caller passes the argument, and so has that option.
Encoding = str | EllipsisType | None
Raw = bool | EllipsisType
Progress = Callable[[int, int | None], object]

_CHUNK_BYTES = 1 << 17


def read_text(path: TextFile, *, encoding: Encoding = ..., raw: Raw = ...) -> bytes:
    """A whole file as UTF-8, with no BOM. Line endings are part of the text, and stay."""
    return b"".join(read_parts(path, encoding=encoding, raw=raw))


def read_parts(
    path: TextFile, *, encoding: Encoding = ..., raw: Raw = ..., progress: Progress | None = None
) -> Iterator[bytes]:
    """As `read_text`, but it streams."""
    if raw is True:
        return _raw_chunks(path, encoding, progress)
    return _as_utf8(path, encoding, raw, progress, to_line_feeds=False)


def read_lines(
    path: TextFile, *, encoding: Encoding = ..., raw: Raw = ..., progress: Progress | None = None
) -> Iterator[bytes]:
    """Each line as UTF-8 without its ending (LF, CRLF or CR; with `raw`, LF alone). It streams."""
    for lines in read_blocks(path, encoding=encoding, raw=raw, progress=progress):
        yield from lines


def read_blocks(
    path: TextFile, *, encoding: Encoding = ..., raw: Raw = ..., progress: Progress | None = None
) -> Iterator[Lines]:
    """As `read_lines`, but the lines that arrive together stay together."""
    if raw is True:
        chunks = _raw_chunks(path, encoding, progress)
    else:
        chunks = _as_utf8(path, encoding, raw, progress, to_line_feeds=True)
    unfinished: list[bytes] = []
    for chunk in chunks:
        whole, line_feed, rest = chunk.rpartition(b"\n")
        if line_feed:
            lines = Lines(b"".join([*unfinished, whole]), is_utf8=raw is not True)
            unfinished.clear()
            yield lines
        unfinished.append(rest)
    if last := b"".join(unfinished):
        yield Lines(last, is_utf8=raw is not True)


def _raw_chunks(path: TextFile, encoding: Encoding, progress: Progress | None) -> Iterator[bytes]:
    if isinstance(encoding, str):
        raise InputError("--raw and --encoding exclude each other.\nGive one of them.")
    return _chunks(path, progress)


def _as_utf8(
    path: TextFile, encoding: Encoding, raw: Raw, progress: Progress | None, *, to_line_feeds: bool
) -> Iterator[bytes]:
    def refusal(cause: str, likely: str = "cp1252") -> InputError:
        steps = ["Save it as UTF-8"]
        if encoding is not ...:
            steps.append(f"name its encoding, as in --encoding {likely}")
        if raw is not ...:
            steps.append("give --raw to take its bytes as they are")
        return InputError(f"{_name(path)} {cause}.\n{', or '.join(steps)}.")

    chunks = _chunks(path, progress)
    head, named = next(chunks), encoding if isinstance(encoding, str) else None
    chosen = _text_encoding(named) if named else json.detect_encoding(head)
    if not named and chosen.endswith(("-le", "-be")):  # for JSON that is certain; for any text it is a guess
        raise refusal(f"starts with a NUL byte, as {chosen[:6].upper()} with no BOM or a binary file does", chosen)
    line, newlines = 1, io.IncrementalNewlineDecoder(None, translate=to_line_feeds)
    try:
        for number, text in enumerate(codecs.iterdecode(chain([head], chunks), chosen)):
            # This can fail too, since a few codecs let half a surrogate pair through.
            yield (data := newlines.decode(text.removeprefix("\ufeff") if named and not number else text).encode())
            line += line_feeds_in(data)
        yield newlines.decode("", final=True).encode()
    except UnicodeError as error:
        cause = printable(str(error))
        if isinstance(error, UnicodeDecodeError):
            line += newlines.decode(error.object[: error.start].decode(error.encoding, "replace"), True).count("\n")
            cause = f"line {line:,} has the byte 0x{error.object[error.start]:02x}"
        raise refusal(f"is not {printable(named or chosen.removesuffix('-sig').upper())} text: {cause}") from None


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)  # refuses codecs that are not for text, such as zip
    except (LookupError, ValueError):
        raise InputError(
            f"{quoted(name)} is not a text encoding.\nGive a name such as utf-8, utf-16-le, cp1252 or shift_jis."
        ) from None
    return name


def _chunks(path: TextFile, progress: Progress | None) -> Iterator[bytes]:
    """The first holds any BOM whole, even from a pipe. No read waits past a line's end, so typing is answered."""
    with _opened(path) as file:
        yield (chunk := file.readline(4))
        done, total = len(chunk), _size(file)
        while chunk and (chunk := getattr(file, "read1", file.read)(_CHUNK_BYTES)):
            yield chunk
            done += len(chunk)
            if progress:
                progress(done, total)


@contextmanager
def _opened(path: TextFile) -> Iterator[BinaryIO]:
    is_piped = os.fspath(path) == "-"
    try:
        with nullcontext(sys.stdin.buffer) if is_piped else Path(path).open("rb") as file:
            with suppress(io.UnsupportedOperation):
                note_inputs(file.fileno() if is_piped else path)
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


def _name(path: TextFile) -> str:
    return "Standard input" if os.fspath(path) == "-" else printable(os.fspath(path))
