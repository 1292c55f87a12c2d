"""Names an engine's mistakes, by planting the usual ones in its dialect until that gives the engine's ids.

A mistake is taken only if it fits all the evidence: with it, the dialect must give the engine's ids on more texts, and
still on every text where it did before. So one that fits a single text by chance is not named.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import combinations

from ggufvocab.audit import kinds
from ggufvocab.audit.references.base import EngineReference, Mode
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.causes import Causes
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, Query, Swap, Swaps
from ggufvocab.audit.verify.mistakes import Answers, Encoder, Mistake, Mistakes
from ggufvocab.audit.verify.texts import ProbeRun, Witness
from ggufvocab.diagnostics import Diagnostic, joined
from ggufvocab.recipe.simplify import simplified
from ggufvocab.vocab import Vocab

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
