"""What `inspect`, `encode` and `count` tell a person who has a symptom."""

import json

import pytest
from sentencepiece import SentencePieceProcessor
from support import FIXTURES, run

import ggufvocab
from ggufvocab.fields import Field, ValueType

SPM = FIXTURES / "spm.gguf"
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No') }}{% endif %}"
PARTS = (
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endif %}"
)


@pytest.mark.parametrize(
    ("template", "supported"),
    [
        (PLAIN, {"system"}),
        (NO_SYSTEM + PLAIN, set()),
        ("{% if tools %}{{ tools | tojson }}{% endif %}" + PLAIN, {"system", "tools"}),
        (PLAIN + "{% if enable_thinking %}<think>{% endif %}", {"system", "thinking"}),
        (PLAIN.replace("{{ m.content }}", PARTS), {"system", "parts"}),
        ("{% for", None),
    ],
)
def test_inspect_says_what_a_template_supports(tmp_path, template, supported):
    vocab = ggufvocab.read(SPM).replace_fields({"tokenizer.chat_template": Field(ValueType.STRING, template)})
    ggufvocab.write(vocab, tmp_path / "model.gguf")
    found = json.loads(run("inspect", tmp_path / "model.gguf", "--json").stdout)["template_supports"]
    names = "system", "tools", "thinking", "parts"
    assert found == (None if supported is None else {name: name in supported for name in names})


@pytest.mark.parametrize("options", [[], ["--ids"], ["--json"]])
def test_encode_warns_once_of_a_doubled_bos(options):
    def warnings(text, *more):
        result = run("encode", SPM, text, "--lines", *options, *more)
        assert result.exit_code == 0
        return result.stderr.count("BOS twice")

    assert warnings("a\n<s>b\n<s>c") == 1
    assert warnings("a<s>\n\nb") == warnings("<s>b", "--no-add-special") == warnings("<s>b", "--no-parse-special") == 0


@pytest.mark.parametrize("text", ["Hello", "this and/or that", ""])
def test_count_takes_a_text(text):
    result = run("count", SPM, text, "--dialect", "sentencepiece", "--json")
    assert json.loads(result.stdout)["tokens"] == len(SentencePieceProcessor(str(FIXTURES / "spm.model")).encode(text))


@pytest.mark.parametrize("name", ["missing.gguf", "models/missing"])
def test_count_does_not_take_a_mistyped_model_for_a_text(name):
    result = run("count", SPM, name, input="Hello")
    assert result.exit_code == 2 and "does not exist" in result.stderr
