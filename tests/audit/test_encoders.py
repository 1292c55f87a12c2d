"""Embedders and rerankers: their pooling, what their callers must do, and pairs of texts."""

import json
import math
import shutil

import numpy as np
import pytest
from support import FIXTURES, fixture, fixture_backend, llama_cpp_release, run
from tiny_models import WIDTH, bert_shapes, model_keys, write_tiny

import ggufvocab
from ggufvocab.audit.compare.encoders import served_layout
from ggufvocab.audit.purpose import pooling_of, purpose_of, with_pooling
from ggufvocab.audit.references.llama_server import open_server
from ggufvocab.audit.verify import source as source_phases
from ggufvocab.audit.verify.encoders import filled
from ggufvocab.audit.verify.impact import sample
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.fields import Field, ValueType
from ggufvocab.recipe.specials import SECOND_TEXT, TEXT
from ggufvocab.strings import Strings
from ggufvocab.vocab import with_templates

RERANKER = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "LABEL_0"}}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """Single texts in fifty languages are the subject of other tests."""
    monkeypatch.setattr(source_phases, "sample", lambda: {"en": sample()["en"]})


def model(name="wordpiece", pooling=None, **settings):
    """A fixture with a model's keys."""
    vocab = fixture(name).replace(**settings)
    vocab = vocab.replace_fields({f"{vocab.get('architecture')}.block_count": Field(ValueType.UINT32, 1)})
    return with_pooling(vocab, pooling) if pooling else vocab


def not_causal(vocab):
    return vocab.replace_fields({f"{vocab.get('architecture')}.attention.causal": Field(ValueType.BOOL, False)})


def with_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder / "tokenizer.json"


def wordpiece_source(tmp_path, files):
    return with_files(shutil.copytree(FIXTURES / "wordpiece", tmp_path / "source"), files)


def embedder_files(pooling):
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    listed = [{"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in modules]
    return {"modules.json": listed, "1_Pooling/config.json": pooling}


def causes(report):
    return {difference.kind: difference.cause for difference in report.differences}


@pytest.mark.parametrize(
    ("stated", "pooling"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, "mean"),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, "cls"),
        ({"pooling_mode": "lasttoken"}, "last"),
        ({"pooling_mode": ["cls", "mean"]}, "cls+mean"),
    ],
)
def test_pooling_of_a_source(tmp_path, stated, pooling):
    assert ggufvocab.read(wordpiece_source(tmp_path, embedder_files(stated))).facts.pooling == pooling


@pytest.mark.parametrize(("pooling", "words"), [(None, "answers 400"), ("cls", "the first token")])
def test_wrong_pooling_is_unsafe_and_is_mended(tmp_path, pooling, words):
    source = wordpiece_source(tmp_path, embedder_files({"pooling_mode": "mean"}))
    report = ggufvocab.verify(model(pooling=pooling), against=source)
    assert (report.safe, report.undecided) == (False, False)
    assert words in report.summary
    assert ggufvocab.fix(model(pooling=pooling), tmp_path / "fixed.gguf", source=source).verify.safe
    assert ggufvocab.read(tmp_path / "fixed.gguf").metadata["bert.pooling_type"] == 1


def test_bare_tokenizer_has_no_pooling_to_be_wrong(tmp_path):
    source = wordpiece_source(tmp_path, embedder_files({"pooling_mode": "mean"}))
    assert ggufvocab.verify(fixture("wordpiece"), against=source).safe


@pytest.mark.parametrize(("stated", "undecided"), [({"pooling_mode": "max"}, False), ([], True), ({}, True)])
def test_pooling_that_cannot_be_run_or_read_is_not_safe(tmp_path, stated, undecided):
    report = ggufvocab.verify(model(pooling="mean"), against=wordpiece_source(tmp_path, embedder_files(stated)))
    assert (report.safe, report.undecided) == (False, undecided)


def test_what_gguf_cannot_store_is_a_note(tmp_path):
    files = embedder_files({"pooling_mode": "mean"}) | {
        "sentence_bert_config.json": {"max_seq_length": 256, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "query: ", "document": ""}},
    }
    report = ggufvocab.verify(model(pooling="mean"), against=wordpiece_source(tmp_path, files))
    assert report.safe
    assert "256 tokens" in causes(report)["max-seq-length"]
    assert causes(report)["prompts"].endswith('"query: " for "query".')
    assert "do-lower-case" not in causes(report)  # this tokenizer lower-cases by itself


def test_pooling_settles_a_doubt_about_eos(tmp_path):
    ggufvocab.convert(FIXTURES / "spm.gguf", folder := tmp_path / "source")
    settings = json.loads((folder / "tokenizer_config.json").read_text()) | {"add_eos_token": True}
    source = with_files(folder, embedder_files({"pooling_mode": "lasttoken"}) | {"tokenizer_config.json": settings})
    for add_eos in False, True:
        assert ggufvocab.verify(model("spm", "last", add_eos=add_eos), against=source).safe is add_eos
    with pytest.warns(GGUFVocabWarning, match="read from the last token"):
        ggufvocab.convert(source, tmp_path / "out.gguf")
    assert ggufvocab.read(tmp_path / "out.gguf").get("add_eos") is True


def test_code_does_not_count_for_an_embedder_that_only_its_source_reveals(tmp_path, monkeypatch):
    monkeypatch.setattr(source_phases, "sample", lambda: {group: sample()[group] for group in ("en", "code")})
    ggufvocab.convert(FIXTURES / "spm.gguf", folder := tmp_path / "source")
    report = ggufvocab.verify(model("spm"), against=with_files(folder, embedder_files({"pooling_mode": "mean"})))
    assert report.purpose == "embedding"
    assert [(group.group, group.counts) for group in report.impact] == [("en", True), ("code", False)]


def test_edit_sets_the_pooling(tmp_path):
    ggufvocab.edit(model(), tmp_path / "out.gguf", set={"pooling": "CLS"})
    assert ggufvocab.read(tmp_path / "out.gguf").metadata["bert.pooling_type"] == 2
    ggufvocab.edit(tmp_path / "out.gguf", tmp_path / "again.gguf", unset=["bert.pooling_type"])
    assert pooling_of(ggufvocab.read(tmp_path / "again.gguf")) is None
    with pytest.raises(InputError, match="none, mean, cls, last, rank"):
        ggufvocab.edit(model(), dry_run=True, set={"pooling": "max"})


def test_files_that_differ_only_in_pooling_get_their_own_verdicts(tmp_path):
    source = wordpiece_source(tmp_path, embedder_files({"pooling_mode": "mean"}))
    for pooling in "mean", "cls":
        ggufvocab.edit(model(), tmp_path / f"{pooling}.gguf", set={"pooling": pooling})
    lines = run("verify", tmp_path / "mean.gguf", tmp_path / "cls.gguf", "--against", source, "--json").stdout
    assert sorted(json.loads(line)["safe"] for line in lines.splitlines()) == [False, True]


@pytest.mark.parametrize(("types", "safe"), [(2, False), (1, True)])
def test_reranker_with_a_second_type_is_not_safe(tmp_path, types, safe):
    assert fixture_backend("wordpiece").encode("a", "b").type_ids[-1] == 1
    source = wordpiece_source(tmp_path, {"config.json": RERANKER})
    report = ggufvocab.verify(model(token_type_count=types, add_eos=True, add_sep=False), against=source)
    assert report.safe is safe
    assert [(group.share, group.counts) for group in report.impact if group.group == "pairs"] == [(1 - safe, True)]
    assert ("type-ids" in causes(report)) is not safe


def test_reranker_without_its_pooler_is_not_safe(tmp_path):
    """With one type its pairs are right, and llama-server's scores are still not the source's."""
    source = wordpiece_source(tmp_path, {"config.json": RERANKER})
    vocab = model(token_type_count=1, add_eos=True, add_sep=False)
    fields = {**vocab.fields, **model_keys("bert")}
    for name, pooler in ("whole", (WIDTH, WIDTH)), ("converted", None):
        head = {"token_types.weight": (WIDTH, 1), "cls.weight": pooler, "cls.output.weight": (WIDTH, 1)}
        path = write_tiny(tmp_path / f"{name}.gguf", fields, bert_shapes(len(vocab.tokens)) | head)
        report = ggufvocab.verify(path, against=source, allow=["R002"])  # the weights are all zero
        assert (report.safe, "pooler" in causes(report)) == (name == "whole", name == "converted")
    lines = run("verify", *tmp_path.glob("*.gguf"), "--against", source, "--allow", "R002", "--json").stdout
    assert sorted(json.loads(line)["safe"] for line in lines.splitlines()) == [False, True]


@pytest.mark.parametrize("flags", [{"add_eos": True, "add_sep": None}, {"add_eos": None, "add_sep": None}])
def test_flags_that_lay_a_pair_out_wrongly_are_mended(tmp_path, flags):
    source, file = wordpiece_source(tmp_path, {"config.json": RERANKER}), model(token_type_count=1, **flags)
    report = ggufvocab.verify(file, against=source)
    assert not report.safe
    assert causes(report)["pair-layout"].endswith('the source as "[CLS]" QUERY "[SEP]" PASSAGE "[SEP]".')
    assert ggufvocab.fix(file, source=source, dry_run=True).verify.safe


@pytest.mark.parametrize(
    ("template", "safe"),
    [("[CLS]{query}[SEP]{document}[SEP]", True), ("[CLS]{query} {document}[SEP]", False), ("{query}", False)],
)
def test_rerank_template(tmp_path, template, safe):
    file = with_templates(model(token_type_count=1), {"rerank": template})
    assert ggufvocab.verify(file, against=wordpiece_source(tmp_path, {"config.json": RERANKER})).safe is safe


@pytest.mark.parametrize("template", [None, "<|im_start|>Is {document} about {query}?<|im_end|>"])
def test_a_decoder_that_reranks_is_in_doubt_without_its_prompt(template):
    file = model("bpe", "rank")
    if template:
        file = with_templates(file, {**file.chat_templates, "rerank": template})
    report = ggufvocab.verify(file, against=FIXTURES / "bpe")
    assert (report.safe, report.undecided) == (bool(template), not template)
    assert [group.share for group in report.impact if group.group == "pairs"] == ([0] if template else [])
    assert any("words of the rerank template" in sentence for sentence in report.unchecked) is bool(template)


def test_a_second_type_that_the_source_may_not_use_is_in_doubt(tmp_path):
    settings = json.loads((FIXTURES / "wordpiece/tokenizer_config.json").read_text())
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    source = wordpiece_source(tmp_path, {"config.json": RERANKER, "tokenizer_config.json": settings})
    report = ggufvocab.verify(model(token_type_count=2, add_eos=True, add_sep=False), against=source)
    assert (report.safe, report.undecided) == (False, True)
    assert "does not list token_type_ids" in causes(report)["type-ids"]


def test_a_pooling_that_the_source_does_not_name_is_unchecked():
    report = ggufvocab.verify(model(pooling="mean"), against=FIXTURES / "wordpiece")
    assert any("The pooling type, mean, was not compared" in sentence for sentence in report.unchecked)


@pytest.mark.parametrize(
    ("vocab", "purpose"),
    [
        (lambda: model("bpe"), "chat"),
        (lambda: model("bpe", "last"), "embedding"),
        (lambda: model("bpe", "rank"), "reranking"),
        (lambda: model("bpe", chat_template=None), "completion"),
        (lambda: fixture("bpe").replace(architecture="t5"), "chat"),
        (lambda: model("unigram", architecture="t5"), "encoder-decoder"),
        (lambda: model("unigram", architecture="t5encoder"), "embedding"),
        (lambda: not_causal(model("bpe", architecture="qwen3")), "embedding"),
        (lambda: not_causal(model("bpe", architecture="llada")), "chat"),
    ],
)
def test_purpose(vocab, purpose):
    assert purpose_of(vocab(), LLAMA_CPP.load(vocab())) == purpose


@pytest.mark.parametrize(
    "vocab",
    [
        lambda: model(add_eos=True, add_sep=None),
        lambda: model(add_eos=None, add_sep=False, add_bos=False),
        lambda: model("bpe", pre="roberta-bpe", add_bos=True, add_eos=True, special_ids={"sep": 599}),
        lambda: with_templates(model(), {"rerank": "[CLS]{query}[SEP][SEP]{document}"}),
    ],
)
def test_real_server_scores_a_pair_as_it_does_our_ids_for_it(vocab, monkeypatch):
    """/rerank shows no ids. But /embeddings takes ids, and the first number that it gives for them is their score."""
    from ggufvocab.audit.references import llama_server

    vocab, start = vocab(), llama_server.Child
    monkeypatch.setattr(llama_server, "Child", lambda command, *rest: start([*command, "--reranking"], *rest))
    monkeypatch.setattr(llama_server, "write_stand_in", write_random_reranker)
    query, passage = "the quick fox", "a lazy [SEP] dog"
    encode = ggufvocab.Tokenizer(vocab, dialect="llama.cpp").encode
    if template := vocab.chat_templates.get("rerank"):
        ids = encode(filled(template, query, passage), add_special=False, parse_special=True).tolist()
    else:
        texts = {TEXT: query, SECOND_TEXT: passage}
        rows = {place: encode(texts[place], add_special=False, parse_special=False).tolist() for place in texts}
        ids = [token for item in served_layout(vocab, LLAMA_CPP.load(vocab)) for token in rows.get(item, [item])]
    with open_server(llama_cpp_release() / "bin/llama-server", vocab) as server:
        answer = server._answer("rerank", {"query": query, "documents": [passage]})
        right, swapped = (
            server._answer("v1/embeddings", {"input": row, "embd_normalize": -1})["data"][0]["embedding"][0]
            for row in (ids, [*ids[:-2], ids[-1], ids[-2]])
        )
    assert answer["usage"]["prompt_tokens"] == len(ids)
    assert answer["results"][0]["relevance_score"] == pytest.approx(right, abs=1e-6)
    assert swapped != pytest.approx(right, abs=1e-4)


def write_random_reranker(vocab, path):
    """A BERT with random weights. Its head gives a whole vector, since /embeddings reads that many numbers."""
    labels = Field(ValueType.ARRAY, Strings.of(map(str, range(WIDTH))), ValueType.STRING)
    keys = model_keys("bert", **{"attention.causal": Field(ValueType.BOOL, False), "classifier.output_labels": labels})
    tokenizer = vocab.replace(token_type_count=2).fields
    keys |= {key: field for key, field in tokenizer.items() if key.startswith("tokenizer.")}
    shapes = bert_shapes(len(vocab)) | {"cls.output.weight": (WIDTH, WIDTH)}
    weights = np.random.default_rng(0).normal(0, 0.3, sum(map(math.prod, shapes.values()))).astype("<f4")
    head = write_tiny(path, keys, shapes, cut=weights.nbytes).read_bytes()
    path.write_bytes(head + weights.tobytes())


def test_reports_show_what_applies_to_an_embedder(tmp_path):
    vocab = model().replace_fields({"bert.context_length": Field(ValueType.UINT32, 512)})
    ggufvocab.edit(vocab, path := tmp_path / "model.gguf", set={"pooling": "mean"})
    found = json.loads(run("inspect", path, "--json").stdout)
    assert (found["purpose"], found["pooling"], found["context_length"]) == ("embedding", "mean", 512)
    shown = run("inspect", path).stdout
    assert "Purpose embedding Pooling mean Context 512 tokens Tokenizer" in " ".join(shown.split())
    assert "fim_pad" in found["special"]
    assert not [words for words in ("fim_pad", "Stops at", "Decoding") if words in shown]
    assert "draft" not in run("diff", path, path).stdout.replace(str(path), "")
    assert "draft" in run("diff", FIXTURES / "bpe.gguf", FIXTURES / "bpe.gguf").stdout
    source = wordpiece_source(tmp_path, embedder_files({"pooling_mode": "mean"}))
    assert ggufvocab.verify(path, against=source).purpose == "embedding"
    printed = run("verify", path, "--against", source).stdout
    assert "Safe to ship" in printed
    assert "decod" not in printed
