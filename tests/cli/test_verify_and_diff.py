import io
import json

import pytest
from rich.console import Console
from support import FIXTURES, auto_tokenizer, run

import ggufvocab
from ggufvocab.audit.alignment import Side
from ggufvocab.cli.reports import print_sides

GOOD, SOURCE = FIXTURES / "unigram.gguf", FIXTURES / "unigram.model"


@pytest.fixture
def faulty(tmp_path):
    path = tmp_path / "faulty.gguf"
    ggufvocab.write(ggufvocab.read(GOOD).replace(charsmap=None).add_tokens(["\x1b[31m[bold]"]), path)
    return path


def test_the_part_of_the_text_on_which_two_files_differ_is_marked():
    report = ggufvocab.diff(FIXTURES / "bpe.gguf", ggufvocab.read(FIXTURES / "bpe.gguf").add_tokens(["<tool>"]))
    assert (report.example.text, report.example.b_offsets) == ("<tool>", ((0, 6),))
    assert report.example.a_offsets[0] == (0, 1) and report.example.a_offsets[-1] == (5, 6)

    out = Console(file=io.StringIO())
    upper = Side("A", (1, 2), ("日", "ab"), ((0, 1), (1, 3)))
    print_sides(out, "日ab", upper, Side("B", (1, 3, 4), ("日", "a", "b")), note="", indent=0, failure="")
    assert out.file.getvalue().splitlines()[:2] == ['text  "日ab"', "         ^^"]


def test_verify_gives_both_sides_their_offsets():
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf").replace(pre="default")
    [one, *_] = ggufvocab.verify(vocab, against=FIXTURES / "bpe").differences
    real = auto_tokenizer(FIXTURES / "bpe")(one.text, return_offsets_mapping=True)
    assert one.expected_offsets == tuple(real["offset_mapping"]) and len(one.actual_offsets) == len(one.actual)


def test_a_good_file_exits_0_and_names_the_library():
    result = run("verify", GOOD, "--against", SOURCE)
    assert result.exit_code == 0 and "Safe to ship" in result.stdout and "(sentencepiece 0.2." in result.stdout


def test_strict_fails_on_what_llama_cpp_does():
    result = run("verify", GOOD, "--against", SOURCE, "--strict")
    assert result.exit_code == 1 and "runtime" in result.stdout and "--strict" in result.stderr


def test_a_fault_exits_1_and_tokens_stay_text(faulty):
    result = run("verify", faulty, "--against", SOURCE)
    assert result.exit_code == 1 and "The report lists 2 faults in all." in " ".join(result.stdout.split())
    assert "\\x1b[31m[bold]:600" in result.stdout and "\x1b" not in result.stdout


def test_json_counts_every_corpus(faulty, tmp_path):
    (tmp_path / "a.txt").write_text("the\nﬁne\n", encoding="utf-16")
    corpora = "--corpus", tmp_path / "a.txt", "--corpus", "-"
    report = json.loads(run("verify", faulty, "--against", SOURCE, *corpora, "--json", input="the\n").stdout)
    assert (report["ok"], report["corpus_cases"], report["results"][1]["corpus"]) == (False, 3, 1)
    assert report["differences"][0].keys() >= {"blame", "cause", "count", "text", "expected", "actual"}


def test_a_page_replaces_nothing_unasked(tmp_path):
    page = tmp_path / "report.html"
    page.write_text("mine")
    assert run("verify", GOOD, "--against", SOURCE, "--html", page).exit_code == 2
    assert page.read_text() == "mine"
    assert run("verify", GOOD, "--against", SOURCE, "--html", page, "--force").exit_code == 0
    assert "Safe to ship" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ("verify", GOOD, "--against", "absent.model"),
        ("verify", GOOD, "--against", SOURCE, "--corpus", "absent.txt"),
        ("verify", GOOD, "--against", SOURCE, "--corpus", GOOD),
        ("verify", SOURCE, "--against", GOOD),
        ("diff", GOOD, __file__),
    ],
)
def test_bad_input_exits_2(arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "") and "error" in result.stderr.lower()


def test_diff(faulty):
    assert run("diff", GOOD, GOOD).exit_code == 0
    result = run("diff", GOOD, faulty)
    assert result.exit_code == 1 and "They tokenize differently." in result.stdout and "\x1b" not in result.stdout
    report = json.loads(run("diff", GOOD, faulty, "--json").stdout)
    assert [(change["kind"], change["ids"]) for change in report["changes"]] == [("added", [600]), ("charsmap", [])]
    assert report["same_tokenization"] is False and report["example"]["a"] != report["example"]["b"]
