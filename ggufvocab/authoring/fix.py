"""`fix`: applies the rules' repairs, and restores from the model's source what a conversion lost."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ggufvocab.audit.check.checker import Finding, report_on
from ggufvocab.audit.check.confirming import confirmed
from ggufvocab.audit.check.rules import RULES, Problem, Rule, Subject, rules_named
from ggufvocab.audit.check.rules.base import CONFIRMED
from ggufvocab.audit.check.rules.repairs import with_declared_size
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.stops import with_stops
from ggufvocab.audit.compare.vocabs import compare, foreign_tokens
from ggufvocab.audit.verify.beyond_text import STOP
from ggufvocab.audit.verify.verification import Difference
from ggufvocab.authoring.changes import Change, changes_between
from ggufvocab.errors import VocabError
from ggufvocab.formats.disputes import as_trained
from ggufvocab.spelling import is_padding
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
    reference: Vocab | None = None,
    unsafe: bool = False,
    rules: Sequence[Rule] = RULES,
    seen_to_matter: Sequence[Difference] = (),
    allow: Collection[str] = (),
) -> Fixed:
    """Returns `vocab` repaired, with the changes made and the faults that remain.

    `reference` is the source's data in the file's id order. No repair may contradict it.
    A difference that sound conversions have too is repaired only if it is among `verify`'s in `seen_to_matter`.
    """
    changes: list[Change] = []
    withheld: list[str] = []
    rules = [rule for rule in rules if rule.code not in allow]
    faults = {(difference.kind, difference.ids) for difference in seen_to_matter if difference.blame == "file"}

    def is_due(difference: DataDifference) -> bool:
        matters = not difference.conventional or (difference.kind, difference.ids) in faults
        return matters and difference.storable and difference.kind not in allow

    def restorable(vocab: Vocab) -> list[DataDifference]:
        if reference is None:
            return []
        return list(filter(is_due, compare(vocab, reference, conventional=True)))

    if reference is not None:
        reference = as_trained(reference)
        restored = _restored(vocab, reference, restorable(vocab), withheld, unsafe=unsafe)
        if STOP not in allow:
            restored = with_stops(restored, reference.facts.stop_ids, reserved=False)
        changes += changes_between(vocab, restored, "reference")
        vocab = restored

    def agrees(repaired: Vocab) -> bool:
        return len(restorable(repaired)) <= len(restorable(subject.vocab))

    subject, seen = Subject(vocab), set[tuple[str, str]]()
    for _ in range(_MAX_PASSES):
        count = len(changes)
        for rule in rules:
            # Each repair is worked out on the result of the one before.
            while repaired := _next_repair(rule, subject, seen, agrees, unsafe=unsafe):
                changes += changes_between(subject.vocab, repaired.vocab, rule.code)
                subject = repaired
        if len(changes) == count:
            break
    if reference is not None:
        subject, codes = confirmed(subject, reference, rules)
        if codes:
            message = f"{CONFIRMED.name}: notes that the source is the same, despite {', '.join(codes)}"
            changes.append(Change(CONFIRMED.name, CONFIRMED.name, (), message, "reference"))
    remaining = (finding for finding in report_on(subject, rules).findings if finding.severity != "info")
    return Fixed(subject.vocab, tuple(changes), tuple(remaining), tuple(withheld))


def _next_repair(
    rule: Rule, subject: Subject, seen: set[tuple[str, str]], agrees: Callable[[Vocab], bool], *, unsafe: bool
) -> Subject | None:
    def is_due(problem: Problem) -> bool:
        return (unsafe or problem.safe) and (problem.cause, problem.step) not in seen

    for problem in filter(is_due, rule.problems(subject)):
        seen.add((problem.cause, problem.step))
        if problem.repair and agrees(repaired := problem.repair(subject.vocab)):
            return Subject(repaired)
    return None


def _restored(
    vocab: Vocab, reference: Vocab, differences: list[DataDifference], withheld: list[str], *, unsafe: bool
) -> Vocab:
    restored = vocab
    if not unsafe and (strangers := foreign_tokens(differences, len(vocab))):
        raise VocabError(
            f"{reference.source} does not look like the source of {vocab.source}: {strangers:,} of "
            f"{len(vocab):,} tokens differ.\nGive the model's own tokenizer, or add --unsafe to replace them all."
        )
    for difference in differences:
        if unsafe or not _may_harm(difference, restored):
            restored = difference.apply(restored)
        else:
            withheld.append(difference.cause)
    rows = vocab.embedding_rows
    if rows is not None and len(restored) > max(rows, len(vocab)):
        raise VocabError(
            f"{reference.source} has {len(restored):,} tokens, and {vocab.source} only {rows:,} embedding rows.\n"
            "Give the tokenizer that the model was trained with, or resize its embedding and convert it again."
        )
    return with_declared_size(_with_padding_scored(restored, vocab), len(vocab))


def _may_harm(difference: DataDifference, vocab: Vocab) -> bool:
    if difference.kind == "extra-tokens":  # the weights may use tokens that were added after the source was saved
        return not all(is_padding(vocab.tokens[token]) for token in difference.ids)
    if difference.kind == "pre":  # a tokenizer that was saved again may have lost a step
        before, after = (report_on(Subject(side), rules_named("P")).ok for side in (vocab, difference.apply(vocab)))
        return before and not after
    return False


def _with_padding_scored(restored: Vocab, original: Vocab) -> Vocab:
    """Gives new padding a low score. No reference has one for it, and at 0 it would beat every token in Unigram."""
    if restored.scores is None or len(restored.scores) < len(restored):
        return restored
    scores, had = restored.scores.copy(), 0 if original.scores is None else len(original.scores)
    scores[[token for token in padding_ids(restored) if token >= had]] = PADDING_SCORE
    return restored.replace(scores=scores)
