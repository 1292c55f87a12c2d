import pytest
from support import FIXTURES, auto_tokenizer

import ggufvocab
from ggufvocab.chat import rendering as chat
from ggufvocab.chat.rendering import SAMPLE, render_chat, without_added_tokens
from ggufvocab.dialects import load
from ggufvocab.errors import InputError, VocabError

BPE = ggufvocab.read(FIXTURES / "bpe.gguf")
FEATURES = """\
{{ bos_token }}
{% for message in messages %}
    {% if loop.index > 2 %}{% break %}{% endif %}
    {% generation %}{{ {"é<": message.content} | tojson(indent=1) }}{% endgeneration %}
{% endfor %}
{{ strftime_now("%%") }}{{ eos_token }}
"""


@pytest.mark.parametrize("template", [BPE.chat_templates["default"], FEATURES])
@pytest.mark.parametrize("prompt", [False, True])
def test_renders_as_transformers_does(template, prompt):
    tokenizer = auto_tokenizer(str(FIXTURES / "bpe"))
    expected = tokenizer.apply_chat_template(
        list(SAMPLE), chat_template=template, tokenize=False, add_generation_prompt=prompt
    )
    assert render_chat(BPE.replace(chat_template=template), add_generation_prompt=prompt) == expected


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "runs for more than"),
        ("{{ 9 ** (9 ** 9) }}", "runs for more than"),
        ("{% for a in range(99999) %}{{ 'x' * 99 }}{% endfor %}", "writes more than"),
        ("{{ messages[0].content * 10 ** 9 }}", "too much memory"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too much memory"),
        ("\n{% if %}", "line 2"),
    ],
)
def test_limits(template, cause, monkeypatch):
    monkeypatch.setattr(chat, "MAX_CPU_SECONDS", 0.3)
    with pytest.raises(VocabError, match=cause):
        render_chat(BPE.replace(chat_template=template))


def test_a_long_conversation_is_not_past_the_limit():
    text = "x" * (2 * chat.MAX_CHARACTERS)
    assert text in render_chat(BPE, [{"role": "user", "content": text}])


def test_errors_name_the_cause():
    with pytest.raises(VocabError, match="has no chat template"):
        render_chat(BPE.replace(chat_template=None))
    with pytest.raises(VocabError, match='Use one of: "default"'):
        render_chat(BPE, template="rag")
    with pytest.raises(InputError, match="not a list of messages"):
        render_chat(BPE, ["hello"])
    with pytest.raises(InputError, match="not plain data"):
        render_chat(BPE, [{"role": "user", "content": object()}])
    with pytest.raises(InputError, match=r"turns the conversation down: no\\x1b"):
        render_chat(BPE.replace(chat_template="{{ raise_exception('no\x1b') }}"))


def test_bos_is_dropped_only_where_it_is_added_again():
    assert without_added_tokens("<|endoftext|>a", load(BPE.replace(add_bos=True))) == "a"
    assert without_added_tokens("<|endoftext|>a", load(BPE)) == "<|endoftext|>a"
