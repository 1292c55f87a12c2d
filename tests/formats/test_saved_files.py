"""A tokenizer's files, as editors on Windows save them, give what the clean ones give or an error that names them."""

import json
import shutil

import pytest
from support import FIXTURES, run

import ggufvocab

TEMPLATE = "{% for message in messages %}<|im_start|>é {{ message.content }}<|im_end|>\n{% endfor %}"
FILES = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATE, encoding="utf-8")
    return folder


def save_again(path, encoding):
    path.write_bytes(path.read_text(encoding="utf-8").encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("file", FILES)
def test_a_bom_changes_nothing(folder, file, encoding):
    clean = ggufvocab.read(folder), ggufvocab.read(folder / "tokenizer.json")
    save_again(folder / file, encoding)
    with pytest.warns(ggufvocab.GGUFVocabWarning, match=f"{file} has a BOM"):
        vocab = ggufvocab.read(folder)
    assert (vocab.fields, vocab.source, vocab.chat_templates) == (clean[0].fields, str(folder), {"default": TEMPLATE})
    assert ggufvocab.read(folder / "tokenizer.json").fields == clean[1].fields


@pytest.mark.filterwarnings("ignore:.*has a BOM")
def test_the_model_beside_such_a_file_is_still_found(tmp_path):
    shutil.copy(FIXTURES / "spm.model", tmp_path / "tokenizer.model")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    clean = ggufvocab.read(tmp_path)
    save_again(tmp_path / "tokenizer_config.json", "utf-16")
    assert ggufvocab.read(tmp_path).fields == clean.fields


@pytest.mark.parametrize("source", ["", "tokenizer.json"])
@pytest.mark.parametrize("file", FILES)
def test_a_file_that_is_not_utf8_is_named(folder, file, source):
    (folder / file).write_bytes((folder / file).read_bytes().replace(b"im_end", b"im_\xe9nd"))
    result = run("convert", folder / source, "-o", folder / "out.gguf")
    assert result.exit_code == 2
    assert f"{folder / file} is not" in result.stderr and "0xe9" in result.stderr


def test_no_file_of_a_folder_is_replaced(folder):
    result = run("fix", FIXTURES / "bpe.gguf", "--from", folder, "-o", folder / "chat_template.jinja", "--force")
    assert "is the input" in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_verify_takes_a_tokenizer_json_with_a_bom(tmp_path, encoding):
    save_again(shutil.copy(FIXTURES / "bpe/tokenizer.json", tmp_path / "saved.json"), encoding)
    assert ggufvocab.verify(FIXTURES / "bpe.gguf", against=tmp_path / "saved.json").ok


@pytest.mark.parametrize("source", ["", "tokenizer.json"])
@pytest.mark.parametrize("key", ["eos_token", "chat_template"])
def test_half_a_character_in_a_setting(tmp_path, key, source):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "model")
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "TokenizersBackend", key: "\ud800"}))
    with pytest.raises(ggufvocab.errors.DamagedFileError, match=r"tokenizer_config\.json holds .*half of a character"):
        ggufvocab.read(folder / source)


def test_the_function_verify_reads_a_corpus_as_the_command_does(tmp_path):
    (tmp_path / "corpus.txt").write_text("the ﬁne day\nthe day\n", encoding="utf-16")
    vocab = ggufvocab.read(FIXTURES / "unigram.gguf").replace(charsmap=None)
    report = ggufvocab.verify(vocab, against=FIXTURES / "unigram.model", corpus=tmp_path / "corpus.txt")
    assert [found.corpus_count for found in report.differences if found.kind == "charsmap"] == [1]
