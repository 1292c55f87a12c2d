"""The server of `explore`: whom it answers, and what it says."""

import http.client
import json
import logging
import os
import queue
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from platforms import posix_only
from support import FIXTURES, fixture, run

import ggufvocab
from ggufvocab.explore.model import MAX_TEXT_BYTES, Explored, Tokens, partings, tokenize

ENCODE = {"model": 0, "dialect": "llama.cpp", "text": "Hello"}


def send(url, body=None, **headers):
    """Returns the status, the text and the headers of the answer. No proxy is used, and no redirect followed."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    data = None if body is None else json.dumps(body)
    connection.request("POST" if data else "GET", address.path, data, {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        return response.status, response.read().decode(), response.headers


def answer(explorer, question, **body):
    status, text, _ = send(f"{explorer.url}api/{question}", {"model": 0, "dialect": "llama.cpp", **body})
    assert status == 200, text
    return json.loads(text)


def test_only_the_printed_address_is_answered(serve):
    explorer = serve(fixture("spm"))
    root, secret = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)([\w-]{24})/", explorer.url).groups()
    assert send(explorer.url)[0] == 200 and secret not in serve(fixture("spm")).url
    for path in "", "app.js", "api/start", f"{secret[:-1]}/", "%C3%A9/", f"{secret}/../server.py":
        for body in None, {}:
            status, text, headers = send(root + path, body)
            assert status == 404 and secret not in text + str(headers), path
    assert send(f"{explorer.url}server.py")[0] == 404


@pytest.mark.parametrize(
    "headers",
    [{"Host": "example.org"}, {"Host": "127.0.0.1:1"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}],
    ids=str,
)
def test_another_host_or_origin_is_refused(serve, headers):
    url = serve(fixture("spm")).url
    assert send(url, **headers)[0] == send(f"{url}api/encode", ENCODE, **headers)[0] == 403
    assert send(f"{url}api/encode", ENCODE, Origin=f"http://{urlsplit(url).netloc}")[0] == 200


def test_the_address_for_the_browser_works_once(serve):
    explorer = serve(fixture("spm"))
    once = explorer.single_use_url()
    status, _, headers = send(once)
    assert (status, headers["Location"], send(once)[0]) == (302, explorer.url, 404)


def test_every_answer_has_the_policy_and_none_is_stored(serve):
    url = serve(fixture("spm")).url
    for _, _, headers in send(url), send(f"{url}api/encode", ENCODE), send(f"{url}absent"), send(url, Host="x"):
        policy = headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
        assert headers["Cache-Control"] == "no-store"


def test_the_process_keeps_its_loggers_and_environment(serve):
    before = dict(os.environ)
    send(f"{serve(fixture('spm')).url}api/encode", ENCODE)
    assert dict(os.environ) == before
    assert (logging.getLogger("werkzeug").handlers, logging.getLogger("werkzeug").level) == ([], logging.NOTSET)


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"text": "é" * (MAX_TEXT_BYTES // 2)}, 200, '"ids"'),
        ({"text": "é" * (MAX_TEXT_BYTES // 2) + "a"}, 422, "The text has 100,001 bytes, and this page takes 100,000."),
        ({"text": "a" * 9 * MAX_TEXT_BYTES}, 413, "this page takes 100,000 bytes"),
        ({"dialect": "other"}, 422, "is not a dialect"),
        ({"model": 1}, 400, "Bad Request"),
        ({"model": str(FIXTURES / "bpe.gguf")}, 400, "Bad Request"),
        ({"text": None}, 400, "Bad Request"),
    ],
    ids=range(7),
)
def test_limits_and_bad_requests(serve, changes, status, words):
    found, text, _ = send(f"{serve(fixture('spm')).url}api/encode", ENCODE | changes)
    assert found == status and words in text


def test_the_ids_are_sentencepieces(serve):
    import sentencepiece

    text = "Hello  wörld 👩🏽‍🔬\nمرحبا"
    expected = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm.model")).encode(text)
    assert answer(serve(fixture("spm")), "encode", dialect="sentencepiece", text=text)["ids"] == expected


def test_added_tokens_and_bytes_lie_where_they_belong():
    assert tokenize(ggufvocab.Tokenizer(fixture("wordpiece")), "a b").spans == [[0, 0], [0, 1], [2, 3], [3, 3]]
    tokenizer = ggufvocab.Tokenizer(fixture("spm"), dialect="sentencepiece")
    assert tokenize(tokenizer, "a🙂").spans == [[0, 1], *[[1, 2]] * 4]


@pytest.mark.parametrize(("name", "piece"), [("wordpiece", "[UNK]"), ("unigram", "<unk>")])
def test_the_page_is_told_which_token_is_unknown(serve, name, piece):
    found = answer(serve(fixture(name)), "encode", text="a 🙂")
    assert found["pieces"][str(found["unknown"])] == piece


def cut(*pieces, ids=None):
    ends = [len("".join(pieces[: index + 1])) for index in range(len(pieces))]
    spans = [[end - len(piece), end] for piece, end in zip(pieces, ends, strict=True)]
    return Tokens("".join(pieces), ids or [int.from_bytes(piece.encode()) for piece in pieces], spans)


@pytest.mark.parametrize("by_ids", [True, False])
@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (cut("a", "bc"), cut("a", "bc"), []),
        (cut("", "a"), cut("a"), [(0, 1, 0, 0)]),
        (cut(), cut(""), [(0, 0, 0, 1)]),
        (cut("a", "bc", "d", "ef"), cut("a", "b", "c", "d", "e", "f"), [(1, 2, 1, 3), (3, 4, 4, 6)]),
        (cut("ab", "ab", "c"), cut("a", "ba", "b", "c"), [(0, 2, 0, 3)]),
    ],
)
def test_partings(left, right, expected, by_ids):
    assert partings(left, right, by_ids=by_ids) == expected


def test_other_ids_are_no_other_cuts():
    left, right = cut("a", "b", ids=[1, 2]), cut("a", "b", ids=[1, 3])
    assert (partings(left, right, by_ids=True), partings(left, right, by_ids=False)) == ([(1, 2, 1, 2)], [])


@given(*[st.lists(st.text("ab", max_size=2), max_size=6)] * 2)
def test_all_that_differs_is_in_a_parting(left_pieces, right_pieces):
    left, right = cut(*left_pieces), cut(*right_pieces)
    patched = list(left.ids)
    for left_first, left_last, right_first, right_last in reversed(partings(left, right, by_ids=True)):
        patched[left_first:left_last] = right.ids[right_first:right_last]
    assert patched == right.ids


@pytest.mark.parametrize(
    ("name", "query", "stored"),
    [
        ("bpe", " the", "Ġthe"),
        ("bpe", "␣THE", "Ġthe"),
        ("bpe", "Ġthe", "Ġthe"),
        ("bpe", "\\n", "Ċ"),
        ("bpe", "598", "<|im_start|>"),
        ("spm", " the", "▁the"),
        ("spm", "0xf0", "<0xF0>"),
    ],
)
def test_a_search_puts_the_best_match_first(name, query, stored):
    assert Explored(fixture(name)).search(query, None, "match", 0)["rows"][0]["stored"] == stored


def test_the_pages_of_a_search_hold_each_token_once():
    model = Explored(fixture("spm"))
    pages = [model.search("", 6, "last", start) for start in (0, 100, 200)]
    assert [row["bytes"] for page in pages for row in page["rows"]] == [f"{byte:02x}" for byte in range(255, -1, -1)]


@pytest.mark.parametrize("changes", [{"pre": "gpt2"}, {"types": [1], "scores": [float("nan")]}], ids=str)
def test_a_file_that_llama_cpp_refuses_can_be_looked_at(serve, changes):
    explorer = serve(fixture("bpe").replace(**changes))
    status, text, _ = send(f"{explorer.url}api/encode", ENCODE)
    assert status == 422 and "cannot be run" in text
    assert answer(explorer, "search", query="", order="match", start=0)["count"] == 600
    assert answer(explorer, "settings")["keys"] and answer(explorer, "findings")["findings"][0]["severity"] == "error"


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("explore", FIXTURES / "spm.gguf", "--no-open", "--port", port)
    assert result.exit_code == 2 and f"Port {port} cannot be used" in result.stderr


def test_the_browser_gets_an_address_other_than_the_printed_one(monkeypatch):
    opened = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)
    monkeypatch.setattr("ggufvocab.explore.server.Explorer.serve", lambda explorer: explorer._server.server_close())
    printed = json.loads(run("explore", FIXTURES / "spm.gguf", "--json").stdout)["url"]
    address = opened.get(timeout=60)
    assert urlsplit(address).netloc == urlsplit(printed).netloc and address != printed


@posix_only
def test_the_command_prints_its_address_and_writes_nothing(tmp_path):
    command = [sys.executable, "-m", "ggufvocab", "explore", FIXTURES / "spm.gguf", FIXTURES / "spm.model", "--no-open"]
    environment = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run that was started in the background ignores Ctrl-C, and the command would inherit that.
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, cwd=tmp_path, env=environment, preexec_fn=heed, **pipes) as server:
        try:
            start = json.loads(send(f"{server.stdout.readline().strip()}api/start", {})[1])
        finally:
            server.send_signal(signal.SIGINT)
        output, errors = server.communicate(timeout=60)
    models = [(model["name"], model["dialect"]) for model in start["models"]]
    assert models == [("spm.gguf", "llama.cpp"), ("spm.model", "sentencepiece")]
    assert (server.returncode, output, errors.count("\n"), list(tmp_path.iterdir())) == (0, "", 1, [])
