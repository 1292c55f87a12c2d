"""Compiles a pattern to two tables, which find all its matches in two passes over a text and never backtrack.

A backtracking engine tries a branch to learn whether it leads to a match. That depends only on the text to come, so a
first pass, from right to left, works it out for every place in the pattern at once: its state is the set of places
from which the rest of the text matches. A second pass, from left to right, then follows the one path that backtracking
would have ended up on. Lookaheads and atomic groups are the same question asked of a part of the pattern.

Take `ab*c|a` on "abbabc". The backward pass notes at each character whether the text from there on matches `b*c`:

    text         a   b   b   a   b   c
    b*c ahead    no  no  no  no  yes yes

At the first a, the forward pass sees "no" after it, and so takes the second branch at once, where backtracking would
read "bb" in vain. At the second a it sees "yes", and takes the first branch. The matches are "a" and "abc".

A pattern's tree is first laid out as a `Program` of numbered places, from which both tables are built.
engine/splitters/dfa.py runs them.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.patterns.syntax import parse
from ggufvocab.patterns.tree import Atomic, Capture, Chars, Choice, Look, Node, Repeat, Series, can_be_empty, literal
from ggufvocab.unicode import CODE_POINTS, ranges

MOST_PLACES = 5000
FAIL, MATCH = 0, 1


class TooComplex(Exception):
    """No automaton of a reasonable size does this."""


class Take(NamedTuple):
    members: int  # a number from `Program.sets`
    following: int


class Branch(NamedTuple):
    """Goes on at `then` if the place `test` leads to a match from here, and else at `otherwise`.

    An alternative tests itself. A lookahead tests a part of the pattern that ends in MATCH. A negative `test`
    asks whether the character before is in the set numbered `~test`.
    """

    test: int
    then: int
    otherwise: int


class Program:
    """A pattern's tree laid out as numbered places, each of which takes one character or branches."""

    def __init__(self, tree: Node) -> None:
        self.size = MATCH + 1
        self.sets: dict[ranges.Ranges, int] = {}
        self.takes: dict[int, Take] = {}
        self.branches: dict[int, Branch] = {}
        self.start = self._lay(tree, MATCH)
        # Each branch comes after those that it names, so that one sweep decides them all.
        order = TopologicalSorter(self.branches).static_order()
        self.branches = {at: self.branches[at] for at in order if at in self.branches}

    def _new(self) -> int:
        if self.size == MOST_PLACES:
            raise TooComplex
        self.size += 1
        return self.size - 1

    def _branch(self, test: int, then: int, otherwise: int) -> int:
        at = self._new()
        self.branches[at] = Branch(test, then, otherwise)
        return at

    def _first_of(self, places: Sequence[int]) -> int:
        at = places[-1]
        for place in reversed(places[:-1]):
            at = self._branch(place, place, at)
        return at

    def _set(self, members: ranges.Ranges) -> int:
        return self.sets.setdefault(members, len(self.sets))

    def _lay(self, node: Node, following: int) -> int:
        """Adds the places of `node`, which go on to the place `following`, and returns the first of them."""
        match node:
            case Chars(members):
                at = self._new()
                self.takes[at] = Take(self._set(members), following)
                return at
            case Series(parts):
                for part in reversed(parts):
                    following = self._lay(part, following)
                return following
            case Choice(parts):
                return self._first_of([self._lay(part, following) for part in parts])
            case Repeat():
                return self._repeat(node, following)
            case Look(body, side, negated):
                test = self._lay(body, MATCH) if side == "ahead" else self._behind(body)
                return self._branch(test, FAIL, following) if negated else self._branch(test, following, FAIL)
            case Atomic(body):
                return self._atomic(body, following)
            case Capture(body):
                return self._lay(body, following)
        raise TooComplex

    def _behind(self, node: Node) -> int:
        match node:
            case Chars(members):
                return self._branch(~self._set(members), MATCH, FAIL)
            case Choice(parts):
                return self._first_of([self._behind(part) for part in parts])
            case Look():
                return self._lay(node, MATCH)
        raise TooComplex

    def _repeat(self, node: Repeat, following: int) -> int:
        body, least, most, lazy = node
        at = following
        if most is None:
            loop = self._new()
            entry = again = self._lay(body, loop)
            if can_be_empty(body):  # An empty turn leaves the loop, so it starts in a copy whose end is the way out.
                moved = self._copies([branch for branch in self.branches if branch > loop], {loop: following})
                for place in [branch for branch in self.branches if branch > loop]:
                    self.branches[moved(place)] = Branch(*map(moved, self.branches[place]))
                again = moved(entry)
            first, second = (following, again) if lazy else (again, following)
            self.branches[loop] = Branch(first, first, second)
            at, least = (entry, least - 1) if least else (loop, 0)
        else:
            for _ in range(most - least):
                entry = self._lay(body, at)
                at = self._first_of((following, entry) if lazy else (entry, following))
        for _ in range(least):
            at = self._lay(body, at)
        return at

    def _atomic(self, body: Node, following: int) -> int:
        """Lays out an atomic group: a copy of `body` that branches as the body would if nothing came after it."""
        first = self.size
        entry = self._lay(body, MATCH)
        places = range(first, self.size)
        moved = self._copies(places, {MATCH: following})
        for at in places:
            if take := self.takes.get(at):
                self.takes[moved(at)] = Take(take.members, moved(take.following))
            else:
                test, then, otherwise = self.branches[at]
                self.branches[moved(at)] = Branch(test, moved(then), moved(otherwise))
        return moved(entry)

    def _copies(self, places: Sequence[int], exits: dict[int, int]) -> Callable[[int], int]:
        """Makes room for a copy of each of `places`, and returns what stands for a place in the copy."""
        moved = {at: self._new() for at in places} | exits
        return lambda at: moved.get(at, at)


MOST_CLASSES = 256
MOST_STATES = 4096
MOST_ENTRIES = 1 << 22  # in one table
MOST_STEPS = 1 << 21  # of the search for states, which keeps it under a second

# What happens just before a character: a match ends, an empty one lies, one starts. INSIDE: the character is in one.
ENDS, EMPTY, STARTS, INSIDE = 1, 2, 4, 8

Table = NDArray[np.integer]


class Alphabet(NamedTuple):
    """Code points in classes. Each from `starts[i]` up to the next start is of class `classes[i]`."""

    starts: Table
    classes: Table

    def of(self, codes: NDArray[np.integer]) -> Table:
        return self.classes[np.searchsorted(self.starts, codes, "right") - 1]

    def table(self) -> NDArray[np.uint8]:
        return np.repeat(self.classes.astype(np.uint8), np.diff(self.starts, append=CODE_POINTS))

    def members(self, char_class: int) -> ranges.Ranges:
        bounds = np.append(self.starts, CODE_POINTS)
        return tuple(bounds[list(ranges.of_table(self.classes == char_class))].tolist())


class Automaton(NamedTuple):
    """Both passes start in state 0. The forward pass reads, for each character, the backward state that it led to."""

    alphabet: Alphabet
    backward: Table  # by backward state and class
    forward: Table  # by forward state and backward state
    output: Table  # the same. The end of the text has the backward state 0.

    def run(self, text: str) -> list[int]:
        """The output for each character, and for the end."""
        states = [0]
        for char_class in self.alphabet.of(np.array([*map(ord, reversed(text))], int)):
            states.append(self.backward[states[-1], char_class])
        result, state = [], 0
        for ahead in reversed(states):
            result.append(int(self.output[state, ahead]))
            state = self.forward[state, ahead]
        return result

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The matches, if the output is that of `automaton_for`."""
        found, start = [], 0
        for at, events in enumerate(self.run(text) if text else ()):
            if events & (ENDS | EMPTY):
                found.append((start if events & ENDS else at, at))
            start = at if events & STARTS else start
        return found


def row_keys(rows: NDArray[np.generic]) -> list[bytes]:
    return list(np.ascontiguousarray(rows).view(f"V{rows[0].nbytes}").ravel().tolist())


def numbered(rows: NDArray[np.generic]) -> tuple[Table, Table]:
    """A number for each row, the same for equal rows and in order of appearance, and the first row with each."""
    keys = row_keys(rows)
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
    result = np.fromiter(map(numbers.__getitem__, keys), np.intp, len(keys))
    return result, np.searchsorted(np.maximum.accumulate(result), np.arange(len(numbers)))


def common_alphabet(parts: Sequence[Alphabet]) -> tuple[Alphabet, Table]:
    """The fewest classes that tell apart all that any of `parts` does, and by part the class that each lies in."""
    starts = np.sort(np.concatenate([part.starts for part in parts]))
    starts = starts[np.diff(starts, prepend=-1) > 0]
    if len(starts) * len(parts) > MOST_ENTRIES:
        raise TooComplex
    rows = np.stack([part.of(starts) for part in parts], axis=1)
    classes, firsts = numbered(rows.astype(np.uint8))
    if len(firsts) > MOST_CLASSES:
        raise TooComplex
    return Alphabet(starts, classes), rows[firsts].T


def two_classes(members: ranges.Ranges) -> Alphabet:
    """Class 1 for the members, and class 0 for the rest."""
    starts = np.array((0, *members))
    kept = starts < CODE_POINTS
    return Alphabet(starts[kept], np.arange(len(starts))[kept] % 2)


@lru_cache(maxsize=128)
def automaton_for(pattern: tuple[str, bool], version: str) -> Automaton | None:
    """The automaton of a recipe's `Pattern`, whose output is made of ENDS, EMPTY, STARTS and INSIDE.

    None for a pattern with a backreference or a lookbehind of several characters, or whose tables would be too large.
    """
    text, is_regex = pattern
    try:
        return _compile(parse(text, version) if is_regex else literal(text))
    except TooComplex:
        return None


def _compile(tree: Node) -> Automaton:
    program = Program(tree)
    alphabet, inside = common_alphabet([two_classes(members) for members in program.sets or [()]])
    holds = inside.T.astype(bool)  # by class and set
    # A context is what the lookbehinds can tell about the character before. Context 0 fits the start of the text.
    seen_behind = np.zeros((len(holds) + 1, len(program.sets) + 1), bool)
    sets_behind = [~branch.test for branch in program.branches.values() if branch.test < 0]
    seen_behind[1:, sets_behind] = holds[:, sets_behind]
    context_of, firsts = numbered(seen_behind)
    backward, viable, own_context = _backward(program, holds, context_of[1:], seen_behind[firsts].tolist())
    return Automaton(alphabet, backward, *_forward(program, viable, own_context))


def _following(program: Program) -> Table:
    following = np.full(program.size, FAIL, np.int16)
    following[list(program.takes)] = [take.following for take in program.takes.values()]
    return following


def _backward(
    program: Program, holds: NDArray[np.bool_], context_of: Table, contexts: list[list[bool]]
) -> tuple[Table, NDArray[np.bool_], Table]:
    """Builds the backward pass. A state is a character's context, and the places that take it and lead to a match.

    Returns the table; which places lead to a match, by context, place and state; and the context each state leaves.
    """
    size, following = program.size, _following(program)
    takes = np.zeros((len(holds), size), bool)
    takes[:, list(program.takes)] = holds[:, [take.members for take in program.takes.values()]]
    tests = [(at, *branch) for at, branch in program.branches.items()]
    states = [(0, bytes(size))]
    numbers: dict[tuple[int, bytes], int] = {}  # without state 0, which only the end of the text may have
    table, viable = [], []
    for _, takers_left in states:
        by_context = bytearray()
        for context in contexts:
            leads = bytearray(takers_left)
            leads[MATCH] = True
            for at, test, then, otherwise in tests:
                leads[at] = leads[then if (leads[test] if test >= 0 else context[~test]) else otherwise]
            by_context += leads
        viable.append(np.frombuffer(by_context, bool).reshape(-1, size))
        rows = row_keys(takes & viable[-1][:, following][context_of])
        row = []
        for state in zip(context_of.tolist(), rows, strict=True):
            if state not in numbers:
                numbers[state] = len(states)
                states.append(state)
            row.append(numbers[state])
        table.append(row)
        steps = len(states) * (len(tests) * len(contexts) + len(holds))
        if len(states) > MOST_STATES or steps > MOST_STEPS or len(states) * size * len(contexts) > MOST_ENTRIES:
            raise TooComplex
    return np.array(table), np.stack(viable, axis=2), np.array([context for context, _ in states])


def _forward(program: Program, viable: NDArray[np.bool_], own_context: Table) -> tuple[Table, Table]:
    """Builds the forward pass, and returns its table of states and its table of outputs.

    A state is a context and the place that the running match has reached, which is FAIL between matches.
    """
    contexts, size, count = viable.shape
    # Where the branches lead from each place: to a place that takes the next character, to MATCH or to FAIL.
    target = viable * np.arange(size, dtype=np.int16)[:, None]
    for at, (test, then, otherwise) in program.branches.items():
        if test >= 0:  # The others only ever serve as tests.
            target[:, at] = np.where(viable[:, test], target[:, then], target[:, otherwise])
    fresh = target[:, program.start, None]
    goes_on, ends = target > MATCH, target == MATCH
    starts = ~goes_on & (fresh > MATCH)
    # An empty match does not count where another has just ended.
    empty = (target == FAIL) & (fresh == MATCH)
    output: Table = np.zeros(target.shape, np.uint8)
    for event, happens in (ENDS, ends), (EMPTY, empty), (STARTS, starts), (INSIDE, goes_on | starts):
        output |= happens * np.uint8(event)
    forward = own_context.astype(np.int32) * size + _following(program)[np.where(goes_on, target, fresh)]
    forward, output = forward.reshape(contexts * size, count), output.reshape(contexts * size, count)
    used = np.zeros(len(forward), bool)
    used[0] = used[forward] = True
    return (np.cumsum(used, dtype=np.int32) - 1)[forward[used]], output[used]
