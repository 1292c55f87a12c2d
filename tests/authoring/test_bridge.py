"""`to_transformers`, used as transformers' own tokenizers are."""

import sys

import pytest
from parity import assert_same, random_texts
from support import FIXTURES, auto_tokenizer, hf_source
from test_pipelines import library
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import ggufvocab
from ggufvocab.errors import ReferenceFailedError

MESSAGES = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]


@pytest.mark.parametrize("name", ["unigram", "spm", "bpe", "wordpiece"])
def test_it_gives_the_ids_and_offsets_of_the_hf_dialect(name, tmp_path):
    real, ours = (
        ggufvocab.to_transformers(FIXTURES / f"{name}.gguf"),
        ggufvocab.Tokenizer(FIXTURES / f"{name}.gguf", dialect="hf"),
    )
    assert isinstance(real, PreTrainedTokenizerFast)
    assert real.all_special_ids and set(real.all_special_ids) <= set(ours.special_ids.values())
    texts = random_texts(200, *real.all_special_tokens)
    real.save_pretrained(tmp_path)
    found = ours(texts, return_offsets_mapping=True)
    for tokenizer in real, AutoTokenizer.from_pretrained(tmp_path):
        expected = tokenizer(texts, return_offsets_mapping=True)
        assert_same(texts, [row.tolist() for row in found["input_ids"]], expected["input_ids"])
        assert_same(
            texts, [list(map(tuple, row.tolist())) for row in found["offset_mapping"]], expected["offset_mapping"]
        )


def test_unigram_breaks_ties_as_its_source_does(shared):
    real, texts = ggufvocab.to_transformers(shared / "models/t5-small.gguf"), ["-" * size for size in range(40)]
    assert real(texts)["input_ids"] == auto_tokenizer(hf_source("t5-small"))(texts)["input_ids"]


def test_roles_are_the_sources():
    real, source = ggufvocab.to_transformers(FIXTURES / "wordpiece.gguf"), auto_tokenizer(FIXTURES / "wordpiece")
    for role in "cls", "sep", "pad", "unk", "mask":
        assert getattr(real, f"{role}_token_id") == getattr(source, f"{role}_token_id")


def test_it_applies_each_chat_template():
    vocab, source = ggufvocab.read(FIXTURES / "bpe.gguf"), auto_tokenizer(FIXTURES / "bpe")
    expected = source.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    assert (
        ggufvocab.to_transformers(vocab).apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
        == expected
    )

    key = "tokenizer.chat_template"
    field = vocab.replace(chat_template="{{ messages[0].content }}{{ eos_token }}").fields[key]
    real = ggufvocab.to_transformers(vocab.replace_fields({f"{key}.short": field}))
    assert real.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"] == expected
    assert real.apply_chat_template(MESSAGES, chat_template="short", tokenize=False) == "Hello" + source.eos_token


def test_datasets_maps_with_it_in_two_processes():
    real, source = ggufvocab.to_transformers(FIXTURES / "wordpiece.gguf"), auto_tokenizer(FIXTURES / "wordpiece")
    texts, options = random_texts(40), {"padding": "max_length", "truncation": True, "max_length": 9}
    rows = library("datasets").Dataset.from_dict({"text": texts})
    mapped = rows.map(lambda some: real(some["text"], **options), batched=True, num_proc=2, remove_columns="text")
    assert mapped.to_dict() == dict(source(texts, **options))


def test_without_transformers_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ReferenceFailedError, match="pip install transformers"):
        ggufvocab.to_transformers(FIXTURES / "bpe.gguf")
