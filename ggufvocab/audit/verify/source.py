"""`verify` against a model's source: a short list of phases, and then the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ggufvocab.audit import kinds
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.compare.data import compare, foreign_tokens, is_read, source_notes
from ggufvocab.audit.compare.stops import early_stops, stop_differences
from ggufvocab.audit.probes import PLAIN, probes, probes_for
from ggufvocab.audit.proof.prover import differing, prove, undecided
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.purpose import purpose_of
from ggufvocab.audit.references.base import SourceReference
from ggufvocab.audit.session import Session, runnable
from ggufvocab.audit.verify.conversations import against_source, without_conversations
from ggufvocab.audit.verify.encoders import EncoderPhase
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, Query, encoded
from ggufvocab.audit.verify.findings import may_be_newer, own_findings, unchecked_settings, uncompared_settings
from ggufvocab.audit.verify.impact import CORPUS, Measure, counting_groups, declared_languages, group_named, sample
from ggufvocab.audit.verify.phases import Options, Outcome, Phases
from ggufvocab.audit.verify.rows import judge_rows
from ggufvocab.audit.verify.texts import Tally
from ggufvocab.audit.verify.verdict import DEFAULT_TOLERANCE, WORTH_NAMING, Decision, Verdict, decide
from ggufvocab.base.messages import counted, first_few, printable
from ggufvocab.diagnostics import Diagnostic, with_repairs
from ggufvocab.dialects import source_runtime
from ggufvocab.dialects.runtime import UNKNOWN_MODEL, UNKNOWN_PRE
from ggufvocab.formats.reading import unread_cause
from ggufvocab.tokenizer import require_runnable
from ggufvocab.vocab import Vocab


class AgainstSource(Phases):
    """Will llama.cpp give this file's model the input that it was trained on?"""

    def __init__(self, session: Session, file: Vocab, source: SourceReference, options: Options) -> None:
        super().__init__(session, file, source, options)
        self.source, self.original = source, source.vocab
        self.data = compare(session, file, self.original)
        self.experiments = Experiments(session, file, self.data, source, source.mode)
        # Against another model's tokenizer every text differs, and explaining each would take minutes.
        self.foreign = foreign_tokens(self.data, len(file))

    def outcome(self, location: str) -> Outcome:
        """Runs the phases. `location` is where the source lies, with its weights if it has any."""
        if not self.run.refusals:
            require_runnable(self.original.source, self.experiments.prediction)
        proof = attempt_proof(self.experiments)
        if self.foreign:
            found = self.graded(self.texts(PLAIN, ()))
        else:
            found = self.conversations(self.ordinary_text(self.probes(proof))) + self.encoder()
        found += [*self.notes(), *self.stops()]
        proof = in_light_of(proof, found, self.experiments)
        uncompared = uncompared_settings(self.file, self.session.load(self.file), self.original, self.source.unread)
        found += self.findings(found, uncompared)
        self.unchecked += unchecked_settings(uncompared)

        def with_rows(file: Vocab) -> Outcome:
            """The last phase, and the only one in which the quants of a model differ."""
            of_rows, unchecked = judge_rows(self.session, file, self.original, location, found)
            verdict, summary, decided = self.decide([*found, *of_rows])
            if verdict is not Verdict.SAFE:
                summary = " ".join([summary, *(note.cause for note in of_rows if note.kind is kinds.FINE_TUNE)])
            outcome = self.reported(decided, verdict, summary, proof, uncompared, file)
            report = replace(outcome.report, unchecked=(*self.unchecked, *unchecked))
            return replace(outcome, file=file, report=report, for_quant=with_rows)

        return with_rows(self.file)

    def probes(self, proof: Proof) -> list[str]:
        """The source's probes, those for the tokens whose data differs, and any text that the proof has found."""
        texts = probes(self.session, self.original)
        for difference in self.data:
            texts += (text for vocab in (self.original, self.file) for text in probes_for(vocab, difference.ids))
        if proof.text:
            texts.append(proof.text)
        return list(dict.fromkeys(texts))

    def ordinary_text(self, probes: Sequence[str]) -> list[Diagnostic]:
        """Compares the probes, the sample and the corpus, and measures how much of the last two gets other ids."""
        if self.session.load(self.file).refusals:  # then no text gets any ids, and there is nothing to measure
            return self.graded(self.texts(probes, self.options.corpus))
        found = self.graded(self.texts(probes, self.options.corpus, sample()))
        declared = declared_languages(self.file, self.source.languages)
        counting = counting_groups(self.purpose, [*self.options.languages, *declared])
        if unsampled := [name for name in declared if not group_named(name) and name.lower() != "multilingual"]:
            self.unchecked.append(
                f"The model names languages of which there is no sample: {first_few(unsampled, printable, most=8)}. "
                "Give text in them with --corpus."
            )
        for group, tally in self.on_sample.items():
            self.measures.append(self.measure(tally, Measure.of_sample(group, counts=group in counting)))
        if self.on_corpus.cases:
            self.measures.append(self.measure(self.on_corpus, Measure(CORPUS, "your corpus's lines", counts=True)))
        return found

    def measure(self, tally: Tally, measure: Measure) -> Measure:
        measure.cases, measure.aborts = tally.cases, tally.aborts[self.session.runtime]
        for swaps, count in tally.harmed.items():
            measure.harmed[frozenset(self.causes.labels[swap] for swap in swaps)] += count
        return measure

    def graded(self, found: Sequence[Diagnostic]) -> list[Diagnostic]:
        """The diagnostics, with each fault in the data made an error if llama.cpp reads it, and otherwise a note."""
        faults = [fault for fault in self.data if fault.needs_repair]

        def graded(fault: Diagnostic) -> Diagnostic:
            if fault.blame != "file" or fault.severity or fault.kind is kinds.CHAT_TEMPLATE:
                return fault
            changes_ids = fault.stage == "encode" and fault.example and fault.example.dialect == target
            if changes_ids:
                return replace(fault, severity="error", effect="some texts get other ids than in training")
            if not fault.benign and is_read(self.session, self.file, fault, faults):
                effect = fault.effect or "llama.cpp acts on data that is not the source's"
                return replace(fault, severity="error", effect=effect)
            return replace(fault, severity="info", advice="This changes no id, prompt or stop in llama.cpp.")

        target = self.session.runtime.dialect
        return [graded(fault) for fault in found]

    def conversations(self, known: Sequence[Diagnostic]) -> list[Diagnostic]:
        """The `known` differences, and those that conversations show."""
        options = self.options
        if self.file.ollama.prompt_maker:
            was_asked = bool(options.conversations or options.server)
            found, unchecked = without_conversations(self.session, self.file, self.original, known, was_asked=was_asked)
            self.unchecked += unchecked
            return found
        found, measures, unchecked = against_source(
            known, self.experiments, self.labels_of, options.conversations, options.server
        )
        self.measures += measures
        self.unchecked += unchecked
        return [
            _in_doubt(fault) if fault.kind is kinds.CHAT_TEMPLATE and not fault.severity else fault for fault in found
        ]

    def encoder(self) -> list[Diagnostic]:
        """What is particular to an embedder or a reranker."""
        phase = EncoderPhase(self.experiments, self.labels_of)
        found = phase.diagnostics()
        self.measures += phase.measures
        self.unchecked += phase.unchecked
        return found

    def labels_of(self, text: str) -> frozenset[str]:
        """The labels of the known differences that give a text other ids, or none if an unknown one has a part."""
        experiments, labels = self.experiments, self.causes.labels
        swaps, _ = next(experiments.explain(experiments.target, [Query(0, text, experiments.predicted([text])[0])]))
        return frozenset(labels[swap] for swap in swaps) if swaps <= labels.keys() else frozenset()

    def notes(self) -> Iterator[Diagnostic]:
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
            cause = unread_cause(self.source.unread)
            yield Diagnostic(cause, severity="warning", kind=kinds.SOURCE_UNREAD, blame="reference")

    def stops(self) -> Iterator[Diagnostic]:
        """The file's other faults are repaired first, so that a wrong EOS is not reported twice."""
        repaired = with_repairs(self.file, (found for found in self.data if found.needs_repair))
        yield from stop_differences(self.session, repaired, self.original.facts.stop_ids)
        if not self.foreign:
            yield from early_stops(self.session, repaired, self.original)

    def findings(self, found: Sequence[Diagnostic], uncompared: Sequence[str]) -> list[Diagnostic]:
        faulty = {fault.kind for fault in found if fault.blame == "file" and fault.label not in self.options.allow}
        faults = [] if self.foreign else [fault for fault in self.data if fault.storable and fault.kind in faulty]
        return own_findings(self.session, self.file, self.original, faults, uncompared)

    def decide(self, found: Sequence[Diagnostic]) -> Decision:
        obstacle, runtime = "", self.session.runtime
        if self.foreign:
            obstacle = (
                f", if this is the model's own tokenizer: {self.foreign:,} of {counted(len(self.file), 'token')} "
                "differ. It looks like another model's, so only plain English was compared."
            )
        elif newer := may_be_newer(self.session, self.file):
            # What the name does is not known, so neither is whether it departs from the source.
            named = (UNKNOWN_PRE, UNKNOWN_MODEL, kinds.SETTINGS["pre"], kinds.SETTINGS["model"])
            others = (fault for fault in found if fault.kind is not newer.kind)
            found = [replace(fault, severity="warning") if fault.kind in named else fault for fault in others]
            verdict, summary, found = decide([*found, newer], (), self.options.allow, self.options.tolerance)
            if verdict is not Verdict.UNSAFE:  # even if it is allowed, no text has been compared
                verdict, summary = Verdict.UNDECIDED, f"{Verdict.UNDECIDED.value} to ship. {newer.cause}"
            return Decision(verdict, summary, found)
        elif refusals := self.session.load(self.file).refusals:
            obstacle = f": {runtime.library} refuses the file, since {refusals[0].cause}."
        elif aborts := self.on_probes.aborts[runtime]:
            cause = f"{runtime.library} aborts on {counted(aborts, 'unusual test text')}."
            if not any(measure.aborts for measure in self.measures):
                found = [*found, Diagnostic(cause, severity="warning", kind=kinds.ABORTS, blame="runtime")]
        return decide(found, self.measures, self.options.allow, self.options.tolerance, obstacle)


def _in_doubt(template: Diagnostic) -> Diagnostic:
    """Another template than the source's, on which no conversation differs."""
    advice = "The sample conversations get the same prompts from both, but others may not."
    return replace(template, severity="warning", advice=advice)


def ordinary_effect(file: Vocab, original: Vocab) -> str | None:
    """What `verify` would say, if llama.cpp will run `file` unlike its source on ordinary input or stop too early.

    This is its quick part, for `convert`: our own model stands in for the source, and no cause is looked for.
    """
    from ggufvocab.audit.references.libraries import OwnReference

    session = Session()
    loaded = session.load(original, source_runtime(original))
    ours, theirs = runnable(session.load(file)), runnable(loaded)
    if ours is None or theirs is None:
        return None
    source = OwnReference(theirs, original)
    measures, found = [], list(early_stops(session, file, original))
    counting = counting_groups(purpose_of(file, session.load(file), original))
    for group, texts in sample().items():
        replies = [encoded(ours, text, source.mode) for text in texts]
        wrong = sum(ids != source.encode(text) for text, ids in zip(texts, replies, strict=True))
        measure = Measure.of_sample(group, counts=group in counting)
        measure.cases, measure.aborts = len(texts), replies.count(None)
        measure.harmed[frozenset()] = wrong  # of no known cause
        measures.append(measure)
    if original.chat_templates:
        phases = AgainstSource(session, file.replace(ollama=None), source, Options())
        found += phases.conversations(())
        measures += phases.measures
    verdict, summary, _ = decide(found, measures, Allow(), DEFAULT_TOLERANCE)
    return (
        summary if verdict is Verdict.UNSAFE or any(measure.share() >= WORTH_NAMING for measure in measures) else None
    )


def attempt_proof(experiments: Experiments) -> Proof:
    """Tries to prove that the file, as it is, gives the ids of our model of the source on every text."""
    ours, theirs, mode = experiments.loaded(experiments.target, NOTHING), experiments.prediction, experiments.mode
    if refusals := ours.refusals or theirs.refusals:
        return undecided("loading of the file", refusals[0].cause)

    def separates(text: str) -> bool:
        ids = experiments.replies(experiments.target, NOTHING, [text])
        return ids != experiments.predicted([text]) and ids != [experiments.reference.encode(text)]

    return prove(
        ours.recipe, theirs.recipe, add_special=mode.add_special, parse_special=mode.parse_special, separates=separates
    )


def in_light_of(proof: Proof, differences: Sequence[Diagnostic], experiments: Experiments) -> Proof:
    """The proof after the real source has been run: a text on which it gave other ids overrules or settles it.

    A fault of the file is never passed off as an exception to a proof.
    """
    if proof.status == "differs":
        return proof
    texts = []
    for difference in differences:
        if difference.stage != "encode" or (example := difference.example) is None:
            continue
        bears = proof.status == "open" or difference.blame == "file" or proof.covers(example.text)
        if bears and experiments.replies(experiments.target, NOTHING, [example.text]) != [example.expected.output]:
            texts.append(example.text)
    if texts:
        return differing(min(texts, key=len))
    unexplained = any(found.blame == "unexplained" and found.stage == "encode" for found in differences)
    if proof.status == "proved" and unexplained:
        return undecided("reference", "it does not act as ggufvocab's model of it does")
    return proof
