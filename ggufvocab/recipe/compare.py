"""The one comparison of two recipes: the steps and settings in which they differ, swapping those, and wording them."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from ggufvocab.base.messages import first_few, quoted, told_apart
from ggufvocab.base.spelling import shown
from ggufvocab.diagnostics import Kind
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Bpe, Model
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.step import PIPELINE_STEP, Naming, Pattern, Step, Words, equal
from ggufvocab.strings import Strings

_STAGES = tuple(stage.name for stage in dataclasses.fields(Recipe))
Pair = tuple[Step | None, Step | None]
Ways = tuple[str, str]  # what the first side does, and what the second does
_LONGEST_PATTERN = 200


class StepDifference(NamedTuple):
    """A step that only one recipe has, a model in place of another, or one setting of a step that both have."""

    stage: str  # a field of `Recipe`
    kind: Kind
    first: Step | None
    second: Step | None
    setting: str | None = None
    is_new: bool = False  # only the second recipe has the step, and `first` is its plain form

    @property
    def name(self) -> str:
        """The name by which `swapped` takes it, along with all others of that name."""
        return self.topic if self.kind == PIPELINE_STEP else self.kind.name

    @property
    def topic(self) -> str:
        step = self.first or self.second
        return f"the {step.describe()}" if step and self.kind == PIPELINE_STEP else self.kind.topic

    @property
    def has_own_kind(self) -> bool:
        """Whether it is a setting with a kind of its own, rather than a step or a part of what the step is."""
        return "kind" in self._metadata

    @property
    def words(self) -> Words:
        """What the setting's values do. They are empty for a whole step, and for a field that its `does` names."""
        words: Words = self._metadata.get("words", ())
        return words

    @property
    def _metadata(self) -> Mapping[str, Any]:
        fields = _shared_fields(self.first, self.second) if self.first and self.second else ()
        return next((field.metadata for field in fields if field.name == self.setting), {})

    @property
    def values(self) -> tuple[Any, Any]:
        """The setting's value in the first recipe and in the second."""
        return getattr(self.first, self.setting or "", None), getattr(self.second, self.setting or "", None)


def differences(first: Recipe, second: Recipe) -> list[StepDifference]:
    """Returns the differences between two recipes, in the order of the steps."""
    return [found for stage in _STAGES for pair in _pairs(first, second, stage) for found in _between(stage, *pair)]


def swapped(recipe: Recipe, source: Recipe, names: Collection[str]) -> Recipe:
    """Returns a copy of `recipe` with the steps and settings of the named differences taken from `source`."""
    stages: dict[str, Any] = {}
    for stage in _STAGES:
        steps = [_merged(stage, ours, theirs, names) for ours, theirs in _pairs(recipe, source, stage)]
        stages[stage] = tuple(filter(None, steps)) if isinstance(getattr(recipe, stage), tuple) else steps[0]
    return Recipe(**stages)


def _merged(stage: str, ours: Step | None, theirs: Step | None, names: Collection[str]) -> Step | None:
    step, values = ours, {}
    for difference in _between(stage, ours, theirs):
        our_value, their_value = difference.values
        if difference.setting:
            values[difference.setting] = their_value if difference.name in names else our_value
        elif difference.name in names:
            step = theirs
    return dataclasses.replace(step, **values) if step and values else step


def _between(stage: str, first: Step | None, second: Step | None) -> Iterator[StepDifference]:
    if first is None or second is None:
        yield StepDifference(stage, (first or second or Step).kind, first, second)
        if second:
            yield from _from_plain_form(stage, second)
        return
    if type(first) is not type(second):
        yield StepDifference(stage, first.kind if first.kind == second.kind else Model.kind, first, second)
    for field in _shared_fields(first, second):
        if not equal(getattr(first, field.name), getattr(second, field.name)):
            yield StepDifference(stage, field.metadata.get("kind", first.kind), first, second, field.name)


def _from_plain_form(stage: str, added: Step) -> Iterator[StepDifference]:
    """Yields each setting in which a runtime departs from the default, since a step is added in its plain form."""
    for field in dataclasses.fields(added):
        kind = field.metadata.get("kind")
        if kind and kind.by_runtime and field.default not in (dataclasses.MISSING, getattr(added, field.name)):
            plain = dataclasses.replace(added, **{field.name: field.default})
            yield StepDifference(stage, kind, plain, added, field.name, is_new=True)


def _shared_fields(first: Step, second: Step) -> tuple[dataclasses.Field[Any], ...]:
    """Returns the fields of the steps' common base, which even two models of different kinds have."""
    return dataclasses.fields(next(cls for cls in type(first).__mro__ if isinstance(second, cls)))


def _pairs(first: Recipe, second: Recipe, stage: str) -> Sequence[Pair]:
    ours, theirs = getattr(first, stage), getattr(second, stage)
    return _aligned(ours, theirs) if isinstance(ours, tuple) else [(ours, theirs)]


def _aligned(first: Sequence[Step], second: Sequence[Step]) -> Sequence[Pair]:
    """Each step with its counterpart, if it has one: a longest common subsequence that favours equal steps."""

    @cache
    def best(at: int, other: int) -> tuple[int, tuple[Pair, ...]]:
        options: list[tuple[int, Pair, int, int]] = []
        if at < len(first) and other < len(second) and (worth := _likeness(first[at], second[other])):
            options.append((worth, (first[at], second[other]), at + 1, other + 1))
        if at < len(first):
            options.append((0, (first[at], None), at + 1, other))
        if other < len(second):
            options.append((0, (None, second[other]), at, other + 1))
        ways = [(worth + best(*rest)[0], (pair, *best(*rest)[1])) for worth, pair, *rest in options]
        return max(ways, key=lambda way: way[0], default=(0, ()))

    return best(0, 0)[1]


def _likeness(first: Step, second: Step) -> int:
    """Returns 3 for equal steps, 2 for one step with other settings, and 0 for steps that are not to be paired."""
    if type(first) is not type(second):
        return 0
    unequal = list(_between("", first, second))
    if not unequal:
        return 3
    return 0 if any(difference.kind == PIPELINE_STEP for difference in unequal) else 2


def contrast(differences: Sequence[StepDifference], sides: Ways, name: Naming, ids: Sequence[int] = ()) -> list[str]:
    """Returns a sentence for each name among the differences. Where it names a token, it prefers one of `ids`."""
    sentences: dict[str, str] = {}
    # `Metaspace.split` has the kind "sums" only because each word is summed by itself, so the real sums come first.
    for difference in sorted(differences, key=lambda difference: difference.setting == "split"):
        if difference.name not in sentences and (ways := ways_of(difference, name, ids)):
            sentences[difference.name] = sentence(sides, ways, _effect(difference))
    for difference in differences:
        sentences.setdefault(difference.name, _capitalised(f"{' and '.join(sides)} differ in {difference.topic}."))
    return list(sentences.values())


def sentence(sides: Ways, ways: Ways, effect: str = "") -> str:
    """Returns `clause` as a sentence that ends in `effect`."""
    return _capitalised(f"{clause(sides, ways)}{effect}.")


def clause(sides: Ways, ways: Ways) -> str:
    """Says what each side does. The one that does something comes first, so that "does not" can refer to it."""
    if ways[0]:
        return f"{sides[0]} {ways[0]}, and {sides[1]} {ways[1] or 'does not'}"
    return f"{sides[1]} {ways[1]}, and {sides[0]} does not"


def ways_of(difference: StepDifference, name: Naming, ids: Sequence[int] = ()) -> Ways | None:
    """Returns what each side does, or None if no words tell them apart."""
    return next((ways for ways in _wordings(difference, name, ids) if ways[0] != ways[1]), None)


def _effect(difference: StepDifference) -> str:
    """Returns a clause on how the difference bears on the ids, where that is not plain."""
    if difference.setting == "sums":
        return ", so they break ties differently"
    is_marking = difference.kind.name == "mark-starts-word"
    return ", so they part on a text that holds such a mark itself" if is_marking else ""


def _capitalised(text: str) -> str:
    """Capitalises a sentence, unless it starts with a program's name, such as llama.cpp."""
    return text[0].upper() + text[1:] if text.startswith(("the ", "that ")) else text


def _wordings(difference: StepDifference, name: Naming, ids: Sequence[int]) -> Iterator[Ways]:
    """Yields the ways to say what the two sides do, the most exact first."""
    first, second, words = difference.first, difference.second, difference.words
    ours, theirs = difference.values
    if isinstance(words, Mapping):
        yield words[ours], words[theirs]
    elif isinstance(words, str):
        yield _filled(words, ours, theirs, name, ids), _filled(words, theirs, ours, name, ids)
    elif words:
        functions = words if isinstance(words, tuple) else (words,)
        for token in (*ids, *_first_unequal(difference)):
            yield from ((function(first, token, name), function(second, token, name)) for function in functions)
    yield _having(first), _having(second)
    texts = [value.text if isinstance(value, Pattern) else value for value in (ours, theirs)]
    if all(isinstance(text, str) for text in texts):  # they were cut before the place where they part
        excerpts = told_apart(*texts)
        yield f"has {excerpts[0]} in its {difference.setting}", f"has {excerpts[1]}"


def _first_unequal(difference: StepDifference) -> list[int]:
    """Returns the first index at which two lists differ, or for merges and special tokens the ids at issue there."""
    ours, theirs = difference.values
    if not all(isinstance(value, np.ndarray | Strings | tuple) for value in (ours, theirs)):
        return [0]
    if any(isinstance(item, Special) for item in (*ours[:1], *theirs[:1])):
        return [min(special.id for special in {*ours} ^ {*theirs} or ours)]
    at = next((at for at, (item, other) in enumerate(zip_longest(ours, theirs)) if item != other), 0)
    if difference.setting != "merges":
        return [at]
    models = (bpe for bpe in (difference.first, difference.second) if isinstance(bpe, Bpe) and at < len(bpe.merges))
    made = (bpe.tokens.find(bpe.merges[at].replace(bpe.separator + bpe.continuation, b"", 1)) for bpe in models)
    return [token for token in made if token is not None]


def _having(step: Step | None) -> str:
    """Returns the step's `does`, with the values of the fields that it names."""
    if step is None:
        return ""
    return step.does.format(**{key: _shown(value) for key, value in vars(step).items() if f"{{{key}}}" in step.does})


def _filled(words: str, value: Any, other: Any, name: Naming, ids: Sequence[int]) -> str:
    """Puts `value` into `words`. Of a list of ids or texts, only the items that `other` lacks are named."""
    if not isinstance(value, tuple):
        return "" if value in (None, b"") else words.format(value if isinstance(value, str) else _shown(value))
    own = sorted({*value} - {*other}, key=lambda item: (item not in ids, item))
    items = first_few(own, lambda item: name(item) if isinstance(item, int) else _item(item), most=2)
    return words.format(items) if own else ""


def _item(text: str | bytes) -> str:
    return quoted(shown(text) if isinstance(text, bytes) else text)


def _shown(value: object) -> str:
    if isinstance(value, Pattern):
        text = quoted(value.text, limit=_LONGEST_PATTERN)
        return f"the pattern {text}" if value.is_regex else text
    return quoted(value) if isinstance(value, str | bytes) else str(value)
