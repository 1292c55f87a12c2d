"""Splitting and replacing, against the real tokenizers."""

import random
from typing import get_args

import pytest
from tokenizers import Regex, decoders, pre_tokenizers

from ggufvocab import unicode
from ggufvocab.engine.build import observer, split_stages
from ggufvocab.engine.splitters.matching import CharacterMatcher, MatchSplitter
from ggufvocab.patterns.regex_words import substitute
from ggufvocab.recipe.split import Keep, Split
from ggufvocab.recipe.step import Pattern

PATTERNS = [
    *(Pattern(text, False) for text in ("a", "aa", "é ", ".", "")),
    *(Pattern(text) for text in (r"\s+", "a*", "a*?", "|a", r"\b", r"\p{N}{1,3}", "(?=b)|é", "$", r"(a|b)\1")),
]
RANDOM = random.Random(0)
TEXTS = ["".join(RANDOM.choices("aab é1.", k=size)) for size in (*range(1, 9), 900) for _ in range(12)]


def real(pattern):
    return Regex(pattern.text) if pattern.is_regex else pattern.text


def assert_same_words(stages, reference):
    split = observer(stages)
    for text in TEXTS:
        assert split(text.encode(), False) == [word.encode() for word, _ in reference.pre_tokenize_str(text)], text


@pytest.mark.parametrize("keep", get_args(Keep))
@pytest.mark.parametrize("invert", [False, True])
def test_each_behaviour_splits_as_tokenizers_does(keep, invert):
    for pattern in PATTERNS:
        reference = pre_tokenizers.Split(real(pattern), keep.replace("-", "_"), invert)
        assert_same_words(split_stages([Split(pattern, keep, invert)]), reference)


@pytest.mark.parametrize(("keep", "individual"), [("isolated", True), ("contiguous", False)])
def test_members_of_a_class_match_one_by_one(keep, individual):
    stage = MatchSplitter(CharacterMatcher(unicode.in_categories("16.0", "N")), keep, False)
    assert_same_words([stage], pre_tokenizers.Digits(individual))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_substitute_replaces_as_tokenizers_does(pattern):
    reference = decoders.Replace(real(pattern), r"<\1>")
    for text in "", *TEXTS:
        assert substitute(pattern, r"<\1>", text) == reference.decode([text])
