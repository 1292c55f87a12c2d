"""The files beside a tokenizer.json, against what AutoTokenizer makes of them."""

import json
import shutil
from operator import attrgetter

import pytest
from support import FIXTURES, auto_tokenizer, fixture_backend, fresh_auto_tokenizer

from ggufvocab import GGUFVocabWarning, Tokenizer, convert, read, to_transformers, verify
from ggufvocab.errors import GGUFVocabError
from ggufvocab.formats.hf.config import CLEANS_BPE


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
    lost, effect = convert(folder / file, tmp_path / "out.gguf").lost
    assert "all sample conversations get other ids" in effect
    assert "split_special_tokens" in lost
    report = verify(tmp_path / "out.gguf", against=folder / file)
    # transformers spells the template's markers out as well, and llama-server does not.
    assert 599 not in fresh_auto_tokenizer(folder).apply_chat_template([{"role": "user", "content": "a"}])["input_ids"]
    assert [found.group for found in report.impact if found.share] == ["chat"] and report.results[0].probes == 0
    assert [one.kind for one in report.differences if one.blame == "format"] == ["split-special-tokens"]


def batch(tokenizer):
    return dict(tokenizer(["a", "one two three four five"], padding=True, truncation=True, max_length=4))


def chat(tokenizer):
    return tokenizer.apply_chat_template([{"role": "user", "content": "a<|im_end|>"}])["input_ids"]


def decoded(tokenizer):
    return tokenizer.decode(tokenizer.encode("Well , no ."))


@pytest.mark.filterwarnings("ignore:The source sets sanitize_control_tokens")
@pytest.mark.parametrize("file", [".", "tokenizer.json"])
@pytest.mark.parametrize(
    ("settings", "use", "words"),
    [
        ({"padding_side": "left"}, batch, "padding_side"),
        ({"truncation_side": "left"}, batch, "truncation_side"),
        ({"model_input_names": ["input_ids", "token_type_ids"]}, batch, "model_input_names"),
        ({"sanitize_control_tokens": True}, chat, "sanitize_control_tokens"),
        ({"chat_control_tokens": ["<|im_end|>"]}, attrgetter("chat_control_tokens"), "chat_control_tokens"),
        ({"response_template": {"start_anchor": "a"}}, attrgetter("response_template"), "response_template"),
        ({"clean_up_tokenization_spaces": True, CLEANS_BPE: True}, decoded, "punctuation"),
    ],
)
def test_an_option_is_kept_by_a_folder_and_listed_for_the_others(tmp_path, file, settings, use, words):
    folder = folder_with(tmp_path, **settings)
    expected = use(fresh_auto_tokenizer(folder))
    assert expected != use(auto_tokenizer(FIXTURES / "bpe"))
    assert convert(folder / file, tmp_path / "copy").lost == ()
    assert use(fresh_auto_tokenizer(tmp_path / "copy")) == use(to_transformers(folder / file)) == expected
    for output in "out.gguf", "out.json":
        assert sum(words in one for one in convert(folder / file, tmp_path / output).lost) == 1


def test_an_option_at_its_default_is_no_loss(tmp_path):
    folder = folder_with(tmp_path, padding_side="right", model_input_names=["input_ids", "attention_mask"])
    assert convert(folder, tmp_path / "out.gguf").lost == ()


@pytest.mark.parametrize("settings", [{}, {"padding_side": "right"}])
def test_the_sides_of_a_tokenizer_json_count_where_the_config_has_none(tmp_path, settings):
    folder, backend = folder_with(tmp_path, **settings), fixture_backend("bpe")
    backend.enable_padding(direction="left", length=8)
    backend.enable_truncation(8, direction="left")
    backend.save(str(folder / "tokenizer.json"))
    assert batch(to_transformers(folder / "tokenizer.json")) == batch(fresh_auto_tokenizer(folder))


@pytest.mark.parametrize("key", ["model_max_length", "max_len"])
def test_the_longest_text_is_lost_only_where_it_has_no_place(tmp_path, key):
    source = folder_with(tmp_path, **{key: 77}) / "tokenizer.json"
    assert convert(source, tmp_path / "out.gguf").lost == convert(source, tmp_path / "copy").lost == ()
    assert fresh_auto_tokenizer(tmp_path / "copy").model_max_length == 77
    assert any("77 tokens (model_max_length)" in one for one in convert(source, tmp_path / "out.json").lost)


def test_forced_cleaning_of_a_bpe_is_followed(tmp_path):
    folder = folder_with(tmp_path, clean_up_tokenization_spaces=True, **{CLEANS_BPE: True})
    assert decoded(Tokenizer(folder, dialect="hf")) == decoded(fresh_auto_tokenizer(folder)) == "Well, no."
    convert(folder, tmp_path / "out.gguf")
    assert verify(tmp_path / "out.gguf", against=folder).safe


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_a_template_files_line_endings_are_read_as_transformers_does(tmp_path, ending):
    (folder_with(tmp_path) / "chat_template.jinja").write_bytes(ending.join([b"one", b"two", b""]))
    ours = read(tmp_path / "source/tokenizer.json").chat_templates["default"]
    assert ours == fresh_auto_tokenizer(tmp_path / "source").chat_template == "one\ntwo\n"


def with_numbers(tmp_path, spelt):
    folder = folder_with(tmp_path, model_max_length=spelt(2048))
    (folder / "config.json").write_text(json.dumps({"vocab_size": spelt(608)}))
    (folder / "generation_config.json").write_text(
        json.dumps({"eos_token_id": spelt(597), "suppress_tokens": [spelt(5)]})
    )
    return read(folder / "tokenizer.json")


def test_a_whole_number_may_have_a_point(tmp_path):
    vocab = with_numbers(tmp_path, float)
    assert (len(vocab), vocab.metadata["gpt2.context_length"], list(vocab.get("suppress_tokens"))) == (608, 2048, [5])
    assert (vocab.facts.stop_ids, vocab.facts.warnings) == ((597,), ())


def test_a_number_in_quotes_is_warned_of(tmp_path):
    named = [warning.split()[2] for warning in with_numbers(tmp_path, str).facts.warnings]
    assert named == ["model_max_length", "vocab_size", "suppress_tokens", "eos_token_id"]


@pytest.mark.parametrize("file", [".", "tokenizer.json"])
def test_a_side_that_transformers_refuses_is_refused(tmp_path, file):
    with pytest.raises(GGUFVocabError, match="Left"):
        read(folder_with(tmp_path, padding_side="Left") / file)
