"""`fix`: applies the rules' repairs, and restores from the model's source what a conversion lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ggufvocab.audit import kinds
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.check.checker import Finding, report_on
from ggufvocab.audit.check.confirming import confirmed
from ggufvocab.audit.check.rule import CONFIRMED, Rule, with_declared_size
from ggufvocab.audit.check.rules import RULES, rules_named
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.compare.data import compare, foreign_tokens
from ggufvocab.audit.compare.stops import with_stops
from ggufvocab.audit.delta import Change, changes_between
from ggufvocab.audit.session import Session
from ggufvocab.authoring.moves import require_no_fine_tune, require_rows_follow
from ggufvocab.base.spelling import is_padding
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.errors import VocabError
from ggufvocab.tokens import PADDING_SCORE
from ggufvocab.vocab import Vocab, padding_ids

# One repair can uncover the next, as a marker's type does a turn that never stops. No real chain is this long.
_MAX_PASSES = 8


@dataclass(frozen=True)
class Fixed:
    vocab: Vocab
    changes: tuple[Change, ...]
    remaining: tuple[Finding, ...]  # errors and warnings
    withheld: tuple[str, ...] = ()  # the differences from the reference that only `unsafe` repairs


def fix(
    vocab: Vocab,
    *,
    original: Vocab | None = None,
    weights: str = "",
    unsafe: bool = False,
    rules: Sequence[Rule] = RULES,
    seen_to_matter: Sequence[Diagnostic] = (),
    allow: Allow | None = None,
    session: Session | None = None,
) -> Fixed:
    """Returns `vocab` repaired, with the changes made and the faults that remain.

    `original` is the source's data in the file's id order. No repair may contradict it. `weights` is where the source
    lies. Unless `unsafe`, it raises rather than undo a fine-tune, or move a token with no evidence from the rows.
    A difference that sound conversions have too is repaired only if it is among `verify`'s in `seen_to_matter`.
    """
    before = vocab
    changes: list[Change] = []
    withheld: list[str] = []
    allow, session = allow or Allow(), session or Session()
    rules = [rule for rule in rules if rule.code not in allow]
    faults = {(difference.kind, tuple(difference.ids)) for difference in seen_to_matter if difference.blame == "file"}

    def is_due(difference: Diagnostic) -> bool:
        matters = not difference.benign or (difference.kind, tuple(difference.ids)) in faults
        return matters and difference.storable and difference.label not in allow

    def restorable(vocab: Vocab) -> list[Diagnostic]:
        if original is None:
            return []
        return list(filter(is_due, compare(session, vocab, original)))

    if original is not None:
        differences = restorable(vocab)
        if weights and not unsafe:
            require_no_fine_tune(session, vocab, original, weights, differences)
        restored = _restored(session, vocab, original, differences, withheld, unsafe=unsafe)
        if f"file:{kinds.STOP_IDS.name}" not in allow:
            restored = with_stops(session, restored, original.facts.stop_ids, reserved=False)
        changes += changes_between(vocab, restored, "reference")
        vocab = restored

    def agrees(repaired: Vocab) -> bool:
        return len(restorable(repaired)) <= len(restorable(subject.vocab))

    subject, seen = Subject(session, vocab), set[tuple[str, str]]()
    for _ in range(_MAX_PASSES):
        count = len(changes)
        for rule in rules:
            # Each repair is worked out on the result of the one before.
            while repaired := _next_repair(rule, subject, seen, agrees, unsafe=unsafe):
                changes += changes_between(subject.vocab, repaired.vocab, rule.code)
                subject = repaired
        if len(changes) == count:
            break
    if not unsafe:
        require_rows_follow(session, before, subject.vocab, weights)
    if original is not None:
        subject, codes = confirmed(subject, original, rules)
        if codes:
            message = f"{CONFIRMED.name}: notes that the source is the same, despite {', '.join(codes)}"
            changes.append(Change(CONFIRMED.name, CONFIRMED.name, (), message, "reference"))
    remaining = (finding for finding in report_on(subject, rules).findings if finding.severity != "info")
    return Fixed(subject.vocab, tuple(changes), tuple(remaining), tuple(withheld))


def _next_repair(
    rule: Rule, subject: Subject, seen: set[tuple[str, str]], agrees: Callable[[Vocab], bool], *, unsafe: bool
) -> Subject | None:
    def is_due(problem: Diagnostic) -> bool:
        return (unsafe or problem.safe) and (problem.cause, problem.advice) not in seen

    for problem in filter(is_due, rule.diagnostics(subject)):
        seen.add((problem.cause, problem.advice))
        if problem.repair and agrees(repaired := problem.repair(subject.vocab)):
            return subject.with_vocab(repaired)
    return None


def _restored(
    session: Session, vocab: Vocab, original: Vocab, differences: list[Diagnostic], withheld: list[str], *, unsafe: bool
) -> Vocab:
    restored = vocab
    if not unsafe and (strangers := foreign_tokens(differences, len(vocab))):
        raise VocabError(
            f"{original.source} does not look like the source of {vocab.source}: {strangers:,} of "
            f"{len(vocab):,} tokens differ.\nGive the model's own tokenizer, or add --unsafe to replace them all."
        )
    for difference in differences:
        if unsafe or not _may_harm(session, difference, restored):
            restored = difference.repaired(restored)
        else:
            withheld.append(difference.cause)
    rows = vocab.embedding_rows
    if rows is not None and len(restored) > max(rows, len(vocab)):
        raise VocabError(
            f"{original.source} has {len(restored):,} tokens, and {vocab.source} only {rows:,} embedding rows.\n"
            "Give the tokenizer that the model was trained with, or resize its embedding and convert it again."
        )
    return with_declared_size(_with_padding_scored(restored, vocab), len(vocab))


def _may_harm(session: Session, difference: Diagnostic, vocab: Vocab) -> bool:
    if difference.kind is kinds.EXTRA_TOKENS:  # the weights may use tokens that were added after the source was saved
        return not all(is_padding(vocab.tokens[token]) for token in difference.ids)
    if difference.kind is kinds.SETTINGS["pre"]:  # a tokenizer that was saved again may have lost a step
        sides = (Subject(session, side) for side in (vocab, difference.repaired(vocab)))
        before, after = (report_on(side, rules_named("P")).ok for side in sides)
        return before and not after
    return False


def _with_padding_scored(restored: Vocab, before: Vocab) -> Vocab:
    """Gives new padding a low score. No reference has one for it, and at 0 it would beat every token in Unigram."""
    if restored.scores is None or len(restored.scores) < len(restored):
        return restored
    scores, had = restored.scores.copy(), 0 if before.scores is None else len(before.scores)
    scores[[token for token in padding_ids(restored) if token >= had]] = PADDING_SCORE
    return restored.replace(scores=scores)
