"""Folders as references. CI also runs these beside llama.cpp's converter: transformers 4.57 and protobuf 4."""

import json
import shutil

import pytest
from support import FIXTURES, run

from ggufvocab import read, verify

MISTRAL = json.dumps({"model_type": "mistral"})


@pytest.mark.parametrize("name", ["bpe", "wordpiece"])
def test_a_folder_that_transformers_5_saved(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | {"extra_special_tokens": []}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    assert verify(FIXTURES / f"{name}.gguf", against=folder).safe


def test_a_folder_with_only_a_sentencepiece_model(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    shutil.copy(FIXTURES / "spm.model", folder / "tokenizer.model")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    assert run("convert", folder, "-o", tmp_path / "out.gguf").exit_code == 0
    assert read(tmp_path / "out.gguf").tokens == read(FIXTURES / "spm.gguf").tokens
    assert verify(tmp_path / "out.gguf", against=folder).safe


def test_mistral_common_does_not_take_over_a_folder_with_a_tokenizer_json(tmp_path):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
    (folder / "config.json").write_text(MISTRAL)
    (folder / "tekken.json").write_text("{}")
    report = verify(FIXTURES / "bpe.gguf", against=folder)
    assert (report.safe, report.reference.split()[0]) == (True, "transformers")


def test_another_makers_large_vocabulary_is_not_taken_for_mistrals(tmp_path):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
    document = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    document["model"]["vocab"] |= {token["content"]: token["id"] for token in document["added_tokens"]}
    document["model"]["vocab"] |= {f"word{token}": token for token in range(600, 100_100)}
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    assert not read(folder).facts.disputed
