"""Split models: NAME-00001-of-0000N.gguf holds the vocabulary, and any shard may hold a tensor."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from ggufvocab.container.header import read_header
from ggufvocab.container.journal import header_before_edit, journal_of
from ggufvocab.container.locations import file_location, open_location, scheme_of
from ggufvocab.container.source import ByteSource, LocalFile, unreadable
from ggufvocab.errors import DamagedFileError, GGUFVocabError, GGUFVocabWarning, SourceError
from ggufvocab.fields import Field
from ggufvocab.vocab import Shard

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


def read_model(location: str) -> tuple[str, dict[str, Field], tuple[Shard, ...]]:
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
