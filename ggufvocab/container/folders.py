"""The models in a folder."""

import os
from pathlib import Path

from ggufvocab.container.locations import scheme_of
from ggufvocab.container.shards import SHARD_SUFFIX
from ggufvocab.errors import SourceError
from ggufvocab.escape import printable


def is_folder(location: str) -> bool:
    return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)


def models_in(folder: str) -> list[str]:
    """Each model once: any shard leads to the others."""
    found: dict[str, str] = {}
    for path in sorted(Path(folder).rglob("*")):
        # On other systems' disks and in archives, macOS keeps a file's attributes beside it as ._NAME.
        if path.suffix.lower() == ".gguf" and not path.name.startswith("._") and not path.is_dir():
            found.setdefault(SHARD_SUFFIX.sub("-shards", str(path)), str(path))
    return list(found.values())


def no_models(folder: str) -> SourceError:
    return SourceError(f"{printable(folder)} holds no .gguf file.\nGive a folder that does.")


def display_name(location: str) -> str:
    """What messages call a model that could not be read."""
    if scheme_of(location) in (None, "ollama"):
        return printable(location)
    from ggufvocab.container.remote import without_secrets

    return without_secrets(location)
