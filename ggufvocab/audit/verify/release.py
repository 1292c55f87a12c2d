"""One verdict on all the files of a release. Those that hold the same tokenizer are verified once."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ggufvocab.audit.check.checker import report_on
from ggufvocab.audit.check.rules import TOKENIZER_RULES, rules_named
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.delta import unequal_keys
from ggufvocab.audit.fingerprint import fingerprint
from ggufvocab.audit.purpose import describes_model, lacks_pooler, pooling_of, purpose_of
from ggufvocab.audit.session import Session, read_model
from ggufvocab.audit.verify.origin import Origin, SourceFinder
from ggufvocab.audit.verify.phases import Options, Outcome
from ggufvocab.audit.verify.verdict import WORTH_NAMING, Verdict
from ggufvocab.audit.verify.verification import Verification
from ggufvocab.audit.verify.verifier import verify_with
from ggufvocab.base.messages import all_of, first_few, listed, printable
from ggufvocab.container.shards import Companion, display_name, read_models
from ggufvocab.dialects import llama_cpp_named
from ggufvocab.errors import GGUFVocabError
from ggufvocab.fields import PREFIX, Field
from ggufvocab.formats.reading import names_source
from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.vocab import Vocab, context_length_of

_QUANTIZATION_KEYS = ("general.file_type", "general.quantization_version", "quantize.", "split.")


class Member(NamedTuple):
    location: str  # as it can be opened again
    name: str  # as messages call it


class Unreadable(NamedTuple):
    name: str
    error: GGUFVocabError


@dataclass(eq=False)
class FileGroup:
    """Files that have one source, tokenize and chat alike, and in which `check` finds the same."""

    vocab: Vocab  # the first one's
    origin: Origin
    session: Session
    members: list[Member] = field(default_factory=list)
    quants: list[Vocab] = field(default_factory=list)  # each member's, with the first one's arrays
    reports: dict[str, Verification] = field(default_factory=dict)  # each member's, by its name
    outcome: Outcome = field(init=False)  # the first one's, with all that was left unchecked in any

    def as_quant(self, vocab: Vocab) -> Vocab:
        """A file with the group's tokenizer, holding the first one's arrays so that their tables are built once."""
        return vocab.replace_fields(_tokenizer_fields(self.vocab))

    def takes(self, other: "FileGroup") -> bool:
        """Whether another file shares this group's verdict, its rows aside."""
        # Most quants of a model have the same keys. Then only the rules on the file's own layout can tell them apart.
        is_quant = self.origin == other.origin and _unquantized(self.vocab) == _unquantized(other.vocab)
        if is_quant and self._own_faults_of_layout == self._faults_of_layout(self.as_quant(other.vocab)):
            return True
        return self.traits == other.traits

    @cached_property
    def _own_faults_of_layout(self) -> object:
        return self._faults_of_layout(self.vocab)

    def _faults_of_layout(self, vocab: Vocab) -> object:
        return report_on(Subject(self.session, vocab), rules_named("F")).findings

    @cached_property
    def traits(self) -> object:
        """All but the rows that the verdict rests on. The fingerprint stands for keys outside the tokenizer's."""
        vocab = self.vocab
        fields = _tokenizer_fields(vocab)
        model = self.origin, vocab.get("architecture"), vocab.embedding_rows, vocab.ollama
        findings = report_on(Subject(self.session, vocab), TOKENIZER_RULES).findings
        return (
            fields,
            model,
            vocab.fields.get("general.languages"),
            (purpose_of(vocab, self.session.load(vocab)), pooling_of(vocab), describes_model(vocab)),
            lacks_pooler(vocab),
            context_length_of(vocab),
            fingerprint(vocab, self.session.load(vocab)),
            findings,
        )


@dataclass
class ReleaseReport:
    groups: list[FileGroup] = field(default_factory=list)  # those that are not safe come first
    unreadable: list[Unreadable] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)  # each projector or the like, and what it is
    names: list[str] = field(default_factory=list)  # of all files that were not skipped, in the order given

    @property
    def ok(self) -> bool:
        return not self.unreadable and all(group.outcome.report.ok for group in self.groups)

    @property
    def safe(self) -> bool | None:
        """None if the files were compared with an engine, which cannot tell."""
        verdicts = {group.outcome.report.safe for group in self.groups}
        if self.unreadable or False in verdicts:
            return False
        return None if None in verdicts else True

    def summary(self, name: Callable[[str], str] = str) -> str:
        """The verdict on all the files, in words. `name` says how to write a file's name."""
        total, every = len(self.names), all_of(len(self.names), "file")
        if len(self.groups) == 1 and not self.unreadable:
            summary = self.groups[0].outcome.report.summary
            return summary if total == 1 else f"{summary} That holds for {every}, which have one tokenizer."
        if self.safe is None:
            failed = sum(len(group.members) for group in self.groups if _departs(group.outcome))
            verb, files = ("departs from", f"{failed} of {total} files") if failed else ("agrees with", every)
            advice = "To learn whether they are safe to ship, give their source."
            report = self.groups[0].outcome.report
            engine = report.reference if report.against.startswith("cmd:") else "llama.cpp"
            return f"{engine} {verb} ggufvocab on {files}. {advice}"
        if self.safe:
            differing = (measure for group in self.groups for measure in group.outcome.measures)
            names = dict.fromkeys(measure.title for measure in differing if measure.share() >= WORTH_NAMING)
            exceptions = f", except for {listed(list(names))}" if names else ""
            tokenizers = len({group.session for group in self.groups})  # groups that differ only in rows share one
            though = f", though they hold {tokenizers} different tokenizers" if tokenizers > 1 else ""
            return f"Safe to ship{exceptions}: {every}{though}."
        doubtful = self._named(Verdict.UNDECIDED)
        bad = self._named(Verdict.UNSAFE) + [file.name for file in self.unreadable]
        doubt = f"{'is' if len(doubtful) == 1 else 'are'} in doubt ({first_few(doubtful, name)})"
        if not bad:
            return f"{Verdict.UNDECIDED.value} to ship: {len(doubtful)} of {total} files {doubt}."
        if len(bad) == total:
            return f"Not safe to ship: {'neither' if total == 2 else 'none'} of the {total} files is safe."
        verb = "fails" if len(bad) == 1 else "fail"
        others = f", and {len(doubtful)} more {doubt}" if doubtful else ""
        return f"Not safe to ship: {len(bad)} of {total} files {verb} ({first_few(bad, name)}){others}."

    def outlier_note(self, group: FileGroup) -> str | None:
        """A sentence on how a group departs from the tokenizer that most files have, if there is such a tokenizer."""
        most, *others = sorted(self.groups, key=lambda other: -len(other.members))
        if group is most or not others or len(others[0].members) == len(most.members):
            return None
        unequal = unequal_keys(group.vocab, most.vocab)
        keys = [key.removeprefix(PREFIX) for key in unequal if key.startswith("tokenizer.")]
        if not keys or group.origin.references is not most.origin.references:
            return None
        subject = (
            "It is the odd one out, and differs" if len(group.members) == 1 else "They are the odd ones out, and differ"
        )
        return f"{subject} from {len(most.members)} other files in {first_few(keys, printable)}."

    def _named(self, verdict: Verdict) -> list[str]:
        return [member.name for group in self.groups if group.outcome.verdict is verdict for member in group.members]


def verify_release(
    models: Sequence[str],
    against: str | None,
    corpus: Iterable[bytes],
    options: Options,
    progress: Callable[[int, int], None] | None = None,
) -> ReleaseReport:
    """Verifies files, and the files in folders and Hub repositories. A lone file that cannot be read raises its error.

    `progress` follows each scan of all the rows.
    """
    runtime = llama_cpp_named(options.runtime)
    release = _grouped(models, against, lambda: Session(runtime, options.rows, progress))
    if len(release.names) == 1 and release.unreadable:
        raise release.unreadable[0].error
    with ExitStack() as stack:
        replay = _replayed(corpus, stack) if len(release.groups) > 1 else lambda: corpus
        for group in release.groups:
            with_corpus = replace(options, corpus=replay())
            group.outcome = verify_with(group.session, group.vocab, group.origin, with_corpus)
    release.groups = [part for group in release.groups for part in _split_by_rows(group)]
    release.groups.sort(key=lambda group: (group.outcome.report.safe is not False, -len(group.members)))
    return release


def _split_by_rows(group: FileGroup) -> list[FileGroup]:
    """Judges each member's own rows, and keeps together those that have the same faults and need the same build."""
    first, parts = group.outcome, dict[object, FileGroup]()
    for member, quant in zip(group.members, group.quants, strict=True):
        outcome = first.for_quant(quant) if first.for_quant and member is not group.members[0] else first
        faults = tuple((found.label, found.severity, tuple(found.ids)) for found in outcome.diagnostics)
        alike = faults, outcome.report.oldest_build
        if alike not in parts:
            parts[alike] = FileGroup(quant, group.origin, group.session)
            parts[alike].outcome = outcome
        part = parts[alike]
        part.members.append(member)
        part.quants.append(quant)
        part.reports[member.name] = outcome.report
        unchecked = tuple(dict.fromkeys(part.outcome.report.unchecked + outcome.report.unchecked))
        part.outcome = replace(part.outcome, report=replace(part.outcome.report, unchecked=unchecked))
    return list(parts.values())


def _tokenizer_fields(vocab: Vocab) -> dict[str, Field]:
    return {key: found for key, found in vocab.fields.items() if key.startswith("tokenizer.")}


def _unquantized(vocab: Vocab) -> object:
    """All that is known of a file, less what quantizing or splitting it changes."""
    fields = {key: found for key, found in vocab.fields.items() if not key.startswith(_QUANTIZATION_KEYS)}
    shapes = {name: tensor.shape for name, tensor in vocab.tensors.items()}
    return fields, shapes, vocab.ollama, is_in_ollama(vocab.source), vocab.facts, vocab.token_options


def _grouped(models: Sequence[str], against: str | None, new_session: Callable[[], Session]) -> ReleaseReport:
    """Reads each file, finds its source, and puts it in the group whose verdict it shares."""
    release, seen, finder = ReleaseReport(), set[str](), SourceFinder(against)
    # A program finds its own model, so it can be held to a source's folder.
    is_source = names_source if against and against.startswith("cmd:") else None
    for model in models:
        for location, found in read_models(model, read_model, is_source=is_source):
            # Windows takes either separator and either case.
            if (spelling := os.path.normcase(location) if os.path.exists(location) else location) in seen:  # noqa: PTH110
                continue
            seen.add(spelling)
            name = found.source if isinstance(found, Vocab) else display_name(location)
            if isinstance(found, Companion):
                release.skipped.append((name, found.what))
                continue
            if name in release.names:  # a URL is named without its query
                name += f" (file {len(release.names) + 1})"
            release.names.append(name)
            if not isinstance(found, Vocab):
                release.unreadable.append(Unreadable(name, found))
                continue
            session = new_session()
            own = FileGroup(found, finder.origin_of(session, found, location, model), session)
            group = next((other for other in release.groups if other.takes(own)), own)
            group.members.append(Member(location, name))
            group.quants.append(group.as_quant(found))
            if group is own:
                release.groups.append(own)
    return release


def _departs(outcome: Outcome) -> bool:
    """Whether an engine departs from its dialect. Unlike `ok`, this does not depend on `--fail-on`."""
    return any(found.blame == "unexplained" and not found.allowed for found in outcome.diagnostics)


def _replayed(lines: Iterable[bytes], stack: ExitStack) -> Callable[[], Iterable[bytes]]:
    """A function that gives the lines again on each call. A corpus may come from a pipe, which is read only once."""
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    spool.writelines(line + b"\n" for line in lines)

    def replay() -> Iterator[bytes]:
        spool.seek(0)
        return (line.removesuffix(b"\n") for line in spool)

    return replay
