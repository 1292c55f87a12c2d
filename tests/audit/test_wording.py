"""A cause says which side does what, whichever step or setting it names."""

import dataclasses
import typing
from itertools import combinations

import numpy as np
import pytest
from support import FIXTURES

import ggufvocab
from ggufvocab.recipe import decode, model, normalize, split
from ggufvocab.recipe.compare import StepDifference
from ggufvocab.recipe.contrast import contrast, ways_of
from ggufvocab.recipe.post import TEXT, Item
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.recipe.wording import SETTINGS, STEPS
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
    tuple[Special, ...]: [(), (Special(1, b"b", False),), *((Special(1, b"b", True, one),) for one in OPTIONS)],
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
KINDS = sorted((one for one in kinds_of(Step) - ABSTRACT if one.__module__.startswith("ggufvocab.recipe.")), key=str)


def values_of(field):
    if typing.get_origin(field.type) is typing.Literal:
        return typing.get_args(field.type)
    return BY_NAME.get(field.name) or BY_TYPE[field.type]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_each_step_and_each_value_of_each_setting_has_words_of_its_own(kind):
    step = kind(**{field.name: values_of(field)[0] for field in dataclasses.fields(kind)})
    [sentence] = contrast([StepDifference("", kind.kind, None, step)], ("the file", "the source"), str)
    assert sentence.startswith("The source ") and sentence.endswith(", and the file does not.")
    for field in dataclasses.fields(kind):
        for values in combinations(values_of(field), 2):
            first, second = (dataclasses.replace(step, **{field.name: value}) for value in values)
            assert ways_of(StepDifference("", kind.kind, first, second, field.name), str), (field.name, values)


def test_no_words_are_left_over_or_shared():
    names = {(kind.__name__, field.name) for kind in KINDS for field in dataclasses.fields(kind)}
    assert set(SETTINGS) <= {name for _, name in names} | set(map(".".join, names))
    assert len(set(STEPS.values())) == len(STEPS) == len(KINDS)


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
    for one in report.differences:
        assert "llama.cpp" in one.cause and library in one.cause and "differ in" not in one.cause
