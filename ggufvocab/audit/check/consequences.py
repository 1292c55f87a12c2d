"""One cause gives one finding: a problem that goes away when an earlier one is repaired was only its consequence."""

from collections.abc import Sequence

from ggufvocab.audit.check.rules.base import Problem, Rule, gravity
from ggufvocab.audit.check.rules.subject import Subject

Found = tuple[Rule, Problem]
# Each trial loads the vocabulary again. Past these, consequences are reported too.
_MOST_TRIALS = 6


def root_causes(subject: Subject, found: Sequence[Found]) -> list[Found]:
    """`found` is in the rules' order, in which what others build on comes first."""
    causes, left, trials = [], list(found), 0
    while left:
        cause = rule, problem = left.pop(0)
        causes.append(cause)
        # A graver problem is never hidden behind a milder one.
        suspects = [other for other in left if other[0] is not rule and _gravity(other) <= _gravity(cause)]
        if problem.repair and suspects and trials < _MOST_TRIALS:
            repaired, trials = Subject(problem.repair(subject.vocab)), trials + 1
            gone = {id(other) for other in suspects if _is_gone(other, repaired)}
            left = [other for other in left if id(other) not in gone]
    return causes


def _gravity(found: Found) -> int:
    rule, problem = found
    return gravity(problem.severity or rule.severity)


def _is_gone(found: Found, repaired: Subject) -> bool:
    rule, problem = found
    return rule.applies(repaired) and all(other.key != problem.key for other in rule.problems(repaired))
