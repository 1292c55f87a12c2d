"""Keeps `fix` and `edit` from parting tokens from their rows. They rewrite only the header, so no row moves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from ggufvocab.audit.delta import unequal_entries
from ggufvocab.audit.rows import BAND, FITS, evenly
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.rows import Comparison, fine_tune_sign
from ggufvocab.base.messages import counted
from ggufvocab.base.spelling import is_padding
from ggufvocab.container.rows import UncheckedError
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.errors import VocabError
from ggufvocab.showing import quoted_token
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab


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
