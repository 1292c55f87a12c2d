"""Automata split as their patterns do, alone and in chains, and their comparison agrees with trying texts."""

import random
from dataclasses import replace
from itertools import product
from typing import get_args

import pytest
import regex
from parity import EXHAUSTIVE, assert_same, random_bytes, random_texts
from pattern_samples import our_words, random_pattern, random_words, real_splitter, real_words, steps_of

from ggufvocab.engine.build import observer, split_stages
from ggufvocab.engine.splitters.dfa import DfaSplitter
from ggufvocab.engine.splitters.words import LineSplitter
from ggufvocab.formats.hf.settings import recognise
from ggufvocab.patterns.automaton import automaton_for
from ggufvocab.patterns.chains import can_be_word, chain
from ggufvocab.patterns.equality import disputes, split_alike
from ggufvocab.patterns.regex_words import pattern_problem
from ggufvocab.recipe.split import Keep, Split
from ggufvocab.recipe.step import Pattern
from ggufvocab.upstream import newest

SEEDS = 10 if EXHAUSTIVE else 1
CHAINS = {}
for name, row in newest().pretokenizers.items():
    CHAINS.setdefault(row.patterns, name)
    CHAINS.setdefault(row.published or row.patterns, f"{name}, published")
LLAMA3 = newest().pretokenizers["llama-bpe"]


def test_worked_example():
    assert our_words(steps_of(LLAMA3.patterns), ["I'M 12345  ok!\n\n"]) == [
        ["I", "'M", " ", "123", "45", " ", " ok", "!\n\n"]
    ]


@pytest.mark.parametrize("patterns", CHAINS, ids=CHAINS.values())
def test_every_row_is_one_compiled_stage_that_splits_as_tokenizers_does(patterns):
    steps = steps_of(patterns)
    assert [type(stage) for stage in split_stages(steps)] in ([DfaSplitter], [LineSplitter])
    texts = random_texts(400 * SEEDS, "<sentinel:1>", "IMGIMGAZ", "1234", " " * 5)
    texts += ["".join(texts), " " * 1300 + "a" + " " * 700, "1" * 1000]
    assert_same(texts, our_words(steps, texts), real_words(steps, texts))


def test_no_byte_of_broken_text_is_lost():
    split = observer(split_stages(steps_of(LLAMA3.patterns)))
    for text in (*random_bytes(500), b"\x80" * 9, b"\xf0", b"\xe2\x96"):
        assert b"".join(split(text, False)) == text


def test_lines_are_recognised_however_they_are_spelt():
    assert [type(stage) for stage in split_stages(steps_of(["\n+"]))] == [LineSplitter]
    assert [type(stage) for stage in split_stages(steps_of(["\n"]))] == [DfaSplitter]


def test_tables_that_point_outside_themselves_are_refused():
    automaton = chain(steps_of(["a+"]))
    for name in "backward", "forward", "output":
        with pytest.raises(ValueError, match="automaton"):
            DfaSplitter(automaton._replace(**{name: getattr(automaton, name) + 9}))


def test_random_patterns_match_as_in_the_regex_package():
    compared = 0
    for rng in map(random.Random, range(400 * SEEDS)):
        pattern = random_pattern(rng)
        # `regex` has other rules for empty matches and for empty turns of a loop, so those are left to tokenizers.
        if pattern_problem(rf"(?:{pattern})()\1") or not (automaton := automaton_for((pattern, True), "16.0")):
            continue
        for text in random_words(rng, 15):
            expected = [match.span() for match in regex.finditer(pattern, text)]
            if all(start < end for start, end in expected):
                compared += 1
                assert automaton.spans(text) == expected, (pattern, text)
    assert compared > 2000


def random_step(rng):
    while True:
        pattern = random_pattern(rng, depth=rng.randrange(2))
        if not pattern_problem(pattern):
            return Split(Pattern(pattern), rng.choice(("isolated", *get_args(Keep))), rng.random() < 0.2)


def test_random_chains_split_as_in_tokenizers():
    for rng in map(random.Random, range(150 * SEEDS)):
        steps, texts = [random_step(rng) for _ in range(rng.randint(2, 4))], random_words(rng, 30)
        assert our_words(steps, texts) == real_words(steps, texts), steps


def mutated(rng, steps):
    at = rng.randrange(len(steps))
    text = steps[at].pattern.text
    swaps = [("+", "*"), ("+", "++"), ("a", "[a]"), ("a", "b"), ("?", "??"), ("2", "3"), (r"\s", "[ \n]"), ("|", "|a|")]
    changed = [text.replace(old, new, 1) for old, new in swaps if old in text]
    changed += ["|".join(reversed(text.split("|"))), f"{text}|{text}", f"{text}|ab1"]
    options = [replace(steps[at], pattern=Pattern(text)) for text in changed if not pattern_problem(text)]
    options += [replace(steps[at], keep=rng.choice(get_args(Keep))), replace(steps[at], invert=not steps[at].invert)]
    return [*steps[:at], rng.choice(options), *steps[at + 1 :]]


def places(reference, text):
    """Where the real tokenizers' words lie, since equal words can come from different places."""
    return [span for _, span in reference.pre_tokenize_str(text)]


def test_verdicts_on_mutated_chains_agree_with_trying_every_short_text():
    short = ["".join(chars) for size in range(1, 5) for chars in product("abA1 \n", repeat=size)]
    verdicts = []
    for rng in map(random.Random, range(70 * SEEDS)):
        first = [random_step(rng) for _ in range(rng.randint(1, 2))]
        second = mutated(rng, first)
        verdicts.append(split_alike(first, second))
        if verdicts[-1] is None:
            continue
        references = real_splitter(first), real_splitter(second)
        parted = [text for text in short if places(references[0], text) != places(references[1], text)]
        found = disputes(chain(first), chain(second))
        texts = [found.spell(dispute.before + dispute.after) for dispute in found.found]
        assert verdicts[-1] == (not texts)
        assert all(places(references[0], text) != places(references[1], text) for text in texts), (first, second)
        assert not parted or (texts and len(texts[0]) <= len(parted[0])), (first, second, parted[0])
    assert min(verdicts.count(True), verdicts.count(False)) > 15


def test_llama_cpp_and_the_published_pattern_part_on_the_long_s_alone():
    ours, theirs = chain(steps_of(LLAMA3.patterns)), chain(steps_of(LLAMA3.published))
    found = disputes(ours, theirs)
    assert found.spell(found.found[0].before + found.found[0].after)[:2] == "'ſ"
    assert disputes(ours, theirs, (0x17F, 0x180)).found == []


def test_a_pattern_without_an_automaton_cannot_be_compared():
    assert split_alike(steps_of([r"(a)\1"]), steps_of(["aa"])) is None
    assert split_alike(steps_of([".{30}a"]), steps_of(["aa"])) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("llama-bpe", r"\p{N}{1,3}", r"\p{Number}\p{N}?\p{N}?", "llama-bpe"),
        ("llama-bpe", "(?i:'s|'t|'re|'ve|'m|'ll|'d)", "'(?i:[sdmt]|ll|ve|re)", "llama-bpe"),
        ("llama-bpe", r"\p{N}{1,3}", r"\p{N}{1,3}+", None),
        ("llama-bpe", r"\s+(?!\S)", r"\s{77}|\s+(?!\S)", None),
        ("deepseek-v3", r"\r\n", "\r\n", "deepseek-v3"),
        ("gpt-2", r"\p{N}+", r"\p{N}\u002b", None),
    ],
)
def test_a_pattern_gets_its_name_by_what_it_does(name, old, new, expected):
    row = newest().pretokenizers[name]
    reworded = [pattern.replace(old, new) for pattern in row.published]
    assert reworded != list(row.published)
    assert (
        recognise(reworded, ignore_merges=row.ignore_merges, nfc=False, add_bos=row.add_bos, add_sep=False) == expected
    )


def test_a_word_is_possible_only_if_some_text_has_it():
    automaton = chain(steps_of(LLAMA3.patterns))
    texts = random_texts(300)
    assert all(can_be_word(automaton, word) for words in our_words(steps_of(LLAMA3.patterns), texts) for word in words)
    assert not any(can_be_word(automaton, word) for word in ("1234", "a b", "<|eot_id|>", "a!"))
