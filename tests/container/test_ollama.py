import hashlib
import json

import pytest
from support import FIXTURES

from ggufvocab import read, write
from ggufvocab.errors import DamagedFileError, OutputError, SourceError

LATEST = "manifests/registry.ollama.ai/library/tiny/latest"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return tmp_path / "store"


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())


def blob(store, data):
    digest = hashlib.sha256(data).hexdigest()
    put(store / f"blobs/sha256-{digest}", data)
    return f"sha256:{digest}"


def manifest(store, fixture):
    layers = {"template": b"{{ .Prompt }}", "model": (FIXTURES / f"{fixture}.gguf").read_bytes()}
    kind = "application/vnd.ollama.image."
    return {"layers": [{"mediaType": kind + name, "digest": blob(store, data)} for name, data in layers.items()]}


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("ollama:tiny", LATEST),
        ("ollama://Tiny:LATEST", LATEST),
        ("ollama:me/tiny:1.5b-q4_K_M", "manifests/registry.ollama.ai/me/tiny/1.5b-q4_K_M"),
        ("ollama:hf.co/me/Tiny-GGUF:Q8_0", "manifests/hf.co/me/Tiny-GGUF/Q8_0"),
        ("ollama:tiny", "manifests-v2/ollama.com/library/tiny/latest"),
    ],
)
def test_names(store, location, path):
    put(store / path, manifest(store, "spm"))
    vocab = read(location)
    assert (vocab.model, vocab.source) == ("llama", location)


def test_the_default_store_is_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    put(tmp_path / ".ollama/models" / LATEST, manifest(tmp_path / ".ollama/models", "spm"))
    assert read("ollama:tiny").model == "llama"


@pytest.mark.parametrize("inline", [False, True])
def test_the_newer_tree_wins_and_its_list_gives_the_gguf_that_was_pulled(store, inline):
    put(store / LATEST, manifest(store, "spm"))
    child = manifest(store, "bpe")
    children = [
        {"format": "safetensors", **manifest(store, "unigram")},
        {"format": "gguf", "digest": "sha256:" + "0" * 64},
        {"format": "gguf", **(child if inline else {"digest": blob(store, json.dumps(child).encode())})},
    ]
    put(store / "manifests-v2/ollama.com/library/tiny/latest", {"manifests": children})
    assert read("ollama:tiny").model == "gpt2"


def test_an_absent_tag_lists_the_present_ones(store):
    put(store / "manifests/registry.ollama.ai/library/tiny/1b", manifest(store, "spm"))
    with pytest.raises(SourceError, match=r"The store has tiny:1b\. Run `ollama pull tiny`"):
        read("ollama:tiny")


@pytest.mark.parametrize("name", ["", "../x", "a/../b", "a:..", "a b", "a/b/c/d"])
def test_bad_name(store, name):
    with pytest.raises(SourceError, match="not a model's name"):
        read(f"ollama:{name}")


@pytest.mark.parametrize(
    "content",
    [b"{", b"[]", b"\xff", {"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "../x"}]}],
)
def test_damaged_manifest(store, content):
    put(store / LATEST, content)
    with pytest.raises(DamagedFileError, match="manifest"):
        read("ollama:tiny")


def test_no_model_layer(store):
    put(store / LATEST, {"layers": None})
    with pytest.raises(SourceError, match="no GGUF"):
        read("ollama:tiny")


def test_the_blob_is_not_written_to_and_is_missed_when_gone(store):
    put(store / LATEST, manifest(store, "spm"))
    vocab = read("ollama:tiny")
    stored = store / vocab.shards[0].location
    with pytest.raises(OutputError):
        write(vocab, stored, force=True)
    stored.unlink()
    with pytest.raises(SourceError, match="is missing"):
        read("ollama:tiny")
