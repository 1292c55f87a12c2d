"""`encode --chat` and `inspect --template`."""

import json

import pytest
from chat_cases import BPE, TOOLS, call, real_templates, release_server, said
from support import FIXTURES, auto_tokenizer, run

import ggufvocab
from ggufvocab.audit.references.llama_server import open_server
from ggufvocab.chat.requests import Request
from ggufvocab.vocab import with_templates

MODEL = FIXTURES / "bpe.gguf"
HI = [said("user", "Hi")]
CHATML = BPE.chat_templates["default"]


def saved(folder, template, **named):
    return ggufvocab.write(with_templates(BPE, {"default": template, **named}), folder / "model.gguf")[0]


def encoded(model, given, *options):
    result = run(
        "encode",
        model,
        "--chat",
        "--json",
        *options,
        input=given if isinstance(given, str | bytes) else json.dumps(given),
    )
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


@pytest.mark.parametrize("arguments", [{"amount": 2}, '{"amount": 2}'])
def test_a_whole_request_in_each_dialect(tmp_path, arguments):
    template = real_templates()["Qwen-Qwen3-0.6B"]
    model = saved(tmp_path, template)
    messages = [*HI, said("assistant", "", tool_calls=[call(1, arguments)]), said("tool", "4"), *HI]
    body = {"model": "m", "chat_template_kwargs": {"enable_thinking": False}, "tools": TOOLS, "messages": messages}
    [record], warnings = encoded(model, body, "--dialect", "hf")
    real = auto_tokenizer(str(FIXTURES / "bpe")).apply_chat_template(
        messages, tools=TOOLS, chat_template=template, add_generation_prompt=True, enable_thinking=False
    )
    assert (record["ids"], warnings) == (real["input_ids"], "")

    messages[1]["content"], messages[0] = None, said("user", [{"type": "text", "text": "Hi"}])
    [record], warnings = encoded(model, body)
    with open_server(release_server(), ggufvocab.read(model)) as server:
        prompt = server.render(Request(messages, TOOLS, variables={"enable_thinking": False})).text
        assert (record["prompt"], record["ids"], warnings) == (prompt, server.encode(prompt), "")


def test_json_lines_as_people_save_them():
    lines = [json.dumps({"messages": HI, "add_generation_prompt": flag}) for flag in (True, False)]
    records, _ = encoded(MODEL, ("\r\n\r\n".join(lines) + "\r\n\r\n").encode("utf-16"), "--lines")
    turn = "<|im_start|>user\nHi<|im_end|>\n"
    assert [record["prompt"] for record in records] == [f"{turn}<|im_start|>assistant\n", turn]


@pytest.mark.parametrize("dialect", ["hf", "llama.cpp"])
def test_continuing_the_last_message(dialect):
    body = {"messages": [*HI, said("assistant", "Well")], "continue_final_message": True}
    assert encoded(MODEL, body, "--dialect", dialect)[0][0]["prompt"].endswith("\n<|im_start|>assistant\nWell")


@pytest.mark.parametrize("text", ["[INST] Hi", "[1] See above", "{name} says", "42", '"Hi"'])
def test_prose_is_a_message(text):
    assert f"user\n{text}<|im_end|>" in encoded(MODEL, text)[0][0]["prompt"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ('{"role": "user", "content": "Hi"}', 'no "messages"'),
        ('{"conversations": []}', 'no "messages"'),
        ('{"messages": "Hi"}', "not a list of messages"),
        ('["Hi"]', "item 1 has no role"),
        ("[1, 2]", "item 1 has no role"),
        ("[]", "at least one"),
        ("{'messages': []}", "not valid JSON"),
        ('{"model": "m", "messages": [', "not valid JSON"),
        ('{"messages": []}\n{"messages": []}', "give --lines"),
        ("[" * 100_000, "not valid JSON"),
        ('[{"role": "user", "content": 1}]', "neither text nor a list"),
        ('[{"role": "user", "content": "\\ud83d"}]', "U+D83D, half of a surrogate pair"),
        ('[{"role": "user", "content": "\\udc80"}]', "U+DC80, half of a surrogate pair"),
        ('[{"role": "user", "content": [{"type": "image_url"}]}]', '"image_url"'),
        (json.dumps({"messages": HI, "tools": {}}), "tools are not a list"),
        (json.dumps({"messages": HI, "add_generation_prompt": "no"}), "true or false"),
        (json.dumps({"messages": HI, "chat_template_kwargs": {"messages": []}}), "cannot be given as a variable"),
    ],
    ids=lambda value: value[:40],
)
def test_json_that_is_no_conversation_is_an_error(given, cause):
    result = run("encode", MODEL, "--chat", input=given)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("template", "fields", "warning"),
    [
        (CHATML, {"temperature": 0, "tool_choice": "auto", "tools": None, "stream": True}, ""),
        (CHATML, {"functions": [], "enable_thinking": False}, '"functions", "enable_thinking"'),
        (CHATML, {"documents": [{"text": "a"}]}, '"documents"'),
        (CHATML, {"messages": [said("User ", "Hi")]}, 'is not "user" there'),
        (CHATML, {"tools": TOOLS}, "no place for tools"),
        ("{{ messages[0].thinking }}", {"messages": [said("user", "Hi", thinking="a")]}, 'drops "thinking"'),
        ("{% with %}{% endwith %}" + CHATML, {}, "lacks {% with %}"),
        ("{{ 'a'.find('a') }}" + CHATML, {}, "no method `find`"),
        ("{{ 1 | round if tools }}" + CHATML, {}, "the filter `round` (line 1)"),
        ("{{ raise_exception('One only') if messages[1] }}" + CHATML, {}, "does not start"),
        ("mistral-v7", {}, "only the name"),
    ],
)
def test_warnings(tmp_path, template, fields, warning):
    _, warnings = encoded(saved(tmp_path, template), {"messages": HI, **fields})
    assert warning in warnings
    assert warnings.count("warning:") == bool(warning)


def test_inspect_prints_a_template_exactly(tmp_path):
    model = saved(tmp_path, "a\r\n\x1b[0mé\udcff", rag="b\n")
    for arguments in [model, "--template"], ["--template", model], [model, "--template", "default"]:
        assert run("inspect", *arguments).stdout_bytes == "a\r\n\x1b[0mé".encode() + b"\xff"
    assert run("inspect", model, "--template", "rag").stdout_bytes == b"b\n"
    assert 'Use one of: "default", "rag"' in run("inspect", model, "--template", "other").stderr
    assert [run("inspect", *rest).exit_code for rest in ([], ["--template"], [model, "--template", "--json"])] == [
        2
    ] * 3


REQUEST = json.dumps({"messages": HI})


@pytest.mark.parametrize("options", [[], ["--lines"]])
@pytest.mark.parametrize("form", ["```json\n{}\n```", "\r\n```\r\n{}\r\n```\r\n", "~~~jsonl\n{}\n~~~\n"])
def test_a_code_fence_round_a_request_is_no_message(form, options):
    assert encoded(MODEL, form.format(REQUEST), *options) == encoded(MODEL, REQUEST)


@pytest.mark.parametrize("text", [f"Explain {REQUEST}", "```\nx\n```", '```json\n{"a": 1}\n```', "role: a pirate"])
def test_a_message_may_hold_code(text):
    assert f"user\n{text}<|im_end|>" in encoded(MODEL, text)[0][0]["prompt"]


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        *((blank, [], "is empty") for blank in ("", " \r\n", "\ufeff")),
        (f"// saved\n{REQUEST}", [], "not plain JSON"),
        (f"/* saved */ {REQUEST}", [], "not plain JSON"),
        (f"Here it is:\n```json\n{REQUEST}\n```", [], "not plain JSON"),
        (f"'{REQUEST}'", [], "not plain JSON"),
        (json.dumps(REQUEST), ["--lines"], "not plain JSON"),
        (REQUEST.replace('"', "”"), [], "not plain JSON"),
        ("messages:\n  - role: user\n    content: Hi\n", [], "not plain JSON"),
        (f"{REQUEST}\n# the end\n", ["--lines"], "Line 2: The lines mix"),
        (f"My chats\n{REQUEST}\n", ["--lines"], "Line 2: The lines mix"),
        ('[{"role": "user", "Content": "Hi"}]', [], '"Content"'),
        ('[{"role": "user", "content": "Hi", "content": "Bye"}]', [], '"content" twice'),
    ],
)
def test_no_conversation_is_invented(given, options, cause):
    result = run("encode", MODEL, "--chat", *options, input=given)
    assert result.exit_code == 2 and cause in result.stderr
