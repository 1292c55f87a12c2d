"""A real llama-server, and a program in any language, as references."""

import os
import socket
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest
from chat_cases import BPE, release_server
from platforms import posix_only, python_engine
from support import FIXTURES, open_reference, run

import ggufvocab
from ggufvocab.audit.references import base, llama_cpp, names_engine
from ggufvocab.audit.references.llama_server import TemplateRefusedError, open_server
from ggufvocab.errors import InputError, ReferenceFailedError

MODEL = FIXTURES / "bpe.gguf"
ENGINE = """
import json, sys, tokenizers
engine = tokenizers.Tokenizer.from_file(sys.argv[1])
for line in sys.stdin:
    text = json.loads(line)["text"]
    print(json.dumps({"ids": engine.encode(%s).ids}), flush=True)
"""


def address(server):
    return server._client.shown


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_a_server_by_its_path_agrees_with_the_dialect():
    report = ggufvocab.verify(MODEL, against=release_server())
    assert (report.ok, report.safe, report.differences) == (True, None, ())
    assert report.reference.startswith("llama-server b")


def test_a_server_is_held_to_the_original():
    source = FIXTURES / "bpe/tokenizer.json"
    report = ggufvocab.verify(MODEL, against=release_server(), original=source)
    assert report.ok and "agrees with Hugging Face on the source" in report.summary
    assert not ggufvocab.verify(BPE.replace(pre="llama-bpe"), against=release_server(), original=source).ok


def wrapper(path, script):
    path.write_text(f'#!/bin/sh\n{script}\nexec "{release_server()}" "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("name", ["llama", "llama.cpp", "./llama"])
def test_the_single_program_is_started_as_a_server(name, tmp_path, monkeypatch):
    """b9222 has no such program, so a script takes the subcommand as llama.cpp's app/llama.cpp does."""
    (tmp_path / "bin").mkdir()
    wrapper(tmp_path / "bin/llama", '[ "$1" = serve ] || exit 1; shift')
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.chdir(tmp_path / "bin" if name == "./llama" else tmp_path)
    with open_reference(name, BPE) as reference:
        assert reference.encode("Hello<|im_end|>") == (308, 599)


@pytest.mark.parametrize("name", ["llama.cpp", "llama", "llama-server", "llama-tokenize"])
def test_a_program_is_known_by_its_name_unless_a_folder_has_that(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert names_engine(name)
    (tmp_path / name).mkdir()
    assert not names_engine(name)


def test_a_source_may_be_called_llama(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "llama").write_bytes((FIXTURES / "spm.model").read_bytes())
    with open_reference("llama", ggufvocab.read(FIXTURES / "spm.gguf")) as reference:
        assert reference.name.startswith("sentencepiece")


def test_a_server_does_not_read_the_users_configuration(tmp_path, monkeypatch):
    """b9222 reads the variables. Only later builds read config.ini, so a script looks for it where they do."""
    for folder in "llama.cpp", ".config/llama.cpp":
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "config.ini").write_text("[*]\nchat-template = gemma\n")
    for name in "HOME", "XDG_CONFIG_HOME", "APPDATA", "PROGRAMDATA":
        monkeypatch.setenv(name, str(tmp_path))
    options = {"LLAMA_ARG_CHAT_TEMPLATE": "gemma", "LLAMA_API_KEY": "test", "LLAMA_ARG_API_PREFIX": "/elsewhere"}
    for name, value in options.items():
        monkeypatch.setenv(name, value)
    folders = '"${XDG_CONFIG_HOME:-$HOME/.config}" "$APPDATA" "$PROGRAMDATA"'
    script = f'for folder in {folders}; do [ -e "$folder/llama.cpp/config.ini" ] && exit 1; done'
    own = os.environ.get("GGUFVOCAB_TEST_LLAMA_SERVER")  # one built from f5e6915 reads the file itself
    with open_server(own or wrapper(tmp_path / "llama-server", script), BPE) as server:
        assert server.properties["chat_template"].strip() == BPE.chat_templates["default"].strip()


def test_the_machines_configuration_is_refused_only_if_it_might_change_the_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(llama_cpp, "SYSTEM_CONFIG", config := tmp_path / "config.ini")
    config.write_text("[*]\nn-gpu-layers = 99\nc = 8192\n; jinja = false\n")
    with llama_cpp.program_environment() as variables:
        assert "XDG_CONFIG_HOME" in variables
    config.write_text("[*]\r\nthreads = 4\r\n reasoning=off\r\n")
    with pytest.raises(ReferenceFailedError, match='take "reasoning" from'):
        open_server(release_server(), BPE).__enter__()


def test_a_running_server_is_asked_and_left_running():
    with open_server(release_server(), BPE) as server:
        url = address(server)
        with open_reference(f"{url}/v1/", BPE) as reference:
            assert reference.encode("Hello<|im_end|>") == (308, 599)
        assert is_listening(url)
        with pytest.raises(ReferenceFailedError, match="has another chat template"):
            ggufvocab.verify(BPE.replace(chat_template="{{ messages[0].content }}"), against=url)
        with pytest.raises(ReferenceFailedError, match="does not answer as llama-server does: /other/props gives"):
            open_reference(f"{url}/other", BPE).__enter__()
    assert not is_listening(url)


def test_a_server_is_ended_after_an_error():
    with pytest.raises(KeyboardInterrupt), open_server(release_server(), BPE) as server:
        raise KeyboardInterrupt
    assert not is_listening(address(server))


def test_a_server_is_ended_when_its_parent_is_killed(tmp_path, monkeypatch):
    script = """
import sys, ggufvocab
from ggufvocab.audit.references.llama_server import open_server
with open_server(sys.argv[1], ggufvocab.read(sys.argv[2])) as server:
    print(server._client.shown, flush=True)
    input()
"""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, release_server(), MODEL], text=True, **pipes) as parent:
        url = parent.stdout.readline().strip()
        assert is_listening(url)
        parent.kill()
    deadline = time.monotonic() + 20
    while is_listening(url):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_server_that_cannot_start_says_why(tmp_path):
    with pytest.raises(TemplateRefusedError, match="Unknown statement: with"):
        open_reference(release_server(), BPE.replace(chat_template="{% with %}{% endwith %}")).__enter__()
    with pytest.raises(ReferenceFailedError, match="unknown pre-tokenizer"):
        open_reference(release_server(), BPE.replace(pre="unheard-of")).__enter__()
    result = run("verify", MODEL, "--against", FIXTURES / "bpe", "--server", tmp_path / "llama-server")
    assert (result.exit_code, "is not a program that can be run" in result.stderr) == (2, True)


def test_a_program_is_held_to_the_file():
    source = FIXTURES / "bpe/tokenizer.json"
    assert ggufvocab.verify(MODEL, against=python_engine(ENGINE % "text", source)).ok
    wrong = ggufvocab.verify(MODEL, against=python_engine(ENGINE % "text.replace('\\t', ' ')", source))
    assert not wrong.ok
    assert "\t" in wrong.differences[0].text


def test_a_program_may_fail_or_end_on_a_text():
    script = """
import json, sys
for line in sys.stdin:
    text = json.loads(line)["text"]
    if text == "end":
        sys.exit("out of luck")
    print(json.dumps({"error": "no"} if text == "fail" else [len(text)]), flush=True)
"""
    with open_reference(python_engine(script), BPE) as reference:
        assert (reference.encode("fail"), reference.failure("fail")) == (None, "no")
        assert (reference.encode("end"), reference.failure("end")) == (None, "out of luck")
        assert reference.encode("é\n\u2028") == (3,)


@pytest.mark.parametrize(
    ("against", "cause"),
    [
        ("cmd:", "names no program"),
        pytest.param("cmd:'a", "cannot be split", marks=posix_only),
        ("cmd:./absent-program", "cannot be run"),
        (python_engine("raise SystemExit('no model')"), "ends without an answer: no model"),
        (python_engine("print('Loading', flush=True); input()"), 'answers "Loading"'),
        (python_engine("import sys; sys.stdin.read()"), "gives no answer"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_program_that_breaks_the_protocol(against, cause, monkeypatch):
    if cause == "gives no answer":
        monkeypatch.setattr(base, "MAX_WAIT_SECONDS", 0.2)
    with pytest.raises((InputError, ReferenceFailedError), match=cause):
        open_reference(against, BPE).__enter__()
