"""The files beside a tokenizer.json, against what AutoTokenizer makes of them."""

import json
import shutil

import pytest
from support import FIXTURES, fresh_auto_tokenizer

from ggufvocab import GGUFVocabWarning, Tokenizer, convert, read


def folder_with(tmp_path, **settings):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
    path = folder / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return folder


def named(**templates):
    return [{"name": name, "template": text} for name, text in templates.items()]


@pytest.mark.parametrize(("settings", "eos"), [({}, 597), ({"added_tokens_decoder": {}}, 599)])
def test_the_special_tokens_map_overrules_only_an_old_config(tmp_path, settings, eos):
    folder = folder_with(tmp_path, **settings)
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "<|endoftext|>"}))
    assert read(folder / "tokenizer.json").special_ids["eos"] == fresh_auto_tokenizer(folder).eos_token_id == eos


def test_a_template_file_replaces_all_those_of_the_config(tmp_path):
    folder = folder_with(tmp_path, chat_template=named(default="old", tool_use="old too"))
    (folder / "chat_template.jinja").write_text("new")
    assert read(folder / "tokenizer.json").chat_templates == {"default": fresh_auto_tokenizer(folder).chat_template}


def test_templates_whose_names_would_clash_are_all_kept(tmp_path):
    folder = folder_with(tmp_path, chat_template=named(**{"a-b": "1", "a_b": "2", "c-d": "3", "c.d": "4"}))
    assert read(folder / "tokenizer.json").chat_templates == {"a-b": "1", "a_b": "2", "c_d": "3", "c.d": "4"}


def test_a_role_whose_token_is_absent_is_warned_of(tmp_path):
    with pytest.warns(GGUFVocabWarning, match='eos_token "<new>" is not in tokenizer.json'):
        convert(folder_with(tmp_path, eos_token="<new>") / "tokenizer.json", tmp_path / "out.gguf")


@pytest.mark.parametrize("file", [".", "tokenizer.json"])
def test_split_special_tokens(tmp_path, file):
    folder, text = folder_with(tmp_path, split_special_tokens=True), "a<|im_end|>"
    expected = fresh_auto_tokenizer(folder).encode(text)
    assert 599 not in expected
    assert Tokenizer(folder / file, dialect="hf").encode(text).tolist() == expected
    assert convert(folder / file, tmp_path / "copy").lost == ()
    assert fresh_auto_tokenizer(tmp_path / "copy").encode(text) == expected
    [lost] = convert(folder / file, tmp_path / "out.gguf").lost
    assert "split_special_tokens" in lost
