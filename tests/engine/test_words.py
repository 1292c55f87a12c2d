import itertools

import pytest
from hypothesis import given
from parity import assert_same, random_texts, scalar_values, texts

from ggufvocab.assembly import observer
from ggufvocab.engine.splitters.splitting import compiled_splitters
from ggufvocab.errors import InputError
from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.patterns import regex_words
from ggufvocab.patterns.regex_words import RegexWords

NAMES = ("gpt-2", "starcoder", "gemma4", "llama-bpe", "qwen2", "qwen35", "tekken", "gpt-4o", "deepseek-v3", "laguna")
COMPILED = {name: PRETOKENIZERS[name].patterns for name in NAMES}
COMPILED |= {
    f"{name}, published": published
    for name in NAMES
    if (published := PRETOKENIZERS[name].published) not in ((), COMPILED[name])
}


def assert_equal_to_pattern(name, inputs, version="15.1"):
    compiled, by_pattern = observer(compiled_splitters(COMPILED[name], version)), RegexWords(COMPILED[name], version)
    assert_same(
        inputs, [compiled(text, False) for text in inputs], [list(by_pattern(text.encode())) for text in inputs]
    )


def test_worked_example():
    split = observer(compiled_splitters(COMPILED["llama-bpe"], "15.1"))
    assert split("I'M 12345  ok!\n\n", False) == [b"I", b"'M", b" ", b"123", b"45", b" ", b" ok", b"!\n\n"]


@pytest.mark.parametrize("name", COMPILED)
class TestCompiledEqualsItsPattern:
    @given(text=texts())
    def test_any_text(self, name, text):
        assert_equal_to_pattern(name, [text])

    def test_every_short_sequence_of_classes(self, name):
        classes = " \n\xa0'sL1/\u0301\u01c5\u65e5\x01"
        short = ["".join(chars) for size in range(5) for chars in itertools.product(classes, repeat=size)]
        assert_equal_to_pattern(name, [*short, "".join(random_texts(2000, *classes))])


@pytest.mark.parametrize("version", ["15.1", "16.0"])
@pytest.mark.parametrize("name", ["qwen35", "gpt-4o, published", "deepseek-v3"])
def test_the_regex_engine_is_held_to_the_pinned_tables(name, version):
    assert_equal_to_pattern(name, ["a" + "a".join(scalar_values()[:0x34000])], version)


def test_a_pattern_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(regex_words, "SECONDS_ALLOWED", 0.05)
    with pytest.raises(InputError, match="takes too long"):
        RegexWords((r"(a|aa)+\1b(?=c)",), "16.0")(b"a" * 200 + b"b")
