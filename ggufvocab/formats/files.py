"""The one way from a file's bytes to text or JSON: UTF-8, or as its BOM says. For text, `-` is standard input."""

import codecs
import io
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypedDict, Unpack

from ggufvocab.base.limits import MAX_HEADER_BYTES
from ggufvocab.base.messages import printable, quoted
from ggufvocab.errors import DamagedFileError, InputError, LimitError
from ggufvocab.locations.guard import note_inputs
from ggufvocab.locations.local import unreadable
from ggufvocab.strings import Lines, line_feeds_in

TextFile = str | os.PathLike[str]
_CHUNK_BYTES = 1 << 17


class TextOptions(TypedDict, total=False):
    """How to read a text file. Pass only those that your user can set, since an error advises each one given."""

    encoding: str | None  # None for UTF-8, or as the BOM says
    raw: bool  # take the bytes as they are
    progress: Callable[[int, int | None], object] | None  # called with the bytes read, and the file's size if known


def read_text(path: TextFile, **options: Unpack[TextOptions]) -> bytes:
    """Returns a whole file as UTF-8, with no BOM. Line endings are part of the text, and stay."""
    return b"".join(read_parts(path, **options))


def read_parts(path: TextFile, *, to_line_feeds: bool = False, **options: Unpack[TextOptions]) -> Iterator[bytes]:
    """Streams what `read_text` returns. With `to_line_feeds`, CRLF and CR become LF unless the text is raw."""
    if not options.get("raw"):
        return _as_utf8(path, options, to_line_feeds=to_line_feeds)
    if options.get("encoding") is not None:
        raise InputError("--raw and --encoding exclude each other.\nGive one of them.")
    return _chunks(path, options)


def read_lines(path: TextFile, **options: Unpack[TextOptions]) -> Iterator[bytes]:
    """Streams each line as UTF-8 without its ending (LF, CRLF or CR; with `raw`, LF alone)."""
    for lines in read_blocks(path, **options):
        yield from lines


def read_blocks(path: TextFile, **options: Unpack[TextOptions]) -> Iterator[Lines]:
    """As `read_lines`, but the lines that arrive together stay together."""
    is_utf8 = not options.get("raw")
    unfinished: list[bytes] = []
    for chunk in read_parts(path, to_line_feeds=True, **options):
        whole, line_feed, rest = chunk.rpartition(b"\n")
        if line_feed:
            lines = Lines(b"".join([*unfinished, whole]), is_utf8=is_utf8)
            unfinished.clear()
            yield lines
        unfinished.append(rest)
    if last := b"".join(unfinished):
        yield Lines(last, is_utf8=is_utf8)


def _as_utf8(path: TextFile, options: TextOptions, *, to_line_feeds: bool) -> Iterator[bytes]:
    def refusal(cause: str, likely: str = "cp1252") -> InputError:
        steps = ["Save it as UTF-8"]
        if "encoding" in options:
            steps.append(f"name its encoding, as in --encoding {likely}")
        if "raw" in options:
            steps.append("give --raw to take its bytes as they are")
        return InputError(f"{_name(path)} {cause}.\n{', or '.join(steps)}.")

    chunks = _chunks(path, options)
    head, named = next(chunks), options.get("encoding")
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


def _chunks(path: TextFile, options: TextOptions) -> Iterator[bytes]:
    """Yields a file's bytes as they arrive, so that a typed line is answered. The first chunk holds any BOM whole."""
    with _opened(path) as file:
        yield (chunk := file.readline(4))
        done, total = len(chunk), _size(file)
        while chunk and (chunk := getattr(file, "read1", file.read)(_CHUNK_BYTES)):
            yield chunk
            done += len(chunk)
            if progress := options.get("progress"):
                progress(done, total)


@contextmanager
def _opened(path: TextFile) -> Iterator[BinaryIO]:
    is_piped = os.fspath(path) == "-"
    try:
        with nullcontext(sys.stdin.buffer) if is_piped else Path(path).open("rb") as file:
            with suppress(io.UnsupportedOperation):
                note_inputs(file.fileno() if is_piped else path)
            yield file
    except OSError as error:
        if os.path.isdir(path):  # noqa: PTH112 - Windows says only that permission is denied
            raise InputError(f"{_name(path)} is a folder.\nGive a text file.") from None
        raise unreadable(_name(path), error) from None


def _size(file: BinaryIO) -> int | None:
    try:
        status = os.fstat(file.fileno())
    except OSError:
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _name(path: TextFile) -> str:
    return "Standard input" if os.fspath(path) == "-" else printable(os.fspath(path))


def read_bytes(path: Path, *, limit: int = -1) -> bytes:
    name = printable(str(path))
    note_inputs(path)
    try:
        if limit < 0 and path.stat().st_size > MAX_HEADER_BYTES:
            raise LimitError(f"{name} is too large to be a tokenizer.\nGive the tokenizer's file, not the weights.")
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise unreadable(name, error) from None


def parse_object(text: str | bytes, name: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DamagedFileError(f"{name} is not valid JSON: {error}.\nFetch or save the file again.") from None
    if not isinstance(found, dict):
        raise DamagedFileError(f"{name} holds no JSON object.\nFetch or save the file again.")
    return found


def json_bytes(path: Path) -> bytes:
    """Returns a JSON file as UTF-8, unchecked if it is that already. Decoding a large one is slow."""
    data = read_bytes(path)
    return data if json.detect_encoding(data) == "utf-8" else json_content(path).encode()


def json_content(path: Path) -> str:
    data = read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise DamagedFileError(
            f"{printable(str(path))} is not valid JSON: {error}.\nFetch or save the file again."
        ) from None


def optional_object(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file of settings, or an empty one if there is no such file."""
    name = printable(str(path))
    found = parse_object(read_bytes(path), name) if path.is_file() else {}
    try:
        json.dumps(found, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        raise DamagedFileError(
            f"{name} holds {error.object[error.start]!a}, which is half of a character.\nFetch or save the file again."
        ) from None
    return found


def object_under(key: str, content: str) -> dict[str, Any] | None:
    """Returns the first object under `key` in the text of valid JSON, or None if there is none.

    The rest is not parsed, since a whole vocabulary would take long. No string can hold the key with its bare quotes.
    """
    found = re.search(rf'"{key}"\s*:\s*(?=\{{)', content)
    return json.JSONDecoder().raw_decode(content, found.end())[0] if found else None
