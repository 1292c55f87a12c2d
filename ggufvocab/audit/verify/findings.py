"""`check` beside a model's source: the faults that a comparison cannot show, and the advice that the source overrules.

Without the second, `verify` would tell the user to undo a repair that `check` had advised.
"""

from collections.abc import Collection, Iterable, Sequence

from ggufvocab.audit import kinds
from ggufvocab.audit.check.checker import diagnose
from ggufvocab.audit.check.rule import CONFIRMED, Rule, notes_in
from ggufvocab.audit.check.rules import TOKENIZER_RULES
from ggufvocab.audit.check.rules.builds import MAYBE_NEWER
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.compare.data import compare
from ggufvocab.audit.compare.stops import missing_stops
from ggufvocab.audit.session import Session
from ggufvocab.diagnostics import Diagnostic, Kind, with_repairs
from ggufvocab.dialects import source_runtime
from ggufvocab.dialects.runtime import UNKNOWN_MODEL, UNKNOWN_PRE, Loaded
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

_FLAG_RULES = ("B001", "B002", "B003", "B006")
# What a source can be silent on: its name in words, and the rules that stand in for it, whose warnings then count.
_SILENCES = {
    "pre": ("the pre-tokenizer", ("P",)),
    "special_tokens": ("special tokens", ("M", "S")),
    "add_bos": ("whether BOS is added", _FLAG_RULES),
    "add_eos": ("whether EOS is added", _FLAG_RULES),
    "add_sep": ("whether a separator is added", ()),
    "chat_template": ("the chat template", ("C001", "C002", "C003", "O003", "O006")),
    "stop_ids": ("stop tokens", ()),
    "roles": ("some of the roles that the file gives tokens, such as those for filling in the middle", ()),
    "suppress_tokens": ("the tokens that the model must not write", ()),
    "dna_auto_tags": ("how DNA is cut out of a text", ()),
    "sampling": ("the file's defaults for sampling", ()),
}
# The roles by which llama.cpp makes input. Those that stop it are compared as a set.
_INPUT_ROLES = ("fim_pre", "fim_suf", "fim_mid", "fim_rep", "fim_sep", "prefix", "suffix", "middle")


def uncompared_settings(file: Vocab, loaded: Loaded, original: Vocab, unread: Collection[str]) -> tuple[str, ...]:
    """The settings that llama.cpp reads from the file, and on which its source is silent."""
    used = {"eos", *_INPUT_ROLES, *loaded.prefix, *loaded.suffix, *(["unk"] if loaded.algorithm != "bpe" else [])}
    has_generation_config = original.facts.stop_ids or original.get("suppress_tokens") is not None
    silent = {
        "pre": original.facts.ranks_only,
        "special_tokens": original.facts.ranks_only,
        "add_bos": original.get("add_bos") is None,
        "add_eos": original.get("add_eos") is None,
        "add_sep": file.get("add_sep") and original.get("add_sep") is None and loaded.algorithm != "wpm",
        "chat_template": file.ollama.prompt_maker or (file.chat_templates and not original.chat_templates),
        "stop_ids": "generation_config.json" in unread,
        "roles": not original.facts.ranks_only and used & file.special_ids.keys() - original.special_ids.keys(),
        "suppress_tokens": file.get("suppress_tokens") is not None and not has_generation_config,
        "dna_auto_tags": file.get("dna_auto_tags") is not None,
        "sampling": any(key.startswith("general.sampling.") for key in file.fields),
    }
    return tuple(name for name, is_silent in silent.items() if is_silent)


def unchecked_settings(uncompared: Sequence[str]) -> list[str]:
    """A sentence on the settings that were not compared, if there are any. The conversations speak of the template."""
    topics = [_SILENCES[name][0] for name in uncompared if name != "chat_template"]
    return [f"These were not compared with the source: {'; '.join(topics)}."] if topics else []


def may_be_newer(session: Session, file: Vocab) -> Diagnostic | None:
    """The finding that says so, if the runtime refuses the file only for a name that a newer build may know."""
    refusals = session.load(file).refusals
    if not refusals or any(refusal.kind not in (UNKNOWN_PRE, UNKNOWN_MODEL) for refusal in refusals):
        return None
    rules = [rule for rule in TOKENIZER_RULES if rule.code in MAYBE_NEWER]
    keys = {refusal.key for refusal in refusals}
    findings = [found for found in diagnose(Subject(session, file), rules) if found.key in keys]
    return findings[0] if findings and all(found.severity == "warning" for found in findings) else None


def own_findings(
    session: Session, file: Vocab, original: Vocab, faults: Sequence[Diagnostic], uncompared: Sequence[str]
) -> list[Diagnostic]:
    """The errors of `check`, save those that merely follow from the `faults` that the comparison has found."""
    strict = ("F", *MAYBE_NEWER, *(code for name in uncompared for code in _SILENCES[name][1]))
    # P003 guesses from the tokens how the model's text was split, which is slow, and idle where the source says so.
    is_split_alike = "pre" not in uncompared and file.pre == original.pre
    rules = [rule for rule in TOKENIZER_RULES if not (rule.code == "P003" and is_split_alike)]

    def grave_in(subject: Subject) -> list[Diagnostic]:
        return [
            found
            for found in diagnose(subject, rules)
            if found.severity == "error" or (found.severity == "warning" and found.kind.name.startswith(strict))
        ]

    def grave(vocab: Vocab) -> list[Diagnostic]:
        subject = Subject(session, vocab)
        if not grave_in(subject):  # then there is nothing for the source to overrule
            return []
        return grave_in(confirmed(subject, original, rules)[0])

    findings = grave(file)
    if not (findings and faults):
        return findings
    lasting = {found.kind for found in grave(with_repairs(file, faults))}
    return [found for found in findings if found.kind in lasting]


def confirmed(subject: Subject, original: Vocab, rules: Iterable[Rule]) -> tuple[Subject, list[str]]:
    """The subject with a note on each fault whose repair would part it from its source, and those rules' codes."""
    session, vocab = subject.session, subject.vocab
    repairable = [(rule, found) for rule in rules for found in rule.diagnostics(subject) if found.repair]
    if not repairable:
        return subject, []
    known = _faults(session, vocab, original)
    notes = {
        rule.note(found, vocab): rule.code
        for rule, found in repairable
        if _faults(session, found.repaired(vocab), original) - known
    }
    if not notes:
        return subject, []
    noted = vocab.replace_fields({CONFIRMED.name: CONFIRMED.field([*notes_in(vocab), *notes])})
    return subject.with_vocab(noted), list(dict.fromkeys(notes.values()))


def _faults(session: Session, vocab: Vocab, original: Vocab) -> set[Kind | int]:
    """The kinds of the differences that `verify` would blame on the file, and the stop tokens that it would miss."""
    faults: set[Kind | int] = set()
    for found in compare(session, vocab, original):
        if found.needs_repair and found.blame == "file" and not _is_unsaid(found, original):
            faults.add(found.kind)
    stops = missing_stops(session, vocab, original.facts.stop_ids)
    return faults | {stop.token for stop in stops if stop.reach in ("reached", "unknown")}


def _is_unsaid(difference: Diagnostic, original: Vocab) -> bool:
    """Whether the source only seems to differ: a .model or a rank file takes added tokens and roles from the file."""
    if source_runtime(original).knows_added_tokens and not original.facts.ranks_only:
        return False
    if difference.kind is kinds.TYPES and original.types is not None:
        return TokenType.UNUSED in original.types[list(difference.ids)]
    return difference.kind in (kinds.SETTINGS["pre"], kinds.SPECIAL_ID, kinds.EXTRA_TOKENS)
