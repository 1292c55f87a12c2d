"""`count`, and the options of `encode` that give places."""

import json

import pytest
from sentencepiece import SentencePieceProcessor
from support import FIXTURES, run

SPM, UNIGRAM, BERT = (FIXTURES / f"{name}.gguf" for name in ("spm", "unigram", "wordpiece"))
TEXTS = {"a.txt": "The fox\nran. 𓀀", "b.txt": "привет 𓀀 𓀀"}


def lines(*arguments, input=None):
    result = run(*arguments, "--json", input=input)
    assert result.exit_code == 0, result.output
    return list(map(json.loads, result.stdout.splitlines()))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.txt").write_bytes(TEXTS["a.txt"].encode("utf-8-sig"))
    (tmp_path / "b.txt").write_bytes(TEXTS["b.txt"].encode("utf-16"))
    return [tmp_path / name for name in TEXTS]


def test_counts_are_sentencepieces(files):
    found = lines("count", SPM, UNIGRAM, "--dialect", "sentencepiece", "--file", *files)
    for model, line in zip((SPM, UNIGRAM), found, strict=True):
        real = SentencePieceProcessor(str(model.with_suffix(".model")))
        for text, entry in zip(TEXTS.values(), line["files"], strict=True):
            ids = real.encode(text)
            expected = len(ids), len(text.encode()), sum(map(real.is_unknown, ids)), sum(map(real.is_byte, ids))
            assert tuple(entry[name] for name in ("tokens", "bytes", "unknown", "byte_fallback")) == expected
        assert line["model"] == str(model) and line["tokens"] == sum(entry["tokens"] for entry in line["files"])
    assert found[0]["byte_fallback"] and found[1]["unknown"]


def test_files_and_models_come_in_any_order(files):
    expected = lines("count", SPM, BERT, "--file", *files)
    assert lines("count", "--file", files[0], SPM, BERT, "--file", files[1]) == expected
    assert lines("count", "--dialect", "llama.cpp", "--file", files[0], SPM, "--file", files[1], BERT) == expected


def test_a_pipe_serves_every_model():
    assert [line["tokens"] for line in lines("count", BERT, BERT, input="a b c")] == [5, 5]
    assert [line["tokens"] for line in lines("count", BERT, "--no-add-special", input="")] == [0]
    assert run("count", BERT, "--no-add-special", input="").stdout.split()[-3:] == ["-", "0%", "0%"]


def test_the_table_has_a_row_for_each_model_and_file(files):
    rows = run("count", SPM, BERT, "--file", *files).stdout.splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [
        [str(model), str(file)] for file in (*files, "(all)") for model in (SPM, BERT)
    ]


def test_offsets_count_characters_unless_the_input_is_raw():
    assert lines("encode", BERT, "--offsets", input="é a")[0]["offsets"] == [[0, 0], [0, 1], [2, 3], [0, 0]]
    assert lines("encode", BERT, "--offsets", "--raw", input="é a")[0]["offsets"] == [[0, 0], [0, 2], [3, 4], [0, 0]]
    assert "\x1b" not in run("encode", SPM, "\x1b[2J", "--offsets").stdout


def test_each_chunk_is_a_line():
    found = lines("encode", BERT, "é b c d e", "--max-tokens", 5, "--overlap", 1)
    assert [(line["text"], line["start"], line["end"], len(line["ids"])) for line in found] == [
        ("é b c", 0, 5, 5),
        ("c d e", 4, 9, 5),
    ]
    assert len(lines("encode", BERT, "--lines", "--max-tokens", 4, input="a b c\nd\n")) == 3


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("encode", BERT, "a", "--overlap", 1), "needs --max-tokens"),
        (("encode", BERT, "a", "--max-tokens", 2), "no room for text"),
        (("encode", BERT, "a", "--max-tokens", 9, "--chat"), "not both"),
        (("encode", BERT, "a", "--offsets", "--ids"), "not both"),
        (("count", BERT, "--file", "-", "-"), "only once"),
        (("count", BERT, "--file", "absent.txt"), "absent.txt"),
        (("count", BERT, "--file", SPM), "is not UTF-8 text"),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, words):
    result = run(*arguments)
    assert result.exit_code == 2 and words in result.stderr
