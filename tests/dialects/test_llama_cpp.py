"""The llama.cpp dialect against answers recorded from llama.cpp f5e6915, and against its own test cases."""

import gzip
import json

import pytest

import ggufvocab
from ggufvocab.upstream import newest

MODELS = """bert-base-cased bert-base-uncased flan-t5-small gpt2 mistral-v1 mistral-v3 mistral-v3-added roberta-base
t5-small t5-small-added xlm-roberta-base xlm-roberta-base-from-json""".split()  # noqa: SIM905
WITH_CASES = "bert-bge command-r deepseek-coder gemma-4 gpt-2 llama-bpe llama-spm phi-3 qwen2 qwen35 starcoder".split()  # noqa: SIM905
UPSTREAM = [*WITH_CASES, "aquila", "gpt-neox", "nomic-bert-moe"]
PATHS = [f"models/{name}" for name in MODELS] + [f"upstream/ggml-vocab-{name}" for name in UPSTREAM]

SEPARATOR = b"\n__ggml_vocab_test__\n"

pytestmark = pytest.mark.filterwarnings("ignore:.*names no pre-tokenizer")


def recorded(shared, name):
    return json.loads(gzip.decompress((shared / f"expected/{name}.json.gz").read_bytes()))


def test_no_recorded_file_is_left_out(shared):
    found = {path.name.removesuffix(".json.gz") for path in shared.glob("expected/*.json.gz")}
    assert found == {path.split("/")[1] for path in PATHS} | {"splits"}
    assert {path.name for path in shared.glob("upstream/*.inp")} == {
        f"ggml-vocab-{name}.gguf.inp" for name in WITH_CASES
    }


@pytest.mark.parametrize("path", PATHS)
def test_recorded_settings_ids_and_decoding(shared, path):
    expected = recorded(shared, path.split("/")[1])
    tok = ggufvocab.Tokenizer(shared / f"{path}.gguf")
    settings = {role: tok.loaded.special_ids.get(role) for role in ("bos", "eos", "sep", "pad", "mask")}
    settings |= {"add_bos": tok.loaded.add_bos, "add_eos": tok.loaded.add_eos, "stop_ids": list(tok.loaded.stop_ids)}
    assert settings == expected["settings"]
    for case in expected["cases"]:
        text = case["text"]
        assert tok.encode(text).tolist() == case["ids"], text
        assert tok.encode(text, add_special=False, parse_special=False).tolist() == case["plain_ids"], text
        assert tok.decode_bytes(case["ids"]).hex() == case["decoded_hex"], text


@pytest.mark.parametrize("name", WITH_CASES)
def test_upstream_cases(shared, name):
    path = shared / f"upstream/ggml-vocab-{name}.gguf"
    texts = path.with_suffix(".gguf.inp").read_bytes().removesuffix(SEPARATOR).split(SEPARATOR)
    rows = [[int(token) for token in line.split()] for line in path.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(texts) > 40
    assert ggufvocab.Tokenizer(path).encode_batch(texts, add_special=False, parse_special=False).tolist() == rows


def test_recorded_splits_of_each_pretokenizer(shared):
    expected, vocab = recorded(shared, "splits"), ggufvocab.read(shared / "expected/splits.gguf")
    assert (len(newest().pretokenizers), len(expected["plain_ids_by_pre"])) == (101, 94)
    for pre, rows in expected["plain_ids_by_pre"].items():
        tok = ggufvocab.Tokenizer(vocab.replace(pre=pre))
        for text, ids in zip(expected["texts"], rows, strict=True):
            assert tok.encode(text, add_special=False, parse_special=False).tolist() == ids, (pre, text)
