"""What a run of `verify` takes and gives, and the phases that it has whether its reference is a source or an engine."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import get_args

from ggufvocab.audit.allow import Allow
from ggufvocab.audit.builds import oldest_build
from ggufvocab.audit.check.checker import Finding
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.purpose import Purpose, purpose_of
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.causes import Causes
from ggufvocab.audit.verify.experiments import Experiments
from ggufvocab.audit.verify.impact import Measure, impact_of, sample
from ggufvocab.audit.verify.texts import ProbeRun, Tally
from ggufvocab.audit.verify.verdict import DEFAULT_TOLERANCE, FailOn, Verdict, passes
from ggufvocab.audit.verify.verification import Difference, Result, Verification
from ggufvocab.base.messages import quoted
from ggufvocab.chat.samples import Sample
from ggufvocab.container.rows import RowChoice
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import InputError
from ggufvocab.formats.files import read_lines
from ggufvocab.vocab import Vocab

Corpus = str | os.PathLike[str] | Iterable[str | bytes]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the user asked for, as `verify` describes it."""

    corpus: Corpus = ()
    conversations: Sequence[Sample] = ()
    languages: frozenset[str] = frozenset()
    tolerance: float = DEFAULT_TOLERANCE
    rows: RowChoice = "sample"
    fail_on: FailOn | None = None
    strict: bool = False
    runtime: str | None = None
    allow: Allow = field(default_factory=Allow)
    dialect: str | None = None
    original: str | os.PathLike[str] | None = None
    add_special: bool | None = None
    parse_special: bool | None = None
    server: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, int | float) and 0 <= self.tolerance <= 100):
            raise InputError(f"The tolerance is {quoted(str(self.tolerance))}.\nGive a percentage from 0 to 100.")
        if self.fail_on not in (None, *get_args(FailOn)):
            raise InputError(f"fail_on is {quoted(str(self.fail_on))}.\nGive one of: {', '.join(get_args(FailOn))}.")


@dataclass(frozen=True)
class Outcome:
    """All that `verify` found out about one file. `report` is the public view of it."""

    file: Vocab
    original: Vocab  # the reference's data, in the file's ids
    diagnostics: tuple[Diagnostic, ...]
    measures: tuple[Measure, ...]
    verdict: Verdict | None  # None against an engine
    report: Verification
    # The outcome for a file with the same tokenizer and other rows. None against an engine, for which no row is read.
    for_quant: Callable[[Vocab], "Outcome"] | None = None


class Phases:
    """What the two kinds of run share: comparing texts, and making the report."""

    experiments: Experiments

    def __init__(self, session: Session, file: Vocab, reference: Reference, options: Options) -> None:
        self.session, self.file, self.options = session, file, options
        self._reference = reference
        self.on_probes = self.on_corpus = Tally()
        self.on_sample: dict[str, Tally] = {}
        self.measures: list[Measure] = []
        self.unchecked: list[str] = []

    @cached_property
    def purpose(self) -> Purpose:
        return purpose_of(self.file, self.session.load(self.file), self._reference.vocab)

    @cached_property
    def run(self) -> ProbeRun:
        return ProbeRun(self.experiments)

    @cached_property
    def causes(self) -> Causes:
        return Causes(self.experiments, self.run)

    def texts(self, texts: Sequence[str], corpus: Corpus, groups: Iterable[str] = ()) -> list[Diagnostic]:
        """Runs the probes, the corpus and these groups of the sample. Returns the causes of all that differs."""
        refused = [
            replace(refusal, cause=f"llama.cpp refuses the file: {refusal.cause}.", advice="")
            for refusal in self.run.refusals
        ]
        if not self.experiments.prediction.refusals:
            self.on_probes, self.on_corpus = self.run.run(texts), self.run.run(corpus_lines(corpus))
            self.on_sample = {group: self.run.run(sample()[group], ids_only=True) for group in groups}
        return [*refused, *self.causes.diagnostics(self.on_probes, self.on_corpus, list(self.on_sample.values()))]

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
        quant: Vocab | None = None,
    ) -> Outcome:
        """The outcome for the file, or for a `quant` that has its tokenizer and tensors of other types."""
        file = self.file if quant is None else quant
        differences = [Difference.of(found) for found in diagnostics if found.kind.group != "rule"]
        report = Verification(
            ok=passes(verdict, diagnostics, self.options.fail_on, strict=self.options.strict),
            safe=None if verdict is None else verdict is Verdict.SAFE,
            undecided=verdict is Verdict.UNDECIDED,
            summary=summary,
            impact=impact_of(self.measures),
            unchecked=tuple(self.unchecked),
            file=file.source,
            runtime=self.session.runtime.name,
            oldest_build=oldest_build(file, self.session.load(file, LLAMA_CPP)),
            purpose=self.purpose,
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
        return Outcome(self.file, self._reference.vocab, tuple(diagnostics), tuple(self.measures), verdict, report)


def corpus_lines(corpus: Corpus) -> Iterator[str]:
    """The texts of a corpus, which is a UTF-8 file or the texts themselves."""
    try:
        if isinstance(corpus, str | os.PathLike):
            yield from (line.decode() for line in read_lines(corpus))
        else:
            yield from ((text.encode() if isinstance(text, str) else text).decode() for text in corpus)
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        near = quoted(error.object[error.start :], limit=20)
        raise InputError(f"The corpus is not UTF-8 text at {near}.\nDecode it, and pass the texts.") from None
