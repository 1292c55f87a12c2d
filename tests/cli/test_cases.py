"""`cases` writes what the real libraries give."""

import json
from collections import Counter

import pytest
import sentencepiece
import tokenizers
from support import FIXTURES, run

from ggufvocab.testing import read_cases

BPE, SPM = FIXTURES / "bpe.gguf", FIXTURES / "spm.gguf"


def json_cases(path, *arguments):
    result = run("cases", *arguments, "-o", path, "--json")
    assert result.exit_code == 0, result.stderr
    cases = [json.loads(line) for line in path.read_text(encoding="ascii").splitlines()]
    counts, report = Counter(case["type"] for case in cases), json.loads(result.stdout)
    assert all(report[kind] == counts[kind] for kind in ("encode", "decode", "chat"))
    return cases


def test_llama_cpps_files_have_the_sources_ids(tmp_path):
    assert run("cases", FIXTURES / "spm.model", "-o", tmp_path / "spm.gguf").exit_code == 0
    real = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm.model"))
    cases = read_cases(tmp_path / "spm.gguf")
    assert len(cases) > 300 and cases == [(text, real.encode(text)) for text, _ in cases]


def test_json_lines_hold_special_tokens_and_decoding(tmp_path):
    real = tokenizers.Tokenizer.from_file(str(FIXTURES / "wordpiece/tokenizer.json"))
    options = set()
    for case in json_cases(tmp_path / "cases.jsonl", FIXTURES / "wordpiece/tokenizer.json"):
        if case["type"] == "encode":
            options.add((case["add_special"], case["parse_special"]))
            real.encode_special_tokens = not case["parse_special"]
            assert case["ids"] == real.encode(case["text"], add_special_tokens=case["add_special"]).ids
        else:
            options.add(case["skip_special"])
            assert case["text"] == real.decode(case["ids"], skip_special_tokens=case["skip_special"])
    assert len(options) == 6


def test_json_lines_hold_conversations(tmp_path):
    (tmp_path / "texts").write_bytes(b"one\r\ntwo\r\n")
    (tmp_path / "chats").write_text('[{"role": "user", "content": "Hi"}]\n')
    cases = json_cases(tmp_path / "samples.jsonl", BPE, "--corpus", tmp_path / "texts")
    assert {case["text"] for case in cases if case["type"] == "encode"} == {"one", "two"}
    assert sum(case["type"] == "chat" for case in cases) > 5
    arguments = "--corpus", tmp_path / "texts", "--conversations", tmp_path / "chats"
    (chat,) = (case for case in json_cases(tmp_path / "own.jsonl", BPE, *arguments) if case["type"] == "chat")
    assert chat["request"]["messages"] == [{"role": "user", "content": "Hi"}]
    assert chat["text"] == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    assert chat["ids"] == tokenizers.Tokenizer.from_file(str(FIXTURES / "bpe/tokenizer.json")).encode(chat["text"]).ids


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("taken", (), "exists already"),
        ("taken", ("--force", "--corpus", "taken.out"), "is the input"),
        ("new.json", (), ".jsonl"),
        ("new", ("--conversations", "taken.out"), "Only JSON Lines"),
        ("new.jsonl", ("--dialect", "nonesuch"), "is not a dialect"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, monkeypatch, name, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.out").write_text("mine")
    result = run("cases", SPM, "-o", name, *arguments)
    assert result.exit_code == 2 and words in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"taken.out": "mine"}
