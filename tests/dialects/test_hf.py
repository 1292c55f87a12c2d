"""The hf dialect against the real AutoTokenizer."""

import json
import pickle
import zlib
from functools import cache

import pytest
from parity import CORPUS, EXHAUSTIVE, assert_same, corpus, random_ids, random_texts, scalar_values
from support import FIXTURES, auto_tokenizer, fixture_backend, hf_source, shared_data
from tokenizers import Tokenizer as Backend
from tokenizers import normalizers

import ggufvocab
from ggufvocab.engine.build import observer
from ggufvocab.engine.normalizers.forms import NormalFormStage
from ggufvocab.tokenizer import _unpickle

MODELS = ("t5-small", "xlm-roberta-base", "mistral-v1", "gpt2", "roberta-base", "bert-base-uncased", "bert-base-cased")


@cache
def real(model):
    return ggufvocab.Tokenizer(shared_data() / f"models/{model}.gguf", dialect="hf"), auto_tokenizer(hf_source(model))


def assert_parity(model, inputs, *, decode=True):
    tok, reference = real(model)
    for start in range(0, len(inputs), 50_000):
        some = inputs[start : start + 50_000]
        rows = reference(some, return_attention_mask=False, return_token_type_ids=False)["input_ids"]
        assert_same(some, tok.encode_batch(some).tolist(), rows)
        if decode:
            assert_same(some, map(tok.decode, rows), map(reference.decode, rows))


@pytest.mark.parametrize("name", CORPUS)
@pytest.mark.parametrize("model", MODELS)
def test_lines_and_the_file_as_one_document(model, name):
    text = corpus(name)
    assert_parity(model, [*text.split("\n"), text] if EXHAUSTIVE else [*text.split("\n")[::40], text[:100_000]])


@pytest.mark.parametrize("model", MODELS)
def test_every_scalar_value(model):
    """The letters and the contraction around a character show how it was classed."""
    values = [char for char in scalar_values() if EXHAUSTIVE or char < "\U00020000" or ord(char) % 64 == 0]
    packed = [" ".join(f"a{char}'s" for char in values[at : at + 64]) for at in range(0, len(values), 64)]
    assert_parity(model, packed, decode=False)
    tok, reference = real(model)
    alone = values if EXHAUSTIVE else values[::50]
    # AutoTokenizer's own backend, without the Python around each call.
    expected = [encoding.ids for encoding in reference.backend_tokenizer.encode_batch_fast(alone)]
    assert_same(alone, tok.encode_batch(alone).tolist(), expected)


@pytest.mark.parametrize("model", [*MODELS, "flan-t5-small"])
def test_awkward_text_with_special_tokens(model):
    tok, reference = real(model)
    # The conversions lost what <mask> and the sentinels need; test_differences.py has those.
    specials = [text for text in reference.all_special_tokens if text != "<mask>" and "extra_id" not in text]
    inputs = random_texts(4000, *specials, "＜/s＞", "a" * 60)
    assert_parity(model, inputs)
    expected = reference(inputs, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    assert_same(inputs, tok.encode_batch(inputs, add_special=False, parse_special=False).tolist(), expected)


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_decoding_any_ids(model, skip):
    tok, reference = real(model)
    common = reference.encode(" a , do n't ' s . do not ##\n", add_special_tokens=False)
    rows = random_ids(4000, [*range(300), *range(300, 28_000, 97), *[0, 1, 2, 3, 35, *common] * 20])
    actual = [tok.decode(row, skip_special=skip) for row in rows]
    assert_same(rows, actual, [reference.decode(row, skip_special_tokens=skip) for row in rows])


def test_user_defined_pieces_once_their_type_is_restored(shared):
    vocab = ggufvocab.read(shared / "models/mistral-v3.gguf")
    types = [
        4 if token.startswith(b"[REFERENCE_DOC_") else kind
        for token, kind in zip(vocab.tokens, vocab.types, strict=True)
    ]
    tok, reference = (
        ggufvocab.Tokenizer(vocab.replace(types=types), dialect="hf"),
        auto_tokenizer(hf_source("mistral-v3")),
    )
    inputs = random_texts(3000, "[REFERENCE_DOC_1]", "[REFERENCE_DOC_12]", "[INST]", "</s>")
    assert_same(inputs, tok.encode_batch(inputs).tolist(), reference(inputs)["input_ids"])


def test_nfc_is_the_tokenizers_librarys():
    inputs = [*random_texts(5000, "\u0301", "\u0327", "\u212b", "\u0958", "e"), "a".join(scalar_values()[:0x30000])]
    nfc = observer([NormalFormStage("9.0", compose=True, compatibility=False)])
    ours = [b"".join(nfc(text, False)).decode() for text in inputs]
    assert_same(inputs, ours, map(normalizers.NFC().normalize_str, inputs))


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (
            "mistral-v1",
            lambda config: config["pre_tokenizer"]["pretokenizers"][0].update(prepend_scheme="always", split=True),
        ),
        (
            "mistral-v1",
            lambda config: (
                config.update(pre_tokenizer=None)
                or config["normalizer"]["normalizers"].insert(0, {"type": "Prepend", "prepend": "▁"})
            ),
        ),
        ("mistral-v1", lambda config: config["added_tokens"][2].update(lstrip=True, rstrip=True)),
        ("t5-small", lambda config: config["pre_tokenizer"]["pretokenizers"].pop(0)),
        ("t5-small", lambda config: config["added_tokens"][1].update(normalized=True, single_word=True)),
        ("bert-base-uncased", lambda config: config["model"].update(max_input_chars_per_word=5)),
        ("gpt2", lambda config: config["pre_tokenizer"].update(add_prefix_space=True)),
        (
            "gpt2",
            lambda config: config.update(normalizer={"type": "NFC"}) or config["model"].update(ignore_merges=True),
        ),
    ],
)
def test_what_gguf_has_no_key_for_comes_from_the_embedded_json(model, change):
    plain, source = real(model)
    config = json.loads(source.backend_tokenizer.to_str())
    change(config)
    vocab = plain.vocab.replace(huggingface_json=json.dumps(config))
    if model == "t5-small" and len(config["pre_tokenizer"]["pretokenizers"]) == 1:
        vocab = vocab.replace(remove_extra_whitespaces=False)
    reference = Backend.from_str(json.dumps(config))
    if model == "t5-small":  # parsed from JSON, its scores are off in the last digit
        reference.model = source.backend_tokenizer.model
    inputs = random_texts(2000, "</s>", "＜/s＞")
    expected = [encoding.ids for encoding in reference.encode_batch(inputs)]
    assert plain.encode_batch(inputs).tolist() != expected
    assert_same(inputs, ggufvocab.Tokenizer(vocab, dialect="hf").encode_batch(inputs).tolist(), expected)


@pytest.mark.parametrize("name", ["bpe", "wordpiece"])
def test_the_oldest_pickles_get_their_vocabulary_back(name):
    """They hold a tokenizer.json with an empty vocabulary and no merges, and do not name the source's dialect."""
    vocab = ggufvocab.read(FIXTURES / name / "tokenizer.json")
    document = json.loads(vocab.facts.huggingface_json)
    document["model"] |= {key: [] for key in document["model"].keys() & {"merges"}} | {"vocab": {}}
    stored = vocab.replace(facts={"huggingface_json": json.dumps(document)})
    tok = _unpickle(zlib.compress(pickle.dumps((stored, "hf", ()))))
    text = "Hello world, the fox isn't 12 é <|im_end|> [MASK]"
    assert tok.encode(text).tolist() == fixture_backend(name).encode(text).ids
