"""`fix`: applies the rules' repairs, and restores from the model's source what a conversion lost.

It rewrites only the header, so no row moves. `require_rows_follow` keeps it, and `edit`, from parting tokens from rows.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ggufvocab.audit import kinds
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.check.checker import Finding, report_on
from ggufvocab.audit.check.rule import CONFIRMED, Rule, with_declared_size
from ggufvocab.audit.check.rules import RULES, rules_named
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.compare.data import compare, foreign_tokens
from ggufvocab.audit.compare.stops import with_stops
from ggufvocab.audit.delta import Change, changes_between, unequal_entries
from ggufvocab.audit.rows import BAND, FITS, evenly
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.findings import confirmed
from ggufvocab.audit.verify.rows import Comparison, fine_tune_sign
from ggufvocab.base.messages import counted
from ggufvocab.base.spelling import is_padding
from ggufvocab.container.rows import UncheckedError
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.errors import VocabError
from ggufvocab.showing import quoted_token
from ggufvocab.tokens import PADDING_SCORE, TokenType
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


def require_no_fine_tune(
    session: Session, vocab: Vocab, original: Vocab, weights: str, differences: Sequence[Diagnostic]
) -> None:
    """Raises `VocabError` if to repair the `differences` from the source at `weights` would undo a fine-tune."""
    if sign := fine_tune_sign(session, vocab, original, weights, differences):
        raise VocabError(
            f"{original.source} looks like the base of a fine-tune, which a repair from it would undo: {sign}.\n"
            "Nothing was written. Give the source that the file was converted from, or add --unsafe."
        )


def require_rows_follow(session: Session, before: Vocab, after: Vocab, weights: str | None = None) -> None:
    """Raises `VocabError` if a token gets another id in a file with rows, unless those show that it belongs there.

    `weights` is where the source lies whose ids `after` has.
    """
    if before.embedding_rows is None or not (moves := _moves(before, after)):
        return
    with suppress(UncheckedError):
        agrees = _source_agrees(session, after, moves, weights) if weights else None
        if agrees is None:
            agrees = _spelling_agrees(session, after, moves)
        if agrees:
            return
    new, old = next(iter(moves.items()))
    others = f", and {counted(len(moves) - 1, 'more token')}" if len(moves) > 1 else ""
    raise VocabError(
        f"That would move {quoted_token(before, old)} from id {old} to {new}{others}. The rows stay where they are, "
        "and do not show that this is right, so a working model could stop working.\n"
        "Nothing was written. Convert the model again, or add --unsafe if you know that the rows are in the new order."
    )


def _moves(before: Vocab, after: Vocab) -> dict[int, int]:
    """The old id of each token that turns up under another, by the new id."""
    changed = (token for token in unequal_entries(before.tokens, after.tokens) if token < len(after))
    earlier = ((token, before.id_of(after.tokens[token])) for token in changed if not is_padding(after.tokens[token]))
    return {new: old for new, old in earlier if old is not None}


def _source_agrees(session: Session, after: Vocab, moves: Mapping[int, int], weights: str) -> bool | None:
    """Whether the file has the source's rows at the new ids. None if the source has no rows to compare."""
    rows = session.rows_of(after)
    try:
        comparison = Comparison(session, rows, rows.input, weights)
    except UncheckedError:
        return None
    if rows.is_blank(rows.input) or max(moves) >= comparison.size or not comparison.is_same_checkpoint():
        return None
    moved = np.array(list(moves), np.intp)
    is_word = rows.types[moved] == TokenType.NORMAL
    ids = np.concatenate([evenly(part, comparison.room // 4) for part in (moved[~is_word], moved[is_word])])
    return bool((comparison.errors(ids) <= comparison.tolerance).all() and (comparison.owners(ids) == ids).all())


def _spelling_agrees(session: Session, after: Vocab, moves: Mapping[int, int]) -> bool:
    """Whether moved words have rows like their other spellings' at the new ids, and had not at the old ones.

    A marker has no other spelling, so it must move as far as some word does.
    """
    rows = session.rows_of(after)
    moved = rows.pairs[np.isin(rows.pairs, list(moves)).any(axis=1)]
    if len(moved) < BAND or max(*moves, *moves.values()) >= rows.size:
        return False
    shifts = {token - moves[token] for token in moved.ravel().tolist() if token in moves}
    if any(new - old not in shifts for new, old in moves.items() if rows.types[new] != TokenType.NORMAL):
        return False
    pairs = evenly(moved, BAND)
    earlier = np.array([[moves.get(token, token) for token in pair] for pair in pairs.tolist()])
    return bool(rows.ranks(rows.input, pairs).mean() >= FITS > rows.ranks(rows.input, earlier).mean())
