"""What a rule is, and what it yields."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.container.serialize import header_bytes
from ggufvocab.fields import Key, ValueType
from ggufvocab.vocab import Vocab

Severity = Literal["error", "warning", "info"]
Repair = Callable[[Vocab], Vocab]
RESTORE = "Restore it from the model's source with `ggufvocab fix --from REF`."
# `fix --from` lists here the problems that the model's source has too, so that no rule advises undoing its work.
CONFIRMED = Key("ggufvocab.confirmed", ValueType.ARRAY, ValueType.STRING)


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
    presumes: bool  # it only infers how the model was trained, so the source outranks even its errors

    @property
    def explanation(self) -> str:
        """A line of summary, then paragraphs."""
        return inspect.cleandoc(self.find.__doc__ or self.name)

    def applies(self, subject: Subject) -> bool:
        # Under the wrong algorithm most rules would report mere consequences, and their repairs would do harm.
        return self.always or subject.is_labelled_right

    def problems(self, subject: Subject) -> tuple[Problem, ...]:
        if self.code not in subject.problems:
            found = self.find(subject) if self.applies(subject) else ()
            subject.problems[self.code] = tuple(self._unless_confirmed(one, subject.vocab) for one in found)
        return subject.problems[self.code]

    def note(self, problem: Problem, vocab: Vocab) -> bytes:
        """A problem's entry under `CONFIRMED`. It lapses when the key's value changes, or other tokens are at fault."""
        stored = vocab.fields.get(problem.key or "")
        data = header_bytes({"": stored}) if stored else b""
        where = ascii(problem.key or [*map(int, problem.ids)]).encode()
        return f"{self.code} {hashlib.sha256(where + data).hexdigest()[:16]}".encode()

    def _unless_confirmed(self, problem: Problem, vocab: Vocab) -> Problem:
        if not (notes := notes_in(vocab)) or self.note(problem, vocab) not in notes:
            return problem
        if self.presumes or (problem.severity or self.severity) != "error":
            return replace(problem, repair=None, severity="info", step="The model's source is the same, so leave it.")
        step = f"The model's source is the same. Mend that and convert it again, or give `verify` --allow {self.code}."
        return replace(problem, repair=None, step=step)


def notes_in(vocab: Vocab) -> list[bytes]:
    stored = vocab.fields.get(CONFIRMED.name)
    return list(stored.value) if stored and stored.item_type is ValueType.STRING else []


def rule(code: str, severity: Severity, *, always: bool = False, presumes: bool = False) -> Callable[[Finder], Rule]:
    """Makes a rule of a function, which gives it its name and its documentation. Codes and names never change."""
    return lambda find: Rule(code, find.__name__.replace("_", "-"), severity, find, always, presumes)
