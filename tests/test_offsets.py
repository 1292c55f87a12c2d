"""Offsets and word ids, against tokenizers and SentencePiece."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
from families import family
from parity import EXHAUSTIVE, assert_same, random_texts
from pipelines import answer, random_pipeline, texts
from sentencepiece import SentencePieceProcessor
from support import FIXTURES, HUB_NAMES, auto_tokenizer, hf_source, sentencepiece_source

import ggufvocab
from ggufvocab import Tokenizer
from ggufvocab.errors import InputError
from ggufvocab.formats.hf.auto import read_auto

COUNT = 20_000 if EXHAUSTIVE else 400
QUICK_MODELS = ("t5-small", "roberta-base", "bert-base-uncased")
OPTION_MODELS = (
    *("bpe-nfkc", "bpe-no-bytes", "bpe-no-prefix", "ugm-as-llama", "ugm-bytes"),
    *("ugm-identity", "ugm-keep-ws", "ugm-no-prefix", "ugm-suffix", "ugm-userdef"),
)


def rows_of(inputs):
    columns = (inputs[name] for name in ("input_ids", "offset_mapping", "word_ids"))
    return [tuple(column.tolist() for column in row) for row in zip(*columns, strict=True)]


def row_of(encoding):
    return encoding.ids, list(map(list, encoding.offsets)), [-1 if word is None else word for word in encoding.word_ids]


def assert_as_tokenizers(ours, real, inputs):
    expected = [row_of(real.encode(text)) for text in inputs]
    assert_same(inputs, rows_of(ours(inputs, return_offsets_mapping=True)), expected)
    singly = [tuple(column.tolist() for column in ours.encode_with_offsets(text)) for text in inputs]
    assert_same(inputs, singly, [row[:2] for row in expected])
    pairs = list(zip(inputs[:40], inputs[::-1], strict=False))
    found = ours(*zip(*pairs, strict=True), return_offsets_mapping=True)
    assert_same(pairs, rows_of(found), [row_of(real.encode(*pair)) for pair in pairs])


def assert_as_auto_tokenizer(gguf, source):
    """A GGUF can lose an added token or its options, so only the source itself is tried on those."""
    real, vocab = read_auto(source)
    added = [token.content for token in real.added_tokens_decoder.values()]
    ours = Tokenizer(vocab, dialect="hf")
    assert_as_tokenizers(ours, real.backend_tokenizer, random_texts(COUNT, *added[:3], *added[-3:]))
    if gguf:
        assert_as_tokenizers(Tokenizer(gguf, dialect="hf"), real.backend_tokenizer, random_texts(COUNT))


@pytest.mark.parametrize("name", ["bpe", "wordpiece"])
def test_the_fixtures_have_auto_tokenizers_offsets(name):
    assert_as_auto_tokenizer(FIXTURES / f"{name}.gguf", FIXTURES / name)


@pytest.mark.parametrize("name", [*(HUB_NAMES if EXHAUSTIVE else QUICK_MODELS), "mistral-v1"])
def test_real_models_have_auto_tokenizers_offsets(shared, name):
    assert_as_auto_tokenizer(shared / "models" / f"{name}.gguf", hf_source(name))


@pytest.mark.parametrize("name", ["smollm2", *["qwen3", "llama3.1", "gemma3", "deepseek-v3"] * EXHAUSTIVE])
def test_todays_families_have_auto_tokenizers_offsets(name):
    assert_as_auto_tokenizer(None, family(name) / "source")


@pytest.mark.parametrize("seed", range(1000 if EXHAUSTIVE else 48))
def test_random_pipelines_have_the_librarys_offsets(seed, tmp_path):
    parsed = json.loads(random_pipeline(seed))
    if parsed["model"].get("continuing_subword_prefix") or parsed["model"].get("end_of_word_suffix"):
        # The library counts an affix that falls back to bytes as text, and its offsets then leave the word.
        parsed["model"]["byte_fallback"] = False
    document = json.dumps(parsed)
    (source := tmp_path / "tokenizer.json").write_text(document, encoding="utf-8")
    ours, real = Tokenizer(source, dialect="hf"), tokenizers.Tokenizer.from_str(document)
    assert_as_tokenizers(ours, real, [text for text in texts(seed) if answer(real.encode, text) is not None])


@pytest.mark.parametrize("side", ["left", "right"])
def test_offsets_are_truncated_and_padded_with_their_tokens(side, tmp_path):
    real = tokenizers.Tokenizer.from_file(str(FIXTURES / "bpe/tokenizer.json"))
    real.post_processor = tokenizers.processors.RobertaProcessing(("<|im_end|>", 599), ("<|im_start|>", 598))
    real.save(str(tmp_path / "tokenizer.json"))
    ours = Tokenizer(ggufvocab.read(tmp_path / "tokenizer.json").add_roles({"pad": 598}), dialect="hf")
    real.enable_truncation(10, direction=side)
    real.enable_padding(direction=side, pad_id=598, length=10)
    inputs = ["the the the the the the the the the the", *random_texts(100, " the", " of")]
    options = {"padding": "max_length", "truncation": True, "padding_side": side, "truncation_side": side}
    for pairs in None, inputs[::-1]:
        found = ours(inputs, pairs, max_length=10, return_offsets_mapping=True, **options)
        assert found["offset_mapping"].shape == (len(inputs), 10, 2)
        expected = real.encode_batch(list(zip(inputs, pairs, strict=True)) if pairs else inputs)
        assert_same(inputs, rows_of(found), map(row_of, expected))


def assert_as_sentencepiece(ours, source):
    real = SentencePieceProcessor(str(source))
    defined = [token.decode() for token, kind in zip(ours.vocab.tokens, ours.vocab.types, strict=True) if kind == 4]
    inputs = [text.encode() for text in random_texts(COUNT, "<unk>", "<0x41>", *defined[:9])]
    inputs += [text[: len(text) // 2] + b"\xff" + text[len(text) // 2 + 1 :] for text in inputs[:100]]
    expected = [[[one.id, one.begin, one.end] for one in real.encode(text, out_type="proto").pieces] for text in inputs]
    found = [np.column_stack(ours.encode_with_offsets(text, add_special=False)).tolist() for text in inputs]
    assert_same(inputs, found, expected)


@pytest.mark.parametrize("name", ["spm", "unigram"])
@pytest.mark.parametrize("dialect", ["sentencepiece", "sentencepiece@0.2.3"])
def test_the_fixtures_have_sentencepieces_offsets(name, dialect):
    assert_as_sentencepiece(Tokenizer(FIXTURES / f"{name}.gguf", dialect=dialect), FIXTURES / f"{name}.model")


@pytest.mark.parametrize("name", OPTION_MODELS)
def test_each_option_keeps_sentencepieces_offsets(shared, name):
    source = shared / "models/options" / f"{name}.model"
    assert_as_sentencepiece(Tokenizer(source, dialect="sentencepiece"), source)


@pytest.mark.parametrize("name", ["t5-small", "mistral-v1"])
def test_real_models_have_sentencepieces_offsets(shared, name):
    ours = Tokenizer(shared / "models" / f"{name}.gguf", dialect="sentencepiece")
    assert_as_sentencepiece(ours, sentencepiece_source(name))


@pytest.mark.parametrize("name", ["bpe", "wordpiece"])
def test_llama_cpp_follows_hugging_faces_rules_where_the_ids_agree(name):
    ours, real = Tokenizer(FIXTURES / f"{name}.gguf"), auto_tokenizer(FIXTURES / name).backend_tokenizer
    inputs = [
        text for text in random_texts(COUNT) if text.isascii() or (name == "bpe" and "\u1c89" not in text)
    ]  # new in Unicode 16
    inputs = [text for text in inputs if ours.encode(text).tolist() == real.encode(text).ids]
    assert len(inputs) > 30
    assert_as_tokenizers(ours, real, inputs)


def covered(tok, text):
    ids, offsets = tok.encode_with_offsets(text, add_special=False)
    return [(piece.decode(), text[start:end]) for piece, (start, end) in zip(tok.pieces(ids), offsets, strict=True)]


def test_a_token_inside_a_character_covers_all_of_it():
    tok, bytes_ = Tokenizer(FIXTURES / "spm.gguf"), ["<0xF0>", "<0x93>", "<0x80>", "<0x80>"]
    assert covered(tok, "𓀀 a") == [("▁", "𓀀"), *((piece, "𓀀") for piece in bytes_), ("▁a", " a")]
    assert covered(tok, "𓀀".encode())[1:] == [(piece, "𓀀".encode()) for piece in bytes_]
    assert covered(tok, b"a\x80 a") == [("▁a", b"a"), ("<0x80>", b"\x80"), ("▁a", b" a")]


def test_kept_words_have_offsets():
    tok = Tokenizer(FIXTURES / "wordpiece.gguf", never_split=["C++", "x-y"])
    assert [text for _, text in covered(tok, "É C++ x-y a")] == ["É", "C++", "x-y", "a"]


def test_offsets_keep_the_ids_and_stay_in_order_in_every_dialect():
    inputs = [text.encode() for text in random_texts(150, "<s>", "</s>", "[SEP]", "<|im_end|>")]
    inputs += [text[1:] + b"\xe2\x96" for text in inputs]
    for path, dialect in itertools.product(sorted(FIXTURES.glob("*.gguf")), ["llama.cpp", "hf", "sentencepiece"]):
        if dialect == "sentencepiece" and path.stem in ("bpe", "wordpiece"):
            continue
        tok = Tokenizer(path, dialect=dialect)
        with ThreadPoolExecutor(2) as pool:
            found = list(pool.map(lambda text, tok=tok: tok.encode_with_offsets(text, add_special=False), inputs))
        for text, (ids, offsets) in zip(inputs, found, strict=True):
            assert ids.tolist() == tok.encode(text, add_special=False).tolist()
            assert (np.diff(offsets, axis=0) >= 0).all() and (np.diff(offsets) >= 0).all()
            assert offsets.max(initial=0) <= len(text)


def test_a_refused_text_leaves_the_tokenizer_sound():
    tok = Tokenizer(FIXTURES / "bpe.gguf")
    for text in 5, "a\ud800":
        with pytest.raises(InputError):
            tok.encode_with_offsets(text)
    assert tok.encode_with_offsets("")[1].shape == (0, 2)
    assert tok.encode_with_offsets("a")[1].tolist() == [[0, 1]]
