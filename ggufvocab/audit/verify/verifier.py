"""`verify` on one file: a list of phases for a source, and a shorter one for an engine."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import get_args

from ggufvocab.audit import kinds
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.check.checker import Finding
from ggufvocab.audit.compare.data import compare, foreign_tokens, source_notes
from ggufvocab.audit.compare.stops import stop_differences
from ggufvocab.audit.probes import PLAIN, long_probe, probes, probes_for
from ggufvocab.audit.proof.prover import undecided
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.references import Against, References
from ggufvocab.audit.references.base import EngineReference, Mode, Reference, SourceReference
from ggufvocab.audit.session import Session, read_model, runnable
from ggufvocab.audit.verify.causes import Causes
from ggufvocab.audit.verify.conversations import against_server, against_source
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, Swap, encoded
from ggufvocab.audit.verify.findings import own_findings, uncompared_settings
from ggufvocab.audit.verify.proving import attempt_proof, in_light_of
from ggufvocab.audit.verify.texts import ProbeRun, Tally
from ggufvocab.audit.verify.verdict import FailOn, Verdict, agreement, decide, passes
from ggufvocab.audit.verify.verification import Difference, Result, Verification
from ggufvocab.base.messages import quoted
from ggufvocab.diagnostics import Blame, Diagnostic, with_repairs
from ggufvocab.dialects import RUNTIMES, runtime_named
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import InputError
from ggufvocab.formats.files import read_lines
from ggufvocab.formats.reading import unread_cause
from ggufvocab.locations import Source
from ggufvocab.tokenizer import require_runnable
from ggufvocab.vocab import Vocab

Corpus = str | os.PathLike[str] | Iterable[str | bytes]


def verify(
    source: Vocab | Source,
    *,
    against: Against,
    corpus: Corpus = (),
    fail_on: FailOn | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
    dialect: str | None = None,
    add_special: bool | None = None,
    parse_special: bool | None = None,
    server: str | os.PathLike[str] | None = None,
) -> Verification:
    """Compares a GGUF's data and behaviour with a real tokenizer's, and finds the cause of each difference.

    `against` is a SentencePiece model, a tokenizer.json, a Hugging Face folder or Hub name, llama-tokenize, libllama,
    llama-server or its URL, "cmd:PROGRAM", or a function from text to ids. `corpus` is a UTF-8 file, read by lines, or
    the texts themselves. `ok` is false if the file is not known to be safe, or as `fail_on` says; with `strict`, also
    on any difference. `dialect`, `add_special` and `parse_special` say what a function or program is meant to do;
    without `dialect` it is held to the one that it comes closest to. `server` is a llama-server, or its URL, that
    renders the conversations in place of our model of it. `allow` names kinds of difference and rules of `check` that
    are listed, but count neither in `ok` nor in `safe`.
    """
    options = Options(
        corpus=corpus,
        fail_on=fail_on,
        strict=strict,
        allow=Allow(allow),
        dialect=dialect,
        add_special=add_special,
        parse_special=parse_special,
        server=server,
    )
    return verify_file(Session(), read_model(source), References(against), options).report


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked for, as `verify` describes it."""

    corpus: Corpus = ()
    fail_on: FailOn | None = None
    strict: bool = False
    allow: Allow = field(default_factory=Allow)
    dialect: str | None = None
    add_special: bool | None = None
    parse_special: bool | None = None
    server: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.fail_on not in (None, *get_args(FailOn)):
            raise InputError(f"fail_on is {quoted(str(self.fail_on))}.\nGive one of: {', '.join(get_args(FailOn))}.")


@dataclass(frozen=True)
class Outcome:
    """All that `verify` found out about one file. `report` is the public view of it."""

    file: Vocab
    original: Vocab  # the reference's data, in the file's ids
    diagnostics: tuple[Diagnostic, ...]
    verdict: Verdict | None  # None against an engine
    report: Verification


def verify_file(session: Session, file: Vocab, references: References, options: Options) -> Outcome:
    """Opens the reference for `file`, and runs the phases that suit it."""
    with references.opened(file) as reference:
        describes_engine = (options.dialect, options.add_special, options.parse_special) != (None, None, None)
        if describes_engine and not (isinstance(reference, EngineReference) and reference.any_dialect):
            raise InputError(
                "dialect, add_special and parse_special describe a function.\nLeave them out for a library."
            )
        if isinstance(reference, SourceReference):
            return _AgainstSource(session, file, reference, options).outcome()
        if options.server is not None:
            raise InputError("A server can only be given beside the model's source.\nGive it as the reference instead.")
        return _AgainstEngine(session, file, reference, options).outcome()


class _Phases:
    """What the two kinds of run share: comparing texts, and making the report."""

    experiments: Experiments

    def __init__(self, session: Session, file: Vocab, reference: Reference, options: Options) -> None:
        self.session, self.file, self.options = session, file, options
        self._reference = reference
        self.on_probes = self.on_corpus = Tally()

    @cached_property
    def run(self) -> ProbeRun:
        return ProbeRun(self.experiments)

    def texts(self, texts: Sequence[str], corpus: Corpus) -> list[Diagnostic]:
        """Runs the probes and the corpus. Returns why llama.cpp refuses the file, and why any text differs."""
        refused = [
            replace(refusal, cause=f"llama.cpp refuses the file: {refusal.cause}.", advice="")
            for refusal in self.run.refusals
        ]
        if not self.experiments.prediction.refusals:
            self.on_probes, self.on_corpus = self.run.run(texts), self.run.run(_lines(corpus))
        return [*refused, *Causes(self.experiments, self.run).diagnostics(self.on_probes, self.on_corpus)]

    def results(self) -> list[Result]:
        """How each runtime did. The one that the file is judged for is the last."""
        if not self.on_probes.cases:
            return []
        return [self._result(runtime) for runtime in self.run.runtimes]

    def _result(self, runtime: Runtime) -> Result:
        on_probes, on_corpus = self.on_probes, self.on_corpus
        decoding = on_probes.mismatches[runtime, "decode"] + on_corpus.mismatches[runtime, "decode"]
        return Result(
            dialect=runtime.dialect,
            probes=on_probes.mismatches[runtime, "encode"],
            corpus=on_corpus.mismatches[runtime, "encode"],
            decoding=decoding if self._reference.decodes else None,
            aborts=on_probes.aborts[runtime] + on_corpus.aborts[runtime],
        )

    def reported(
        self,
        diagnostics: Sequence[Diagnostic],
        verdict: Verdict | None,
        summary: str,
        proof: Proof,
        uncompared: tuple[str, ...] = (),
    ) -> Outcome:
        differences = [Difference.of(found) for found in diagnostics if found.kind.group != "rule"]
        report = Verification(
            ok=passes(verdict, diagnostics, self.options.fail_on, strict=self.options.strict),
            safe=None if verdict is None else verdict is Verdict.SAFE,
            undecided=verdict is Verdict.UNDECIDED,
            summary=summary,
            file=self.file.source,
            against=self._reference.label,
            reference=self._reference.name,
            tokens=len(self.file),
            data_differences=None if verdict is None else sum(found.blame == "file" for found in differences),
            uncompared=uncompared,
            cases=self.on_probes.cases + self.on_corpus.cases,
            corpus_cases=self.on_corpus.cases,
            results=tuple(self.results()),
            differences=tuple(differences),
            findings=tuple(Finding.of(found) for found in diagnostics if found.kind.group == "rule"),
            allowed=tuple(dict.fromkeys(found.label for found in diagnostics if found.allowed)),
            proof=proof,
        )
        return Outcome(self.file, self._reference.vocab, tuple(diagnostics), verdict, report)


class _AgainstSource(_Phases):
    """Will llama.cpp give this file's model the input that it was trained on?"""

    def __init__(self, session: Session, file: Vocab, source: SourceReference, options: Options) -> None:
        super().__init__(session, file, source, options)
        self.source, self.original = source, source.vocab
        self.data = compare(session, file, self.original)
        self.experiments = Experiments(session, file, self.data, source, source.mode)
        # Against another model's tokenizer every text differs, and explaining each would take minutes.
        self.foreign = foreign_tokens(self.data, len(file))

    def outcome(self) -> Outcome:
        if not self.run.refusals:
            require_runnable(self.original.source, self.experiments.prediction)
        proof = attempt_proof(self.experiments)
        found = self.texts(PLAIN, ()) if self.foreign else self.texts(self.probes(proof), self.options.corpus)
        found = _gravest_first([*found, *self.notes(found), *self.stops()])
        proof = in_light_of(proof, found, self.experiments)
        if not self.foreign:
            found = against_source(found, self.experiments, self.options.server)
        uncompared = uncompared_settings(self.file, self.original, self.source.unread)
        found = list(self.options.allow.marked([*found, *self.findings(found, uncompared)]))
        return self.reported(found, *self.verdict(found), proof, uncompared)

    def probes(self, proof: Proof) -> list[str]:
        """The source's probes, those for the tokens whose data differs, and any text that the proof has found."""
        texts = probes(self.session, self.original)
        for difference in self.data:
            texts += (text for vocab in (self.original, self.file) for text in probes_for(vocab, difference.ids))
        if proof.text:
            texts.append(proof.text)
        return list(dict.fromkeys(texts))

    def notes(self, found: Sequence[Diagnostic]) -> Iterator[Diagnostic]:
        """What is in doubt about the source, and what the comparison could not cover."""
        shown = {self.data[swap.data].cause for swap in self.run.witnesses if swap.blame == "file"}
        yield from (note for note in source_notes(self.original) if note.cause not in shown)
        if self.original.facts.split_special_tokens:
            cause = (
                "GGUF cannot store that the source takes the spelling of a special token as plain text "
                "(split_special_tokens). llama.cpp does so only where its caller turns parse_special off."
            )
            compared = "" if self.source.mode.parse_special else " That is how texts were compared."
            yield Diagnostic(cause + compared, kind=kinds.SPLIT_SPECIAL_TOKENS, blame="format")
        if self.source.unread:
            yield Diagnostic(unread_cause(self.source.unread), kind=kinds.SOURCE_UNREAD, blame="reference")

    def stops(self) -> Iterable[Diagnostic]:
        """The file's other faults are repaired first, so that a wrong EOS is not reported twice."""
        if not self.original.facts.stop_ids:
            return ()
        repaired = with_repairs(self.file, (found for found in self.data if found.storable and not found.benign))
        return stop_differences(self.session, repaired, self.original.facts.stop_ids)

    def findings(self, found: Sequence[Diagnostic], uncompared: Sequence[str]) -> list[Diagnostic]:
        faulty = {fault.kind for fault in found if fault.blame == "file" and fault.label not in self.options.allow}
        faults = [] if self.foreign else [fault for fault in self.data if fault.storable and fault.kind in faulty]
        return own_findings(self.session, self.file, self.original, faults, uncompared)

    def verdict(self, found: Sequence[Diagnostic]) -> tuple[Verdict, str]:
        experiments, allow = self.experiments, self.options.allow
        accepted = {part for word in allow.words for part in word.split("+")}
        excused: set[Swap] = {swap for swap in experiments.repairs if self.data[swap.data].label in allow}
        for swap, steps in experiments.steps.items():
            if swap.blame in ("runtime", "format") and all(step.kind.name in accepted for step in steps):
                excused.add(swap)
        plain = experiments.replies(experiments.target, frozenset(excused), PLAIN)
        lasting = [refusal.cause for refusal in self.run.refusals]
        refusals = [refusal.cause for refusal in experiments.loaded(experiments.target, NOTHING).refusals]
        return decide(
            found,
            next(reversed(self.results()), None),
            foreign=(self.foreign, len(self.file)) if self.foreign else None,
            lines=self.on_corpus.cases,
            plain_text_agrees=plain == [*map(self.source.encode, PLAIN)],
            refusals=[cause for cause in refusals if cause not in lasting],
        )


class _AgainstEngine(_Phases):
    """Does this engine, which reads the file itself, act as its dialect does?"""

    def __init__(self, session: Session, file: Vocab, engine: EngineReference, options: Options) -> None:
        super().__init__(session, file, engine, options)
        self.engine, self.probes, mode = engine, probes(session, file), engine.mode
        if engine.any_dialect:
            mode = self.mode(runtime_named(options.dialect)) if options.dialect else self.closest_mode()
            self.probes.append(long_probe())
        self.experiments = Experiments(session, file, (), engine, mode)

    def outcome(self) -> Outcome:
        from ggufvocab.audit.references.llama_server import ServerReference

        require_runnable(self.file.source, self.experiments.prediction)
        found = _gravest_first(self.texts(self.probes, self.options.corpus))
        if isinstance(self.engine, ServerReference):
            found += against_server(self.experiments, self.engine.server)
        found = list(self.options.allow.marked(found))
        result, dialect = next(reversed(self.results()), None), self.experiments.mode.runtime.dialect
        proof = undecided("reference", "it has no data of its own to compare the file with")
        return self.reported(found, None, agreement(found, result, self.engine.name, dialect), proof)

    def mode(self, runtime: Runtime) -> Mode:
        """The dialect with the flags that the user gave, or else with its own defaults."""
        loaded, add, parse = self.session.load(self.file, runtime), self.options.add_special, self.options.parse_special
        return Mode(
            runtime, loaded.add_special if add is None else add, loaded.parse_special if parse is None else parse
        )

    def closest_mode(self) -> Mode:
        """The dialect that gives the engine's ids on most of a sample of the probes."""
        sample = self.probes[:: len(self.probes) // 400 + 1]
        answers = {text: ids for text in sample if (ids := self.engine.encode(text)) is not None}

        def agreeing(mode: Mode) -> int:
            tokenizer = runnable(self.session.load(self.file, mode.runtime))
            return sum(encoded(tokenizer, text, mode) == ids for text, ids in answers.items())

        return max(map(self.mode, RUNTIMES), key=agreeing)


def _gravest_first(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sorted by blame, and among equals by how much text each touches."""

    def rank(found: Diagnostic) -> tuple[int, bool, int, int]:
        counts = (found.example.corpus_cases, found.example.cases) if found.example else (0, 0)
        return get_args(Blame).index(found.blame), found.stage != "encode", -counts[0], -counts[1]

    return sorted(diagnostics, key=rank)


def _lines(corpus: Corpus) -> Iterator[str]:
    try:
        if isinstance(corpus, str | os.PathLike):
            yield from (line.decode() for line in read_lines(corpus))
        else:
            yield from ((text.encode() if isinstance(text, str) else text).decode() for text in corpus)
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        near = quoted(error.object[error.start :], limit=20)
        raise InputError(f"The corpus is not UTF-8 text at {near}.\nDecode it, and pass the texts.") from None
