"""A source on the Hub, when only the cache can be asked."""

import shutil

import pytest
from huggingface_hub import constants
from support import FIXTURES, hub, run

from ggufvocab import convert, verify
from ggufvocab.formats.reading import read_source

COMMIT, MODEL = "0" * 40, FIXTURES / "bpe.gguf"
OTHERS = (
    *("special_tokens_map.json", "added_tokens.json", "generation_config.json"),
    *("chat_template.jinja", "chat_template.json"),
)


@pytest.fixture
def absent(tmp_path, monkeypatch):
    """Caches owner/repo. Gives the folder in which the cache records the files that the Hub lacks."""
    repository = tmp_path / "cache/models--owner--repo"
    snapshot = shutil.copytree(FIXTURES / "bpe", repository / "snapshots" / COMMIT)
    (snapshot / "config.json").write_text('{"model_type": "gpt2"}')
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    (folder := repository / ".no_exist" / COMMIT).mkdir(parents=True)
    for file in OTHERS:
        (folder / file).touch()
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return folder


@pytest.mark.parametrize("name", ["owner/repo", "owner/repo@main", "hf://owner/repo/tokenizer.json"])
def test_a_file_that_was_never_fetched_is_not_taken_for_none(absent, tmp_path, name):
    assert verify(MODEL, against=name).safe
    assert convert(name, tmp_path / "whole.gguf").lost == ()
    (absent / "generation_config.json").unlink()
    report = verify(MODEL, against=name)
    assert (report.ok, report.safe, report.uncompared) == (False, False, ("stop_ids",))
    assert report.summary.startswith("Not known to be safe") and "HF_HUB_OFFLINE" in report.summary
    assert verify(MODEL, against=name, allow="source-unread").safe
    said = run("convert", name, "-o", tmp_path / "out.gguf").stdout
    assert "has no generation_config.json," in said and "Nothing is lost" not in said


@pytest.mark.parametrize("file", OTHERS)
def test_each_file_counts(absent, file):
    (absent / file).unlink()
    assert read_source("owner/repo").facts.unread == (file,)


def test_a_model_file_needs_nothing_beside_it(absent):
    shutil.copy(FIXTURES / "spm.model", absent.parents[1] / "snapshots" / COMMIT)
    shutil.rmtree(absent)
    assert read_source("hf://owner/repo/spm.model").facts.unread == ()


def test_a_real_model_that_was_read_online_is_whole_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    online = read_source(hub("bert-base-uncased"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert read_source(hub("bert-base-uncased")).facts == online.facts
    assert online.facts.unread == ()
