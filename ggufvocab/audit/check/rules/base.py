"""What a rule is, and what it yields."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.vocab import Vocab

Severity = Literal["error", "warning", "info"]
Repair = Callable[[Vocab], Vocab]
RESTORE = "Restore it from the model's source with `ggufvocab fix --from REF`."


def gravity(severity: Severity) -> int:
    return ("info", "warning", "error").index(severity)


def them(ids: Sequence[int]) -> str:
    return "them" if len(ids) > 1 else "it"


@dataclass(frozen=True)
class Problem:
    cause: str  # what is wrong, and what happens at run time
    step: str  # the repair, in words
    repair: Repair | None = None
    safe: bool = False  # the file itself proves the repair right
    ids: Sequence[int] = ()
    key: str | None = None
    severity: Severity | None = None  # where it is not the rule's own


Finder = Callable[[Subject], Iterable[Problem]]


@dataclass(frozen=True)
class Rule:
    code: str
    name: str
    severity: Severity
    find: Finder
    always: bool

    @property
    def explanation(self) -> str:
        """A line of summary, then paragraphs."""
        return inspect.cleandoc(self.find.__doc__ or self.name)

    def applies(self, subject: Subject) -> bool:
        # Under the wrong algorithm most rules would report mere consequences, and their repairs would do harm.
        return self.always or subject.is_labelled_right

    def problems(self, subject: Subject) -> tuple[Problem, ...]:
        if self.code not in subject.problems:
            subject.problems[self.code] = tuple(self.find(subject)) if self.applies(subject) else ()
        return subject.problems[self.code]


def rule(code: str, severity: Severity, *, always: bool = False) -> Callable[[Finder], Rule]:
    """Makes a rule of a function, which gives it its name and its documentation. Codes and names never change."""
    return lambda find: Rule(code, find.__name__.replace("_", "-"), severity, find, always)
