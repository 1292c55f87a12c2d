"""What users stored with a release opens, whole, in every later one. Each sample was written by that release."""

import pickle

import pytest
import sentencepiece
from support import FIXTURES, auto_tokenizer, fixture_backend

import ggufvocab

STORED = FIXTURES.parent / "stored"
TEXT = "Hello world, the fox isn't 12 é"


@pytest.fixture(scope="module")
def tokenizers():
    return pickle.loads((STORED / "tokenizers-4285c29.pickle").read_bytes())


def test_a_pickle_of_a_gguf(tokenizers):
    tok, real = tokenizers["gguf"], auto_tokenizer(FIXTURES / "bpe")
    chat = [{"role": "user", "content": "Hi"}]
    assert tok.dialect == "llama.cpp@f5e6915"
    assert tok.encode(TEXT).tolist() == fixture_backend("bpe").encode(TEXT).ids
    assert tok.chat(chat).text == real.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)


def test_a_pickle_of_a_folder_keeps_what_its_configs_said(tokenizers):
    """The folder was the BPE fixture's, with padding on the left, a length of 64 and two stop tokens."""
    tok = tokenizers["folder"]
    assert tok.encode(TEXT).tolist() == fixture_backend("bpe").encode(TEXT).ids
    assert tok.stop_ids == (597, 599)
    assert len(tok("a " * 100, truncation=True)["input_ids"]) == 64


def test_a_pickle_of_a_sentencepiece_model(tokenizers):
    real = sentencepiece.SentencePieceProcessor(str(FIXTURES / "unigram.model"))
    assert tokenizers["model"].encode(TEXT).tolist() == real.encode(TEXT)


def test_a_pickle_with_an_added_token_and_a_word_kept_whole(tokenizers):
    tok = tokenizers["added"]
    assert tok.pieces(tok.encode("the <x> Un-able", add_special=False)) == ["▁the".encode(), b"<x>", b"[UNK]"]
    assert tok.vocab.token_options[len(tok) - 1].lstrip


def test_a_finding_that_the_source_confirmed_stays_confirmed():
    """The file is the BPE fixture with the pre-tokenizer "smollm", after `fix --from` a source that has it too."""
    noted = ggufvocab.read(STORED / "confirmed.gguf")
    unnoted = noted.replace_fields({"ggufvocab.confirmed": None})
    severities = [[(found.code, found.severity) for found in ggufvocab.check(v).findings] for v in (unnoted, noted)]
    assert severities == [[("P003", "error")], [("P003", "info")]]
