"""From whatever a user names to its `Vocab`."""

import os
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from ggufvocab.base.messages import printable
from ggufvocab.container.locations import scheme_of
from ggufvocab.errors import InputError, SourceError, WrongFormatError
from ggufvocab.formats import FORMATS, Format, holds_tokenizer
from ggufvocab.formats.files import read_bytes
from ggufvocab.formats.hub_sources import _downloaded, _is_source_file_on_hub, is_hub_source
from ggufvocab.formats.sources import _has_version_2, _rank_file_in, kind_of
from ggufvocab.locations import Source
from ggufvocab.vocab import Vocab, with_unread


class Place(NamedTuple):
    """Where a name points, and what is there."""

    location: str  # for a tokenizer on the Hub, the path of its download
    format: Format | None  # None if nothing has that name
    unread: tuple[str, ...] = ()  # the files that may lie beside it on the Hub, and could not be fetched

    def read(self) -> Vocab:
        if self.format is None:
            raise SourceError(
                f"{printable(self.location)} does not exist.\n"
                "Give a SentencePiece model, a tokenizer.json, a tokenizer's folder, or a Hub name such as owner/model."
            )
        module, _, reader = FORMATS[self.format].reader.partition(":")
        return with_unread(getattr(import_module(module), reader)(self.location), self.unread)


def locate(given: Source, expected: Literal["model", "source", "either"]) -> Place:
    """Returns where a name points. A source on the Hub is downloaded; a GGUF never is.

    `expected` settles the names that could be both. hf://owner/repo is its GGUF as a "model", its tokenizer as a
    "source", and as "either" its GGUF if it has one. A bare owner/repo is a mistyped path as a "model".
    """
    name = os.fspath(given)
    if expected == "model" and not names_source(name):
        return Place(name, "gguf")
    if expected == "either" and (name.lower().endswith(".gguf") or (scheme_of(name) and not is_hub_source(name))):
        return Place(name, "gguf")
    name, unread = _downloaded(name)
    if kind_of(name) == "folder" and _has_version_2(name):  # which transformers fails on, or misreads
        if not Path(name).is_dir():
            return locate(f"hf://{name}/tokenizer.json", "source")
        name = str(Path(name, "tokenizer.json"))
    name = _rank_file_in(name) or name
    found = kind_of(name)
    stands_alone = found == "sentencepiece" or (found == "json" and Path(name).name != "tokenizer.json")
    return Place(name, found, () if stands_alone else unread)


def names_source(name: str) -> bool:
    """Returns whether `name` is plainly a tokenizer's own file or folder, where a GGUF was expected."""
    if name.lower().endswith(".gguf"):
        return False
    if _is_source_file_on_hub(name):
        return True
    if os.path.isdir(name):  # noqa: PTH112
        # Beside a GGUF, a stray .model or vocab file does not make the folder a tokenizer.
        folder = Path(name)
        return any(folder.glob("tokenizer*.json")) if any(folder.glob("*.gguf")) else holds_tokenizer(folder)
    found = kind_of(name)
    if found == "sentencepiece":  # any bytes pass for that, so the name or the first piece must say so
        return name.lower().endswith(FORMATS[found].suffixes) or read_bytes(Path(name), limit=3)[::2] == b"\n\n"
    return found in ("json", "tekken", "tiktoken")


def read(source: Source) -> Vocab:
    """The vocabulary of a GGUF, or of another source as `convert` lays it out.

    The others are a tokenizer.json, a .model, a tekken.json, a tiktoken rank file and a Hugging Face folder.

    A GGUF is a path, any shard of a split model, an http(s) URL, `hf://…` or `ollama:name`, and only its header is
    read. One that makes no sense still reads; one that has no vocabulary is an error.

    >>> vocab = ggufvocab.read("tests/fixtures/spm.model")
    >>> len(vocab), vocab.model, vocab.tokens == ggufvocab.read("tests/fixtures/spm.gguf").tokens
    (600, 'llama', True)
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A model cannot be given as {type(source).__name__}.\nGive a GGUF's path; a Tokenizer has its .vocab."
        )
    return locate(source, "model").read()


def as_vocab(source: Vocab | Source) -> Vocab:
    return source if isinstance(source, Vocab) else read(source)


def read_source(source: Source) -> Vocab:
    """The vocabulary of a .model, a tokenizer.json, a tekken.json, a tiktoken rank file, a folder or a Hub name."""
    place = locate(source, "source")
    if place.format == "gguf":
        raise WrongFormatError(f"{printable(place.location)} is a GGUF file.\nRead it with `ggufvocab.read`.")
    return place.read()
