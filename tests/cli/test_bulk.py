"""`encode --ids` and `encode --npy` on more text than one block holds."""

import random
from itertools import pairwise

import numpy as np
import pytest
import sentencepiece
from support import FIXTURES, run

import ggufvocab
from ggufvocab.batch import Batch
from ggufvocab.cli.bulk import IdLines

MODEL = FIXTURES / "spm.gguf"
_RNG = random.Random(0)
LINES = [" ".join(_RNG.choices(["the", "café", "日本", "</s>", "7"], k=_RNG.randrange(9))) for _ in range(30_000)]


@pytest.fixture
def corpus(tmp_path):
    (path := tmp_path / "corpus.txt").write_text("\r\n".join(LINES) + "\r\n", encoding="utf-8", newline="")
    return path


def saved_rows(path):
    ids, starts = np.load(path), np.load(path.with_suffix(".starts.npy"))
    assert starts[-1] == len(ids)
    return [ids[start:end].tolist() for start, end in pairwise(starts)]


def test_lines_come_out_in_order(corpus):
    tok = ggufvocab.Tokenizer(MODEL)
    expected = "".join(" ".join(map(str, tok.encode(line, add_special=False))) + "\n" for line in LINES)
    assert run("encode", MODEL, "--file", corpus, "--lines", "--ids", "--no-add-special").stdout == expected


@pytest.mark.parametrize("size", [10**6, 10**6 + 1])
def test_the_widest_ids_are_spelt_whole(size):
    batch = Batch(np.array([size - 1, 0, 9, 10, size - 1], np.int32), np.array([0, 0, 4, 5, 5]))
    assert IdLines(size)(batch) == f"\n{size - 1} 0 9 10\n{size - 1}\n\n".encode()


def test_npy_has_a_row_for_each_line_or_one_for_the_text(corpus, tmp_path):
    tok, out = ggufvocab.Tokenizer(MODEL), tmp_path / "ids.npy"
    assert run("encode", MODEL, "--file", corpus, "--lines", "--npy", out).exit_code == 0
    assert saved_rows(out) == [tok.encode(line).tolist() for line in LINES]
    assert np.load(out, mmap_mode="r").dtype == np.uint16
    assert "exists already" in run("encode", MODEL, "a\nb", "--npy", out).stderr
    assert run("encode", MODEL, "a\nb", "--npy", out, "--force").exit_code == 0
    assert saved_rows(out) == [tok.encode("a\nb").tolist()]
    assert run("encode", MODEL, "", "--lines", "--npy", out, "--force").exit_code == 0
    assert saved_rows(out) == []


def test_npy_holds_ids_beyond_16_bits(tmp_path):
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf")
    tokens = [*vocab.tokens, *(f"x{number}" for number in range(65_536 - len(vocab))), "<last>"]
    types = [*vocab.get("types"), *[1] * (65_536 - len(vocab)), 4]
    ggufvocab.write(vocab.replace(tokens=tokens, types=types), tmp_path / "wide.gguf")
    run("encode", tmp_path / "wide.gguf", "<last>", "--npy", tmp_path / "ids.npy")
    assert saved_rows(tmp_path / "ids.npy") == [[65_536]]


def test_npy_never_replaces_its_input(corpus):
    before = corpus.read_bytes()
    assert "is the input" in run("encode", MODEL, "--file", corpus, "--lines", "--npy", corpus, "--force").stderr
    assert corpus.read_bytes() == before


def test_a_line_that_fails_is_named_after_those_before_it_and_leaves_no_npy(tmp_path):
    vocab = ggufvocab.Vocab().replace(model="llama", tokens=["a", "b"], scores=[-1, -1], types=[1, 1])
    ggufvocab.write(vocab.replace(add_space_prefix=False), model := tmp_path / "ab.gguf")
    (text := tmp_path / "text.txt").write_text("ab\n" * 100_000 + "z\n" + "ab\n" * 100_000)
    result = run("encode", model, "--file", text, "--lines", "--ids", "--no-add-special")
    assert (result.stdout == "0 1\n" * 100_000, result.exit_code) == (True, 2)
    assert "Line 100,001:" in result.stderr
    result = run("encode", model, "--file", text, "--lines", "--npy", tmp_path / "ids.npy", "--no-add-special")
    assert "Line 100,001:" in result.stderr
    assert sorted(tmp_path.iterdir()) == [model, text]


def test_raw_lines_that_are_not_utf8_are_read_as_the_library_reads_them(tmp_path):
    lines = [b"a\xff b", b"", b"\xe6\x97", b"\xf0 the\r", b""] * 8
    (path := tmp_path / "raw.txt").write_bytes(b"\n".join([*lines, b""]))
    printed = run("encode", MODEL, "--dialect", "sentencepiece", "--file", path, "--lines", "--raw", "--ids").stdout
    expected = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm.model")).encode(lines)
    assert [[*map(int, row.split())] for row in printed.splitlines()] == expected
