"""Finds why two tokenizations differ, by changing data and settings until they agree."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import combinations
from typing import Literal, NamedTuple

from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.models import runnable
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.dialects import load
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.dialects.variants import older_references
from ggufvocab.engine.decoders.decoding import Decoder
from ggufvocab.engine.decoders.rules import decode_rules
from ggufvocab.errors import GGUFVocabError
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.compare import StepDifference, differences, swapped
from ggufvocab.recipe.simplify import simplified
from ggufvocab.strings import as_bytes
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab

Blame = Literal["file", "unexplained", "format", "runtime", "reference"]
Question = str | Ids  # a text to encode, or ids to decode
Answer = Ids | bytes | None  # None where the tokenizer refuses the file or aborts

_LACKING = ("lost-tokens", "beyond-vocab-size")
_CACHED_TOKENS = 8_000_000  # the tokenizers kept at one time hold this many tokens between them


class Skipping(tuple[int, ...]):
    """Ids to decode with special tokens skipped."""


class Swap(NamedTuple):
    """One thing to try.

    `file` copies a piece of the reference's data; `runtime` takes a setting from the reference's dialect; `format`
    takes it from that dialect once it knows what GGUF cannot store; `reference` takes it from an older release.
    """

    blame: Blame
    setting: str = ""  # the name of a difference between two recipes
    data: int = -1  # an index into the differences
    release: str = ""


Swaps = frozenset[Swap]
NOTHING: Swaps = frozenset()


class Goal(NamedTuple):
    """A question with the answer that a set of changes has to bring about."""

    case: int
    question: Question
    wanted: Answer


class Experiments:
    def __init__(self, file: Vocab, data: Sequence[DataDifference], reference: Reference) -> None:
        self._file, self._differences, self._reference = file, data, reference
        room = min(64, max(12, _CACHED_TOKENS // max(len(file), 1)))
        self._tokenizer = lru_cache(room)(self._build)
        self._decoder = lru_cache(2 * room)(self._build_decoder)
        self._plain = lru_cache(room)(self._read)
        self._with_data = lru_cache(4 * room)(self._apply)
        self._variants = cache(self._other_recipes)
        self._useful: dict[str, Swaps] = defaultdict(frozenset)
        self.steps: dict[Swap, list[StepDifference]] = defaultdict(list)  # what each swap of a setting exchanges

        copies = [Swap("file", data=at) for at, difference in enumerate(data) if difference.storable]
        self.repairs = frozenset(copies)
        # Nothing else can give a token that the file lacks, so where one of these is enough, no search is needed.
        self._restoring = [frozenset({swap}) for swap in copies if data[swap.data].kind in _LACKING]
        as_stored, by_keys, informed = (
            self._plain(reference.dialect, self.repairs, knowing).recipe for knowing in ("file", "keys", "source")
        )
        unstored = self._swaps("format", by_keys, informed)
        needed = self._swaps("format", as_stored, informed)  # fewer, where the file has a tokenizer.json
        runtime = self._swaps("runtime", self._plain("llama.cpp", self.repairs, "file").recipe, by_keys)
        self.complete = self.repairs | frozenset(needed)
        # Swaps are dropped in this order, so where two would each do, the later one gets the blame.
        conventional = [swap for swap in copies if data[swap.data].conventional]
        self._order = list(dict.fromkeys([*unstored, *needed, *conventional, *runtime, *copies]))

    def loaded(self, dialect: str, changes: Swaps) -> Loaded:
        data = changes & self.repairs
        loaded = self._plain(dialect, data, "file")
        recipe = loaded.recipe
        for blame, knowing in ("runtime", "keys"), ("format", "source"):
            if names := {swap.setting for swap in changes if swap.blame == blame}:
                recipe = swapped(recipe, self._plain(self._reference.dialect, data, knowing).recipe, names)
        for swap in changes:
            if swap.blame == "reference":
                recipe = swapped(recipe, self._variants()[swap.release], [swap.setting])
        return dataclasses.replace(loaded, recipe=recipe)

    def answers(self, dialect: str, changes: Swaps, questions: Sequence[Question]) -> list[Answer]:
        """The questions are all of one kind."""
        if not questions or isinstance(questions[0], str):
            tokenizer = self.tokenizer(dialect, changes) if questions else None
            return [ask(tokenizer, str(text), self._reference) for text in questions]
        skips = isinstance(questions[0], Skipping) or self._reference.dialect == "sentencepiece"
        decoder = self._decoder(dialect, self._apart_from(changes, {"read", "split", "model", "post"}), skips)
        return [_decoded(decoder, ids, as_text=self._reference.dialect != "llama.cpp") for ids in questions]

    def tokenizer(self, dialect: str, changes: Swaps) -> Tokenizer | None:
        """For encoding."""
        return self._tokenizer(dialect, self._apart_from(changes, {"decode"}))

    def truths(self, questions: Sequence[Question]) -> list[Answer]:
        """What the reference should say: its dialect's answers, given all of its data."""
        return self.answers(self._reference.dialect, self.complete, questions)

    def explain(self, dialect: str, goals: list[Goal]) -> Iterator[tuple[Swaps, list[Goal]]]:
        """The least changes to `dialect` on the file that give each goal its answer. `NOTHING` where none do."""
        everything = self.complete if dialect == self._reference.dialect else frozenset(self._order)
        for start in dict.fromkeys((*self._restoring, self.repairs, self.repairs | self._useful[dialect], everything)):
            cured, goals = self._split(dialect, start, goals) if start else ([], goals)
            for changes, group in self._least(dialect, start, NOTHING, cured):
                self._useful[dialect] |= changes
                yield changes, group
        if goals:
            yield NOTHING, goals

    def explain_reference(self, goals: list[Goal]) -> Iterator[tuple[Swaps, list[Goal]]]:
        """The same for answers in which the real reference departs from its dialect."""
        dialect = self._reference.dialect
        for release, other in self._variants().items() if goals else ():
            start = self.complete | {
                *self._swaps("reference", self.loaded(dialect, self.complete).recipe, other, release)
            }
            cured, goals = self._split(dialect, start, goals)
            for changes, group in self._least(dialect, start, self.complete, cured):
                yield changes - self.complete, group
        if goals:
            yield NOTHING, goals

    def _least(self, dialect: str, start: Swaps, fixed: Swaps, goals: list[Goal]) -> Iterator[tuple[Swaps, list[Goal]]]:
        order = [change for change in self._order if change in start - fixed]
        order += sorted(start - fixed - set(order))
        for kept, group in self._drop(dialect, start, order, goals).items():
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

    def _drop(self, dialect: str, kept: Swaps, candidates: list[Swap], goals: list[Goal]) -> dict[Swaps, list[Goal]]:
        """Drops the candidates all at once where that works, and otherwise half by half."""
        groups: dict[Swaps, list[Goal]] = defaultdict(list)
        fewer = kept.difference(candidates)
        cured, goals = self._split(dialect, fewer, goals) if fewer else ([], goals)
        if cured:
            groups[fewer] += cured
        if goals and len(candidates) <= 1:
            groups[kept] += goals
        elif goals:
            half = len(candidates) // 2
            for between, group in self._drop(dialect, kept, candidates[:half], goals).items():
                for least, subgroup in self._drop(dialect, between, candidates[half:], group).items():
                    groups[least] += subgroup
        return groups

    def _split(self, dialect: str, changes: Swaps, goals: list[Goal]) -> tuple[list[Goal], list[Goal]]:
        sides: tuple[list[Goal], list[Goal]] = [], []
        for goal, answer in zip(goals, self.answers(dialect, changes, [one.question for one in goals]), strict=True):
            sides[answer != goal.wanted].append(goal)
        return sides

    def _apart_from(self, changes: Swaps, stages: set[str]) -> Swaps:
        """Less the swaps that touch only these stages, so that sets which act alike are built once."""
        return frozenset(swap for swap in changes if swap.data >= 0 or {one.stage for one in self.steps[swap]} - stages)

    def _swaps(self, blame: Blame, ours: Recipe, theirs: Recipe, release: str = "") -> list[Swap]:
        found = [(Swap(blame, one.name, release=release), one) for one in differences(ours, theirs)]
        for swap, one in found:
            self.steps[swap].append(one)
        return list(dict.fromkeys(swap for swap, _ in found))

    def _other_recipes(self) -> dict[str, Recipe]:
        """By the name of an older release, or by a sentence on how this one may misread its file."""
        truth = self.loaded(self._reference.dialect, self.complete)
        return {
            **({} if self._reference.current else older_references(truth)),
            **self._reference.misreadings(truth.recipe),
        }

    def _read(self, dialect: str, data: Swaps, knowing: str) -> Loaded:
        """`knowing` is "keys" for GGUF's keys alone, "file" for its tokenizer.json too, and "source" for all."""
        chosen = (
            at
            for at, one in enumerate(self._differences)
            if Swap("file", data=at) in data or (knowing == "source" and not one.storable)
        )
        vocab = self._with_data(tuple(chosen))
        if knowing == "keys" and self._reference.vocab is not self._file:
            if vocab.get("huggingface_json") is None and not vocab.facts.dialect:
                return self._plain(dialect, data, "file")
            vocab = vocab.replace(huggingface_json=None, facts=None, token_options=None)
        loaded = load(vocab, dialect)
        recipe = simplified(loaded.recipe)
        is_own = dialect == self._reference.dialect
        return dataclasses.replace(loaded, recipe=self._reference.as_run(recipe) if is_own else recipe)

    def _apply(self, differences: tuple[int, ...]) -> Vocab:
        """The costly differences, those of the tokens, come first, so most sets share them through the cache."""
        return (
            self._differences[differences[-1]].apply(self._with_data(differences[:-1])) if differences else self._file
        )

    def _build(self, dialect: str, changes: Swaps) -> Tokenizer | None:
        return runnable(self.loaded(dialect, changes))

    def _build_decoder(self, dialect: str, changes: Swaps, skips: bool) -> Decoder | None:
        if (loaded := self.loaded(dialect, changes)).refusals:
            return None
        try:
            return Decoder(decode_rules(simplified(loaded.recipe), skip_special=skips, clean_spaces=None))
        except GGUFVocabError:
            return None


def ask(tokenizer: Tokenizer | None, text: str, reference: Reference) -> Answer:
    """The tokenizer's answer, with the flags that the reference runs under."""
    if tokenizer is None:
        return None
    try:
        ids = tokenizer.encode(text, add_special=reference.add_special, parse_special=reference.parse_special)
    except GGUFVocabError:
        return None
    return tuple(ids.tolist())


def _decoded(decoder: Decoder | None, ids: Question, *, as_text: bool) -> Answer:
    """llama.cpp answers with bytes. The other libraries answer with text, where invalid bytes have become U+FFFD."""
    if decoder is None:
        return None
    try:
        return as_bytes(decoder.to_text(ids)) if as_text else decoder.to_bytes(ids)
    except GGUFVocabError:
        return None
