"""Whether two WordPiece tokenizers agree: BERT's normalizer and splitter on every character, and then the pieces."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.audit.proof.report import Caveat, ExcludedCharacters, ExcludedTexts, Obstacle
from ggufvocab.audit.proof.words import SEPARATOR, Words, every_character
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import MARK, SPACE_MARK
from ggufvocab.engine.build import normalizer
from ggufvocab.engine.normalizers import bert_rules
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import WordPiece
from ggufvocab.recipe.normalize import BertNormalizer
from ggufvocab.recipe.split import BertPreTokenizer
from ggufvocab.recipe.step import Step
from ggufvocab.strings import as_text
from ggufvocab.unicode import ranges
from ggufvocab.unicode.ranges import Ranges

_BLOCK = 0x400  # characters that are normalized in one call
_HANGUL = 0xAC00, 0xD7A4
_SHORTEST_WORD_LIMIT = 50  # A lower one would exclude ordinary words.


def has_bert_steps(recipe: Recipe) -> bool:
    """Whether the recipe's only normalizer and only splitter are BERT's."""
    return [type(step) for step in (*recipe.normalize, *recipe.split)] == [BertNormalizer, BertPreTokenizer]


def compare_bert_steps(first: Recipe, second: Recipe) -> Iterator[Caveat]:
    """Yields the characters that two recipes with BERT's steps normalize differently, or set apart differently."""
    if (first.normalize, first.split) == (second.normalize, second.split):
        return
    unequal = _unequal_ranges(*((*recipe.normalize, *recipe.split) for recipe in (first, second)))
    hangul = ranges.intersection(unequal, _HANGUL)
    marks = ranges.intersection(unequal, ranges.of_categories("16.0", "M"))
    if hangul == _HANGUL:
        named = ranges.union(hangul, marks)
        yield ExcludedCharacters(named, "of Hangul and some marks" if marks else "of Hangul")
    else:
        named = marks
        yield ExcludedCharacters(named, "of some marks")
    yield ExcludedCharacters(ranges.without(unequal, named), "that are otherwise normalized or split differently")


@lru_cache(8)  # the same few pairs of steps come up for every BERT
def _unequal_ranges(first: tuple[Step, ...], second: tuple[Step, ...]) -> Ranges:
    return ranges.of_codes(_unequal_characters(first, second))


def _steps(steps: tuple[Step, ...]) -> tuple[BertNormalizer, NDArray[np.uint8]]:
    """Returns the normalizer, and the kind that the splitter gives each character.

    Setting ideographs apart is moved to the splitter, as the engine does, so that the engine's tables can be reused.
    """
    normalize, split = steps
    assert isinstance(normalize, BertNormalizer) and isinstance(split, BertPreTokenizer)
    return replace(normalize, pad_ideographs=False), bert_rules.kinds(
        split.unicode, ideographs=normalize.pad_ideographs
    )


def _unequal_characters(first: tuple[Step, ...], second: tuple[Step, ...]) -> Iterator[int]:
    """Yields each character of which the two make other words, or whose place depends on its neighbours."""
    sides = _steps(first), _steps(second)
    steps, kinds = [step for step, _ in sides], [table for _, table in sides]
    # A full decomposition sorts the combining marks that it keeps. Nothing else looks beyond one character.
    moves = np.zeros(unicode.CODE_POINTS, bool)
    if any(step.decompose == "full" for step in steps):
        moves[list(unicode.combining_classes("17.0"))] = True
    doubtful = moves | (kinds[0] != kinds[1])
    normalizers = [normalizer([step]) for step in steps]
    for codes, text in every_character(_BLOCK):
        ours, theirs = (normalize(text.encode()).decode() for normalize in normalizers)
        if ours == theirs and not doubtful[np.frombuffer(ours.encode("utf-32-le"), "<u4")].any():
            continue
        results = zip(codes.tolist(), ours.split(SEPARATOR)[:-1], theirs.split(SEPARATOR)[:-1], strict=True)
        for code, left, right in results:
            if left == right and not any(doubtful[ord(char)] for char in left):
                continue
            if any(moves[ord(char)] for char in left + right) or _spaced(left, kinds[0]) != _spaced(right, kinds[1]):
                yield code


def _spaced(text: str, kinds: NDArray[np.uint8]) -> str:
    """Returns normalized text with one space wherever the splitter ends a word."""
    parts = []
    for char in text:
        kind = int(kinds[ord(char)])
        if kind == bert_rules.SPACE:
            parts.append(" ")
        else:
            parts.append(char if kind == bert_rules.IN_WORD else f" {char} ")
    return re.sub(" +", " ", "".join(parts))


def compare_wordpiece(recipe: Recipe, first: WordPiece, second: WordPiece, *, parse_special: bool) -> Iterator[Caveat]:
    """Yields the caveats of two WordPiece models, which both get the words of `recipe`. That has BERT's steps."""
    understood = ("tokens", "pieces", "word_start", "continuation", "max_word_chars")
    marks = {first.word_start, second.word_start}
    if replace(first, **{name: getattr(second, name) for name in understood}) != second or marks - {b"", SPACE_MARK}:
        yield Obstacle(first.describe(), "the two have another unknown token, or other settings", [f"a{SEPARATOR}"])
        return
    tokens = list(first.tokens), list(second.tokens)
    if any(len(set(texts)) < len(texts) for texts in tokens):
        yield Obstacle("tokens", "two have the same text")
        return
    _, kinds = _steps((*recipe.normalize, *recipe.split))
    hides_mark = len(marks) > 1  # One side takes U+2581 inside a word for the start of one.
    if hides_mark:
        yield ExcludedCharacters(ranges.of_codes([ord(MARK)]), "")

    def can_match(piece: str, starts_word: bool) -> bool:
        if hides_mark and MARK in piece:
            return False
        return (starts_word and len(piece) == 1) or all(kinds[ord(char)] == bert_rules.IN_WORD for char in piece)

    for starts_word in True, False:
        ours, theirs = _pieces(first, tokens[0], starts_word), _pieces(second, tokens[1], starts_word)
        doubtful = {as_text(piece) for piece, _ in ours.items() ^ theirs.items()}
        unequal = sorted(piece for piece in doubtful if can_match(piece, starts_word))
        if unequal:
            suspects = (start + piece for piece in unequal for start in ("", "a", "1", "zq"))
            yield Obstacle("tokens", f"{quoted(unequal[0])} is not the same piece on both sides", suspects)
            return
    if first.max_word_chars != second.max_word_chars:
        limit = min(model.max_word_chars for model in (first, second) if model.max_word_chars is not None)
        if limit < _SHORTEST_WORD_LIMIT:
            reason = f"only one side takes a word of more than {limit} characters for unknown"
            yield Obstacle(first.describe(), reason, ["a" * (limit + 1)])
        else:
            test = partial(_has_long_word, Words(recipe, parse_special), limit)
            yield ExcludedTexts(f"a word of more than {limit:,} characters", test)


def _pieces(model: WordPiece, tokens: list[bytes], starts_word: bool) -> dict[bytes, int]:
    """Returns the ids of the pieces that can start a word, or of those that can go on with one, by their bare text."""
    prefix = model.word_start if starts_word else model.continuation
    ids = np.flatnonzero(model.pieces).tolist()
    found = {tokens[token][len(prefix) :]: token for token in ids if tokens[token].startswith(prefix)}
    if not (starts_word and prefix):  # Only the mark of a word's start can match with no text.
        found.pop(b"", None)
    return found


def _has_long_word(words: Words, limit: int, text: str) -> bool:
    return any(len(word) > limit for word in words(text))
