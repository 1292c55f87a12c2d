"""The one comparison of two recipes: the steps and settings in which they differ, and swapping any of those."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from ggufvocab.diagnostics import Kind
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Model
from ggufvocab.recipe.step import PIPELINE_STEP, Step, Words, equal

_STAGES = tuple(stage.name for stage in dataclasses.fields(Recipe))
Pair = tuple[Step | None, Step | None]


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
