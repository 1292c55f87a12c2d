"""`verify`'s differences of the stage "chat", and `Tokenizer.chat`."""

import json
import pickle
import shutil
from dataclasses import dataclass

import pytest
from chat_cases import BPE, TOOLS, real_templates, release_server, said
from support import FIXTURES, auto_tokenizer, run

import ggufvocab
from ggufvocab import Tokenizer
from ggufvocab.audit.references.llama_server import open_server
from ggufvocab.chat.requests import Request
from ggufvocab.errors import InputError, VocabError
from ggufvocab.vocab import with_templates

CHATML = BPE.chat_templates["default"]
THINKING = CHATML + "{% if enable_thinking %}<think>{% endif %}"
KEEPING = CHATML.replace(
    "{{ message['content'] }}", "{{ message.reasoning_content if preserve_thinking }}{{ message.content }}"
)
HI = [said("user", "Hi")]


@pytest.fixture
def source_with(tmp_path):
    def make(template):
        folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        return folder

    return make


def chat_kinds(report):
    return {(one.blame, one.kind) for one in report.differences if one.stage == "chat"}


@pytest.mark.parametrize("real", [False, True], ids=["model", "server"])
@pytest.mark.parametrize(
    ("template", "kinds", "safe"),
    [
        (CHATML, [], True),
        ("{{ date_string | default('26 Jul 2024') }} {{ strftime_now('%A %H:%M:%S') }}" + CHATML, [], True),
        (THINKING, ["chat-thinking"], True),
        ("{{ tools[0] if tools }}" + CHATML, ["chat-engine"], False),
        (
            CHATML.replace(
                "{% for message in messages %}", "{% for message in messages if message.role != 'system' %}"
            ),
            ["chat-messages"],
            False,
        ),
        ("{{ 1.5 | round if tools }}" + CHATML, ["chat-refused"], False),
        ("{% raw %}{% endraw %}" + CHATML, ["chat-refused"], False),
        ("{{ raise_exception('No tools') if tools }}" + CHATML, [], True),
    ],
    ids=["same", "dates", "thinking", "engine", "messages", "fails", "does not start", "declines"],
)
def test_causes(source_with, template, kinds, safe, real):
    server = release_server() if real else None
    report = ggufvocab.verify(BPE.replace(chat_template=template), against=source_with(template), server=server)
    assert (chat_kinds(report), report.safe) == ({("runtime", kind) for kind in kinds}, safe)


def test_the_example_is_what_the_two_real_runtimes_give(source_with):
    vocab, source = BPE.replace(chat_template=THINKING), source_with(THINKING)
    [difference] = ggufvocab.verify(vocab, against=source).differences
    assert difference.cause == "llama-server turns thinking on by default; the source does not."
    messages = json.loads(difference.text)["messages"]
    real = auto_tokenizer(str(source)).apply_chat_template(messages, add_generation_prompt=True)
    assert list(difference.expected) == real["input_ids"]
    with open_server(release_server(), vocab) as server:
        assert list(difference.actual) == server.encode(server.render(Request(messages)).text)


def test_the_verdict_is_for_the_build_that_was_asked(source_with):
    vocab, source = BPE.replace(chat_template=KEEPING), source_with(KEEPING)
    assert chat_kinds(ggufvocab.verify(vocab, against=source)) == {("runtime", "chat-reasoning")}
    assert chat_kinds(ggufvocab.verify(vocab, against=source, server=release_server())) == set()
    assert chat_kinds(ggufvocab.verify(vocab, against=release_server())) == {("reference", "chat-release")}


def test_another_template_is_one_fault_with_an_example():
    [difference] = ggufvocab.verify(BPE.replace(chat_template=CHATML + " "), against=FIXTURES / "bpe").differences
    assert (difference.blame, difference.kind, difference.stage) == ("file", "chat-template", "chat")
    assert difference.actual[:-1] == difference.expected


def test_a_source_with_no_template_still_shows_a_refusal():
    spm = ggufvocab.read(FIXTURES / "spm.gguf")
    sound, broken = (
        ggufvocab.verify(
            spm.replace(chat_template=start + "{{ messages[-1].content }}"), against=FIXTURES / "spm.model"
        )
        for start in ("", "{{ 'a'.find('a') if tools }}")
    )
    assert (chat_kinds(sound), chat_kinds(broken), broken.safe) == (set(), {("runtime", "chat-refused")}, False)


def test_the_command_shows_where_the_prompts_part(source_with, tmp_path):
    (path,) = ggufvocab.write(BPE.replace(chat_template=THINKING), tmp_path / "model.gguf")
    result = run("verify", path, "--against", source_with(THINKING), "-v", "--html", tmp_path / "page.html")
    assert "turns thinking on by default" in result.stdout
    assert " conversations)" in " ".join(result.stdout.split())
    assert "turns thinking on" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_chat_gives_the_ids_of_each_runtime():
    template = "{{ bos_token }}" + real_templates()["Qwen-Qwen3-0.6B"]
    vocab = with_templates(BPE.replace(add_bos=True), {"tool_use": template})
    options = {"tools": TOOLS, "variables": {"enable_thinking": False}}
    real = auto_tokenizer(str(FIXTURES / "bpe")).apply_chat_template(
        HI, tools=TOOLS, chat_template=template, add_generation_prompt=True, enable_thinking=False
    )
    assert Tokenizer(vocab, dialect="hf").chat(HI, **options).ids.tolist() == real["input_ids"]
    assert Tokenizer(vocab).chat(HI, **options, add_special=False).ids.tolist() == real["input_ids"]
    prompt = Tokenizer(vocab).chat(HI, **options)
    with open_server(release_server(), vocab) as server:
        text = server.render(Request(HI, **options)).text
        assert (prompt.text, prompt.ids.tolist()) == (text, server.encode(text))


def test_a_tokenizer_that_has_chatted_still_pickles_and_takes_objects():
    @dataclass
    class Message:
        role: str
        content: str

    tok = Tokenizer(BPE)
    assert tok.chat([Message("user", "Hi")]).text == pickle.loads(pickle.dumps(tok)).chat(HI).text


def test_errors_name_the_cause():
    with pytest.raises(VocabError, match="has no chat template"):
        Tokenizer(BPE.replace(chat_template=None)).chat(HI)
    with pytest.raises(VocabError, match='Use one of: "default"'):
        Tokenizer(BPE).chat(HI, template="rag")
    with pytest.raises(InputError, match="not a list of messages"):
        Tokenizer(BPE).chat("Hi")
    with pytest.raises(InputError, match="not plain data"):
        Tokenizer(BPE).chat([said("user", object())])
    with pytest.raises(InputError, match=r"turns the conversation down: no\\x1b"):
        Tokenizer(BPE.replace(chat_template="{{ raise_exception('no\x1b') }}")).chat(HI)
    with pytest.raises(VocabError, match=r"U\+D83D, half of a surrogate pair"):
        Tokenizer(BPE.replace(chat_template="{{ '\\ud83d' }}"), dialect="hf").chat(HI)
