"""Reads the files of a release, finds the source of each, and sorts them into groups that share a verdict."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ggufvocab.audit.check.checker import check
from ggufvocab.audit.compare.fingerprint import fingerprint
from ggufvocab.audit.models import read_model
from ggufvocab.container.folders import Companion, display_name, is_folder, read_models
from ggufvocab.errors import GGUFVocabError, InputError
from ggufvocab.vocab import Vocab


class Member(NamedTuple):
    location: str  # as it can be opened again
    name: str  # as messages call it


class Unreadable(NamedTuple):
    name: str
    error: GGUFVocabError


@dataclass
class Alike:
    vocab: Vocab
    against: str
    traits: object = None  # all that the verdict rests on; worked out only once there is a second file
    members: list[Member] = field(default_factory=list)


class Files:
    """Only one vocabulary of each group is kept."""

    def __init__(self, against: str | None) -> None:
        self._against = against
        self._locations: set[str] = set()
        self.alike: list[Alike] = []
        self.unreadable: list[Unreadable] = []
        self.skipped: list[tuple[str, str]] = []
        self.names: list[str] = []

    def add(self, model: str) -> None:
        for location, found in read_models(model, read_model):
            if location in self._locations:
                continue
            self._locations.add(location)
            name = found.source if isinstance(found, Vocab) else display_name(location)
            if isinstance(found, Companion):
                self.skipped.append((name, found.what))
                continue
            if name in self.names:  # a URL is named without its query
                name += f" (file {len(self.names) + 1})"
            self.names.append(name)
            if isinstance(found, Vocab):
                against = self._against if self._against is not None else _source_beside(location, model)
                self._group_of(found, against).members.append(Member(location, name))
            else:
                self.unreadable.append(Unreadable(name, found))

    def _group_of(self, vocab: Vocab, against: str) -> Alike:
        traits = _traits(vocab) if self.alike else None
        for alike in self.alike:
            alike.traits = alike.traits or _traits(alike.vocab)
            if (alike.against, alike.traits) == (against, traits):
                return alike
        self.alike.append(Alike(vocab, against, traits))
        return self.alike[-1]


def _traits(vocab: Vocab) -> object:
    """The fingerprint stands for the keys that act from outside the tokenizer's own."""
    model = vocab.get("architecture"), vocab.embedding_rows
    fields = {key: found for key, found in vocab.fields.items() if key.startswith("tokenizer.")}
    return fields, model, fingerprint(vocab), check(vocab).findings


def _source_beside(location: str, given: str) -> str:
    """Looks in the file's folder, and in those above it up to the one that was given."""
    path = Path(location)
    depth = len(path.parts) - len(Path(given).parts) if is_folder(given) else 1
    for folder in path.parents[:depth] if os.path.isfile(location) else ():  # noqa: PTH113 (it may be a URL)
        if (folder / "tokenizer_config.json").is_file():
            return str(folder)
        for name in ("tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", f"{path.stem}.model"):
            if (folder / name).is_file():
                return str(folder / name)
    raise InputError(
        f"No tokenizer lies beside {display_name(location)} to compare it with.\n"
        "Give --against with the folder or Hub name that it was converted from, or with its tokenizer.json or .model."
    )
