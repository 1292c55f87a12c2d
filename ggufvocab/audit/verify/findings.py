"""What `check` adds to a verdict: the faults that a comparison with the source cannot show."""

from collections.abc import Collection, Sequence

from ggufvocab.audit.check.checker import diagnose
from ggufvocab.audit.check.confirming import confirmed
from ggufvocab.audit.check.rules import RULES
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.session import Session
from ggufvocab.diagnostics import Diagnostic, with_repairs
from ggufvocab.vocab import Vocab

_FLAG_RULES = ("B001", "B002", "B003", "B006")
# The rules that stand in for what a source lacks. Their warnings count too, as do those on tensors.
_RULES_FOR = {
    "pre": ("P",),
    "special_tokens": ("M", "S"),
    "add_bos": _FLAG_RULES,
    "add_eos": _FLAG_RULES,
    "chat_template": ("C001", "C002", "C003"),
    "stop_ids": (),
}


def uncompared_settings(file: Vocab, original: Vocab, unread: Collection[str]) -> tuple[str, ...]:
    """The settings of the file on which its source is silent."""
    silent = {
        "pre": original.facts.ranks_only,
        "special_tokens": original.facts.ranks_only,
        "add_bos": original.get("add_bos") is None,
        "add_eos": original.get("add_eos") is None,
        "chat_template": file.chat_templates and not original.chat_templates,
        "stop_ids": "generation_config.json" in unread,
    }
    return tuple(name for name, is_silent in silent.items() if is_silent)


def own_findings(
    session: Session, file: Vocab, original: Vocab, faults: Sequence[Diagnostic], uncompared: Sequence[str]
) -> list[Diagnostic]:
    """The errors of `check`, save those that merely follow from the `faults` that the comparison has found."""
    strict = ("F", *(code for name in uncompared for code in _RULES_FOR[name]))

    def grave_in(subject: Subject) -> list[Diagnostic]:
        return [
            found
            for found in diagnose(subject, RULES)
            if found.severity == "error" or (found.severity == "warning" and found.kind.name.startswith(strict))
        ]

    def grave(vocab: Vocab) -> list[Diagnostic]:
        subject = Subject(session, vocab)
        return grave_in(subject) and grave_in(confirmed(subject, original, RULES)[0])

    findings = grave(file)
    if not (findings and faults):
        return findings
    lasting = {found.kind for found in grave(with_repairs(file, faults))}
    return [found for found in findings if found.kind in lasting]
