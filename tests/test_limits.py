"""A vocabulary that would cost far more than its size is refused quickly, and one within the limits runs."""

import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest
from support import fixture

import ggufvocab
from ggufvocab.base.limits import MAX_SEARCHED_BYTES
from ggufvocab.errors import InputError, LimitError
from ggufvocab.patterns import regex_words

NAMES = ("unigram", "spm", "bpe", "wordpiece")
# Runs a 100 KB text that nearly matches at each place, on each file and in each dialect.
CAPPED = """
import resource, sys
from ggufvocab import Tokenizer, read
from ggufvocab.errors import LimitError
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (300 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
for path in sys.argv[1:]:
    for dialect in "llama.cpp", "hf":
        try:
            Tokenizer(path, dialect=dialect).encode("q" * 100_000, parse_special=False)
            print("ran")
        except LimitError:
            print("refused")
"""


@pytest.fixture
def outcomes(tmp_path):
    if sys.platform != "linux":
        pytest.skip("needs /proc and RLIMIT_AS")

    def run(*vocabs):
        paths = [ggufvocab.write(vocab, tmp_path / f"{at}.gguf", force=True)[0] for at, vocab in enumerate(vocabs)]
        done = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return run


def test_an_added_token_that_nearly_matches_everywhere(outcomes):
    assert outcomes(*(fixture(name).add_tokens(["q" * 16_000 + "z"]) for name in NAMES)) == ["refused"] * 8
    assert outcomes(fixture("bpe").add_tokens(["q" * (MAX_SEARCHED_BYTES - 1) + "z"])) == ["ran"] * 2


def with_pieces(name, pieces):
    vocab = fixture(name)
    scores = None if vocab.scores is None else [*vocab.scores, *[-500] * len(pieces)]
    return vocab.replace(tokens=[*vocab.tokens, *pieces], types=[*vocab.types, *[1] * len(pieces)], scores=scores)


def test_a_piece_that_nearly_matches_everywhere(outcomes):
    vocabs = (with_pieces(name, ["q" * 16_000 + "z"]) for name in ("unigram", "wordpiece", "spm", "bpe"))
    assert outcomes(*vocabs) == ["refused"] * 4 + ["ran"] * 4


def test_spm_pieces_that_start_one_another(outcomes):
    vocabs = (with_pieces("spm", ["q" * size for size in range(2, longest + 1)]) for longest in (3000, 350))
    assert outcomes(*vocabs) == ["ran", "refused", "ran", "ran"]


def test_special_tokens_inside_one_another(outcomes):
    nested = ["q" * size for size in range(2, MAX_SEARCHED_BYTES + 1)]
    assert outcomes(fixture("bpe").add_tokens(nested, special=True)) == ["ran"] * 2


def test_a_token_that_is_too_long_can_be_shortened(tmp_path):
    vocab = fixture("bpe").add_tokens(["q" * (MAX_SEARCHED_BYTES + 1)])
    with pytest.raises(LimitError, match="has 1,025 bytes"):
        ggufvocab.Tokenizer(vocab)
    ggufvocab.edit(vocab, tmp_path / "short.gguf", set_text={600: "qq"})
    assert ggufvocab.Tokenizer(tmp_path / "short.gguf").encode("qq").tolist() == [600]


def test_a_pattern_is_limited_by_its_own_cpu_time(monkeypatch):
    """`regex` gives up first by a clock that also counts pauses or other threads."""
    compiled, timeouts = regex_words._compiled(r"(a)\1", "16.0"), []

    def search(text, at, timeout):
        timeouts.append(timeout)
        if len(timeouts) < 3:
            raise TimeoutError
        return compiled.search(text, at)

    monkeypatch.setattr(regex_words, "_compiled", lambda *_: SimpleNamespace(search=search))
    assert list(regex_words.spans(r"(a)\1", "16.0", "baab")) == [(1, 3)]
    assert timeouts[0] < timeouts[1] < timeouts[2]
    monkeypatch.setattr(regex_words, "thread_time", count(step=6).__next__)  # each search takes 6 of the 10 seconds
    with pytest.raises(InputError, match="takes too long"):
        list(regex_words.spans(r"(a)\1", "16.0", "aa aa aa"))
