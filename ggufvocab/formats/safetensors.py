"""Finds the embedding and output matrices among a source's safetensors, in a folder or on the Hub. Reads only headers.

A safetensors file is 8 bytes that give the length of a JSON header, the header, and the tensors' bytes. Where there are
several files, an index says which of them holds each tensor.
"""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from ggufvocab.base.messages import gist, printable
from ggufvocab.container.rows import FLOAT_BYTES, Matrix, RowReader, UncheckedError
from ggufvocab.container.tensors import EMBEDDING, OUTPUT
from ggufvocab.errors import GGUFVocabError
from ggufvocab.locations import hub_names

_FILES = ("model.safetensors", "model.safetensors.index.json", "consolidated.safetensors")
_MAX_JSON_BYTES = 100_000_000  # the format's own limit on a header
# By GGUF's name. A name with a number in it belongs to a layer, such as the one that predicts a second token.
_NAMES = {
    EMBEDDING: re.compile(r"(\D+\.)?(embed_tokens|embed_in|wte|shared|(word_|tok_|backbone\.)embeddings?)\.weight"),
    OUTPUT: re.compile(r"((\D+\.)?(lm_head|embed_out|output_layer)|output)\.weight"),
}


def uncompared(reason: str) -> UncheckedError:
    return UncheckedError(f"The rows were not compared with the source's: {reason}.")


class Weights:
    """The weights beside a source's tokenizer. `location` is its folder, one of its files, or its place on the Hub."""

    def __init__(self, reader: RowReader, location: str) -> None:
        self._reader, self._location = reader, location
        self._found: list[Matrix] | UncheckedError | None = None

    def counterpart(self, matrix: Matrix) -> Matrix:
        """The source's matrix that a GGUF's was made from. Raises `UncheckedError` if there is none to read."""
        if self._found is None:
            try:
                self._found = self._matrices()
            except GGUFVocabError as error:
                self._found = uncompared(gist(error))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
                self._found = uncompared("its safetensors are damaged, or are only the pointers of Git LFS")
        if isinstance(self._found, UncheckedError):
            raise self._found
        candidates = [other for other in self._found if _NAMES[matrix.name].fullmatch(other.name)]
        if not candidates:
            raise uncompared(f"it has no safetensors with {matrix.name if self._found else 'an embedding'} in floats")
        # A model that also speaks or draws has an embedding for that too.
        return min(candidates, key=lambda other: (other.width != matrix.width, abs(other.height - matrix.height)))

    def _matrices(self) -> list[Matrix]:
        folder, present = _listing(self._location)
        main = next((name for name in _FILES if name in present), None)
        if main is None:
            return []
        files = {main}
        if main.endswith(".json"):
            with self._reader.opened(f"{folder}/{main}") as source:
                index = json.loads(source.read(0, _MAX_JSON_BYTES))["weight_map"]
            files = {file for tensor, file in index.items() if _is_wanted(tensor)}
            if missing := files - present:
                raise UncheckedError(f"its index names {printable(min(missing))}, which is not there")
        return [matrix for file in sorted(files) for matrix in self._matrices_in(f"{folder}/{file}", folder)]

    def _matrices_in(self, location: str, folder: str) -> list[Matrix]:
        with self._reader.opened(location) as source:
            length = int.from_bytes(source.read(0, 8), "little")
            if length > _MAX_JSON_BYTES:
                raise ValueError(length)
            header: dict[str, Any] = json.loads(source.read(8, length))
        matrices = []
        for name, entry in header.items():
            if _is_wanted(name) and entry["dtype"] in FLOAT_BYTES and len(entry["shape"]) == 2:
                height, width, first, end = map(int, (*entry["shape"], *entry["data_offsets"]))
                kind, start = entry["dtype"], 8 + length + first
                row_bytes = width * FLOAT_BYTES[kind]
                if min(height, width, first + 1) < 1 or end - first != height * row_bytes:
                    raise ValueError(name)
                if 8 + length + end > source.size:
                    raise UncheckedError(f"{source.name} is cut short")
                place = folder, source.location, source.stamp, start
                matrices.append(Matrix(name, *place, height, width, kind, row_bytes))
        return matrices


def _is_wanted(tensor: str) -> bool:
    return any(pattern.fullmatch(tensor) for pattern in _NAMES.values())


def _listing(location: str) -> tuple[str, set[str]]:
    """The location of the folder that `location` is or lies in, and the names of the files there."""
    if os.path.exists(location):  # noqa: PTH110 (`Path` raises on a name that is too long)
        path = Path(location) if Path(location).is_dir() else Path(location).parent
        # Weights that merely lie beside a lone tokenizer file need not be its model's.
        is_model = path == Path(location) or (path / "config.json").is_file()
        return str(path.absolute()), {file.name for file in path.glob("*.safetensors*") if is_model}
    if (place := hub_names.parse(location)) is None:
        raise UncheckedError("its name on the Hub lacks the owner")
    from ggufvocab.locations.hub import listing_of

    files = [PurePosixPath(file) for file in listing_of(place, printable(str(place)))[0]]
    named = PurePosixPath(place.file)
    folder = named.parent if named in files else named
    names = {file.name for file in files if file.parent == folder}
    return str(place._replace(file="/".join(folder.parts))), names
