"""The models in a folder."""

import os
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ggufvocab.base.messages import printable
from ggufvocab.container.locations import scheme_of
from ggufvocab.container.shards import SHARD_SUFFIX, read_shard
from ggufvocab.container.sniff import companion
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, SourceError
from ggufvocab.vocab import Vocab


class Companion(NamedTuple):
    """A file with no tokenizer that goes with a model. It is no fault of the folder that holds both."""

    what: str  # such as "a LoRA adapter"


def read_models(
    given: str,
    read: Callable[[str], Vocab],
    *,
    is_source: Callable[[str], bool] | None = None,
    architectures: Container[str] | None = None,
) -> Iterator[tuple[str, Vocab | Companion | GGUFVocabError]]:
    """The location of each model that a file's or a folder's name stands for, with what came of reading it.

    A folder with no GGUF is read as one model if `is_source` says that it holds a tokenizer. With `architectures`,
    only those need a tokenizer: a diffusion model, say, is a companion of its text encoder.
    """
    locations = gguf_files(given) if is_folder(given) else None
    if locations is None or (not locations and is_source and is_source(given)):
        yield given, _attempt(read, given)
        return
    has_model = False
    for location in locations:
        found: Vocab | Companion | GGUFVocabError = _attempt(read, location)
        if not isinstance(found, Vocab) or not len(found):
            with suppress(GGUFVocabError):
                found = Companion(words[0]) if (words := companion(read_shard(location)[0], architectures)) else found
        has_model |= not isinstance(found, Companion)
        yield location, found
    if not has_model:
        yield given, SourceError(f"{printable(given)} holds no .gguf file of a model.\nGive a folder that does.")


def is_folder(location: str) -> bool:
    return os.path.isdir(location)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)


def gguf_files(folder: str) -> list[str]:
    """Returns the .gguf files below `folder`, with one shard for a split model. Links to folders are followed."""
    paths: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_warn, followlinks=True):
        folders.sort()
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        # On other systems' disks and in archives, macOS keeps a file's attributes beside it as ._NAME.
        paths += (Path(parent, name) for name in names if name.lower().endswith(".gguf") and not name.startswith("._"))
    models: dict[str, str] = {}
    for path in map(str, sorted(paths)):
        # A model that was split again has shards with the same stem and another count.
        models.setdefault(SHARD_SUFFIX.sub(lambda suffix: suffix[0].lstrip("-0123456789"), path), path)
    return list(models.values())


def _attempt(read: Callable[[str], Vocab], location: str) -> Vocab | GGUFVocabError:
    try:
        return read(location)
    except GGUFVocabError as error:
        return error


def _warn(error: OSError) -> None:
    message = f"{printable(str(error.filename))} cannot be listed ({error.strerror}), so any model in it is left out."
    warnings.warn(message, GGUFVocabWarning, stacklevel=2)


def display_name(location: str) -> str:
    """What messages call a model that could not be read."""
    if scheme_of(location) in (None, "ollama"):
        return printable(location)
    from ggufvocab.container.remote import without_secrets

    return without_secrets(location)
