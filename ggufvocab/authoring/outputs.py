"""Where `convert` and `train` write. The output's name picks its format, and it appears whole or not at all."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from ggufvocab.base.messages import printable
from ggufvocab.errors import OutputError, VocabError
from ggufvocab.formats import FORMATS, SIDE_FILES
from ggufvocab.formats import Format as Format
from ggufvocab.locations.atomic import new_files, new_folder
from ggufvocab.locations.guard import output_path, require_writable

_FOLDER_FILES = ("tokenizer.json", "tokenizer_config.json")


def format_of(path: Path) -> Format:
    """Returns the format that an output's name asks for."""
    return next((name for name, row in FORMATS.items() if row.output_suffix == path.suffix.lower()), "folder")


def destination(name: str | os.PathLike[str]) -> Path:
    return output_path(name, folder=format_of(Path(name)) == "folder")


def require_free(path: Path, *, force: bool) -> None:
    """Refuses an output that would replace something, before any long work."""
    if format_of(path) != "folder":
        require_writable(path, force=force)
    elif not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if os.path.lexists(path):
            raise OutputError(
                f"{printable(str(path))} is a file, and its name asks for a folder.\n"
                "End the name in .gguf, .model or .json, or give a folder."
            )
        if path.suffix[1:].isalpha():  # a slip such as .guff, where a folder such as llama-3.1 is fine
            raise OutputError(
                f"{printable(str(path))} names no format.\n"
                "End it in .gguf, .model or .json. For a folder of this name, create it first."
            )
        require_writable(path, force=force)
    else:
        for name in _FOLDER_FILES:
            require_writable(path / name, force=force)
        overruling = (pattern.partition("/")[0] for pattern, file in SIDE_FILES.items() if file.overrules)
        if found := [name for name in overruling if (path / name).exists()]:
            raise OutputError(
                f"{printable(str(path))} holds {found[0]}, which would overrule the new tokenizer.\n"
                "Move it away, or give another folder."
            )


def write_files(contents: Mapping[Path, bytes], *, force: bool) -> None:
    with new_files(list(contents), force=force) as files:
        for file, content in zip(files, contents.values(), strict=True):
            file.write(content)


def as_json(document: object, *, indent: int | None = None) -> bytes:
    try:
        return json.dumps(document, ensure_ascii=False, allow_nan=False, indent=indent).encode() + b"\n"
    except ValueError as error:
        raise VocabError(f"JSON cannot hold this vocabulary: {error}.\nRun `ggufvocab check` on it.") from None


def write_folder(path: Path, contents: Mapping[str, bytes], *, force: bool) -> None:
    def fill(folder: Path) -> None:
        write_files({folder / name: content for name, content in contents.items()}, force=force)

    if path.is_dir():
        fill(path)
        return
    with new_folder(path) as draft:
        fill(draft)
