"""Version 2.0 of tokenizer.json is a source like any other. Its answers are those of the real tokenizers 1.0.1."""

import json
import lzma
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import constants
from parity import EXHAUSTIVE, assert_same
from support import FIXTURES, ask_tokenizers_1, run, tokenizers_1

import ggufvocab
from ggufvocab.errors import VocabError

RECORDED = json.loads(lzma.decompress((FIXTURES.parent / "stored/tokenizers-1-answers.json.xz").read_bytes()))


def saved(name, path, **changes):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(json.loads(RECORDED[name]["saved"]) | changes), encoding="utf-8")
    return path


def assert_recorded(source, name):
    ours = source if isinstance(source, ggufvocab.Tokenizer) else ggufvocab.Tokenizer(source, dialect="hf")
    real = RECORDED[name]
    assert_same(real["texts"], ours.encode_batch(real["texts"]).tolist(), real["ids"])
    assert ours.decode_batch(real["rows"]) == real["shown"]
    assert ours.decode_batch(real["rows"], skip_special=True) == real["skipped"]


@pytest.mark.parametrize("name", RECORDED)
def test_every_way_in_gives_the_recorded_answers(name, tmp_path):
    path = saved(name, tmp_path / "model/tokenizer.json")
    assert json.loads(path.read_text())["version"] == "2.0"
    assert_recorded(path, name)
    assert_recorded(path.parent, name)
    assert_recorded(pickle.loads(pickle.dumps(ggufvocab.Tokenizer(path, dialect="hf"))), name)
    assert_recorded(ggufvocab.read(FIXTURES / f"{name}.gguf").replace(huggingface_json=path.read_text()), name)
    for output in "out.gguf", "out.json":
        ggufvocab.convert(path, tmp_path / output)
        assert_recorded(tmp_path / output, name)
    assert json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["version"] == "1.0"


def test_a_repository_on_the_hub_is_read_without_transformers(tmp_path, monkeypatch):
    repository, commit = tmp_path / "cache/models--owner--repo", "0" * 40
    snapshot = shutil.copytree(FIXTURES / "wordpiece", repository / "snapshots" / commit)
    saved("wordpiece", snapshot / "tokenizer.json")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setitem(sys.modules, "transformers", None)
    ggufvocab.convert("owner/repo", tmp_path / "out.gguf")
    assert_recorded(tmp_path / "out.gguf", "wordpiece")


def test_an_edit_is_exported(tmp_path):
    from tokenizers import Tokenizer

    edited = ggufvocab.read(saved("spm", tmp_path / "source.json")).add_tokens(["<new>"], special=True)
    ggufvocab.convert(edited, tmp_path / "out.json")
    real = RECORDED["spm"]
    assert Tokenizer.from_file(str(tmp_path / "out.json")).encode(real["texts"][0] + "<new>").ids == [
        *real["ids"][0],
        600,
    ]


def test_the_file_names_roles_and_a_config_overrules_it(tmp_path):
    roles = {"eos_token": "<|im_end|>", "pad_token": "<|im_start|>"}
    path = saved("bpe", tmp_path / "tokenizer.json", role_to_token=roles)
    assert dict(ggufvocab.read(path).special_ids) == {"eos": 599, "pad": 598}
    (tmp_path / "tokenizer_config.json").write_text('{"pad_token": "<|endoftext|>"}')
    assert dict(ggufvocab.read(tmp_path).special_ids) == {"eos": 599, "pad": 597}


def test_the_commands_take_it_and_verify_says_what_stood_in(tmp_path):
    good, source = FIXTURES / "bpe.gguf", saved("bpe", tmp_path / "source.json")
    report = ggufvocab.verify(good, against=source)
    assert report.safe and "standing in for tokenizers 1.0" in run("verify", good, "--against", source).stdout
    vocab = ggufvocab.read(good)
    ggufvocab.write(vocab.replace(merges=list(vocab.merges)[:-40]), bad := tmp_path / "bad.gguf")
    assert not ggufvocab.verify(bad, against=source).safe
    run("fix", bad, "--from", source, "-o", tmp_path / "fixed.gguf")
    assert ggufvocab.read(tmp_path / "fixed.gguf").merges == vocab.merges
    shutil.copy(FIXTURES / "bpe/tokenizer.json", tmp_path / "old.json")
    assert run("diff", tmp_path / "old.json", source).exit_code == 0


@pytest.mark.parametrize(("name", "version"), [("unigram", "2.0"), ("wordpiece", "1.0")])
def test_verify_uses_tokenizers_1_where_it_is_installed(name, version, tmp_path):
    (packages := tmp_path / "packages").mkdir()
    for installed in tokenizers_1().parents[1].glob("lib/*/site-packages/tokenizers*"):
        (packages / installed.name).symlink_to(installed)
    source = saved(name, tmp_path / "source.json") if version == "2.0" else FIXTURES / name / "tokenizer.json"
    done = subprocess.run(
        [sys.executable, "-m", "ggufvocab", "verify", FIXTURES / f"{name}.gguf", "--against", source],
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(packages), *sys.path])},
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert done.stdout.startswith("Safe to ship") and "(tokenizers 1.0.1)" in done.stdout


def test_an_export_says_that_the_tables_of_unicode_change(tmp_path):
    source = saved("wordpiece", tmp_path / "source.json")
    assert any("version of Unicode" in lost for lost in ggufvocab.convert(source, tmp_path / "folder").lost)
    done = ggufvocab.convert(source, tmp_path / "out.gguf")
    assert (done.lost, done.embedded_json) == ((), False)


NEWER_STEPS = [
    *({"normalizer": {"type": name}} for name in ("NFC", "NFD", "NFKC", "NFKD", "Lowercase")),
    {"normalizer": json.loads(RECORDED["wordpiece"]["saved"])["normalizer"]},
    {"pre_tokenizer": {"type": "BertPreTokenizer"}},
    {"pre_tokenizer": {"type": "Digits", "individual_digits": True}},
    *({"pre_tokenizer": {"type": "Punctuation", "behavior": name}} for name in ("Isolated", "Contiguous")),
]


@pytest.mark.parametrize("steps", NEWER_STEPS)
def test_each_step_has_the_tables_of_tokenizers_1(steps, tmp_path):
    codes = [0x61D, 0x7FD, 0x897, 0x166D, 0x1ADD, 0x2E55, 0x32FF, 0xA7DD, 0xA7F1, 0x105C9, 0x11DE0, 0x1246F, 0x130]
    codes = [*range(0xD800), *range(0xF900, 0x20000)] if EXHAUSTIVE else codes
    texts = ["".join(f"a{chr(code)}\u0334a " for code in codes[at : at + 500]) for at in range(0, len(codes), 500)]
    # The suffix shows where each word ends, and the byte tokens show what the normalizer made.
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
    model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True, "end_of_word_suffix": "|"}
    real = ask_tokenizers_1(json.dumps({"model": model, **steps}), texts)
    (path := tmp_path / "source.json").write_text(real["saved"], encoding="utf-8")
    assert_same(texts, ggufvocab.Tokenizer(path, dialect="hf").encode_batch(texts).tolist(), real["ids"])


@pytest.mark.parametrize("syntax", ["fancy_regex", "oniguruma"])
@pytest.mark.parametrize(
    "pattern",
    [r"^\w|\w$", r"\b.", r"[^\W\d]+", r"\d{1,2}+\d", r"a{2}?b", r"[[:alpha:]]+", r"\xE9|\pN", r"(?i:[sdmt]|ll)"],
)
def test_a_pattern_means_what_its_syntax_says(pattern, syntax, tmp_path):
    texts = ["aab ab b\nline two\nend\n", "x² a\u200db é 12 123 12345", "\u017f LL Éa"]
    real = ask_tokenizers_1(saved("bpe", tmp_path / "source.json", **replacing(pattern, syntax)).read_text(), texts)
    assert ggufvocab.Tokenizer(tmp_path / "source.json", dialect="hf").encode_batch(texts).tolist() == real["ids"]


def replacing(pattern, syntax):
    regex = {"pattern": pattern, "syntax": syntax}
    return {"normalizer": {"type": "Replace", "pattern": {"Regex": regex}, "content": "#"}}


def splitting(pattern, syntax="fancy_regex"):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": {"pattern": pattern, "syntax": syntax}}}}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"version": "3.0"}, 'version is "3.0"'),
        ({"version": 2}, 'version is "2"'),
        ({"word_filter": {"type": "Drop"}}, 'field "word_filter"'),
        ({"normalizer": {"type": "NFC", "stream_safe": True}}, 'field "stream_safe"'),
        ({"piece_normalizer": {"type": "PrefixSpace", "count": 2}}, 'field "count"'),
        ({"piece_normalizer": {"type": "SuffixSpace"}}, 'piece normalizer "SuffixSpace"'),
        ({"pre_tokenizer": {"type": "ByteLevel"}}, 'pre-tokenizer "ByteLevel"'),
        (splitting("a", "pcre"), 'syntax "pcre"'),
        (splitting("(?s)a."), "the group that starts with"),
        (splitting(r"\<a"), "the escape"),
        (splitting("[a-z--b]"), "between brackets"),
    ],
)
def test_what_is_not_known_is_refused_by_name(changes, named, tmp_path):
    with pytest.raises(VocabError, match=named):
        ggufvocab.read(saved("bpe", tmp_path / "source.json", **changes))


@pytest.mark.parametrize(
    ("place", "field"),
    [
        (lambda document: document, "piece_normalizer"),
        (lambda document: document["model"], "byte_level"),
        (lambda document: document["pre_tokenizer"], "whitespace_match"),
        (lambda document: document["added_tokens"][0], "case_sensitive"),
    ],
)
def test_version_1_has_no_unknown_field_either(place, field, tmp_path):
    document = json.loads((FIXTURES / "bpe/tokenizer.json").read_text(encoding="utf-8"))
    place(document)[field] = True
    (path := tmp_path / "source.json").write_text(json.dumps(document))
    with pytest.raises(VocabError, match=f'field "{field}"'):
        ggufvocab.read(path)
