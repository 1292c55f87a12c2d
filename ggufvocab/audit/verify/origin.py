"""Finds the tokenizer that a GGUF was converted from, for `verify` with no reference.

It looks beside the file, in its `general.source.*` keys, in its repository's model card, and in its
`general.base_model.*` keys. A name from a file or a card is only ever looked up on the Hub, whose history also
tells whether the file's chat template came from an earlier version of the source.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ggufvocab.audit import kinds
from ggufvocab.audit.compare.data import compare
from ggufvocab.audit.references import Against, References
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.phases import Outcome
from ggufvocab.audit.verify.rows import Comparison
from ggufvocab.base.messages import listed, printable
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import SAMPLES
from ggufvocab.chat.server import Server
from ggufvocab.container.rows import UncheckedError
from ggufvocab.container.shards import is_folder
from ggufvocab.diagnostics import with_repairs
from ggufvocab.errors import GGUFVocabError
from ggufvocab.formats import source_beside
from ggufvocab.locations import hub_names
from ggufvocab.locations.hub_names import HubName
from ggufvocab.locations.opening import is_on_hub, scheme_of
from ggufvocab.vocab import Vocab

_SOURCE_KEYS = ("general.source.huggingface.repository", "general.source.repo_url", "general.source.url")
_BASE_KEYS = tuple(f"general.base_model.{number}.repo_url" for number in range(4))
_BESIDE = "It lies beside the model."


class Origin(NamedTuple):
    """What a file is compared with, and why."""

    references: References | None  # None if no source could be had
    reason: str = ""  # sentences on why it was taken, or why none was; empty if the user named it
    is_named: bool = False  # the file or its repository named it, which is only a claim
    is_sure: bool = True  # false if it may be only the model that the file's was fine-tuned from

    def is_doubtful(self, outcome: Outcome) -> bool:
        """Whether this may not be the file's own source, so that a repair from it could do harm."""
        has_other_rows = any(found.kind is kinds.OTHER_CHECKPOINT for found in outcome.diagnostics)
        return not self.is_sure or (self.is_named and has_other_rows)


class _Lead(NamedTuple):
    address: HubName
    named_by: str  # the subject of "names it"
    is_base: bool = False  # named as the base model, which need not be the one converted


class SourceFinder:
    """Finds the source of each file of a run. It loads each source, and reads each model card, once."""

    def __init__(self, against: Against | None = None) -> None:
        self._given = None if against is None else Origin(References(against))
        self._references: dict[str, References] = {}
        self._failures: dict[str, GGUFVocabError] = {}
        self._cards: dict[HubName, dict[str, object]] = {}

    def origin_of(self, session: Session, file: Vocab, location: str, given: str) -> Origin:
        """Returns the source of `file`, which lies at `location` and was found under the name `given`."""
        if self._given:
            return self._given
        if source := _source_beside(location, given):
            return Origin(self._references.setdefault(source, References(source)), _BESIDE)
        setbacks: list[str] = []
        tried = set()
        for lead in self._leads(file, location, setbacks):
            if lead.address in tried:
                continue
            tried.add(lead.address)
            name = printable(str(lead.address))
            try:
                references, original = self._load(lead.address, file)
            except GGUFVocabError as error:
                setbacks.append(f"{lead.named_by} names {name}, which cannot be used. {_in_one_line(error)}")
                continue
            if not lead.is_base:
                return Origin(references, " ".join([f"{lead.named_by} names it.", *setbacks]), is_named=True)
            if evidence := _evidence(session, file, original, str(references.against)):
                reason = f"{lead.named_by} names it as the base model, and the file has its {evidence}."
                return Origin(references, " ".join([reason, *setbacks]), is_named=True, is_sure=False)
            setbacks.append(
                f"{lead.named_by} names {name}, but neither the rows nor the data show that the file was converted "
                "from it. It may be the model that was fine-tuned."
            )
        return Origin(None, " ".join(setbacks) or "No tokenizer lies beside the file, and none on the Hub is named.")

    def _leads(self, file: Vocab, location: str, setbacks: list[str]) -> Iterator[_Lead]:
        """Yields the places where the source may be, the likeliest first. Adds to `setbacks` what could not be read."""
        home = _home_of(location)
        if home and (folder := _tokenizer_in(home)):
            yield _Lead(folder, "The listing of the file's own repository")
        yield from _named_in(file, _SOURCE_KEYS)
        bases = [lead._replace(is_base=True) for lead in _named_in(file, _BASE_KEYS)]
        if home:
            try:
                yield from self._named_in_card(home._replace(file="", quant=None), bases)
            except GGUFVocabError as error:
                setbacks.append(f"The model card cannot be read. {_in_one_line(error)}")
        yield from bases

    def _named_in_card(self, repository: HubName, bases: list[_Lead]) -> Iterator[_Lead]:
        from ggufvocab.locations.hub import card_of

        if repository not in self._cards:
            self._cards[repository] = card_of(repository)
        card = self._cards[repository]
        named, relation = card.get("base_model"), card.get("base_model_relation")
        if isinstance(named, list) and len(named) == 1:  # several are the parts of a merge
            named = named[0]
        if relation in (None, "quantized") and (address := _on_hub(named)):
            # People copy the original's card, whose base_model the converter has also put in the file.
            is_copied = relation is None and any(base.address.id == address.id for base in bases)
            yield _Lead(address, f"The model card of {repository.id}", is_base=is_copied)

    def _load(self, address: HubName, file: Vocab) -> tuple[References, Vocab]:
        from ggufvocab.locations.hub import files_of

        # transformers would take a folder of that name for the repository.
        if not address.revision and os.path.lexists(address.id):
            address = address._replace(revision="main")
        name = str(address)
        if name in self._failures:
            raise self._failures[name]
        try:
            if name not in self._references:
                files_of(address)  # this tells at once, and clearly, if the repository is gone or out of reach
            references = self._references.setdefault(name, References(name))
            with references.opened(file) as reference:
                return references, reference.vocab
        except GGUFVocabError as error:
            self._failures[name] = error
            raise


def _source_beside(location: str, given: str) -> str | None:
    """The tokenizer that lies in the file's folder, or in one above it up to the one that was given."""
    if not os.path.isfile(location):  # noqa: PTH113 (it may be a URL)
        return None
    path = Path(location)
    depth = len(path.parts) - len(Path(given).parts) if is_folder(given) else 1
    return next(filter(None, (source_beside(folder, path.stem) for folder in path.parents[:depth])), None)


def _home_of(location: str) -> HubName | None:
    """The file's own place on the Hub, if it is there or was downloaded from there into the cache."""
    if is_on_hub(location):
        return hub_names.parse(location)
    if scheme_of(location) is None and "snapshots" in Path(location).absolute().parts:
        from ggufvocab.locations.hub import origin_in_cache

        return origin_in_cache(Path(location))
    return None


def _tokenizer_in(home: HubName) -> HubName | None:
    """The folder of the file's repository, at or above the file, that holds a whole Hugging Face tokenizer."""
    from ggufvocab.locations.hub import files_of

    with suppress(GGUFVocabError):  # reading the model card reports it
        files = set(map(PurePosixPath, files_of(home)))
        for folder in PurePosixPath(home.file or "file").parents:
            has_vocabulary = files & {folder / "tokenizer.json", folder / "tokenizer.model"}
            if has_vocabulary and folder / "tokenizer_config.json" in files:
                return home._replace(file=f"{folder}/" if folder.name else "", quant=None)
    return None


def _named_in(file: Vocab, keys: tuple[str, ...]) -> Iterator[_Lead]:
    for key in keys:
        if key in file.fields and (address := _on_hub(file.fields[key].value)):
            yield _Lead(address, f"The key {key}")


def _on_hub(name: object) -> HubName | None:
    """The model on the Hub that a stranger's text names, or None if it names anything else."""
    address = hub_names.parse(name.strip().removesuffix(".git")) if isinstance(name, str) else None
    if address is None or address.type != "model":
        return None
    # Both become parts of a URL and of a path in the cache.
    revision = address.revision if re.fullmatch(r"\w[\w.-]*", address.revision or "", re.ASCII) else None
    folder = address.file if re.fullmatch(r"(\w[\w.-]*/)+", address.file, re.ASCII) else ""
    return HubName(address.id, revision=revision, file=folder)


def _evidence(session: Session, file: Vocab, original: Vocab, location: str) -> str | None:
    """What shows that `file` was converted from the model at `location`, if anything does. Rows outweigh data."""
    with suppress(UncheckedError):
        rows = session.rows_of(file)
        if not rows.is_blank(rows.input):
            return "rows" if Comparison(session, rows, rows.input, location).is_same_checkpoint() else None
    differences = compare(session, file, original)
    differs = any(found.blame == "file" and found.needs_repair for found in differences)
    return None if differs else "tokens, settings and templates"


def _in_one_line(error: GGUFVocabError) -> str:
    return str(error).replace("\n", " ")


def outdated_template(session: Session, outcome: Outcome, location: str) -> str:
    """If the source at `location` once had the file's template, returns sentences on that, and otherwise nothing.

    Raises `SourceError` if the history is needed and cannot be read.
    """
    faults = [found for found in outcome.diagnostics if found.kind is kinds.CHAT_TEMPLATE and found.blame == "file"]
    ours, theirs = (vocab.chat_templates.get("default") for vocab in (outcome.file, outcome.original))
    if not (faults and ours and theirs) or os.path.lexists(location) or session.same_template(ours, theirs):
        return ""
    address = hub_names.parse(location)
    if address is None or (day := _replaced_on(session, ours, address)) is None:
        return ""
    old, new = session.server(outcome.file), session.server(with_repairs(outcome.file, faults))
    changed = [sample.about for sample in SAMPLES if _prompt(old, sample.request) != _prompt(new, sample.request)]
    effect = f"The prompt now differs on {listed(changed, most=4)}" if changed else "No sample prompt has changed"
    return f"The file's chat template is out of date: the source replaced it on {day.isoformat()}. {effect}."


def _replaced_on(session: Session, template: str, address: hub_names.HubName) -> date | None:
    """The day of the commit that followed the last one with this template."""
    from ggufvocab.locations.hub import template_history

    following = None
    for day, version in template_history(address):
        if version is not None and session.same_template(template, version):
            return following
        following = day
    return None


def _prompt(server: Server, request: Request) -> str | None:
    try:
        return server.render(request).prompt
    except GGUFVocabError:
        return None
