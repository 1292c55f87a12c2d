"""`chunk` and `count`, in every algorithm and dialect."""

import random
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from parity import EXHAUSTIVE, random_texts
from recorded import RECORDED, vocab_of
from support import FIXTURES

from ggufvocab import Tokenizer
from ggufvocab.cli.commands import count
from ggufvocab.errors import InputError
from ggufvocab.inputs import chunking

OWN = {"unigram": 3, "spm": 3, "bpe": 2, "wordpiece": 2}  # how many of the dialects can run each
CASES = [
    *((name, "llama.cpp") for name in RECORDED["algorithms"]),
    *(
        (f"{name}.gguf", dialect)
        for name, count in OWN.items()
        for dialect in ("llama.cpp", "hf", "sentencepiece")[:count]
    ),
]
PARTS = (
    "the fox. ",
    "It ran!\n",
    "\n\n",
    "<dna>ACGTACGTAC",
    "</dna>",
    " AC GT AC GT AC GT ",
    "</s>",
    "[SEP]",
    "\ufeff",
)


@cache
def tokenizer(name, dialect="llama.cpp"):
    recorded = RECORDED["algorithms"].get(name)
    return Tokenizer(
        vocab_of(recorded["fixture"], recorded["changes"]) if recorded else FIXTURES / name, dialect=dialect
    )


def encodable(tok, text):
    try:
        return tok.count(text) >= 0
    except InputError:  # llama.cpp aborts on it
        return False


def documents(tok, rng, count):
    parts = [text for text in random_texts(200, *PARTS, seed=rng.randrange(99)) if encodable(tok, text)]
    found = ["".join(rng.choices(parts, k=rng.choice((1, 4, 20)))) for _ in range(count)]
    found += [text.encode()[1:] + b"\xf0\x9f" + text.encode() for text in found[: count // 3]]
    return [text for text in found if text and encodable(tok, text)]


@pytest.mark.parametrize(("name", "dialect"), CASES)
def test_chunks_fit_and_cover_the_text(name, dialect):
    tok, rng = tokenizer(name, dialect), random.Random(name)
    texts = documents(tok, rng, 600 if EXHAUSTIVE else 24)
    assert len(texts) > 8
    for text in texts:
        ids, offsets = tok.encode_with_offsets(text)
        assert ids.tolist() == tok.encode(text).tolist() and offsets.max(initial=0) <= len(text)
        options = {"add_special": rng.random() < 0.7, "parse_special": rng.random() < 0.5}
        most, overlap = rng.choice((16, 17, 25, 64)), rng.choice((0, 0, 1, 5, 12))
        chunks = tok.chunk(text, max_tokens=most, overlap=overlap, **options)
        for chunk in chunks:
            assert chunk.text and chunk.text == text[chunk.start : chunk.end]
            assert chunk.ids.tolist() == tok.encode(chunk.text, **options).tolist() and len(chunk.ids) <= most
        assert (chunks[0].start, chunks[-1].end) == (0, len(text))
        assert all(one.start < two.start <= one.end < two.end for one, two in pairwise(chunks))
        if tok.count(text, **options) <= most:
            assert len(chunks) == 1
        if not overlap:
            parts = [chunk.text for chunk in chunks]
            assert text[:0].join(parts) == text
            if isinstance(text, bytes):  # no character is cut
                assert "".join(part.decode(errors="surrogateescape") for part in parts) == text.decode(
                    errors="surrogateescape"
                )


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("a b c d e f g h i j k l m\n\nn\no. p q r s", "a b c d e f g h i j k l m\n\n"),
        ("a b c d e f g h i j k l m\r\nn. o p q r s", "a b c d e f g h i j k l m\r\n"),
        ("a b c d e f g h i j k l m. n o p q r s", "a b c d e f g h i j k l m."),
        ("a\n\nb. c d e f g h i j k l m n o p q r s", "a\n\nb. c d e f g h i j k l m n o"),
        ("a b c d e f g h i j k l m n qqqq r", "a b c d e f g h i j k l m n"),
        ("日" * 13 + "。" + "日" * 9, "日" * 13 + "。"),
        ("日" * 30, "日" * 16),
    ],
)
def test_a_chunk_ends_at_the_best_break_that_is_near(text, first):
    assert tokenizer("wordpiece.gguf").chunk(text, max_tokens=16, add_special=False)[0].text == first


def test_a_letter_keeps_its_mark():
    chunks = tokenizer("bpe.gguf").chunk("q\u0301" * 40, max_tokens=13)
    assert {chunk.text[0] for chunk in chunks} == {"q"}


def test_an_overlap_repeats_whole_words():
    chunks = tokenizer("wordpiece.gguf").chunk("a b c d e f g h i", max_tokens=7, overlap=2)
    assert [chunk.text for chunk in chunks] == ["a b c d e", "d e f g h", "g h i"]


@pytest.mark.parametrize("name", [f"{name}.gguf" for name in OWN])
@pytest.mark.parametrize("unit", ["the fox. ", "a", " ", "日", "\u0301", " " * 999 + "q"])
def test_chunking_encodes_each_character_only_a_few_times(name, unit, monkeypatch):
    monkeypatch.setattr(chunking, "_BLOCK", 7000)
    tok, text, sizes = tokenizer(name), unit * (30_000 // len(unit)), []

    def encode(part):
        sizes.append(len(part))
        return tok.encode(part)

    chunks = chunking.chunks_of(text, encode, lambda part: tok._offset_encoder().token_starts(part, True), 32, 0)
    assert "".join(chunk.text for chunk in chunks) == text and sum(sizes) < 5 * len(text)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("a", {"max_tokens": 1}, "no room for text beside 1 special token"),
        ("a", {"max_tokens": 5, "overlap": 4}, "no room for new text"),
        ("a", {"max_tokens": 2.5}, "max_tokens cannot be"),
        ("a", {"overlap": -1}, "overlap cannot be"),
        ("a 𓀀", {"max_tokens": 4}, "takes 6 tokens by itself"),
        (["a"], {}, "not list"),
        ("a\udc80", {}, "lone surrogate"),
    ],
)
def test_what_cannot_be_chunked_is_refused(text, options, words):
    with pytest.raises(InputError, match=words):
        tokenizer("spm.gguf").chunk(text, **options)


def test_an_empty_text_has_no_chunk():
    assert tokenizer("spm.gguf").chunk("") == []


@pytest.mark.parametrize(("name", "dialect"), [case for case in CASES if case[0].endswith(".gguf")])
def test_counting_in_blocks_equals_counting_at_once(name, dialect, monkeypatch):
    monkeypatch.setattr(count, "_BLOCK_BYTES", 300)
    tok = tokenizer(name, dialect)
    text = (" the fox ".join(random_texts(400, *PARTS)) + "q" * 3000 + " the").encode()
    parts = [text[at : at + 97] for at in range(0, len(text), 97)]
    ids = tok.encode(text)
    expected = len(ids), len(text), np.sum(ids == tok.special_ids.get("unk")), np.sum(tok.loaded.types[ids] == 6)
    counter = count.Counter(tok, add_special=None, parse_special=None)
    assert len(list(count.blocks(parts))) > 5
    assert count.count_text([counter], parts) == count.count_text([counter], parts) == [expected]


@pytest.mark.parametrize(("name", "is_cut"), [("bpe", True), ("spm", True), ("wordpiece", True), ("unigram", False)])
def test_counting_cuts_a_text_only_where_no_id_can_change(name, is_cut, monkeypatch):
    monkeypatch.setattr(count, "_BLOCK_BYTES", 300)
    tok, sizes, parts = Tokenizer(FIXTURES / f"{name}.gguf"), [], [b"the lazy dog and the fox "] * 400
    encode = tok.encode
    monkeypatch.setattr(tok, "encode", lambda text, **options: sizes.append(len(text)) or encode(text, **options))
    [counts] = count.count_text([count.Counter(tok, add_special=None, parse_special=None)], parts)
    assert counts.tokens == len(encode(b"".join(parts)))
    assert max(sizes) < 700 if is_cut else sizes == [10_000]
