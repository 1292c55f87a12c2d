"""A cause says which side does what, whichever step or setting it names."""

import dataclasses
import typing
from itertools import combinations

import numpy as np
import pytest
from support import FIXTURES

import ggufvocab
from ggufvocab.base.messages import quoted
from ggufvocab.recipe import Recipe, decode, model, normalize, split
from ggufvocab.recipe.compare import StepDifference, contrast, differences, ways_of
from ggufvocab.recipe.specials import TEXT, Item, Special
from ggufvocab.recipe.step import Pattern, Step, either, setting, step
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenOptions

ABSTRACT = {normalize.Normalizer, normalize.NormalForm, split.Splitter, model.Model, model.Merging, decode.Decoder}
OPTIONS = [TokenOptions(), *(TokenOptions(**{name: True}) for name in TokenOptions._fields)]
BY_TYPE = {
    bool: [False, True],
    int: [1, 2],
    int | None: [None, 0, 1],
    float: [-1.0, -2.0],
    str: ["a", "b"],
    bytes: [b" ", b"", b"#"],
    Pattern: [Pattern("a"), Pattern("b"), Pattern("a", is_regex=False)],
    Strings: [Strings.of(["a", "b", *rest]) for rest in (["ab", "ba"], ["ab", "b a"], ["ab", "b▁a"], ["ab"])],
    tuple[bool, ...]: [(), (True,), (False,)],
    tuple[int, ...]: [(), (1,), (1, 2)],
    tuple[str, ...]: [(), ("bos",)],
    tuple[bytes, ...]: [(b"a",), (b"a", b"b")],
    tuple[int, ...] | None: [None, (0, 1), (0, -1), (0, 2)],
    tuple[Item, ...]: [(Item(TEXT),), (Item(1), Item(TEXT)), (Item(TEXT, 1),)],
    tuple[Special, ...]: [(), (Special(1, b"b", False),), *((Special(1, b"b", True, options),) for options in OPTIONS)],
}
BY_NAME = {
    "continuation": [b"", b"#"],
    "merges": [Strings.of(merges) for merges in (["a b", "b a"], ["b a", "a b"], ["a b"])],
    "pieces": [np.array([True, True, True, last]) for last in (True, False)],
    "scores": [np.float32([0, 0, 0, last]) for last in (-1, np.nextafter(np.float32(-1), np.float32(0)))],
    "types": [np.int32([1, 1, 1, last]) for last in range(7)],
}


def kinds_of(base):
    return {found for kind in base.__subclasses__() for found in (kind, *kinds_of(kind))}


# The engine's own fused steps are in no recipe that is compared.
KINDS = sorted((kind for kind in kinds_of(Step) - ABSTRACT if kind.__module__.startswith("ggufvocab.recipe.")), key=str)


def values_of(field):
    if typing.get_origin(field.type) is typing.Literal:
        return typing.get_args(field.type)
    return BY_NAME.get(field.name) or BY_TYPE[field.type]


MODEL = model.WordLevel(BY_TYPE[Strings][0], np.full(4, True))


def sample_of(kind):
    return kind(**{field.name: values_of(field)[0] for field in dataclasses.fields(kind)})


def said(file, source):
    """The sentences for two recipes, each given by its stages."""
    found = differences(*(Recipe(**{"model": MODEL} | stages) for stages in (file, source)))
    return contrast(found, ("the file", "the source"), lambda token: quoted(MODEL.tokens[token]))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_any_two_values_of_a_setting_read_differently(kind):
    for field in dataclasses.fields(kind):
        for values in combinations(values_of(field), 2):
            first, second = (dataclasses.replace(sample_of(kind), **{field.name: value}) for value in values)
            assert ways_of(StepDifference("", kind.kind, first, second, field.name), str), (field.name, values)


def test_any_two_steps_read_differently():
    lacking = (StepDifference("", kind.kind, None, sample_of(kind)) for kind in KINDS)
    sentences = {contrast([difference], ("the file", "the source"), str)[0] for difference in lacking}
    assert len(sentences) == len(KINDS)
    assert all(text.startswith("The source ") and text.endswith(", and the file does not.") for text in sentences)


@pytest.mark.parametrize(
    ("file", "source", "expected"),
    [
        ({}, {"normalize": (normalize.Prepend("x"),)}, 'The source puts "x" before a text, and the file does not.'),
        (
            {"split": (split.Metaspace(prefix=False),)},
            {"split": (split.Metaspace(),)},
            "The source puts a space before the text, and the file does not.",
        ),
        (
            {"split": (split.Digits(individual=True),)},
            {"split": (split.Digits(),)},
            "The file makes each digit a word, and the source keeps a run of digits together.",
        ),
        (
            {"split": (split.KeepWhole((b"a", b"b")),)},
            {"split": (split.KeepWhole((b"a",)),)},
            'The file keeps "b" whole while it merges, and the source does not.',
        ),
        (
            {"model": model.Rwkv(MODEL.tokens, MODEL.pieces, unknown_id=1)},
            {},
            'The file takes token 1, "b", for the unknown token, and the source has no unknown token.',
        ),
    ],
)
def test_worked_examples(file, source, expected):
    assert said(file, source)[-1] == expected


def test_a_new_step_needs_only_its_class():
    @step
    class Reverse(split.Splitter):
        kind = split.PATTERNS
        does = "reverses the text"

        by_word: bool = setting(words=either("reverses each word", "reverses the whole text"), default=False)

    assert said({"split": (Reverse(),)}, {}) == ["The file reverses the text, and the source does not."]
    assert said({"split": (Reverse(by_word=True),)}, {"split": (Reverse(),)}) == [
        "The file reverses each word, and the source reverses the whole text."
    ]


def test_a_sentence_is_about_a_token_of_the_example():
    tokens = BY_TYPE[Strings][0]
    first, second = (model.WordLevel(tokens, np.full(4, flag)) for flag in (False, True))
    difference = StepDifference("model", first.kind, first, second, "pieces")
    assert contrast([difference], ("llama.cpp", "Hugging Face"), "token {}".format, [2]) == [
        "Hugging Face can make token 2 out of ordinary text, and llama.cpp does not."
    ]


@pytest.mark.parametrize(("name", "source"), [("wordpiece", "wordpiece"), ("unigram", "unigram.model")])
def test_each_cause_names_both_sides(name, source):
    report = ggufvocab.verify(FIXTURES / f"{name}.gguf", against=FIXTURES / source)
    library = "Hugging Face" if name == "wordpiece" else "SentencePiece"
    assert report.differences
    for cause in (difference.cause for difference in report.differences):
        assert "llama.cpp" in cause and library in cause and "differ in" not in cause
