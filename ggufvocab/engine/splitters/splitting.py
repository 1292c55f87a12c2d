"""Finds the stages that run a pattern: an automaton if it has one, and else the `regex` package."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from ggufvocab.engine.splitters.automaton import ByAutomaton
from ggufvocab.engine.splitters.cutting import Cutting
from ggufvocab.engine.splitters.matching import ByFunction, Literal, Matcher, Splitting
from ggufvocab.engine.splitters.words import Lines
from ggufvocab.engine.stage import Stage
from ggufvocab.patterns.automaton import Automaton, automaton_for
from ggufvocab.patterns.chains import chain, compose
from ggufvocab.patterns.equality import split_alike
from ggufvocab.patterns.known import LINES
from ggufvocab.patterns.program import TooComplex
from ggufvocab.recipe.split import Split
from ggufvocab.recipe.step import Pattern


def matcher_for(pattern: Pattern, unicode: str) -> Matcher:
    if pattern.text and not pattern.is_regex:
        return Literal(pattern.text.encode("utf-8", "surrogatepass"))
    if automaton := automaton_for(pattern, unicode):
        return ByAutomaton(automaton)
    from ggufvocab.patterns.regex_words import spans

    return ByFunction(partial(spans, pattern.text, unicode))


def split_stages(steps: Sequence[Split]) -> list[Stage]:
    """Neighbouring steps become one automaton where they can, so there are never more stages than steps."""
    if _is_by_lines(steps):
        return [Lines()]
    parts: list[Automaton | Stage] = []
    for step in steps:
        if step.keep == "removed" or automaton_for(step.pattern, step.unicode) is None:
            parts.append(Splitting(matcher_for(step.pattern, step.unicode), step.keep, step.invert))
            continue
        automaton = chain([step])
        if parts and isinstance(before := parts[-1], Automaton):
            with suppress(TooComplex):
                automaton = compose(before, automaton)
                parts.pop()
        parts.append(automaton)
    return [Cutting(part) if isinstance(part, Automaton) else part for part in parts]


def _is_by_lines(steps: Sequence[Split]) -> bool:
    automaton = automaton_for(steps[0].pattern, steps[0].unicode) if len(steps) == 1 else None
    # Counting the classes spares nearly every other pattern the comparison.
    has_two_classes = automaton is not None and automaton.backward.shape[1] == 2
    return has_two_classes and bool(split_alike(steps, [Split(Pattern(LINES))]))
