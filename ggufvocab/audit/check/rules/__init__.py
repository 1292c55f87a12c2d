"""The rules of `check`, in the order in which `fix` applies their repairs: what others build on comes first."""

from collections.abc import Iterable
from difflib import get_close_matches

from ggufvocab.audit.check.rules import (
    algorithm,
    architecture,
    branches,
    escaping,
    flags,
    keys,
    layout,
    markers,
    ollama,
    pretokenizer,
    roles,
    template,
    tensors,
    tokens,
)
from ggufvocab.audit.check.rules.base import Problem, Rule, Severity
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted

__all__ = ["GROUPS", "RULES", "Problem", "Rule", "Severity", "Subject", "chosen_rules", "rules_named"]

# By the letter that their codes start with.
GROUPS = {
    "O": ("Ollama", [ollama]),
    "K": ("Keys", [keys]),
    "T": ("Tokens", [tokens]),
    "A": ("The algorithm's data", [algorithm]),
    "P": ("Pre-tokenizer", [pretokenizer]),
    "M": ("Markers", [markers]),
    "S": ("Special ids", [roles]),
    "B": ("BOS, EOS and other flags", [flags]),
    "C": ("Chat template", [template, branches, escaping]),
    "F": ("File and tensors", [tensors, layout, architecture]),
}
RULES = tuple(
    found
    for _, modules in GROUPS.values()
    for module in modules
    for found in vars(module).values()
    if isinstance(found, Rule)
)


def rules_named(names: Iterable[str]) -> list[Rule]:
    """The rules that codes, beginnings of codes or names stand for. An item may hold several, with commas."""
    wanted: set[Rule] = set()
    for name in ",".join([names] if isinstance(names, str) else names).replace(",", " ").split():
        found = {rule for rule in RULES if rule.code.startswith(name.upper()) or rule.name == name.lower()}
        if not found:
            near = get_close_matches(name.lower(), [rule.name for rule in RULES], n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise InputError(f"{quoted(name)} names no rule.\n{hint}`ggufvocab check --rules` lists them.")
        wanted |= found
    return [rule for rule in RULES if rule in wanted]


def chosen_rules(select: Iterable[str] = (), ignore: Iterable[str] = ()) -> list[Rule]:
    ignored = rules_named(ignore)
    return [rule for rule in rules_named(select) or RULES if rule not in ignored]
