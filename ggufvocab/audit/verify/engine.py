"""`verify` against an engine: a program that reads the GGUF itself, and should act as its dialect does.

Its mistakes are named by planting the usual ones in its dialect until that gives the engine's ids. A mistake is taken
only if it fits all the evidence: with it, the dialect must give the engine's ids on more texts, and still on every text
where it did before. So one that fits a single text by chance is not named.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain, combinations, islice
from typing import get_args

from ggufvocab.audit import kinds
from ggufvocab.audit.probes import long_probe, probes
from ggufvocab.audit.proof.prover import undecided
from ggufvocab.audit.references.base import EngineReference, Ids, Mode
from ggufvocab.audit.session import Session, runnable
from ggufvocab.audit.verify.causes import Causes
from ggufvocab.audit.verify.conversations import against_server
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, Query, Swap, Swaps, encoded
from ggufvocab.audit.verify.mistakes import Answers, Encoder, Mistake, Mistakes
from ggufvocab.audit.verify.phases import Options, Outcome, Phases, corpus_lines
from ggufvocab.audit.verify.texts import ProbeRun, Witness
from ggufvocab.audit.verify.verification import Result
from ggufvocab.base.messages import counted, quoted
from ggufvocab.diagnostics import Blame, Diagnostic, joined
from ggufvocab.dialects import RUNTIMES, runtime_named, source_runtime
from ggufvocab.dialects.runtime import UNKNOWN_PRE, Runtime
from ggufvocab.errors import InputError
from ggufvocab.formats.reading import as_vocab
from ggufvocab.recipe.simplify import simplified
from ggufvocab.tokenizer import require_runnable
from ggufvocab.vocab import Vocab

# The corpus is streamed, so only its start joins the probes as evidence for a dialect and for mistakes.
_LINES_OF_EVIDENCE = 2000
_NO_PROOF = "it has no data of its own to compare the file with"
_GIVE_ORIGINAL = "hold the engine to the model's source, with --original or by giving that as the model"
Planted = tuple[Mistake, ...]

_MOST_MISTAKES = 8
_FIRST_TRIAL = 60  # texts; a mistake that accounts for none of so many is not tried on the rest


class Diagnosis(Experiments):
    """Experiments on an engine that is held to one dialect. `answers` is the evidence for its mistakes."""

    def __init__(self, session: Session, file: Vocab, engine: EngineReference, mode: Mode, answers: Answers) -> None:
        super().__init__(session, file, (), engine, mode, target=mode.runtime)
        self._answers = answers
        self._encoder = lru_cache(1 << 4)(self._build_encoder)

    @cached_property
    def mistakes(self) -> dict[Swap, Mistake]:
        """The engine's mistakes, by the swap under which the texts that need each are counted."""
        found = () if self._is_older_release else self._search()
        return {Swap("unexplained", f"mistake {at}"): mistake for at, mistake in enumerate(found)}

    def explain_reference(self, cases: list[Query]) -> Iterator[tuple[Swaps, list[Query]]]:
        """Groups the cases by what accounts for them: the older release that the engine is, or else its mistakes."""
        if cases and self._is_older_release:
            yield from super().explain_reference(cases)
            return
        groups: dict[Swaps, list[Query]] = defaultdict(list)
        for case in cases:
            groups[self._needed(case)].append(case)
        yield from groups.items()

    @cached_property
    def _is_older_release(self) -> bool:
        """Whether an older release gives all of the engine's ids. Sharing one fault with it excuses nothing."""
        if self._fits((), self._answers):
            return False
        for recipe in self._other_releases.values():
            encode = self._usual.encoder(replace(self._usual.right, recipe=simplified(recipe)))
            if all(encode(text) == ids for text, ids in self._answers.items()):
                return True
        return False

    def _needed(self, case: Query) -> Swaps:
        """Those of the engine's mistakes that it takes to give its ids for one text. `NOTHING` if they do not."""

        def fits(swaps: Iterable[Swap]) -> bool:
            return self._encoder(tuple(self.mistakes[swap] for swap in swaps))(str(case.question)) == case.wanted

        if case.wanted is None or not self.mistakes or not fits(self.mistakes):
            return NOTHING
        needed = list(self.mistakes)
        for swap in self.mistakes:
            if fits(fewer := [other for other in needed if other != swap]):
                needed = fewer
        return frozenset(needed)

    @cached_property
    def _usual(self) -> Mistakes:
        return Mistakes(self.session, self.file, self.prediction, self.mode)

    def _build_encoder(self, planted: Planted) -> Encoder:
        behaviour = self._usual.right
        for mistake in planted:
            behaviour = mistake.plant(behaviour)
        return self._usual.encoder(behaviour)

    def _search(self) -> Planted:
        """Adds the mistake that accounts for the most texts until none is left, and drops those made needless."""
        planted: Planted = ()
        wrong = self._wrong(planted, self._answers)
        while wrong and len(planted) < _MOST_MISTAKES and (better := self._improved(planted, wrong)):
            planted, wrong = better
        for mistake in planted:
            fewer = tuple(other for other in planted if other is not mistake)
            if self._fits(fewer, self._answers.keys() - set(wrong)):
                planted = fewer
        return planted

    def _improved(self, planted: Planted, wrong: list[str]) -> tuple[Planted, list[str]] | None:
        """`planted` with the best further mistake, and the texts that are then still wrong. None if none helps."""
        usual, right = self._usual, self._answers.keys() - set(wrong)
        trial = sorted(wrong, key=len)[:: len(wrong) // _FIRST_TRIAL + 1]
        of_ids = list(usual.of_ids(self._answers))
        # The later rounds cost more. Two mistakes that each touch every text, as padding does, show only together.
        rounds: list[Callable[[], Iterable[Planted]]] = [
            lambda: zip([*of_ids, *usual.of_steps(), *usual.of_text()]),
            lambda: combinations(of_ids, 2),
            lambda: zip(usual.of_algorithm()),
            lambda: zip(usual.of_patterns()),
        ]
        best, fewest = None, len(wrong)
        for candidates in rounds:
            for more in candidates():
                tried = (*planted, *more)
                if len(self._wrong(tried, trial)) == len(trial):
                    continue
                left = self._wrong(tried, wrong)
                if len(left) < fewest and self._fits(tried, right):
                    best, fewest = (tried, left), len(left)
                    if not left:
                        return best
            if fewest <= len(wrong) // 2:
                break
        return best

    def _wrong(self, planted: Planted, texts: Iterable[str]) -> list[str]:
        encode = self._encoder(planted)
        return [text for text in texts if encode(text) != self._answers[text]]

    def _fits(self, planted: Planted, texts: Iterable[str]) -> bool:
        encode = self._encoder(planted)
        return all(encode(text) == self._answers[text] for text in sorted(texts, key=len))


class EngineCauses(Causes):
    """Words the mistakes that a `Diagnosis` has found."""

    def __init__(self, diagnosis: Diagnosis, run: ProbeRun) -> None:
        super().__init__(diagnosis, run)
        self._diagnosis = diagnosis

    def _described(self, swaps: Swaps, witness: Witness) -> Diagnostic:
        if min(swaps).blame != "unexplained":
            return super()._described(swaps, witness)
        if named := [mistake for swap, mistake in self._diagnosis.mistakes.items() if swap in swaps]:
            cause = " ".join(mistake.cause for mistake in named)
            return Diagnostic(cause, kind=joined(mistake.kind for mistake in named), blame="unexplained")
        if self._reference.encode(witness.text) is None:
            cause = f"The engine fails on this text ({self._reference.failure(witness.text).rstrip('.')})."
        else:
            cause = "None of the usual mistakes gives the engine's ids for this text."
        return Diagnostic(cause, kind=kinds.UNEXPLAINED["encode"], blame="unexplained")


def against_engine(session: Session, file: Vocab, engine: EngineReference, options: Options) -> Outcome:
    """Runs the phases that suit the engine, and what it is held to."""
    if options.original is not None:
        original = as_vocab(options.original)
        if not original.facts.dialect:
            raise InputError(f"{original.source} is a GGUF file.\nAs the original, give the model's source.")
        if engine.slow:
            raise InputError(f"{engine.name} cannot be held to a source.\nGive libllama or llama-server instead.")
        return AgainstAnyEngine(session, original, engine, options).outcome()
    if engine.any_dialect or (has_unknown_pre(session, file) and not engine.slow):
        return AgainstAnyEngine(session, file, engine, options).outcome()
    return AgainstLlamaCpp(session, file, engine, options).outcome()


def has_unknown_pre(session: Session, vocab: Vocab) -> bool:
    """Whether a file names a pre-tokenizer that we do not know, or a source has one for which we know no name."""
    if vocab.facts.dialect:
        return vocab.model == "gpt2" and not vocab.pre
    return any(refusal.kind is UNKNOWN_PRE for refusal in session.load(vocab).refusals)


class AgainstLlamaCpp(Phases):
    """Does this build of llama.cpp act as the dialect does?"""

    def __init__(self, session: Session, file: Vocab, engine: EngineReference, options: Options) -> None:
        super().__init__(session, file, engine, options)
        self.engine = engine
        self.experiments = Experiments(session, file, (), engine, engine.mode)

    def outcome(self) -> Outcome:
        from ggufvocab.audit.references.llama_server import ServerReference

        require_runnable(self.file.source, self.experiments.prediction)
        found = _gravest_first(self.texts(probes(self.session, self.file), self.options.corpus))
        if isinstance(self.engine, ServerReference):
            found += against_server(self.experiments, self.engine.server)
        found = list(self.options.allow.marked(found))
        summary = _agreement(found, next(reversed(self.results()), None), self.engine.name)
        return self.reported(found, None, summary, undecided("reference", _NO_PROOF))


class _Asked(EngineReference):
    """An engine that has been asked for some texts already, and is not asked for them again. It does not decode."""

    decodes = False

    def __init__(self, engine: EngineReference, vocab: Vocab, texts: Iterable[str]) -> None:
        self._engine, self.vocab = engine, vocab
        self.name, self.label, self.current = engine.name, engine.label, engine.current
        self._replies = {text: engine.encode(text) for text in dict.fromkeys(texts)}
        self.answers = {text: ids for text, ids in self._replies.items() if ids is not None}

    def encode(self, text: str) -> Ids | None:
        return self._replies[text] if text in self._replies else self._engine.encode(text)

    def failure(self, text: str) -> str:
        return self._engine.failure(text)


class AgainstAnyEngine(Phases):
    """Which dialect does this engine follow, and what mistakes does it make? `model` is a GGUF or its source."""

    experiments: Diagnosis

    def __init__(self, session: Session, model: Vocab, engine: EngineReference, options: Options) -> None:
        named = runtime_named(options.dialect) if options.dialect else None
        lines = corpus_lines(options.corpus)
        first_lines = list(islice(lines, _LINES_OF_EVIDENCE))
        self._probes, self._corpus = [*probes(session, model), long_probe()], chain(first_lines, lines)
        self.engine = _Asked(engine, model, [*self._probes, *first_lines])
        if not engine.any_dialect:
            options = replace(options, add_special=engine.mode.add_special, parse_special=engine.mode.parse_special)
        super().__init__(session, model, self.engine, options)
        if named or model.facts.dialect:
            runtimes: Sequence[Runtime] = [named or source_runtime(model)]
        else:
            runtimes = RUNTIMES
        self._read_as, mode = self._closest(self._readings(runtimes))
        self.experiments = Diagnosis(session, self._read_as, self.engine, mode, self.engine.answers)

    @cached_property
    def causes(self) -> Causes:
        return EngineCauses(self.experiments, self.run)

    def outcome(self) -> Outcome:
        require_runnable(self.file.source, self.experiments.prediction)
        found = _gravest_first(self.texts(self._probes, self._corpus))
        if self._read_as is not self.file:
            self.unchecked.append(
                f"Whether the engine splits words rightly: the pre-tokenizer {quoted(self.file.pre or '')} is unknown, "
                f"so the file was read with {quoted(self._read_as.pre or '')}, which comes closest to the engine. "
                f"To find out, {_GIVE_ORIGINAL}."
            )
            doubt = "The engine may be right, since the file's own pre-tokenizer is unknown."
            nameless = kinds.UNEXPLAINED["encode"]
            found = [replace(fault, advice=doubt) if fault.kind is nameless else fault for fault in found]
        found = list(self.options.allow.marked(found))
        return self.reported(found, None, self._summary(found), undecided("reference", _NO_PROOF))

    @cached_property
    def equal_dialect(self) -> str | None:
        """Another dialect than the one that was asked for, whose ids are the engine's on all of the evidence."""
        answers = self.engine.answers
        for runtime in RUNTIMES:
            if self.options.dialect and runtime is not self.experiments.mode.runtime:
                tokenizer, mode = runnable(self.session.load(self.file, runtime)), self._mode(self.file, runtime)
                if answers and all(encoded(tokenizer, text, mode) == ids for text, ids in answers.items()):
                    return runtime.dialect
        return None

    def _summary(self, found: Sequence[Diagnostic]) -> str:
        runtime, blames = self.experiments.mode.runtime, {fault.blame for fault in found if not fault.allowed}
        verb = "departs from" if "unexplained" in blames else "agrees with"
        program = runtime.library if runtime in RUNTIMES else runtime.title
        where = "the source" if self.file.facts.dialect else "this file"
        if self._read_as is not self.file:
            where += f", read with pre={self._read_as.pre} since its own pre-tokenizer is unknown"
        if blames == {"reference"}:
            where += ", save where its release is known to differ"
        sentences = [f"{self.engine.name} {verb} {program} on {where}."]
        if "unexplained" in blames and self.equal_dialect:
            sentences.append(f"It equals another: give --dialect {self.equal_dialect}.")
        elif self._read_as is not self.file:
            sentences.append(f"To learn whether it splits words rightly, {_GIVE_ORIGINAL}.")
        elif not self.file.facts.dialect:
            sentences.append("To learn whether the file is safe to ship, verify it against its source.")
        return " ".join(sentences)

    def _mode(self, vocab: Vocab, runtime: Runtime) -> Mode:
        """The dialect with the flags that the user gave, or else with its own defaults."""
        loaded, add, parse = self.session.load(vocab, runtime), self.options.add_special, self.options.parse_special
        return Mode(
            runtime, loaded.add_special if add is None else add, loaded.parse_special if parse is None else parse
        )

    def _readings(self, runtimes: Sequence[Runtime]) -> list[tuple[Vocab, Runtime]]:
        """The ways in which these runtimes can run the file. For an unknown pre-tokenizer each known one stands in."""
        file = self.file
        if able := [(file, runtime) for runtime in runtimes if not self.session.load(file, runtime).refusals]:
            return able
        if not has_unknown_pre(self.session, file):
            return [(file, runtimes[0])]
        names: dict[object, str] = {}
        for name, row in runtimes[0].upstream.pretokenizers.items():
            names.setdefault(replace(row, published=(), clean_spaces=True, stop_names=()), name)
        closest, _ = self._closest([(file.replace(pre=name), runtimes[0]) for name in names.values()])
        return [(closest, runtime) for runtime in runtimes]

    def _closest(self, readings: Sequence[tuple[Vocab, Runtime]]) -> tuple[Vocab, Mode]:
        """The reading that gives the engine's ids on the most texts, and of equals the first."""
        best, most = readings[0], (0, 0)
        if len(readings) == 1:
            return best[0], self._mode(*best)
        for reading in readings:
            if (counts := self._agreeing(*reading)) > most:
                best, most = reading, counts
            if most[1] == len(self.engine.answers):
                break
        return best[0], self._mode(*best)

    def _agreeing(self, vocab: Vocab, runtime: Runtime) -> tuple[int, int]:
        """On how many texts a dialect gives the engine's ids apart from special tokens, and on how many exactly.

        The first counts for more, since an engine that pads or leaves out BOS equals no dialect on any text.
        """
        loaded, mode = self.session.load(vocab, runtime), self._mode(vocab, runtime)
        tokenizer, special = runnable(loaded), set(loaded.special_ids.values())
        special.update(token.id for token in loaded.specials if token.control)
        nearly = exactly = 0
        for text, theirs in self.engine.answers.items():
            if (ours := encoded(tokenizer, text, mode)) is not None:
                exactly += ours == theirs
                nearly += ours == theirs or _without(special, ours) == _without(special, theirs)
        return nearly, exactly


def _without(special: set[int], ids: Ids) -> list[int]:
    return [token for token in ids if token not in special]


def _gravest_first(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """Sorted by blame, and among equals by how much text each touches."""

    def rank(found: Diagnostic) -> tuple[int, bool, int, int]:
        counts = (found.example.corpus_cases, found.example.cases) if found.example else (0, 0)
        return get_args(Blame).index(found.blame), found.stage != "encode", -counts[0], -counts[1]

    return sorted(diagnostics, key=rank)


def _agreement(diagnostics: Sequence[Diagnostic], result: Result | None, engine: str) -> str:
    """The summary for an engine, which reads the file itself and so cannot tell whether the file is right."""
    blames = {found.blame for found in diagnostics if not found.allowed}
    verb = "departs from" if "unexplained" in blames else "agrees with"
    save = ", save where its release is known to differ" if blames == {"reference"} else ""
    aborts = f" llama.cpp aborts on {counted(result.aborts, 'case')}." if result and result.aborts else ""
    return (
        f"{engine} {verb} ggufvocab on this file{save}.{aborts} "
        "To learn whether the file is safe to ship, verify it against its source."
    )
