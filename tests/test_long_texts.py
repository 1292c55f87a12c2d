"""The word cache's bound, splitting by blocks, and one text on several threads. None may change an id."""

import gc
import mmap
import pickle
import random
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from pipelines import random_pipeline, texts
from platforms import linux_only
from support import FIXTURES

import ggufvocab
from ggufvocab.engine import threads
from ggufvocab.engine.build import observer
from ggufvocab.engine.splitters.dfa import DfaSplitter
from ggufvocab.engine.threads import can_cut, places_in
from ggufvocab.errors import InputError, VocabError
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json
from ggufvocab.patterns.chains import CUT, chain
from ggufvocab.recipe.split import Split
from ggufvocab.upstream import newest

NAMES = ("unigram", "spm", "bpe", "wordpiece")
BITS = ["the", "and", "of", "abc de", "abc de", " ", " ", "  ", "\n", "'s", "12", "é", "\u0301", "日本", "A", ".", "▁"]


def mixed_text(tok, seed=0, count=3000):
    specials = [token.text.decode() for token in tok.recipe.specials.tokens[:8]]
    return "".join(random.Random(seed).choices(BITS * 3 + specials, k=count))


@cache
def many_words():
    """Long words share their start and their end, so that only the middle tells them apart."""
    rng = random.Random(0)
    middles = ["".join(rng.choices("etaoiné日", k=rng.choice([1, 3, 5, 9, 40]))) for _ in range(9000)]
    return [rng.choice(["{}", "{}", "together{}together"]).format(word) for word in rng.choices(middles, k=30_000)]


@pytest.mark.parametrize("name", NAMES)
def test_ids_are_the_same_whatever_the_cache_holds(name):
    lines = [" ".join(many_words()[at : at + 100]) for at in range(0, 30_000, 100)]
    vocab = ggufvocab.read(FIXTURES / f"{name}.gguf")
    # The smallest cache holds eight words, so nearly every word is worked out anew.
    expected = ggufvocab.Tokenizer(vocab, cache_bytes=0).encode_batch(lines, threads=1).tolist()
    for bound in 5000, 400_001, None, 10**30:
        tok = ggufvocab.Tokenizer(vocab, cache_bytes=bound)
        assert tok.encode_batch(lines * 2, threads=1).tolist() == expected * 2


def test_the_bound_survives_pickling():
    tok = ggufvocab.Tokenizer(FIXTURES / "bpe.gguf", cache_bytes=4096)
    again = pickle.loads(pickle.dumps(tok))
    assert pickle.dumps(again) == pickle.dumps(tok) != pickle.dumps(ggufvocab.Tokenizer(FIXTURES / "bpe.gguf"))


@pytest.mark.parametrize("bound", [-1, 1.5, "64M"])
def test_a_bound_that_is_no_size_is_refused(bound):
    with pytest.raises(InputError, match="cache_bytes is"):
        ggufvocab.Tokenizer(FIXTURES / "bpe.gguf", cache_bytes=bound)


@pytest.mark.parametrize("pre", ["gpt-2", "llama-bpe", "deepseek-v3", "gpt-4o", "superbpe", "jais-2"])
def test_a_text_of_many_blocks_is_split_as_the_automaton_splits_it_whole(pre):
    tok = ggufvocab.Tokenizer(ggufvocab.read(FIXTURES / "bpe.gguf").replace(pre=pre))
    automaton = chain([step for step in tok.recipe.split if isinstance(step, Split)])
    # The runs are longer than a block, and how they are split hangs on where they end.
    runs = ["", " " * 5000, "7" * 5000, "\n " * 2500, "A" * 5000, "日" * 2000, ".7" * 2500]
    text = "".join(mixed_text(tok, seed, 1500) + run for seed, run in enumerate(runs))
    cuts = [at for at, action in enumerate(automaton.run(text)) if action == CUT]
    assert observer([DfaSplitter(automaton)])(text, False) == [
        text[start:end].encode() for start, end in pairwise(cuts)
    ]


@pytest.mark.parametrize("pre", ["llama-bpe", "jais-2"])
def test_a_byte_that_is_no_part_of_a_character_is_split_as_the_replacement_character(pre):
    tok = ggufvocab.Tokenizer(ggufvocab.read(FIXTURES / "bpe.gguf").replace(pre=pre))
    automaton = chain([step for step in tok.recipe.split if isinstance(step, Split)])
    split, rng = observer([DfaSplitter(automaton)]), random.Random(0)
    bits = [*(char.encode() for char in "a 7\né日𓀀"), b"\xc3", b"\xe6\x97", b"\xf0\x93\x80"]
    for count in (*range(1, 40), 9000):
        chars = b"".join(rng.choices(bits, k=count)).decode(errors="surrogateescape")
        read = "".join("\ufffd" if "\udc80" <= char <= "\udcff" else char for char in chars)
        cuts = [at for at, action in enumerate(automaton.run(read)) if action == CUT]
        words = [chars[start:end].encode(errors="surrogateescape") for start, end in pairwise(cuts)]
        assert split(b"".join(words), False) == words


def test_the_ids_of_a_long_text_stay_as_they_are_through_later_calls():
    tok = ggufvocab.Tokenizer(FIXTURES / "bpe.gguf")
    unit = tok.encode(" the 7", add_special=False).tolist()
    ids = tok.encode(" the 7" * 200_000, add_special=False)
    tok.encode(" and 8" * 200_000)
    del tok
    assert (ids.dtype.name, ids.flags.writeable) == ("int32", True)
    assert pickle.loads(pickle.dumps(ids)).tolist() == unit * 200_000


@pytest.mark.parametrize("name", NAMES)
def test_buffers_keep_their_contents_as_they_grow_by_megabytes(name):
    tok = ggufvocab.Tokenizer(FIXTURES / f"{name}.gguf")
    line = "日 7 𓀀 z " * 100  # has more ids than there is room for at first
    unit = tok.encode(line)
    for count in 300, 1200, 5000, 2:
        assert np.array_equal(tok.encode_batch([line] * count, threads=1).ids, np.tile(unit, count))


@linux_only
def test_large_buffers_are_given_back():
    def mapped_after(rounds):
        for extra in range(rounds):
            ggufvocab.Tokenizer(FIXTURES / "bpe.gguf").encode("日 7 " * (400_000 + 9_000 * extra))
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

    before = mapped_after(12)
    assert mapped_after(12) - before < 8 << 20  # a round takes over 10 MB


@pytest.fixture
def _cut_everywhere(monkeypatch):
    for name in "_LONG_TEXT", "_CHARS_PER_THREAD", "_CHARS_PER_TASK", "_MOST_PER_TASK":
        monkeypatch.setattr(threads, name, 1)


def assert_threads_change_nothing(tok, text):
    rows = [text, "", text.encode().replace(b"A", b"\xf0"), "abc"]
    assert len(places_in(text, 1)) > 10
    for options in {"add_special": True, "parse_special": True}, {"add_special": False, "parse_special": False}:
        assert (
            tok.encode_batch(rows, threads=2, **options).tolist()
            == tok.encode_batch(rows, threads=1, **options).tolist()
        )


@pytest.mark.usefixtures("_cut_everywhere")
@pytest.mark.parametrize("dialect", ["llama.cpp", "hf"])
@pytest.mark.parametrize("name", NAMES)
def test_one_text_on_two_threads(name, dialect):
    tok = ggufvocab.Tokenizer(FIXTURES / f"{name}.gguf", dialect=dialect)
    assert can_cut(tok.recipe) == ((name, dialect) != ("unigram", "llama.cpp"))
    assert_threads_change_nothing(tok, mixed_text(tok))


@pytest.mark.usefixtures("_cut_everywhere")
@pytest.mark.parametrize("pre", ["llama-bpe", "qwen2", "deepseek-v3", "gpt-4o", "tekken", "superbpe"])
def test_one_text_on_two_threads_under_other_patterns(pre):
    assert pre in newest().pretokenizers
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf")
    tok = ggufvocab.Tokenizer(vocab.replace(pre=pre))
    assert can_cut(tok.recipe) == (pre != "superbpe")  # its words hold spaces
    assert_threads_change_nothing(tok, mixed_text(tok, count=1000))


@pytest.mark.usefixtures("_cut_everywhere")
@pytest.mark.parametrize(("name", "token"), [("bpe", "c d"), ("bpe", "bc"), ("bpe", "de"), ("wordpiece", "abc de")])
def test_a_text_is_not_cut_where_an_added_token_may_lie(name, token):
    tok = ggufvocab.Tokenizer(ggufvocab.read(FIXTURES / f"{name}.gguf").add_tokens([token]))
    assert_threads_change_nothing(tok, mixed_text(tok, count=1000))


@pytest.mark.usefixtures("_cut_everywhere")
@pytest.mark.parametrize("dialect", ["llama.cpp", "hf"])
def test_a_text_is_not_cut_where_a_piece_may_cross(dialect):
    vocab = ggufvocab.read(FIXTURES / "spm.gguf")
    vocab = vocab.replace(tokens=[*vocab.tokens, "c▁"], scores=[*vocab.scores, 1], types=[*vocab.get("types"), 1])
    tok = ggufvocab.Tokenizer(vocab, dialect=dialect)
    assert len(vocab) - 1 in tok.encode("abc de")
    assert_threads_change_nothing(tok, mixed_text(tok, count=1000))


@pytest.mark.usefixtures("_cut_everywhere")
def test_one_text_on_two_threads_under_random_pipelines():
    cut = 0
    for seed in range(300):  # about one in fifty can be cut
        tok = ggufvocab.Tokenizer(from_tokenizer_json(random_pipeline(seed), source="random"), dialect="hf")
        if can_cut(tok.recipe):
            text = "abc de".join(texts(seed)) + mixed_text(tok, seed, 400)
            try:
                tok.encode_batch([text, text.encode().replace(b"A", b"\xf0")], threads=1)
            except (InputError, VocabError):
                continue
            assert_threads_change_nothing(tok, text)
            cut += 1
    assert cut
