"""What `check` adds to a verdict, and what the user has accepted."""

from collections.abc import Collection, Iterable, Sequence

from ggufvocab.audit.check.checker import Finding, report_on
from ggufvocab.audit.check.confirming import confirmed
from ggufvocab.audit.check.rules import RULES, Subject
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.verify.experiments import Experiments, Swaps
from ggufvocab.vocab import Vocab

_FLAG_RULES = ("B001", "B002", "B003", "B006")
# The rules that stand in for what a reference lacks. Their warnings count too, as do those on tensors.
_RULES_FOR = {
    "pre": ("P",),
    "special_tokens": ("M", "S"),
    "add_bos": _FLAG_RULES,
    "add_eos": _FLAG_RULES,
    "chat_template": ("C001", "C002", "C003"),
    "stop_ids": (),
}


def uncompared_settings(file: Vocab, reference: Vocab, unread: Collection[str]) -> tuple[str, ...]:
    """Those of the file on which the reference is silent."""
    silent = {
        "pre": reference.facts.ranks_only,
        "special_tokens": reference.facts.ranks_only,
        "add_bos": reference.get("add_bos") is None,
        "add_eos": reference.get("add_eos") is None,
        "chat_template": file.chat_templates and not reference.chat_templates,
        "stop_ids": "generation_config.json" in unread,
    }
    return tuple(name for name, is_silent in silent.items() if is_silent)


def own_findings(
    file: Vocab, reference: Vocab, faults: Sequence[DataDifference], uncompared: Sequence[str]
) -> tuple[Finding, ...]:
    """The errors of `check`, save those that merely follow from the `faults` that the comparison has found."""
    strict = ("F", *(rule for name in uncompared for rule in _RULES_FOR[name]))

    def grave_in(subject: Subject) -> list[Finding]:
        return [
            one
            for one in report_on(subject, RULES).findings
            if one.severity == "error" or (one.severity == "warning" and one.code.startswith(strict))
        ]

    def grave(vocab: Vocab) -> list[Finding]:
        subject = Subject(vocab)
        return grave_in(subject) and grave_in(confirmed(subject, reference, RULES)[0])

    found = grave(file)
    if not (found and faults):
        return tuple(found)
    repaired = file
    for fault in faults:
        repaired = fault.apply(repaired)
    lasting = {one.code for one in grave(repaired)}
    return tuple(one for one in found if one.code in lasting)


def accepted(kinds: Iterable[str], allow: Collection[str]) -> tuple[str, ...]:
    """A difference with several kinds, as in `unicode+patterns`, is accepted by that name, or if each of them is."""
    return tuple(kind for kind in dict.fromkeys(kinds) if kind in allow or {*kind.split("+")} <= {*allow})


def accepted_swaps(experiments: Experiments, data: Sequence[DataDifference], allow: Collection[str]) -> Swaps:
    """The changes that undo the accepted differences, so that what else is wrong can show."""
    settings = (
        swap
        for swap, steps in experiments.steps.items()
        if swap.blame in ("runtime", "format") and all(step.aspect.kind in allow for step in steps)
    )
    return frozenset([*(swap for swap in experiments.repairs if data[swap.data].kind in allow), *settings])
