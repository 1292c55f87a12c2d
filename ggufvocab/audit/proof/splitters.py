"""Whether two recipes make the same words of every text. Patterns are decided by their automata."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from ggufvocab import unicode
from ggufvocab.audit.proof.findings import Characters, Finding, Obstacle
from ggufvocab.engine.normalizers import bert_rules
from ggufvocab.patterns.automaton import Automaton
from ggufvocab.patterns.chains import chain, compose
from ggufvocab.patterns.equality import Disputes, disputes
from ggufvocab.patterns.program import TooComplex
from ggufvocab.recipe.split import Digits, Punctuation, Split, Splitter
from ggufvocab.recipe.step import Pattern
from ggufvocab.unicode import ranges
from ggufvocab.unicode.ranges import Ranges, of_categories

STEP = "split patterns"
_LONG_S = Characters(ranges.of_codes([0x17F]), "")  # Hugging Face takes it for an s where a pattern ignores case


class Words(NamedTuple):
    findings: list[Finding]
    disputes: Disputes | None = None  # cuts that only one recipe makes, which a model may be unable to feel


def compare_splitters(first: Sequence[Splitter], second: Sequence[Splitter], tick: Callable[[], None]) -> Words:
    """`tick` is called now and then, and raises once time is up."""
    if tuple(first) == tuple(second):
        return Words([])
    shared = len(
        [*takewhile(lambda pair: pair[0] == pair[1] and not as_split(pair[0]), zip(first, second, strict=False))]
    )
    chains = [leading_splits(steps[shared:]) for steps in (first, second)]
    rests = [tuple(steps[shared + len(own) :]) for steps, own in zip((first, second), chains, strict=True)]
    if rests[0] != rests[1]:
        step = next((one for one in (*rests[0], *rests[1]) if one not in rests[0] or one not in rests[1]), None)
        return Words(
            [Obstacle((step or max(rests, key=len)[0]).describe(), "the other side lacks it, or has other settings")]
        )
    try:
        automata = [automaton_of(steps, tick) for steps in chains]

        def found_without(groups: Sequence[Characters], *, only_one: bool = False) -> Disputes:
            tick()
            excluded = ranges.union(*(group.members for group in groups))
            return disputes(automata[0], automata[1], excluded, only_one=only_one)

        # An earlier step could bring in a character that the text does not have.
        groups = [] if shared else [one for one in _known_exceptions([*first, *second], chains) if one.members]
        left = found_without(groups)
        for group in list(groups):
            fewer = [one for one in groups if one is not group]
            with suppress(TooComplex):  # The group stays out.
                found = found_without(fewer, only_one=not left.found)
                if len(found.found) <= len(left.found):
                    groups, left = fewer, found
    except TooComplex:
        return Words([Obstacle(STEP, "they have no automata that are small enough to compare")])
    return Words([*groups], left if left.found else None)


def automaton_of(steps: Sequence[Split], tick: Callable[[], None]) -> Automaton:
    automaton = chain(steps[:1])
    for step in steps[1:]:
        tick()
        automaton = compose(automaton, chain([step]))
    return automaton


def leading_splits(steps: Sequence[Splitter]) -> list[Split]:
    return [step for step in takewhile(bool, map(as_split, steps)) if step]


def as_split(step: Splitter) -> Split | None:
    """The `Split` that does what the step does, if there is one. The checks keep a new setting from being missed."""
    if type(step) is Split and step == Split(step.pattern, step.keep, step.invert, step.unicode):
        return step
    if type(step) is Digits and step == Digits(step.individual):
        return Split(_class(ranges.of_table(unicode.numbers())), "isolated" if step.individual else "contiguous")
    if type(step) is Punctuation and step == Punctuation(step.keep):
        return Split(_class(_punctuation()), step.keep)
    return None


def _class(members: Ranges) -> Pattern:
    return Pattern(
        "[" + "".join(f"\\x{{{start:x}}}-\\x{{{stop - 1:x}}}" for start, stop in ranges.spans(members)) + "]"
    )


def _punctuation() -> Ranges:
    return ranges.of_table(bert_rules.kinds("8.0") == bert_rules.PUNCTUATION)


def _known_exceptions(steps: Sequence[Splitter], chains: Sequence[Sequence[Split]]) -> Iterator[Characters]:
    """The characters on which runtimes part however right the pattern is. A proof may leave out only these."""
    yield _LONG_S
    versions = sorted({step.unicode for own in chains for step in own}, key=float)
    if not versions:
        return
    old, new = versions[0], versions[-1]
    unassigned = of_categories(old, "Cn")
    yield Characters(ranges.without(unassigned, of_categories(new, "Cn")), f"new in Unicode {new.removesuffix('.0')}")
    changed = ranges.of_table(unicode.categories(old) != unicode.categories(new))
    yield Characters(ranges.without(changed, unassigned), f"whose category has changed since Unicode {old}")
    if any(isinstance(step, Digits) for step in steps):
        newer = ranges.without(ranges.of_table(unicode.numbers()), of_categories(new, "N"))
        yield Characters(newer, "that are new numbers in Unicode 17")
    if any(isinstance(step, Punctuation) for step in steps):
        ours, theirs = _punctuation(), of_categories(old, "P")
        either = ranges.union(ranges.without(ours, theirs), ranges.without(theirs, ours))
        yield Characters(ranges.without(either, (0, 0x80)), "that are punctuation in only one version of Unicode")
