"""Decides whether two chains of splitting steps cut every text alike, and finds where they do not."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ggufvocab.patterns.automaton import MOST_ENTRIES, Alphabet, Automaton, TooComplex, common_alphabet, two_classes
from ggufvocab.patterns.chains import DROP, SplitStep, chain
from ggufvocab.unicode import ranges

MOST_STEPS = 600_000  # of each search, which keeps it under a second

Classes = tuple[int, ...]
# Before some character: the forward state of each automaton, and the number of their pair of backward states.
Situation = tuple[int, int, int]


class Dispute(NamedTuple):
    """A text, as classes, in which the chains treat the first character of `after` differently."""

    before: Classes
    after: Classes
    dropped: bool  # by one of the chains. Otherwise only one of them starts a word there.


class Disputes(NamedTuple):
    alphabet: Alphabet
    # One for each pair of classes between which the chains can disagree, with the shortest texts first.
    found: list[Dispute]

    def examples(self, most: int = 200) -> list[str]:
        return [self.spell(dispute.before + dispute.after) for dispute in self.found[:most]]

    def spell(self, classes: Classes) -> str:
        """A text of these classes, in characters that are easy to read where there are any."""
        chosen = {char_class: _example(self.alphabet.members(char_class)) for char_class in set(classes)}
        return "".join(map(chosen.__getitem__, classes))


def split_alike(first: Sequence[SplitStep], second: Sequence[SplitStep]) -> bool | None:
    """Whether the chains make the same words of every text, or None if that cannot be decided."""
    try:
        return not disputes(chain(first), chain(second), only_one=True).found
    except TooComplex:
        return None


def disputes(first: Automaton, second: Automaton, excluded: ranges.Ranges = (), *, only_one: bool = False) -> Disputes:
    """The texts without `excluded` that two automata from `chain` split differently.

    With `only_one`, the search stops at the first. Raises TooComplex if it is too long.
    """
    unused = two_classes(ranges.union(excluded, ranges.SURROGATES))
    alphabet, classes = common_alphabet([first.alphabet, second.alphabet, unused])
    letters = [(char_class, a, b) for char_class, (a, b, is_unused) in enumerate(classes.T.tolist()) if not is_unused]
    pairs, endings, onward = _backward_pairs(first, second, letters)
    if _plainly_alike(first, second, pairs):
        return Disputes(alphabet, [])

    # Any ending may follow the empty text. Each step then takes a character that is true to the ending.
    beginnings: dict[Situation, Classes] = {(0, 0, pair): () for pair in range(len(pairs))}
    situations = list(beginnings)
    shortest: dict[tuple[Classes, int, bool], Dispute] = {}
    arrivals: defaultdict[tuple[int, bool], dict[Classes, Classes]] = defaultdict(dict)

    def note(situation: Situation, before: Classes, lasts: Sequence[Classes]) -> None:
        a, b, pair = situation
        actions = first.output.item(a, pairs[pair][0]), second.output.item(b, pairs[pair][1])
        if actions[0] != actions[1]:
            for last in lasts:
                arrivals[pair, DROP in actions].setdefault(last, before + last)

    for situation in situations:
        note(situation, (), [()])
    steps = 0
    for situation in situations:
        a, b, pair = situation
        a, b = first.forward.item(a, pairs[pair][0]), second.forward.item(b, pairs[pair][1])
        before = beginnings[situation]
        for next_pair, taken in onward[pair].items():
            note((a, b, next_pair), before, taken)
            if (a, b, next_pair) not in beginnings:
                beginnings[a, b, next_pair] = before + taken[0]
                situations.append((a, b, next_pair))
        steps += len(onward[pair]) + len(before) // 32
        if only_one and arrivals:
            break
        if steps > MOST_STEPS:
            raise TooComplex

    for (pair, dropped), befores in arrivals.items():
        afters: dict[Classes, Classes] = {}
        for next_pair, taken in onward[pair].items():
            for letter in taken:
                afters.setdefault(letter, letter + endings[next_pair])
        if (steps := steps + len(befores) * len(afters)) > MOST_STEPS and not (only_one and not shortest):
            raise TooComplex
        for last, before in befores.items():
            for after in afters.values():
                known = shortest.get((last, after[0], dropped))
                if not known or len(before + after) < _length(known):
                    shortest[last, after[0], dropped] = Dispute(before, after, dropped)
        if only_one:
            break
    return Disputes(alphabet, sorted(shortest.values(), key=_length))


def _plainly_alike(first: Automaton, second: Automaton, pairs: list[tuple[int, int]]) -> bool:
    """A quick proof of equality: whether the outputs agree on every series of backward states, even impossible ones."""
    left, right = np.array(pairs).T
    width, states, seen = len(second.forward), [0], {0}
    for state in states:
        a, b = divmod(state, width)
        if len(states) * len(pairs) > MOST_ENTRIES or (first.output[a, left] != second.output[b, right]).any():
            return False
        new = set((first.forward[a, left] * width + second.forward[b, right]).tolist()) - seen
        seen |= new
        states += new
    return True


def _length(dispute: Dispute) -> int:
    return len(dispute.before) + len(dispute.after)


def _backward_pairs(
    first: Automaton, second: Automaton, letters: list[tuple[int, int, int]]
) -> tuple[list[tuple[int, int]], list[Classes], defaultdict[int, dict[int, list[Classes]]]]:
    """The pairs of backward states that some text leads to, and a shortest such text for each.

    Last come the moves read from left to right: by pair, the pairs one character on, and the classes that lead there.
    """
    pairs, numbers = [(0, 0)], {(0, 0): 0}
    endings: list[Classes] = [()]
    onward: defaultdict[int, dict[int, list[Classes]]] = defaultdict(dict)
    for number, (a, b) in enumerate(pairs):
        first_row, second_row = first.backward[a].tolist(), second.backward[b].tolist()
        for char_class, first_class, second_class in letters:
            pair = first_row[first_class], second_row[second_class]
            if pair not in numbers:
                numbers[pair] = len(pairs)
                pairs.append(pair)
                endings.append((char_class, *endings[number]))
            onward[numbers[pair]].setdefault(number, []).append((char_class,))
        if len(pairs) * (len(letters) + len(endings[-1]) // 32) > MOST_STEPS:
            raise TooComplex
    return pairs, endings, onward


def _example(members: ranges.Ranges) -> str:
    plain = np.array([*b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ1.", *range(0x20, 0x7F)])
    return chr(next(iter(plain[ranges.holds(members, plain)]), members[0]))
