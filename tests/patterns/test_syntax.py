"""A pattern means what it means to the real tokenizers, or is refused."""

import json
import random
import re

import numpy as np
import pytest
from parity import EXHAUSTIVE, scalar_values
from pattern_samples import LETTERS, our_words, random_pattern, random_words, real_words, steps_of
from tokenizers import Regex, decoders

from ggufvocab import unicode
from ggufvocab.errors import InputError
from ggufvocab.patterns import regex_words
from ggufvocab.patterns.automaton import automaton_for
from ggufvocab.patterns.regex_words import pattern_problem, spans, substitute
from ggufvocab.patterns.syntax import POSIX, parse
from ggufvocab.unicode import ranges

SCRAPS = (
    *"aab1 sSkKßſfi-^&[[]]()(){},|?*+.$#\n:\\",
    *(
        r"\w",
        r"\b",
        r"\-",
        r"\x41",
        r"\1",
        "&&",
        "(?i)",
        "(?x)",
        "(?:",
        "{1}",
        "{2}",
        "{1,2}",
        "[^",
        "[:alpha:]",
        "(?<=",
    ),
)
BRACKET_SCRAPS = (*"ab1!z---^&[]]:", "&&", r"\d", r"\-", "[:digit:]", "[^a]", "[b-d]", r"\]")


def real_or_none(pattern):
    try:
        return decoders.Replace(Regex(pattern), "<>")
    except Exception:  # tokenizers raises nothing narrower
        return None


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: random_pattern(rng, own_syntax=True, depth=rng.randrange(3)),
        lambda rng: "".join(rng.choices(SCRAPS, k=rng.randint(1, 6))),
        lambda rng: f"{rng.choice(['', '(?i)'])}[{''.join(rng.choices(BRACKET_SCRAPS, k=rng.randint(1, 6)))}]",
    ],
    ids=["well-formed", "scraps", "brackets"],
)
def test_random_patterns_match_as_in_tokenizers(make):
    seeds, compared = 20_000 if EXHAUSTIVE else 500, 0
    for rng in map(random.Random, range(seeds)):
        pattern = make(rng)
        if pattern_problem(pattern) is None and (reference := real_or_none(pattern)):
            compared += 1
            for text in random_words(rng, 15, LETTERS + "\rsSſK" + pattern[:8]):
                assert substitute((pattern, True), "<>", text) == reference.decode([text]), (pattern, text)
    assert compared > seeds // 4


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\p{N}{1,3}+", "1234567 89"),  # not possessive: a repeat of a repeat
        (r"a{2}?b", "aab b ab"),
        (r"^|$", "a\n\nb\r\nc\n"),
        (r"a\Z|b\z|\Ac", "cb\ncb\na\n"),
        (r"\w+|[\w]", "a²b_½‿c\u200dd"),
        (r"(?i)k|'s|[ǆ]", "xKxKx'ſxǅx"),
        (r"(?i)[ß]x", "-ssx-ẞx-SſX-"),
        (r"a(?i)b|c", "-aB-aC-c-"),
        ("[\r\n]+|\t", "a\r\n\nb\tc"),
        (r"(?x) a \  b # comment" "\n c", "-a bc-abc-"),
        (r"[\p{Han}&&[^\x{4e00}]]+|\h+", "一丁々xAf0g"),
        (r"(a|b)\1+|(?<=xy)z", "aabbb xyzz"),
        (r"(?<twice>\S)\k<twice>", "abbcdd"),
        (r"(?:\s*a?)+b", "- a aab-b"),
        (r"a\R", "a\r\n\na\u2028b"),
        (re.escape("".join(map(chr, range(128))) + "é"), "x" + "".join(map(chr, range(128))) + "éx"),
    ],
    ids=range(16),
)
def test_what_engines_disagree_on(pattern, text):
    assert pattern_problem(pattern) is None
    expected = real_words(steps_of([pattern]), [text])
    assert our_words(steps_of([pattern]), [text]) == expected != [[text]]


def named_classes():
    names = json.loads((unicode.TABLES / "properties-16.0.json").read_text())
    listed = [rf"\p{{{name}}}" for aliases in names for name in aliases.split()]
    usual = [
        r"\w",
        r"[\w]",
        r"\W",
        r"[^\w]",
        r"\d",
        r"\s",
        r"\h",
        ".",
        r"\p{Han}",
        r"\p{ Lowercase-Letter }",
        r"\p{Word}",
    ]
    others = [rf"\p{{{name}}}" for name in (*POSIX, "Any", "Assigned", "^L")]
    rare = [*listed, *others, *(f"[[:{name}:]]" for name in POSIX)]
    return usual + (rare if EXHAUSTIVE else random.Random(0).sample(rare, 20))


@pytest.mark.parametrize("pattern", named_classes())
def test_classes_hold_the_same_characters_as_in_tokenizers(pattern):
    members = parse(pattern, "16.0").members
    edges = {bound + step for bound in members for step in (-1, 0)} | {
        *range(0x300),
        *range(0, unicode.CODE_POINTS, 97),
    }
    chars = (
        scalar_values()
        if EXHAUSTIVE
        else [chr(code) for code in edges if 0 <= code < 0xD800 or 0xE000 <= code < 0x110000]
    )
    inside = ranges.holds(members, np.array([*map(ord, chars)]))
    left = decoders.Replace(Regex(pattern), "").decode(["".join(chars)])
    assert set(left) ^ {char for char, is_inside in zip(chars, inside, strict=True) if not is_inside} == set()


def test_case_is_ignored_as_in_tokenizers():
    folding = ranges.case_folding()
    cased = sorted({*folding, *(code for folded in folding.values() for code in folded), 0x131})
    text = "-".join([*map(chr, cased), *("".join(map(chr, folded)) for folded in folding.values() if len(folded) > 1)])
    for code in cased if EXHAUSTIVE else [*b"iks", 0xDF, 0x130, 0x131, 0x3C3, 0xFB03, *cased[::150]]:
        for pattern in f"(?i){chr(code)}(?=-)", f"(?i)[{chr(code)}](?=-)", f"(?i)[^{chr(code)}]+":
            if len(folding.get(code, ())) < 2 or "[" in pattern:
                assert our_words(steps_of([pattern]), [text]) == real_words(steps_of([pattern]), [text]), pattern


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        (r"a\Kb", r"\K"),
        (r"\X", r"\X"),
        (r"\U0001F600", r"\U"),
        (r"\xe9", "byte"),
        (r"\p{InBasicLatin}", "InBasicLatin"),
        ("(?~a)", "(?~"),
        ("(?s).", "(?s"),
        ("(?i)ss", "'ss'"),
        ("(?i)ß", "'ss'"),
        ("(a*){2}", "counted repeat"),
        (r"(a*)*\1", "can be empty"),
        (r"\1(a)", "backreference"),
        (r"\b\O+", "opening .*"),
        ("(?<!a).+b", "opening .*"),
        ("(a", "never closed"),
        ("[a", "never closed"),
        ("a)", "no opening"),
        ("*a", "nothing before"),
        ("[b-a]", "range"),
        ("a\\", "backslash"),
        ("a{100001}", "100,000"),
        ("(?:a{1000}){1000}", "too large"),
        pytest.param("(" * 5000, "nested", id="parentheses"),
        pytest.param("[" * 5000, "nested", id="brackets"),
        pytest.param("a" + "{1,2}" * 5000, "nested", id="repeats"),
        pytest.param(r"\w" * 5000, "ranges", id="classes"),
        pytest.param("(?i)" + "[a]" * 5000, "ranges", id="folding"),
        pytest.param("a" * 100_001, "longer", id="length"),
    ],
)
def test_a_refusal_names_its_cause(pattern, named):
    assert named in pattern_problem(pattern)


def test_the_fallback_finds_what_the_automaton_does():
    compared = 0
    for rng in map(random.Random, range(300)):
        pattern = random_pattern(rng, own_syntax=True, depth=1)
        # Large classes take `regex` long to compile, and a backreference is what sends a pattern there.
        if re.search(r"\\[wWbBpP1]|upper", pattern) or pattern_problem(rf"(?:{pattern})()\1"):
            continue
        if automaton := automaton_for((pattern, True), "16.0"):
            compared += 1
            for text in random_words(rng, 15):
                assert list(spans(pattern, "16.0", text)) == automaton.spans(text), (pattern, text)
    assert compared > 50


def test_the_fallback_is_held_to_the_version_of_unicode():
    twice_a_new_digit = "\U00010d40" * 2
    assert list(spans(r"(\d)\1", "16.0", twice_a_new_digit)) == [(0, 2)]
    assert list(spans(r"(\d)\1", "15.1", twice_a_new_digit)) == []


def test_a_pattern_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(regex_words, "SECONDS_ALLOWED", 0.05)
    with pytest.raises(InputError, match="takes too long"):
        our_words(steps_of([r"(a|aa)+\1b(?=c)"]), ["a" * 200 + "b"])
