"""Compiles a pattern to two tables, which find all its matches in two passes over a text and never backtrack.

A backtracking engine tries a branch to learn whether it leads to a match. That depends only on the text to come, so a
first pass, from right to left, works it out for every place in the pattern at once: its state is the set of places
from which the rest of the text matches. A second pass, from left to right, then follows the one path that backtracking
would have ended up on. Lookaheads and atomic groups are the same question asked of a part of the pattern.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab.patterns.program import FAIL, MATCH, Program, TooComplex
from ggufvocab.patterns.syntax import parse
from ggufvocab.patterns.tree import Node, literal
from ggufvocab.unicode import CODE_POINTS, ranges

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

    def members(self, one: int) -> ranges.Ranges:
        bounds = np.append(self.starts, CODE_POINTS)
        return tuple(bounds[list(ranges.of_table(self.classes == one))].tolist())


class Automaton(NamedTuple):
    """Both passes start in state 0. The forward pass reads, for each character, the backward state that it led to."""

    alphabet: Alphabet
    backward: Table  # by backward state and class
    forward: Table  # by forward state and backward state
    output: Table  # the same. The end of the text has the backward state 0.

    def run(self, text: str) -> list[int]:
        """The output for each character, and for the end."""
        states = [0]
        for one in self.alphabet.of(np.array([*map(ord, reversed(text))], int)):
            states.append(self.backward[states[-1], one])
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
    """The table; which places lead to a match, by context, place and state; and the context that each state leaves.

    A state is a character's context, and the places that take this character and then lead to a match.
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
    """A state is a context and the place that the running match has reached, which is FAIL between matches."""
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
