"""Batches, model inputs and pickles, alone and under datasets and Ray."""

import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from sample_texts import PLAIN, mixed
from support import FIXTURES, auto_tokenizer, fresh_auto_tokenizer, hf_source, library

import ggufvocab
from ggufvocab import Tokenizer
from ggufvocab.errors import GGUFVocabWarning, InputError

ALL_COLUMNS = {"return_token_type_ids": True, "return_special_tokens_mask": True, "return_attention_mask": True}
TEXTS = mixed(count=30)


def as_lists(inputs):
    return {name: [np.asarray(row).tolist() for row in rows] for name, rows in inputs.items()}


@pytest.fixture(scope="module")
def bert():
    return Tokenizer(FIXTURES / "wordpiece.gguf", dialect="hf")


@pytest.fixture(scope="module")
def real_bert():
    return auto_tokenizer(FIXTURES / "wordpiece")


@pytest.mark.parametrize(
    "name",
    ["wordpiece", "bpe", "bert-base-uncased", "t5-small", "roberta-base", "gpt2", "mistral-v1"],
)
def test_batches_equal_auto_tokenizers(request, name):
    own = name in ("wordpiece", "bpe")
    vocab = ggufvocab.read((FIXTURES if own else request.getfixturevalue("shared") / "models") / f"{name}.gguf")
    real = fresh_auto_tokenizer(FIXTURES / name if own else hf_source(name))
    if real.pad_token is None:
        real.pad_token, vocab = real.eos_token, vocab.add_roles({"pad": real.eos_token_id})
    ours = Tokenizer(vocab, dialect="hf")
    choices = itertools.product(
        [None, TEXTS[::-1]], [False, True, "max_length"], [False, True], [4, 9, 16], [True, False]
    )
    for pairs, padding, truncation, max_length, adding in choices:
        if padding is True and not truncation:
            max_length = None  # which transformers would warn of
        options = {"padding": padding, "truncation": truncation, "max_length": max_length}
        expected = real(TEXTS, pairs, add_special_tokens=adding, padding_side="right", **options, **ALL_COLUMNS)
        assert as_lists(ours(TEXTS, pairs, add_special=adding, **options)) == dict(expected), options


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("truncation", ["longest_first", "only_first", "only_second"])
def test_every_way_to_cut_a_pair(bert, truncation, side):
    real = fresh_auto_tokenizer(FIXTURES / "wordpiece")
    real.truncation_side = real.padding_side = side
    for first, second, max_length in itertools.product(range(1, 7), range(1, 7), range(3, 12)):
        pair = " ".join("abcdef"[:first]), " ".join("uvwxyz"[:second])
        options = {"truncation": truncation, "max_length": max_length, "padding": "max_length"}
        try:
            expected = dict(real(*pair, **options, **ALL_COLUMNS))
        except Exception as error:
            assert "too short" in str(error)
            with pytest.raises(InputError, match="too long"):
                bert(*pair, truncation_side=side, padding_side=side, **options)
        else:
            assert as_lists(bert(*pair, truncation_side=side, padding_side=side, **options)) == expected


def test_shapes_and_types(bert, real_bert):
    padded = bert(PLAIN, padding=True, pad_to_multiple_of=8)
    assert as_lists(padded) == dict(real_bert(PLAIN, padding=True, pad_to_multiple_of=8, **ALL_COLUMNS))
    assert {(column.ndim, column.dtype.name) for column in padded.values()} == {(2, "int32")}
    assert as_lists(bert("Hello", "")) == dict(real_bert("Hello", "", **ALL_COLUMNS))
    assert as_lists(bert(iter([]), padding=True)) == {name: [] for name in padded}


def test_max_length_defaults_to_the_context_length(shared, bert):
    long = "hello " * 600
    real = auto_tokenizer(hf_source("bert-base-uncased"))
    ours = Tokenizer(shared / "models/bert-base-uncased.gguf", dialect="hf")
    assert ours(long, truncation=True)["input_ids"].tolist() == real(long, truncation=True)["input_ids"]
    assert len(pickle.loads(pickle.dumps(ours))(long, truncation=True)["input_ids"]) == real.model_max_length
    with pytest.warns(GGUFVocabWarning, match="max_length"):
        assert len(bert(long, truncation=True)["input_ids"]) == 602


@pytest.mark.parametrize(
    "options",
    [
        {"padding": "yes"},
        {"truncation": "first"},
        {"max_length": 0},
        {"max_length": 1, "truncation": True},
        {"pairs": ["one"]},
        {"pairs": "one"},
        {"padding_side": "top"},
        {"padding": True, "truncation": True, "max_length": 10, "pad_to_multiple_of": 8},
    ],
    ids=str,
)
def test_bad_options(bert, options):
    with pytest.raises(InputError):
        bert(PLAIN, **options)


def test_padding_needs_a_pad_token():
    with pytest.raises(InputError, match="add_roles"):
        Tokenizer(FIXTURES / "spm.gguf")(PLAIN, padding=True)


def test_a_batch_becomes_arrow_without_a_copy(bert, real_bert):
    batch = bert.encode_batch(TEXTS)
    array = batch.to_arrow()
    assert array.to_pylist() == real_bert(TEXTS)["input_ids"]
    assert array.values.buffers()[1].address == batch.ids.ctypes.data


@pytest.mark.parametrize("threads", [1, 3, None])
def test_threads_keep_the_order(bert, real_bert, threads):
    rows = bert.encode_batch(TEXTS * 300, threads=threads)
    assert [row.tolist() for row in rows] == real_bert(TEXTS)["input_ids"] * 300


@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-base-cased"])
def test_never_split_equals_the_legacy_tokenizer(shared, name):
    from transformers import BertTokenizerLegacy

    words = ["[unused1]", "Hello", "world", "don't", "café", "C++", "rethinking", "...", "Über"]
    words += ["A-word-of-over-fifteen-bytes", "A" * 70 + "!"]
    real = BertTokenizerLegacy.from_pretrained(hf_source(name), never_split=words)
    ours = Tokenizer(shared / f"models/{name}.gguf", dialect="hf", never_split=words)
    texts = mixed(*words, *(f" {word} " for word in words), " WORLD ", " hello ", "[MASK]", count=400)
    near_misses = [" A-word-of-over-fifteen-bytez ", f" {'A' * 30}B{'A' * 39}! ", "日C++日", "\u3000C++\u00a0"]
    texts += [" ".join(texts), " ".join(["C++", "..."] * 200), *near_misses]
    texts += ["x" * size + "日Hello日 C++" for size in range(45, 70)]  # across the blocks in which words are sought
    # The legacy class composes accents, with or without never_split, where AutoTokenizer does not.
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    assert [ours.encode(text).tolist() for text in texts] == [real.encode(text) for text in texts]


def test_a_never_split_word_outside_the_vocabulary_is_unknown_among_fifty_thousand():
    words = [f"word{number}" for number in range(50_000)]
    ours = Tokenizer(FIXTURES / "wordpiece.gguf", never_split=words)
    hello = auto_tokenizer(FIXTURES / "wordpiece").convert_tokens_to_ids("hello")
    for tokenizer in (ours, pickle.loads(pickle.dumps(ours))):
        assert tokenizer.encode("Hello word49999", add_special=False).tolist() == [hello, 1]


@pytest.mark.parametrize("name", ["unigram", "spm", "bpe", "wordpiece"])
def test_a_pickle_is_compact_and_needs_no_file(tmp_path, name):
    path = Path(shutil.copy(FIXTURES / f"{name}.gguf", tmp_path))
    tokenizer = Tokenizer(ggufvocab.read(path).add_tokens(["<a>"], lstrip=True), dialect="hf")
    data = pickle.dumps(tokenizer)
    assert len(data) < 1.2 * path.stat().st_size
    path.unlink()
    texts = mixed("<a>", count=30)
    assert as_lists(pickle.loads(data)(texts)) == as_lists(tokenizer(texts))


@pytest.mark.parametrize("padding", [False, "max_length"])
def test_datasets_map_keeps_the_ids_of_added_tokens(shared, padding):
    """datasets stores masks as int8, where an id in a mask gave "Integer value 50259 not in range"."""
    datasets = library("datasets")
    texts = ["<bos>", "<eos>", "<speaker1>", "<speaker2>", "<pad>"]
    vocab = ggufvocab.read(shared / "models/gpt2.gguf").add_tokens(texts, special=True).add_roles({"pad": "<pad>"})
    ours, real = Tokenizer(vocab, dialect="hf"), fresh_auto_tokenizer(hf_source("gpt2"))
    real.add_tokens(texts, special_tokens=True)
    real.pad_token = "<pad>"
    rows = {"first": ["<bos><speaker1>Hello there", "<bos>"], "second": ["<speaker2>Hi<eos>", "<speaker1>Yes"]}
    options = {"padding": padding, "truncation": True, "max_length": 12}
    expected = dict(real(rows["first"], rows["second"], **options, **ALL_COLUMNS))
    assert 50259 in expected["input_ids"][0]
    for batched in (True, False):
        mapped = datasets.Dataset.from_dict(rows).map(
            lambda row: ours(row["first"], row["second"], **options), batched=batched, remove_columns=list(rows)
        )
        assert mapped.to_dict() == expected
        assert mapped.features["input_ids"].feature.dtype == "int32"
    # datasets narrows the masks when it is given lists.
    mapped = datasets.Dataset.from_dict(rows).map(
        lambda row: as_lists(ours(row["first"], row["second"], **options)), batched=True, remove_columns=list(rows)
    )
    assert mapped.to_dict() == expected
    assert mapped.features["special_tokens_mask"].feature.dtype == "int8"


def test_datasets_map_in_two_processes(bert, real_bert):
    datasets = library("datasets")
    bert.encode_batch(TEXTS * 300, threads=2)  # threads that ran before the fork must not hang the children

    def tokenize(rows):
        return {**bert(rows["text"] * 300), "process": [os.getpid()] * len(rows["text"]) * 300}

    mapped = datasets.Dataset.from_dict({"text": TEXTS}).map(tokenize, batched=True, num_proc=2, remove_columns="text")
    assert {tuple(row) for row in mapped["input_ids"]} == {tuple(row) for row in real_bert(TEXTS)["input_ids"]}
    assert os.getpid() not in set(mapped["process"])


RAY_JOB = """
import json, os, sys
import pyarrow, ray, ggufvocab

path, texts = sys.argv[1], json.loads(sys.argv[2])
tok = ggufvocab.Tokenizer(path, dialect="hf")
os.remove(path)

def tokenize(table):
    ids = tok.encode_batch(table["text"].to_pylist(), threads=1).to_arrow()
    return table.append_column("input_ids", ids).append_column("process", pyarrow.repeat(os.getpid(), len(table)))

ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20,
         _node_ip_address="127.0.0.1", _temp_dir=os.environ["HOME"])
try:
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    rows = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=2)
    rows = rows.map_batches(tokenize, batch_format="pyarrow", batch_size=16).take_all()
finally:
    ray.shutdown()
assert os.getpid() not in {row["process"] for row in rows}
json.dump({row["text"]: [int(token) for token in row["input_ids"]] for row in rows}, open(path + ".json", "w"))
"""


def loopback_only():
    """A prefix that runs a command with no network but its own loopback, where the system allows one."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return prefix if works else []


def test_ray_map_batches(real_bert):
    library("ray")

    with tempfile.TemporaryDirectory(prefix="ray") as home:  # short, because Ray puts its sockets there
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | {
            "HOME": home,
            "PYTHONPATH": os.pathsep.join([str(Path(ggufvocab.__file__).parent.parent), *filter(None, sys.path)]),
            "RAY_USAGE_STATS_ENABLED": "0",
            # On any system, this keeps Ray from trading 127.0.0.1 for the address that faces a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        path = shutil.copy(FIXTURES / "wordpiece.gguf", home)
        command = [*loopback_only(), sys.executable, "-c", RAY_JOB, path, json.dumps(TEXTS)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        assert json.loads(Path(f"{path}.json").read_text()) == {text: real_bert.encode(text) for text in TEXTS}
