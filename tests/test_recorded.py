"""Parity with answers that scripts/record_answers.py took from llama.cpp f5e6915, SentencePiece and AutoTokenizer.

These tests need nothing but the repository, and use only the public API.
"""

import pytest
from recorded import RECORDED, vocab_of

import ggufvocab


def raw(text):
    return text.encode(errors="surrogateescape")


def encode(tok, text, **options):
    """Where llama.cpp aborts, we raise, and the recording has None."""
    try:
        return tok.encode(raw(text), **options).tolist()
    except ggufvocab.errors.InputError:
        return None


def assert_as_recorded(vocab, texts, recorded):
    tok = ggufvocab.Tokenizer(vocab)
    for text, ids, plain_ids in zip(texts, recorded["ids"], recorded["plain_ids"], strict=True):
        assert encode(tok, text) == ids, ascii(text)
        assert encode(tok, text, add_special=False, parse_special=False) == plain_ids, ascii(text)
    for ids, text, plain_text in recorded["decoded"]:
        assert tok.decode_bytes(ids, skip_special=False) == raw(text), ids
        assert tok.decode_bytes(ids, skip_special=True) == raw(plain_text), ids


@pytest.mark.parametrize("name", RECORDED["algorithms"])
def test_algorithm(name):
    recorded = RECORDED["algorithms"][name]
    vocab = vocab_of(recorded["fixture"], recorded["changes"])
    assert_as_recorded(vocab, recorded["texts"] + RECORDED["texts"], recorded)


@pytest.mark.parametrize("name", RECORDED["pretokenizers"])
def test_pretokenizer(name):
    recorded = RECORDED["pretokenizers"][name]
    vocab = vocab_of(None, RECORDED["crossing"][recorded["vocab"]] | {"pre": name})
    assert_as_recorded(vocab, RECORDED["texts"], recorded)


@pytest.mark.filterwarnings("ignore:GGUF has no key for")
@pytest.mark.parametrize("kind", RECORDED["differences"])
def test_each_dialect_takes_its_own_side_of_a_difference(kind, tmp_path):
    row = RECORDED["differences"][kind]
    vocab = vocab_of(row["fixture"], row["changes"], row["added"])
    (converted,) = ggufvocab.write(vocab.replace(**row["lost"]), tmp_path / "converted.gguf")
    for dialect, expected in row["answers"].items():
        tok = ggufvocab.Tokenizer(converted if dialect == "llama.cpp" else vocab, dialect=dialect)
        if isinstance(row["given"], str):
            options = {name: row[name] for name in ("add_special", "parse_special") if dialect != "sentencepiece"}
            assert encode(tok, row["given"], **options) == expected, dialect
        elif dialect == "llama.cpp":
            assert tok.decode_bytes(row["given"], skip_special=False) == raw(expected)
        else:
            assert tok.decode(row["given"]) == expected, dialect
