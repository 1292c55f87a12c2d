"""Whether two Unigram models give the same ids, up to ties.

With the same pieces and scores, both find a best path. They can differ only where another path is within rounding of
it: T5 spells "wwwwwwww" with the same pieces in two orders, and which wins depends on the precision of the sums.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress
from math import inf

import numpy as np

from ggufvocab.audit.proof.report import Caveat, ExcludedTexts, Obstacle
from ggufvocab.audit.proof.words import Words
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import MARK, SPACE_MARK, shown, with_spaces
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Unigram
from ggufvocab.recipe.split import Metaspace, Splitter
from ggufvocab.strings import as_text, is_utf8
from ggufvocab.ugm import REBASE_ABOVE

# Four times the relative error of one addition. engine/ugm_parts.py derives the bound.
_EPSILON = {"float32": 2.0**-22, "mixed": 2.0**-22, "float64": 2.0**-51}
_SAME_SCORE = 1e-6  # the relative difference that storing a score in single precision, or as text, can make
_UNDERSTOOD = ("tokens", "pieces", "scores", "unknown_score", "sums")


def compare_unigram(
    first: Recipe, second: Recipe, ours: Unigram, theirs: Unigram, *, parse_special: bool
) -> Iterator[Caveat]:
    """Yields the caveats of the Unigram models of two recipes that make the same text, though perhaps other words."""
    if replace(ours, **{name: getattr(theirs, name) for name in _UNDERSTOOD}) != theirs:
        yield Obstacle(ours.describe(), "the two treat a character with no token differently", ["\U0010fffd"])
        return
    tokens = list(ours.tokens), list(theirs.tokens)
    size = min(map(len, tokens))
    same_text = np.array([left == right for left, right in zip(*tokens, strict=False)], bool)
    shared = np.flatnonzero(ours.pieces[:size] & theirs.pieces[:size] & same_text)
    pieces = [tokens[0][token] for token in shared.tolist()]
    if len(set(pieces)) < len(pieces) or not is_utf8(b"\n".join(pieces)):
        yield Obstacle("tokens", "two pieces have the same text, or one is not whole characters")
        return

    # A piece that only one side has must be a special token, or be too dear ever to be chosen, as padding is.
    specials = {token.text for token in (*first.specials.tokens, *second.specials.tokens)}
    scores = [np.append(model.scores[shared].astype(np.float64), model.unknown_score) for model in (ours, theirs)]
    lowest = min(scores[0].min(), scores[1].min(), -1.0)
    lone = set()
    for model, texts in zip((ours, theirs), tokens, strict=True):
        for token in np.setdiff1d(np.flatnonzero(model.pieces), shared, assume_unique=True).tolist():
            length = len(as_text(texts[token]))
            if length == 1 or not model.scores[token] < 2 * length * lowest:
                lone.add(texts[token])
    if unequal := sorted(piece for piece in lone if piece.removeprefix(SPACE_MARK) not in specials):
        yield Obstacle("tokens", f"{quoted(shown(unequal[0]))} is not the same piece on both sides", _texts(unequal))
        return
    if not (close := np.isclose(scores[0], scores[1], rtol=_SAME_SCORE, atol=0) & np.isfinite(scores[0])).all():
        unequal = list(compress(pieces, ~close))
        subject = quoted(shown(unequal[0])) if unequal else "an unknown character"
        yield Obstacle("scores", f"they differ for {subject}", _texts(unequal))
        return

    starts_differ = _starts_words(first.split) != _starts_words(second.split)
    if starts_differ:
        # Then no piece may cross the start of a word, nor may a run of unknown characters.
        crossing = [piece for piece in pieces if piece.find(SPACE_MARK, 1) > 0]
        if crossing or SPACE_MARK not in pieces:
            yield Obstacle(ours.describe(), "only one side starts a word at each space", _texts(crossing))
            return
    # The side that does not split has the larger sums, and so the larger rounding.
    words = Words(second if _starts_words(first.split) else first, parse_special)
    if lone:
        spellings = sorted(map(as_text, lone))
        which = f"a special token such as {quoted(spellings[0].removeprefix(MARK))} that is left in the normalized text"
        yield ExcludedTexts(which, partial(_contains_any, words, spellings))
    score_error = float(np.abs(scores[0] - scores[1]).max())
    if starts_differ or score_error or ours.sums != theirs.sums:
        finder = TieFinder(words, pieces, scores[0].tolist(), score_error, (ours.sums, theirs.sums))
        yield ExcludedTexts("a tie, where two ways to cut it have the same score but for rounding", finder)


def _starts_words(steps: tuple[Splitter, ...]) -> bool:
    return any(isinstance(step, Metaspace) and step.split for step in steps)


def _texts(pieces: list[bytes]) -> Iterator[str]:
    for piece in pieces:
        text = with_spaces(piece).decode(errors="ignore")
        yield from (text, f"q{text}")


def _contains_any(words: Words, spellings: list[str], text: str) -> bool:
    normalized = "".join(words(text))
    return any(spelling in normalized for spelling in spellings)


class TieFinder:
    """A function that says whether a text's best path has a rival within the rounding of either side.

    `scores` has one for each of `pieces`, and then that of an unknown character. The other side's are within
    `score_error` of them. `sums` are the two sides' ways of summing.
    """

    def __init__(
        self, words: Words, pieces: list[bytes], scores: list[float], score_error: float, sums: tuple[str, str]
    ) -> None:
        self.words, self.pieces, self.scores, self.score_error, self.sums = words, pieces, scores, score_error, sums

    @cached_property
    def _scores_by_text(self) -> dict[str, float | None]:
        """The score of each piece, and None for a text that only starts a piece."""
        texts = [piece.decode() for piece in self.pieces]
        table: dict[str, float | None] = {text[:size]: None for text in texts for size in range(1, len(text))}
        table.update(zip(texts, self.scores, strict=False))
        return table

    def __call__(self, text: str) -> bool:
        return any(map(self._has_tie, self.words(text)))

    def _has_tie(self, word: str) -> bool:
        """Runs Viterbi, and notes at each position whether the best way there leads by no more than rounding.

        All paths meet at a seam, a position that no piece crosses. So only the rounding since the last one counts.
        """
        table = self._scores_by_text
        best, runner_up = [-inf] * (len(word) + 1), [-inf] * (len(word) + 1)
        came_from = [0] * (len(word) + 1)
        tied = [False] * (len(word) + 1)  # anywhere on the best path to this position
        seam = reach = 0
        before_seam = since_seam = 0.0  # bounds on the size of the sum
        for start in range(len(word)):
            if start == reach:
                before_seam += abs(best[start]) if start else 0
                seam, since_seam, best[start] = start, 0.0, 0.0
            for end, score in self._pieces_at(word, start, table):
                total = best[start] + score
                since_seam, reach = max(since_seam, abs(total)), max(reach, end)
                runner_up[end] = max(runner_up[end], min(total, best[end]))
                if total > best[end]:
                    best[end], came_from[end] = total, start
            end = start + 1
            bound = (end - seam) * self._error_per_character(before_seam, since_seam)
            tied[end] = tied[came_from[end]] or best[end] - runner_up[end] <= bound
        return tied[-1]

    def _pieces_at(self, word: str, start: int, table: dict[str, float | None]) -> Iterator[tuple[int, float]]:
        """Yields the end and the score of each piece that starts at `start`, an unknown character included."""
        if table.get(word[start]) is None:
            yield start + 1, self.scores[-1]
        end = start + 1
        while end <= len(word) and (text := word[start:end]) in table:
            if (score := table[text]) is not None:
                yield end, score
            end += 1

    def _error_per_character(self, before_seam: float, since_seam: float) -> float:
        """Returns how much one character can change the lead of one path over another, on either side."""
        errors = []
        for sums in self.sums:
            carried = min(before_seam, REBASE_ABOVE) if sums == "float32" else before_seam
            # Starting again from zero, as SentencePiece does, moves a sum by at most that of another path.
            errors.append(_EPSILON[sums] * (carried + 2 * since_seam))
        return max(errors) + 2 * self.score_error
