"""`verify` against an engine: a program that reads the GGUF itself, and should act as its dialect does."""

from collections.abc import Iterable
from typing import get_args

from ggufvocab.audit.probes import long_probe, probes
from ggufvocab.audit.proof.prover import undecided
from ggufvocab.audit.references.base import EngineReference, Mode
from ggufvocab.audit.session import Session, runnable
from ggufvocab.audit.verify.conversations import against_server
from ggufvocab.audit.verify.experiments import Experiments, encoded
from ggufvocab.audit.verify.phases import Options, Outcome, Phases
from ggufvocab.audit.verify.verdict import (
    agreement,
)
from ggufvocab.diagnostics import Blame, Diagnostic
from ggufvocab.dialects import RUNTIMES, runtime_named
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.tokenizer import require_runnable
from ggufvocab.vocab import Vocab


class AgainstEngine(Phases):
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
