"""One automaton for a whole chain of splitting steps, in which each step sees every piece of the one before as a text.

Its output says for each character whether it joins the word before it, starts a word or is dropped. The end of the
text always counts as a cut.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Protocol

import numpy as np

from ggufvocab.patterns.automaton import (
    EMPTY,
    ENDS,
    INSIDE,
    MOST_STATES,
    STARTS,
    Alphabet,
    Automaton,
    Table,
    TooComplex,
    automaton_for,
    common_alphabet,
    numbered,
    row_keys,
)

JOIN, CUT, DROP = 0, 1, 2
MOST_ENTRIES = 1 << 19  # in a table of two steps together


class SplitStep(Protocol):
    """A recipe's `Split`."""

    @property
    def pattern(self) -> tuple[str, bool]: ...
    @property
    def keep(self) -> str: ...
    @property
    def invert(self) -> bool: ...
    @property
    def unicode(self) -> str: ...


def chain(steps: Sequence[SplitStep]) -> Automaton:
    """One automaton for `steps` in order. Raises TooComplex if a step has none, or if the tables would be too large."""
    return reduce(compose, map(_single, steps)) if steps else _NO_STEP


_NO_STEP = Automaton(
    Alphabet(np.array([0]), np.array([0])),
    np.array([[1], [1]]),
    np.ones((2, 2), int),
    np.array([[CUT, CUT], [CUT, JOIN]]),
)


def can_be_word(automaton: Automaton, word: str) -> bool:
    """Whether an automaton from `chain` might make `word` of some text. False is certain, and True is not."""
    aheads: list[Table] = [np.arange(len(automaton.backward))]
    for char_class in automaton.alphabet.of(np.array([*map(ord, reversed(word))], int)):
        aheads.append(automaton.backward[aheads[-1], char_class])
    # Every forward state, and every backward state for the text after the word.
    states: Table
    states, endings = np.nonzero(automaton.output[:, aheads[-1]] == CUT)
    for at in reversed(range(len(word))):
        states = automaton.forward[states, aheads[at + 1][endings]]
        fits = (automaton.output[states, aheads[at][endings]] == JOIN) == bool(at)
        states, endings = states[fits], endings[fits]
    return bool(len(states))


def _single(step: SplitStep) -> Automaton:
    if (matches := automaton_for(step.pattern, step.unicode)) is None:
        raise TooComplex
    # The first character gets a state of its own, since it always starts a word.
    rows = [0, *range(len(matches.forward))]
    actions = np.array([_action(events, step.keep, step.invert) for events in range(2 * INSIDE)], np.uint8)
    output = actions[matches.output[rows]]
    output[0] = np.maximum(output[0], CUT)
    output[:, 0] = CUT
    return matches._replace(forward=matches.forward[rows] + 1, output=output)


def _action(events: int, keep: str, invert: bool) -> int:
    """JOIN, CUT or DROP for a character before which `events` happen, under a step's `keep` and `invert`."""
    if keep == "removed" and bool(events & INSIDE) != invert:
        return DROP
    if not events & (ENDS | EMPTY | STARTS):
        return JOIN
    # Whether each of the parts that meet here is a match.
    parts = [bool(events & ENDS), bool(events & STARTS)]
    if events & EMPTY:
        parts.insert(1, True)
    joined = {
        "merged-with-previous": [(False, True)],
        "merged-with-next": [(True, False)],
        "contiguous": [(False, False), (True, True)],
    }.get(keep, [])
    return JOIN if all(pair in joined for pair in pairwise(part != invert for part in parts)) else CUT


def compose(first: Automaton, second: Automaton) -> Automaton:
    """`second` on each word of `first`.

    Where a word ends depends on the text before it too. So a backward state holds that of `first`, and then that of
    `second` for each forward state that `first` might turn out to be in.
    """
    alphabet, (first_class, second_class) = common_alphabet([first.alphabet, second.alphabet])
    states = [np.zeros(1 + len(first.forward), np.intp)]
    numbers: dict[bytes, int] = {}
    backward = []
    for state in states:
        own = first.backward[state[0], first_class]
        rest = np.where(first.output[:, state[0]] == JOIN, state[1:], 0)
        rows = np.vstack([own, second.backward[rest[first.forward[:, own]], second_class]]).T
        keys = row_keys(rows)
        for key, row in zip(keys, rows, strict=True):
            if key not in numbers:
                numbers[key] = len(states)
                states.append(row)
        backward.append([numbers[key] for key in keys])
        if len(states) > MOST_STATES or len(states) * len(state) > MOST_ENTRIES:
            raise TooComplex
    return _smallest(Automaton(alphabet, np.array(backward), *_forward(first, second, np.array(states).T)))


def _forward(first: Automaton, second: Automaton, ahead: Table) -> tuple[Table, Table]:
    width = len(second.forward)
    if len(first.forward) * width > MOST_ENTRIES:
        raise TooComplex
    states = [0]
    numbers = np.full(len(first.forward) * width, -1)
    numbers[0] = 0
    forward, output = [], []
    for state in states:
        own, other = divmod(state, width)
        action = first.output[own, ahead[0]]
        resumed = np.where(action == JOIN, other, 0)
        following = first.forward[own, ahead[0]] * width + second.forward[resumed, ahead[1 + own]]
        new = list(dict.fromkeys(following[numbers[following] < 0].tolist()))
        numbers[new] = range(len(states), len(states) + len(new))
        states += new
        forward.append(numbers[following])
        output.append(np.maximum(action, second.output[resumed, ahead[1 + own]]))
        if len(states) > MOST_STATES or len(states) * len(action) > MOST_ENTRIES:
            raise TooComplex
    return np.array(forward), np.array(output)


def _smallest(automaton: Automaton) -> Automaton:
    """Merges the states that no text tells apart."""
    alphabet, backward, forward, output = automaton
    group, kept = _alike(output, forward)
    forward, output = group[forward[kept]], output[kept]
    group, kept = _alike(np.vstack([forward, output]).T, backward)
    return Automaton(alphabet, group[backward[kept]], forward[:, kept], output[:, kept])


def _alike(looks: Table, following: Table) -> tuple[Table, Table]:
    """Groups the states that no text tells apart, by Moore's refinement. Returns each one's group, and one of each."""
    group, kept = numbered(looks)
    for _ in range(MOST_ENTRIES * 16 // following.size):
        before = len(kept)
        group, kept = numbered(np.column_stack([group, group[following]]))
        if len(kept) == before:
            return group, kept
    return np.arange(len(looks)), np.arange(len(looks))
