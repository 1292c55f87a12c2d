"""The one comparison of two recipes: the steps and settings in which they differ, and swapping any of those."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from ggufvocab.diagnostics import Kind
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Model
from ggufvocab.recipe.step import PIPELINE_STEP, Step, equal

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
        """Differences of one name are swapped together."""
        return self.topic if self.kind == PIPELINE_STEP else self.kind.name

    @property
    def topic(self) -> str:
        step = self.first or self.second
        return f"the {step.describe()}" if step and self.kind == PIPELINE_STEP else self.kind.topic

    @property
    def has_own_kind(self) -> bool:
        """Whether it is a setting with words of its own, rather than a step or a part of what the step is."""
        fields = dataclasses.fields(self.first or Step)
        return any(one.name == self.setting and "kind" in one.metadata for one in fields)

    @property
    def values(self) -> tuple[Any, Any]:
        """The setting's, in the first recipe and in the second."""
        return getattr(self.first, self.setting or "", None), getattr(self.second, self.setting or "", None)


def differences(first: Recipe, second: Recipe) -> list[StepDifference]:
    """In the order of the steps."""
    return [one for stage in _STAGES for pair in _pairs(first, second, stage) for one in _between(stage, *pair)]


def swapped(recipe: Recipe, source: Recipe, names: Collection[str]) -> Recipe:
    """`recipe` with `source`'s way in each of the named differences."""
    stages: dict[str, Any] = {}
    for stage in _STAGES:
        steps = [_merged(stage, ours, theirs, names) for ours, theirs in _pairs(recipe, source, stage)]
        stages[stage] = tuple(filter(None, steps)) if isinstance(getattr(recipe, stage), tuple) else steps[0]
    return Recipe(**stages)


def _merged(stage: str, ours: Step | None, theirs: Step | None, names: Collection[str]) -> Step | None:
    found = list(_between(stage, ours, theirs))
    step = theirs if any(one.setting is None and one.name in names for one in found) else ours
    values = {one.setting: one.values[one.name in names] for one in found if one.setting}
    return dataclasses.replace(step, **values) if step and values else step


def _between(stage: str, first: Step | None, second: Step | None) -> Iterator[StepDifference]:
    if first is None or second is None:
        yield StepDifference(stage, (first or second or Step).kind, first, second)
        # A step is added in its plain form. The runtime's own way of doing it is a difference of its own.
        for one in dataclasses.fields(second) if second else ():
            kind = one.metadata.get("kind")
            if kind and kind.by_runtime and one.default not in (dataclasses.MISSING, getattr(second, one.name)):
                plain: Any = dataclasses.replace(second, **{one.name: one.default}) if second else None
                yield StepDifference(stage, kind, plain, second, one.name, is_new=True)
        return
    if type(first) is not type(second):
        yield StepDifference(stage, first.kind if first.kind == second.kind else Model.kind, first, second)
    # Two models of different kinds still share the settings of their common base.
    base = next(cls for cls in type(first).__mro__ if isinstance(second, cls))
    for one in dataclasses.fields(base):
        if not equal(getattr(first, one.name), getattr(second, one.name)):
            yield StepDifference(stage, one.metadata.get("kind", first.kind), first, second, one.name)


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
    if type(first) is not type(second):
        return 0
    unequal = list(_between("", first, second))
    return 3 if not unequal else 0 if any(one.kind == PIPELINE_STEP for one in unequal) else 2
