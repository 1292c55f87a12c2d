"""Finds why two tokenizations differ, by changing data and settings until they agree."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import combinations
from typing import Literal, NamedTuple

from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.settings import unequal_settings, with_settings
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.dialects import recipe_for
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.dialects.variants import older_references
from ggufvocab.errors import GGUFVocabError
from ggufvocab.tokenizer import Tokenizer, tokenizer_for
from ggufvocab.vocab import Vocab

Blame = Literal["file", "unexplained", "format", "runtime", "reference"]
Question = str | Ids  # a text to encode, or ids to decode
Answer = Ids | bytes | None  # None where the tokenizer refuses the file or aborts

_CACHED_TOKENS = 4_000_000  # the tokenizers kept at one time hold this many tokens between them


class Change(NamedTuple):
    """One thing to try.

    `file` copies a piece of the reference's data; `runtime` takes a setting from the reference's dialect; `format`
    takes it from that dialect once it knows what GGUF cannot store; `reference` takes it from an older release.
    """

    blame: Blame
    setting: str = ""
    data: int = -1  # an index into the differences
    release: str = ""
    alteration: int = -1  # an index into the reference's own experiments


Changes = frozenset[Change]
NOTHING: Changes = frozenset()


class Trial(NamedTuple):
    """A question with the answer that a set of changes has to bring about."""

    case: int
    question: Question
    wanted: Answer


class Experiments:
    def __init__(self, file: Vocab, differences: Sequence[DataDifference], reference: Reference) -> None:
        self._file, self._differences, self._reference = file, differences, reference
        room = min(64, max(12, _CACHED_TOKENS // max(len(file), 1)))
        self._tokenizer = lru_cache(room)(self._build)
        self._plain_recipe = lru_cache(room)(self._read)
        self._with_data = lru_cache(4 * room)(self._apply)
        self._older = cache(lambda: older_references(self.recipe(reference.dialect, self.complete)))
        self._useful: dict[str, Changes] = defaultdict(frozenset)

        data = [Change("file", data=at) for at, difference in enumerate(differences) if difference.storable]
        self.repairs = frozenset(data)
        repaired = self._plain_recipe(reference.dialect, self.repairs, False)
        informed = self._plain_recipe(reference.dialect, self.repairs, True)
        unstored = [Change("format", setting) for setting in unequal_settings(repaired, informed)]
        llama = self._plain_recipe("llama.cpp", self.repairs, False)
        runtime = [Change("runtime", setting) for setting in unequal_settings(llama, repaired)]
        self.complete = self.repairs | frozenset(unstored)
        # Changes are dropped in this order, so where two would each do, the later one gets the blame.
        doubtful = [change for change in data if differences[change.data].conventional]
        self._order = [*unstored, *doubtful, *runtime, *(change for change in data if change not in doubtful)]

    def recipe(self, dialect: str, changes: Changes) -> Recipe:
        data = changes & self.repairs
        recipe = self._plain_recipe(dialect, data, False)
        for blame in ("runtime", "format"):
            if settings := [change.setting for change in changes if change.blame == blame]:
                source = self._plain_recipe(self._reference.dialect, data, blame == "format")
                recipe = with_settings(recipe, source, settings)
        for change in changes:
            if change.blame == "reference":
                recipe = with_settings(recipe, self._older()[change.release], [change.setting])
        return recipe

    def answers(self, dialect: str, changes: Changes, questions: Sequence[Question]) -> list[Answer]:
        tokenizer = self._tokenizer(dialect, changes) if questions else None
        return [ask(tokenizer, question, self._reference) for question in questions]

    def truths(self, questions: Sequence[Question]) -> list[Answer]:
        """What the reference should say: its dialect's answers, given all of its data."""
        return self.answers(self._reference.dialect, self.complete, questions)

    def explain(self, dialect: str, trials: list[Trial]) -> Iterator[tuple[Changes, list[Trial]]]:
        """The least changes to `dialect` on the file that give each trial its answer. `NOTHING` where none do."""
        everything = self.complete if dialect == self._reference.dialect else frozenset(self._order)
        for start in dict.fromkeys((self.repairs, self.repairs | self._useful[dialect], everything)):
            cured, trials = self._split(dialect, start, trials) if start else ([], trials)
            for changes, group in self._least(dialect, start, NOTHING, cured):
                self._useful[dialect] |= changes
                yield changes, group
        if trials:
            yield NOTHING, trials

    def explain_reference(self, trials: list[Trial]) -> Iterator[tuple[Changes, list[Trial]]]:
        """The same for answers in which the real reference departs from its dialect."""
        dialect = self._reference.dialect
        for release, older in self._older().items() if trials and not self._reference.current else ():
            settings = unequal_settings(self.recipe(dialect, self.complete), older)
            start = self.complete | {Change("reference", setting, release=release) for setting in settings}
            cured, trials = self._split(dialect, start, trials)
            for changes, group in self._least(dialect, start, self.complete, cured):
                yield changes - self.complete, group
        if trials:
            yield NOTHING, trials

    def _least(
        self, dialect: str, start: Changes, fixed: Changes, trials: list[Trial]
    ) -> Iterator[tuple[Changes, list[Trial]]]:
        order = [change for change in self._order if change in start - fixed]
        order += sorted(start - fixed - set(order))
        for kept, group in self._drop(dialect, start, order, trials).items():
            if kept != start and len(kept - fixed) > 1:  # a change may have been needed only by one now gone
                yield from self._least(dialect, kept, fixed, group)
                continue
            # Two changes can undo each other, so that neither can go alone.
            for pair in combinations(order, 2) if kept == start and 2 < len(order) < 8 else ():
                cured, group = self._split(dialect, kept.difference(pair), group)
                if cured:
                    yield from self._least(dialect, kept.difference(pair), fixed, cured)
            if group:
                yield kept, group

    def _drop(
        self, dialect: str, kept: Changes, candidates: list[Change], trials: list[Trial]
    ) -> dict[Changes, list[Trial]]:
        """Drops the candidates all at once where that works, and otherwise half by half."""
        groups: dict[Changes, list[Trial]] = defaultdict(list)
        fewer = kept.difference(candidates)
        cured, trials = self._split(dialect, fewer, trials) if fewer else ([], trials)
        if cured:
            groups[fewer] += cured
        if trials and len(candidates) <= 1:
            groups[kept] += trials
        elif trials:
            half = len(candidates) // 2
            for between, group in self._drop(dialect, kept, candidates[:half], trials).items():
                for least, subgroup in self._drop(dialect, between, candidates[half:], group).items():
                    groups[least] += subgroup
        return groups

    def _split(self, dialect: str, changes: Changes, trials: list[Trial]) -> tuple[list[Trial], list[Trial]]:
        sides: tuple[list[Trial], list[Trial]] = [], []
        for trial, answer in zip(trials, self.answers(dialect, changes, [one.question for one in trials]), strict=True):
            sides[answer != trial.wanted].append(trial)
        return sides

    def _read(self, dialect: str, data: Changes, unstored: bool) -> Recipe:
        chosen = (
            at
            for at, one in enumerate(self._differences)
            if Change("file", data=at) in data or (unstored and not one.storable)
        )
        vocab = self._with_data(tuple(chosen))
        overrides = self._reference.overrides if dialect == self._reference.dialect else {}
        return dataclasses.replace(recipe_for(vocab, dialect), **overrides)

    def _apply(self, differences: tuple[int, ...]) -> Vocab:
        """The costly differences, those of the tokens, come first, so most sets share them through the cache."""
        return (
            self._differences[differences[-1]].apply(self._with_data(differences[:-1])) if differences else self._file
        )

    def _build(self, dialect: str, changes: Changes) -> Tokenizer | None:
        return runnable(self.recipe(dialect, changes))


def runnable(recipe: Recipe) -> Tokenizer | None:
    try:
        return tokenizer_for(recipe)
    except GGUFVocabError:
        return None


def ask(tokenizer: Tokenizer | None, question: Question, reference: Reference) -> Answer:
    """The tokenizer's answer, with the flags that the reference runs under."""
    if tokenizer is None:
        return None
    try:
        if isinstance(question, str):
            ids = tokenizer.encode(question, add_special=reference.add_special, parse_special=reference.parse_special)
            return tuple(ids.tolist())
        return tokenizer.decode_bytes(question, skip_special=reference.dialect == "sentencepiece")
    except GGUFVocabError:
        return None
