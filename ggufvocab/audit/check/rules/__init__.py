"""The rules of `check`, in the order in which `fix` applies their repairs: what others build on comes first."""

from collections.abc import Iterable
from difflib import get_close_matches

from ggufvocab.audit.check.rule import Rule
from ggufvocab.audit.check.rules import (
    algorithm,
    builds,
    file,
    flags,
    keys,
    markers,
    ollama,
    pretokenizer,
    roles,
    rows,
    template,
    tokens,
)
from ggufvocab.base.messages import quoted
from ggufvocab.errors import InputError

# By the letter that their codes start with.
GROUPS = {
    "O": ("Ollama", ollama),
    "K": ("Keys", keys),
    "T": ("Tokens", tokens),
    "A": ("The algorithm's data", algorithm),
    "P": ("Pre-tokenizer", pretokenizer),
    "M": ("Markers", markers),
    "S": ("Special ids", roles),
    "B": ("BOS, EOS and other flags", flags),
    "C": ("Chat template", template),
    "F": ("File and tensors", file),
    "R": ("Rows of the embedding", rows),
    "V": ("Other builds of llama.cpp", builds),
}
RULES = tuple(found for _, module in GROUPS.values() for found in vars(module).values() if isinstance(found, Rule))
# `verify` runs these once for all the quants of a model, and the rules on rows for each.
TOKENIZER_RULES = tuple(rule for rule in RULES if not rule.code.startswith("R"))
RULE_OF = {rule.kind: rule for rule in RULES}


def words_in(names: Iterable[str]) -> list[str]:
    """The names in an option's values, each of which may hold several, separated by commas or spaces."""
    return ",".join([names] if isinstance(names, str) else map(str, names)).replace(",", " ").split()


def matching_rules(word: str) -> list[Rule]:
    """The rules that a code, the beginning of a code, or a name stands for."""
    return [rule for rule in RULES if rule.code.startswith(word.upper()) or rule.name == word.lower()]


def rules_named(names: Iterable[str]) -> list[Rule]:
    """The rules that any of the names stands for, in their own order. A name that stands for none raises."""
    wanted: set[Rule] = set()
    for word in words_in(names):
        if not (found := matching_rules(word)):
            near = get_close_matches(word.lower(), [rule.name for rule in RULES], n=1)
            hint = f"Did you mean {near[0]}? " if near else ""
            raise InputError(f"{quoted(word)} names no rule.\n{hint}`ggufvocab check --rules` lists them.")
        wanted.update(found)
    return [rule for rule in RULES if rule in wanted]


def chosen_rules(select: Iterable[str] = (), ignore: Iterable[str] = ()) -> list[Rule]:
    ignored = rules_named(ignore)
    return [rule for rule in rules_named(select) or RULES if rule not in ignored]
