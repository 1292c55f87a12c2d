r"""Whether two recipes make the same words of every text. Patterns are decided by their automata.

`long_runs` excludes the runs of characters on which a real program's regex engine fails, though its pattern is right.
llama.cpp has code of its own for the commonest patterns, and runs the others in `std::regex`. GCC's recurses for each
character that a loop takes, so DeepSeek V3's `[\p{L}\p{M}]+` overflows a stack of 8 MB on some 26,000 letters. The
engines of tiktoken and tokenizers give up after a fixed amount of backtracking, the first at a million spaces.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ggufvocab import unicode
from ggufvocab.audit.proof.report import Caveat, ExcludedCharacters, ExcludedTexts, Obstacle, ProofBudget
from ggufvocab.audit.proof.words import Words
from ggufvocab.engine.normalizers import bert_rules
from ggufvocab.patterns import known
from ggufvocab.patterns.automaton import Automaton, TooComplex
from ggufvocab.patterns.chains import chain, compose
from ggufvocab.patterns.equality import Disputes, disputes
from ggufvocab.patterns.syntax import parse
from ggufvocab.patterns.tree import Chars, Repeat, walk
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.split import Digits, Punctuation, Split, Splitter
from ggufvocab.recipe.step import Pattern
from ggufvocab.unicode import ranges
from ggufvocab.unicode.ranges import Ranges, of_categories

STEP = "split patterns"
_AUTOMATON_STEPS = 1_000  # the cost of composing or comparing two automata, whose size has a limit of its own
# Hugging Face takes it for an s where a pattern ignores case.
_LONG_S = ExcludedCharacters(ranges.of_codes([0x17F]), "")
# Both leave room for a match that takes several runs, and the first for a pattern that needs more stack for each step.
LONGEST_IN_STD_REGEX = 2_000
LONGEST_ELSEWHERE = 400_000
_HAND_CODED = (known.GPT2, known.LLAMA3, known.QWEN2, known.QWEN35, known.LINES)


class SplitterComparison(NamedTuple):
    caveats: list[Caveat]
    disputes: Disputes | None = None  # cuts that only one recipe makes, which a model may be unable to feel


def compare_splitters(first: Sequence[Splitter], second: Sequence[Splitter], budget: ProofBudget) -> SplitterComparison:
    """Returns the caveats of two lists of splitters, and the cuts that only one of them makes."""
    if tuple(first) == tuple(second):
        return SplitterComparison([])
    shared = 0  # leading steps that are equal, and that are no patterns
    while shared < min(len(first), len(second)) and first[shared] == second[shared] and not as_split(first[shared]):
        shared += 1
    chains = [leading_splits(steps[shared:]) for steps in (first, second)]
    rests = [tuple(steps[shared + len(own) :]) for steps, own in zip((first, second), chains, strict=True)]
    if rests[0] != rests[1]:
        lone = [step for step in (*rests[0], *rests[1]) if step not in rests[0] or step not in rests[1]]
        step = lone[0] if lone else max(rests, key=len)[0]
        return SplitterComparison([Obstacle(step.describe(), "the other side lacks it, or has other settings")])
    try:
        automata = [automaton_of(steps, budget) for steps in chains]

        def found_without(groups: Sequence[ExcludedCharacters], *, only_one: bool = False) -> Disputes:
            budget.spend(_AUTOMATON_STEPS)
            excluded = ranges.union(*(group.members for group in groups))
            return disputes(automata[0], automata[1], excluded, only_one=only_one)

        # An earlier step could bring in a character that the text does not have.
        groups = [] if shared else [group for group in _known_exceptions([*first, *second], chains) if group.members]
        left = found_without(groups)
        for group in list(groups):
            fewer = [other for other in groups if other is not group]
            with suppress(TooComplex):  # The group stays out.
                found = found_without(fewer, only_one=not left.found)
                if len(found.found) <= len(left.found):
                    groups, left = fewer, found
    except TooComplex:
        return SplitterComparison([Obstacle(STEP, "they have no automata that are small enough to compare")])
    return SplitterComparison([*groups], left if left.found else None)


def automaton_of(steps: Sequence[Split], budget: ProofBudget) -> Automaton:
    """Returns one automaton that cuts text as these steps do one after another."""
    automaton = chain(steps[:1])
    for step in steps[1:]:
        budget.spend(_AUTOMATON_STEPS)
        automaton = compose(automaton, chain([step]))
    return automaton


def leading_splits(steps: Sequence[Splitter]) -> list[Split]:
    """Returns the steps as `Split`s, up to the first that is not a pattern."""
    return [step for step in takewhile(bool, map(as_split, steps)) if step]


def as_split(step: Splitter) -> Split | None:
    """Returns the `Split` that does what the step does, or None. The checks keep a new setting from being missed."""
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


def _known_exceptions(steps: Sequence[Splitter], chains: Sequence[Sequence[Split]]) -> Iterator[ExcludedCharacters]:
    """Yields the characters on which runtimes differ even with the right pattern. A proof may exclude only these."""
    yield _LONG_S
    versions = sorted({step.unicode for own in chains for step in own}, key=float)
    if not versions:
        return
    old, new = versions[0], versions[-1]
    unassigned = of_categories(old, "Cn")
    yield ExcludedCharacters(
        ranges.without(unassigned, of_categories(new, "Cn")), f"new in Unicode {new.removesuffix('.0')}"
    )
    changed = ranges.of_table(unicode.categories(old) != unicode.categories(new))
    yield ExcludedCharacters(ranges.without(changed, unassigned), f"whose category has changed since Unicode {old}")
    if any(isinstance(step, Digits) for step in steps):
        newer = ranges.without(ranges.of_table(unicode.numbers()), of_categories(new, "N"))
        yield ExcludedCharacters(newer, "that are new numbers in Unicode 17")
    if any(isinstance(step, Punctuation) for step in steps):
        ours, theirs = _punctuation(), of_categories(old, "P")
        either = ranges.union(ranges.without(ours, theirs), ranges.without(theirs, ours))
        yield ExcludedCharacters(
            ranges.without(either, (0, 0x80)), "that are punctuation in only one version of Unicode"
        )


def long_runs(first: Recipe, second: Recipe, *, parse_special: bool) -> Iterator[ExcludedTexts]:
    """Yields the exclusion of runs that are too long for the program that runs either recipe, if there are any."""
    same_steps = (first.normalize, first.split) == (second.normalize, second.split)
    if same_steps and _is_llama_cpp(first) == _is_llama_cpp(second):  # Both fail alike.
        return
    sides = []
    limit = LONGEST_ELSEWHERE
    for recipe in first, second:
        if not (classes := _repeated_classes(recipe)):
            continue
        if _is_llama_cpp(recipe):
            limit = LONGEST_IN_STD_REGEX
        before_patterns = tuple(takewhile(lambda step: not isinstance(step, Split), recipe.split))
        sides.append((Words(recipe, parse_special, split=before_patterns), classes))
    if sides:
        which = f"a run of more than {limit:,} characters of one kind, such as letters or spaces"
        yield ExcludedTexts(which, partial(_has_long_run, sides, limit))


def _is_llama_cpp(recipe: Recipe) -> bool:
    """Whether llama.cpp runs this recipe. No other program looks for the longest special token first."""
    return recipe.specials.order == "longest"


def _repeated_classes(recipe: Recipe) -> set[Ranges]:
    """Returns, for each loop without a bound that a regex engine runs, the characters that it can take."""
    classes = set()
    for step in recipe.split:
        if not isinstance(step, Split) or not step.pattern.is_regex:
            continue
        if _is_llama_cpp(recipe) and step.pattern.text in _HAND_CODED:
            continue
        for loop in walk(parse(step.pattern.text, step.unicode)):
            if isinstance(loop, Repeat) and loop.most is None:
                classes.add(ranges.union(*(node.members for node in walk(loop.body) if isinstance(node, Chars))))
    return classes


def _has_long_run(sides: Sequence[tuple[Words, set[Ranges]]], limit: int, text: str) -> bool:
    """Whether the patterns of either side see more than `limit` characters in a row from one of its classes."""
    for words, classes in sides:
        for word in words(text):
            if len(word) <= limit:
                continue
            codes = np.frombuffer(word.encode("utf-32-le"), "<u4")
            for members in classes:
                breaks = np.flatnonzero(~ranges.holds(members, codes))
                if np.diff(breaks, prepend=-1, append=len(codes)).max() - 1 > limit:
                    return True
    return False
