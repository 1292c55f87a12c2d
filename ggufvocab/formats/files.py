"""Reading a tokenizer's files, with this package's errors."""

import json
from pathlib import Path
from typing import Any

from ggufvocab.base.limits import MAX_HEADER_BYTES
from ggufvocab.base.messages import printable
from ggufvocab.container.guard import note_inputs
from ggufvocab.container.source import unreadable
from ggufvocab.errors import DamagedFileError, LimitError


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
