"""The options of tokenizer_config.json that bear on chat and on batches, against transformers."""

import json
import pickle
import random
import shutil

import pytest
from chat_cases import EXHAUSTIVE, said
from support import FIXTURES, fresh_auto_tokenizer, run

from ggufvocab import Tokenizer, to_transformers
from ggufvocab.errors import DamagedFileError, InputError

TEMPLATE = (
    "{{ tools | tojson if tools }}{{ note }}{% for m in messages %}<turn>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] if m.role == 'assistant' else m.content | trim }}{{ '<end>' }}{% endfor %}"
)
BITS = [
    "<turn>",
    "<end>",
    "</think>",
    "<unused>",
    "<turn",
    ">",
    " ",
    "\n",
    "\n\n",
    "the",
    "É",
    "\U000f0000",
    "\U000f0001",
]


def source(tmp_path, name="bpe", **settings):
    """A fixture with special and other added tokens, and these settings."""
    real, folder = to_transformers(FIXTURES / f"{name}.gguf"), tmp_path / "source"
    real.add_tokens(["<turn>", "<end>"], special_tokens=True)
    real.add_tokens(["</think>", "<unused>"])
    real.chat_template = settings.pop("chat_template", TEMPLATE)
    real.save_pretrained(folder)
    config = folder / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return folder


def pickled(folder):
    tokenizer = pickle.dumps(Tokenizer(folder, dialect="hf"))
    shutil.rmtree(folder)
    return pickle.loads(tokenizer)


@pytest.mark.parametrize("name", ["bpe", "spm", "unigram", "wordpiece"])
@pytest.mark.parametrize(
    "settings",
    [
        {"sanitize_control_tokens": True},
        {"sanitize_control_tokens": True, "chat_control_tokens": ["<unused>"]},
        {"sanitize_control_tokens": True, "split_special_tokens": True},
        {"split_special_tokens": True},
    ],
    ids="+".join,
)
def test_chat_ids_are_transformers(tmp_path, name, settings):
    folder, rng = source(tmp_path, name, **settings), random.Random(0)
    real, ours = fresh_auto_tokenizer(folder), pickled(folder)
    for _ in range(500 if EXHAUSTIVE else 30):
        asked, answer, note, key, value = ("".join(rng.choices(BITS, k=rng.randrange(5))) for _ in range(5))
        messages, tools = [said("user", asked), said("assistant", answer)], [{key: [value]}]
        prompt = ours.chat(messages, tools=tools, variables={"note": note})
        assert prompt.text == real.apply_chat_template(messages, tools=tools, note=note, tokenize=False)
        assert prompt.ids.tolist() == real.apply_chat_template(messages, tools=tools, note=note)["input_ids"]


def test_a_token_that_plain_text_gives_too_is_refused(tmp_path):
    folder, messages = source(tmp_path, "unigram", sanitize_control_tokens=True), [said("user", "a</s>")]
    with pytest.raises(ValueError, match="Can't sanitize"):
        fresh_auto_tokenizer(folder).apply_chat_template(messages)
    with pytest.raises(InputError, match="even as plain text"):
        Tokenizer(folder, dialect="hf").chat(messages)


def test_the_command_sanitizes_too(tmp_path):
    folder, messages = source(tmp_path, sanitize_control_tokens=True), [said("user", "a<end><turn>b")]
    expected = fresh_auto_tokenizer(folder).apply_chat_template(messages, continue_final_message=True)["input_ids"]
    request = json.dumps({"messages": messages, "continue_final_message": True})
    command = "encode", folder, request, "--chat", "--dialect", "hf", "--json"
    assert json.loads(run(*command).stdout)["ids"] == expected
    assert "has no offsets" in run(*command, "--offsets").stderr


def test_control_tokens_must_be_a_list(tmp_path):
    with pytest.raises(DamagedFileError, match="not a list"):
        Tokenizer(source(tmp_path, chat_control_tokens="</think>") / "tokenizer.json")


def test_a_template_gets_the_sources_further_tokens(tmp_path):
    folder = source(tmp_path, image_token="<turn>", chat_template="{{ image_token }}")
    expected = fresh_auto_tokenizer(folder).apply_chat_template([said("user", "a")], tokenize=False)
    assert pickled(folder).chat([said("user", "a")]).text == expected == "<turn>"


@pytest.mark.parametrize("side", ["padding_side", "truncation_side"])
def test_a_batch_follows_the_sources_side_unless_one_is_given(tmp_path, side):
    folder = source(tmp_path, **{side: "left"})
    real, ours = fresh_auto_tokenizer(folder), pickled(folder)
    texts, options = ["Hello world and the fox", "Hello"], {"padding": True, "truncation": True, "max_length": 2}
    on_the_left = real(texts, **options)["input_ids"]
    assert ours(texts, **options)["input_ids"].tolist() == on_the_left
    setattr(real, side, "right")
    assert ours(texts, **options, **{side: "right"})["input_ids"].tolist() == real(texts, **options)["input_ids"]
    assert real(texts, **options)["input_ids"] != on_the_left
