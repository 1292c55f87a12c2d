"""`--allow`: what the user has accepted. Every command takes it in this one grammar."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches

# These register their kinds as they are imported. The rules and the dialects bring in the rest.
import ggufvocab.audit.kinds
import ggufvocab.chat.contrast  # noqa: F401
from ggufvocab.audit.check.rules import RULES, matching_rules, words_in
from ggufvocab.base.messages import quoted
from ggufvocab.diagnostics import KINDS, Diagnostic, Kind
from ggufvocab.errors import InputError


class Allow:
    """The kinds and rules that a user names, in any letter case and separated by commas or spaces.

    A kind is written as reports print it: `add_bos`, `file:charsmap`, or `unicode+patterns`. A rule is a code, the
    beginning of one, or its name: `P003`, `P`, `pre-wrong`. Anything else raises `InputError`.
    """

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._labels = {word: _labels_for(word) for word in words_in(names)}
        self._all = {label for labels in self._labels.values() for label in labels}

    @property
    def words(self) -> list[str]:
        """The names as they were given, one by one."""
        return list(self._labels)

    def __contains__(self, label: str) -> bool:
        """A joined kind is accepted by its whole name, or if each of its parts is."""
        return label in self._all or self._all.issuperset(label.split("+"))

    def marked(self, diagnostics: Iterable[Diagnostic]) -> Iterator[Diagnostic]:
        """The diagnostics, with `allowed` set on those that are accepted."""
        for diagnostic in diagnostics:
            yield replace(diagnostic, allowed=True) if diagnostic.label in self else diagnostic

    def unused(self, accepted: Iterable[str]) -> list[str]:
        """The words that stand for none of the labels which a run has `accepted`."""
        used = {part for label in accepted for part in (label, *label.split("+"))}
        return [word for word, labels in self._labels.items() if not labels & used]


def difference_kinds() -> list[Kind]:
    """Every kind but those of the rules."""
    return [kind for kind in KINDS if kind.group != "rule"]


def kind_labels() -> set[str]:
    """Every label under which a report can list a difference that has one kind."""
    kinds = difference_kinds()
    return {kind.name for kind in kinds} | {f"file:{kind.name}" for kind in kinds if kind.shares_name}


def _labels_for(word: str) -> set[str]:
    labels, known = {rule.code for rule in matching_rules(word)}, kind_labels()
    if known.issuperset(word.lower().split("+")):
        labels.add(word.lower())
    if not labels:
        near = get_close_matches(word.lower()[:100], [*known, *(rule.name for rule in RULES)], n=1)
        hint = f"Did you mean {near[0]}? " if near else ""
        raise InputError(
            f"{quoted(word)} names no kind of difference and no rule.\n"
            f"{hint}Give a kind as `verify` prints it, or a rule as `ggufvocab check --rules` lists it."
        )
    return labels
