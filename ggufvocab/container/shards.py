"""Finds a model's files: the models in a folder, and the shards of a split one, whose first has the vocabulary."""

import os
import re
import warnings
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ggufvocab.base.messages import printable
from ggufvocab.container.header import companion, read_header
from ggufvocab.container.journal import header_before_edit, journal_of
from ggufvocab.errors import DamagedFileError, GGUFVocabError, GGUFVocabWarning, SourceError
from ggufvocab.fields import Field
from ggufvocab.locations.local import ByteSource, LocalFile, unreadable
from ggufvocab.locations.opening import file_location, is_on_hub, open_location, scheme_of
from ggufvocab.vocab import Shard, Vocab

SPLIT_KEYS = ("split.no", "split.count", "split.tensors.count")
SHARD_SUFFIX = re.compile(r"-\d{5}-of-\d{5}\.gguf$")


def shard_suffix(index: int, count: int) -> str:
    return f"-{index + 1:05}-of-{count:05}.gguf"


def position(fields: Mapping[str, Field]) -> tuple[int, int]:
    """Which shard these keys belong to, from 0, and how many there are."""
    index, count = (
        int(found.value) if (found := fields.get(key)) and found.type.is_integer else 0 for key in SPLIT_KEYS[:2]
    )
    # llama-gguf-split leaves a count of 0 in a file that it has merged.
    return (index, count) if count > 1 else (0, 1)


@contextmanager
def open_gguf(location: str) -> Iterator[ByteSource]:
    """Opens a GGUF. If an edit of it was cut short, it reads as it did before that edit."""
    with closing(open_location(location)) as source:
        if isinstance(source, LocalFile):
            try:
                source.overlay = header_before_edit(source.file, source.path)
            except OSError as error:
                raise unreadable(source.name, error) from None
        yield source


def read_shards(location: str) -> tuple[str, dict[str, Field], tuple[Shard, ...]]:
    """The name for messages, the keys and the shards of the model that `location` is, or is a part of."""
    location = file_location(location)
    with open_gguf(location) as source:
        fields, given = read_header(source)
    name, (index, count) = source.name, position(fields)
    if count == 1:
        return name, fields, (given,)
    # A Hub file's own location is pinned to a commit, which its siblings must share.
    base = given.location if scheme_of(given.location) else location
    first = given
    if index:
        try:
            fields, first = _sibling(base, 0, count, fields)
        except GGUFVocabError as error:
            raise type(error)(
                f"{name} is shard {index + 1} of {count}, and the vocabulary is in the first: {_cause(error)}\n"
                "Put all the shards in one folder, under the names that they came with."
            ) from None
    shards = [first]
    try:
        for other in range(1, count):
            shards.append(given if other == index else _sibling(base, other, count, fields)[1])
    except GGUFVocabError as error:
        message = f"Shard {len(shards) + 1} of {count} cannot be read, so not all tensors are known: {_cause(error)}"
        warnings.warn(message, GGUFVocabWarning, stacklevel=3)
    return name, fields, tuple(shards)


def read_shard(location: str) -> tuple[dict[str, Field], Shard]:
    with open_gguf(location) as source:
        return read_header(source)


def has_unfinished_edit(shard: Shard) -> bool:
    """Whether an in-place edit of the file was cut short, so that only ggufvocab can read it until that is undone."""
    if scheme_of(shard.location) or not os.path.lexists(journal_of(Path(shard.location))):
        return False
    with open_gguf(shard.location) as file:
        return isinstance(file, LocalFile) and bool(file.overlay)


def _sibling(location: str, index: int, count: int, known: Mapping[str, Field]) -> tuple[dict[str, Field], Shard]:
    path, mark, query = location.partition("?") if scheme_of(location) else (location, "", "")
    if not SHARD_SUFFIX.search(path):
        raise SourceError(f"the name does not end as in {shard_suffix(index, count)}, so no other shard can be found.")
    with open_gguf(SHARD_SUFFIX.sub(shard_suffix(index, count), path) + mark + query) as source:
        fields, shard = read_header(source)
    if position(fields) != (index, count) or fields.get(SPLIT_KEYS[2]) != known.get(SPLIT_KEYS[2]):
        raise DamagedFileError(f"{source.name} is not shard {index + 1} of this model.")
    return fields, shard


def _cause(error: GGUFVocabError) -> str:
    return str(error).partition("\n")[0]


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
    A repository on the Hub stands for all its GGUFs, and not for its usual quantization.
    """
    locations = gguf_files(given) if is_folder(given) else None
    if is_on_hub(given):
        from ggufvocab.locations.hub import gguf_locations

        try:
            locations = gguf_locations(given) or None
        except GGUFVocabError as error:
            yield given, error
            return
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
    # Paths themselves would sort in another order on Windows.
    for path in map(str, sorted(paths, key=lambda path: path.parts)):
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
    from ggufvocab.locations.remote import without_secrets

    return without_secrets(location)
