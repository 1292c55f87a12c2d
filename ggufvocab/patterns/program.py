"""Lays a pattern's tree out as numbered places, each of which takes one character or branches."""

from collections.abc import Callable, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from ggufvocab.patterns.tree import Atomic, Capture, Chars, Choice, Look, Node, Repeat, Series, can_be_empty
from ggufvocab.unicode.ranges import Ranges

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
    def __init__(self, tree: Node) -> None:
        self.size = MATCH + 1
        self.sets: dict[Ranges, int] = {}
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

    def _set(self, members: Ranges) -> int:
        return self.sets.setdefault(members, len(self.sets))

    def _lay(self, node: Node, following: int) -> int:
        """The place from which `node` is matched, and then all from `following` on."""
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
                moved = self._copies([one for one in self.branches if one > loop], {loop: following})
                for place in [one for one in self.branches if one > loop]:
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
        """A copy of the body, which takes the turns that the body would take if nothing came after it."""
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
