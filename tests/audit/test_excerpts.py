"""Two things that differ are never printed alike, and an excerpt never starts in the middle of a word."""

import random
import re
import unicodedata

import numpy as np
import pytest
from support import FIXTURES

import ggufvocab
from ggufvocab.audit.alignment import Side, shown_text, stand_ins
from ggufvocab.audit.compare.data import compare
from ggufvocab.audit.delta import changes_between
from ggufvocab.audit.session import Session
from ggufvocab.base.messages import gist, quoted, told_apart
from ggufvocab.recipe.compare import StepDifference, contrast
from ggufvocab.recipe.split import Split
from ggufvocab.recipe.step import Pattern

SPM = ggufvocab.read(FIXTURES / "spm.gguf")
BPE = ggufvocab.read(FIXTURES / "bpe.gguf")
WORDS = ["message", "in", "assistant", "été", "हिन्दी", "add_generation_prompt", "x"]


def as_seen(text):
    """What is left for the eye: accents are composed, blanks draw nothing, and some letters look like Latin ones."""
    return unicodedata.normalize("NFC", text).translate(str.maketrans("аеο｜", "aeo|", "\u3164\ufe0f\u200b\u034f"))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("café", "cafe\u0301"),
        ("한", "\u1112\u1161\u11ab"),
        ("\u09df", "\u09af\u09bc"),
        ("Å", "\u212b"),
        ("ab", "a\u200bb"),
        ("ab", "ab\u3164"),
        ("❤", "❤\ufe0f"),
        ("<|end|>", "<|еnd|>"),
        ("<|end|>", "<｜end｜>"),
        ("a\nb", "a\\nb"),
        (b"\xff", "\\xff"),
        ("word " * 100 + "a", "word " * 100 + "b"),
        ("x" * 500 + "a", "x" * 500),
        ("x" * 29 + "a" * 99, "x" * 29 + "b" * 99),
    ],
)
def test_two_texts_never_look_alike(first, second):
    shown = told_apart(first, second)
    assert as_seen(shown[0]) != as_seen(shown[1])
    assert max(map(len, shown)) < 90


def test_worked_examples():
    assert told_apart("café", "cafe\u0301") == ('"café" (U+00E9)', '"cafe\\u0301"')
    assert told_apart("a\nb", "a\\nb") == ('"a\\nb"', '"a\\\\nb"')
    start = "{% for message in messages %}{% if loop.first and message.role != 'system' %}"
    assert told_apart(start + "<|im_start|>", start + "<|im_end|>") == (
        '"…system\' %}<|im_start|>"',
        '"…system\' %}<|im_end|>"',
    )
    assert quoted("हिन्दी 한국") == '"हिन्दी 한국"'
    assert quoted("\u09c7") == '"\\u09c7"'


def test_an_excerpt_starts_with_a_whole_word():
    rng = random.Random(0)
    for _ in range(300):
        text = " ".join(rng.choices(WORDS, k=40)) + " x"
        at = rng.randrange(len(text))
        for excerpt in told_apart(text, text[:at] + "#" + text[at:]):
            start = excerpt.removeprefix('"').removeprefix("…").replace("#", "").split()[0]
            head, is_cut, _ = start.rstrip('"').partition("…")  # a very long word loses its middle
            assert any(word.startswith(head) for word in WORDS) if is_cut else head in WORDS, excerpt
        assert shown_text(text).partition("…")[2].split()[0].rstrip('"') in WORDS


def messages_on(first, second):
    """What `verify`, `diff` and `fix` say of one difference."""
    return [
        *(found.cause for found in compare(Session(), first, second)),
        *(change.message for change in ggufvocab.diff(first, second).changes),
        *(change.message for change in changes_between(first, second, "edit")),
    ]


def test_every_command_shows_where_two_templates_part():
    start = "{% for message in messages %}\n" * 5
    first, second = (SPM.replace(chat_template=f"{start}<|{marker}|>") for marker in ("im_start", "im_end"))
    messages = messages_on(first, second)
    assert len(messages) == 3 and "line 6" in messages[0]
    assert all(re.search(r'"…messages %}\\n<\|im_start\|>".*"…messages %}\\n<\|im_end\|>"', text) for text in messages)


def test_every_command_tells_two_scores_apart():
    scores = SPM.scores.copy()
    scores[300] = np.nextafter(np.float32(-41), np.float32(0))
    messages = messages_on(SPM.replace(scores=scores), SPM)
    assert len(messages) == 3
    assert all(re.search(r"-40\.999996 .*-41\b", text) for text in messages)


def test_every_command_tells_look_alike_tokens_apart():
    first, second = (SPM.replace(tokens=[*list(SPM.tokens)[:-1], text]) for text in ("<|end|>", "<|еnd|>"))
    verify, *_, fix = messages_on(first, second)
    assert "U+0435" in verify and "U+0435" in fix


def test_one_token_under_two_ids():
    tokens = list(BPE.tokens)
    tokens[598:] = tokens[599], tokens[598]
    file = BPE.replace(tokens=tokens, special_ids={"eos": 598})
    assert [found.cause for found in compare(Session(), file, BPE)] == [
        'The file has 2 tokens under the wrong id: "<|im_end|>" has id 598 in the file and 599 in the source.',
        'The EOS token "<|im_end|>" has id 598 in the file and 599 in the source.',
    ]


def test_two_lists_of_one_length():
    first, second = (SPM.replace(suppress_tokens=ids) for ids in ([5, 6], [5, 7]))
    (change,) = changes_between(first, second, "edit")
    assert change.message.endswith("2 items with 6 at index 1 → 2 items with 7 there")


def test_decoded_texts_and_patterns_are_shown_where_they_part():
    texts = ["word " * 30 + middle + " word" * 30 for middle in ("left", "right")]
    rows = stand_ins(*(Side("", text, ()) for text in texts), "")
    assert "left" in rows[0] and "right" in rows[1]
    steps = [Split(Pattern("a|" * 150 + end), keep="isolated") for end in ("left", "right")]
    (sentence,) = contrast([StepDifference("", steps[0].kind, *steps, "pattern")], ("the file", "the source"), str)
    assert "left" in sentence and "right" in sentence


def test_an_error_keeps_the_list_that_it_announces():
    assert gist(ValueError("Needs one of: \n(1) a file,\n(2) a class.")) == "Needs one of: (1) a file, (2) a class"
