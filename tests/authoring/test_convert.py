import json
import shutil

import pytest
from parity import EXHAUSTIVE
from sample_texts import PLAIN, mixed
from sentencepiece import SentencePieceProcessor
from support import (
    FIXTURES,
    auto_tokenizer,
    fixture,
    fixture_backend,
    fresh_auto_tokenizer,
    hf_source,
    hub,
    llama_cpp_pinned,
    llama_cpp_release,
    run,
    sentencepiece_source,
)
from tokenizers import AddedToken, Regex, pre_tokenizers
from tokenizers import Tokenizer as Backend

import ggufvocab
from ggufvocab import Tokenizer
from ggufvocab.audit.references.llama_cpp import LibLlama

OPTIONS = [
    "bpe-nfkc",
    "bpe-no-bytes",
    "bpe-no-prefix",
    "ugm-bytes",
    "ugm-identity",
    "ugm-keep-ws",
    "ugm-no-prefix",
    "ugm-userdef",
]


def convert(source, output, *options):
    result = run("convert", source, "-o", output, "--json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = run("convert", *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def assert_same_tokenizer(first, second):
    texts = mixed(*first.all_special_tokens[:6], "[REFERENCE_DOC_1]")
    options = {"return_token_type_ids": True}
    ids = first(texts)["input_ids"]
    assert second(texts)["input_ids"] == ids
    assert dict(second(PLAIN, PLAIN[::-1], **options)) == dict(first(PLAIN, PLAIN[::-1], **options))
    assert second.batch_decode(ids) == first.batch_decode(ids)
    assert second.get_vocab() == first.get_vocab()
    assert first.special_tokens_map.items() <= second.special_tokens_map.items()
    assert (second.chat_template, second.model_max_length) == (first.chat_template, first.model_max_length)


@pytest.mark.parametrize(
    "name",
    [
        *("bpe", "wordpiece", "t5-small", "roberta-base", "gpt2", "mistral-v3", "bert-base-cased"),
        *("google-bert/bert-base-multilingual-cased", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        *(["xlm-roberta-base"] if EXHAUSTIVE else []),  # 250,000 tokens, loaded three times
    ],
)
def test_hugging_face_to_gguf_and_back(tmp_path, name):
    source = str(FIXTURES / name) if name in ("bpe", "wordpiece") else hf_source(name)
    real = auto_tokenizer(source)
    if "SmolLM2" in name:  # it was trained with its tokenizer.json, whose splitting of digits AutoTokenizer drops
        from transformers import PreTrainedTokenizerFast

        real = PreTrainedTokenizerFast.from_pretrained(source)
    convert(source, tmp_path / "out.gguf")
    convert(tmp_path / "out.gguf", tmp_path / "back")
    assert_same_tokenizer(real, fresh_auto_tokenizer(tmp_path / "back"))
    with LibLlama(llama_cpp_pinned(), tmp_path / "out.gguf") as llama:
        assert [llama.encode(text) for text in PLAIN] == real(PLAIN)["input_ids"]


@pytest.mark.parametrize("name", ["unigram", "spm", *OPTIONS])
def test_sentencepiece_to_gguf_and_back(tmp_path, request, name):
    folder = request.getfixturevalue("shared") / "models/options" if name in OPTIONS else FIXTURES
    convert(folder / f"{name}.model", tmp_path / "out.gguf")
    convert(tmp_path / "out.gguf", tmp_path / "back.model")
    real, back = (SentencePieceProcessor(str(path)) for path in (folder / f"{name}.model", tmp_path / "back.model"))
    ids = real.encode(mixed())
    assert back.encode(mixed()) == ids
    assert back.decode(ids) == real.decode(ids)
    assert (back.bos_id(), back.eos_id(), back.pad_id()) == (real.bos_id(), real.eos_id(), real.pad_id())


@pytest.mark.parametrize("name", ["unigram", "spm"])
def test_a_converted_model_runs_in_both_llama_cpps_and_in_hugging_face(tmp_path, name):
    assert convert(FIXTURES / f"{name}.model", tmp_path / "out.gguf")["lost"] == []
    expected = SentencePieceProcessor(str(FIXTURES / f"{name}.model")).encode(PLAIN)
    convert(tmp_path / "out.gguf", tmp_path / "folder")
    assert auto_tokenizer(tmp_path / "folder")(PLAIN, add_special_tokens=False)["input_ids"] == expected
    for library in (llama_cpp_pinned(), llama_cpp_release() / "lib/libllama.so"):
        with LibLlama(library, tmp_path / "out.gguf") as llama:
            assert [llama.encode(text, False, False) for text in PLAIN] == expected


@pytest.mark.filterwarnings("ignore:.*names no pre-tokenizer")
@pytest.mark.parametrize(
    "path",
    [
        *(f"upstream/ggml-vocab-{name}" for name in ("llama-spm", "phi-3", "bert-bge", "starcoder", "gpt-neox")),
        *(
            f"models/{name}"
            for name in ("t5-small-added", "mistral-v3-added", "options/ugm-keep-ws", "options/ugm-bytes")
        ),
    ],
)
def test_a_folder_gives_the_ids_of_the_hf_dialect(shared, tmp_path, path):
    convert(shared / f"{path}.gguf", tmp_path / "out")
    real, ours = fresh_auto_tokenizer(tmp_path / "out"), Tokenizer(shared / f"{path}.gguf", dialect="hf")
    texts = mixed(*list(real.get_added_vocab())[-3:])
    assert [row.tolist() for row in ours.encode_batch(texts)] == real(texts)["input_ids"]


def test_padding_stays_out_of_a_models_pieces(shared, tmp_path):
    convert(shared / "models/t5-small.gguf", tmp_path / "out.model")
    back, real = (
        SentencePieceProcessor(str(path)) for path in (tmp_path / "out.model", sentencepiece_source("t5-small"))
    )
    assert back.encode(mixed("[PAD32000]")) == real.encode(mixed("[PAD32000]"))
    assert back.is_unused(32000)


def test_scores_made_from_merges_give_sentencepieces_ids(shared, tmp_path):
    auto_tokenizer(hf_source("mistral-v1")).backend_tokenizer.save(str(tmp_path / "alone.json"))
    convert(tmp_path / "alone.json", tmp_path / "out.model")
    real = SentencePieceProcessor(str(shared / "models/mistral-v1/tokenizer.model"))
    texts = [" ".join(text.split()) for text in mixed()]
    assert SentencePieceProcessor(str(tmp_path / "out.model")).encode(texts) == real.encode(texts)


@pytest.mark.parametrize(
    ("source", "output", "words"),
    [
        ("options/ugm-suffix.model", "out.gguf", "treat_whitespace_as_suffix"),
        ("options/ugm-bytes.model", "out.gguf", "Byte fallback"),
        ("options/bpe-nfkc.model", "out.gguf", "charsmap"),
        ("options/bpe-no-bytes.model", "out.gguf", "llama.cpp aborts"),
        ("t5-small.gguf", "out.model", "Adding EOS"),
        ("t5-small.gguf", "out", "128 padding tokens"),
        ("../upstream/ggml-vocab-phi-3.gguf", "out.model", "chat template"),
        ("../upstream/ggml-vocab-phi-3.gguf", "out", "model's name"),
    ],
)
def test_losses_are_listed(shared, tmp_path, source, output, words):
    assert words in "\n".join(convert(shared / "models" / source, tmp_path / output)["lost"])


def test_token_options_survive_only_in_the_embedded_json(tmp_path):
    real = fixture_backend("bpe")
    real.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    real.save(str(tmp_path / "in.json"))
    result = convert(tmp_path / "in.json", tmp_path / "out.gguf")
    assert (result["lost"], result["embedded_json"]) == (['The lstrip option of "<mask>".'], True)
    embedded = Backend.from_str(ggufvocab.read(tmp_path / "out.gguf").get("huggingface_json"))
    expected = real.encode("a <mask> b").ids
    assert embedded.encode("a <mask> b").ids == expected
    assert Tokenizer(tmp_path / "out.gguf", dialect="hf").encode("a <mask> b").tolist() == expected
    convert(tmp_path / "in.json", tmp_path / "bare.gguf", "--no-embed-json")
    assert Tokenizer(tmp_path / "bare.gguf", dialect="hf").encode("a <mask> b").tolist() != expected


def test_a_pre_tokenizer_with_no_name_needs_one(tmp_path):
    real = fixture_backend("bpe")
    real.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(".."), "isolated"), real.pre_tokenizer])
    real.save(str(tmp_path / "in.json"))
    assert "--pre" in refusal(tmp_path / "in.json", "-o", tmp_path / "out.gguf")
    assert "gpt-3" in refusal(tmp_path / "in.json", "-o", tmp_path / "out.gguf", "--pre", "gpt-3")
    assert "pre-tokenizer" in convert(tmp_path / "in.json", tmp_path / "out.gguf", "--pre", "gpt-2")["lost"][0]


@pytest.mark.parametrize(("source", "output"), [("bpe", "out.gguf"), ("bpe.gguf", "out.gguf"), ("bpe", "out")])
def test_a_pre_tokenizer_that_is_replaced_is_lost(tmp_path, source, output):
    [lost] = convert(FIXTURES / source, tmp_path / output, "--pre", "gpt-4o")["lost"]
    assert lost.startswith('The pre-tokenizer "gpt-2"')
    assert convert(FIXTURES / source, tmp_path / output, "--pre", "mpt", "--force")["lost"] == []  # the same row


def test_a_pre_tokenizer_that_is_only_assumed_is_warned_of(tmp_path):
    with pytest.warns(ggufvocab.GGUFVocabWarning, match="names no pre-tokenizer"):
        ggufvocab.convert(fixture("bpe").replace(pre=None), tmp_path / "out")


@pytest.mark.parametrize(("model_type", "overrules"), [("qwen2", True), ("gpt2", False)])
def test_a_config_json_that_overrules_the_output_is_noticed(tmp_path, model_type, overrules):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
    lost = convert(FIXTURES / "bpe.gguf", tmp_path)["lost"]
    differs = fresh_auto_tokenizer(tmp_path).encode("in 12345") != fixture_backend("bpe").encode("in 12345").ids
    assert (bool(lost), differs) == (overrules, overrules)
    assert all("config.json" in sentence for sentence in lost)


def test_a_config_json_that_cannot_be_read_leaves_that_open(tmp_path):
    (tmp_path / "config.json").write_text("{")
    with pytest.warns(ggufvocab.GGUFVocabWarning, match="not known whether config.json overrules"):
        ggufvocab.convert(FIXTURES / "bpe.gguf", tmp_path)


def test_suppressed_tokens_go_into_a_gguf_and_no_further(tmp_path):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [597, 598]}))
    assert convert(folder, tmp_path / "out.gguf")["lost"] == []
    assert ggufvocab.read(tmp_path / "out.gguf").get("suppress_tokens").tolist() == [597, 598]
    [lost] = convert(tmp_path / "out.gguf", tmp_path / "back")["lost"]
    assert "suppress_tokens" in lost
    assert ggufvocab.verify(FIXTURES / "bpe.gguf", against=folder).safe  # llama.cpp's converter mostly leaves them out


def test_a_tokenizer_json_that_transformers_overrules_is_followed(tmp_path):
    source = hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    result = run("convert", source, "-o", tmp_path / "out.gguf")
    assert "contradicts itself" in result.stderr and ggufvocab.read(tmp_path / "out.gguf").pre == "smollm"


@pytest.mark.parametrize("output", ["out.gguf", "out.model", "out.json", "out"])
def test_an_existing_output_needs_force(tmp_path, output):
    convert(FIXTURES / "spm.gguf", tmp_path / output)
    assert "--force" in refusal(FIXTURES / "unigram.gguf", "-o", tmp_path / output)
    convert(FIXTURES / "unigram.gguf", tmp_path / output, "--force")
    convert(tmp_path / output, tmp_path / "last.gguf")
    assert ggufvocab.read(tmp_path / "last.gguf").tokens == ggufvocab.read(FIXTURES / "unigram.gguf").tokens
    assert {path.name for path in tmp_path.iterdir()} == {output, "last.gguf"}


@pytest.mark.parametrize("name", ["spm.gguf", "spm.model", "bpe", "bpe/tokenizer.json"])
def test_the_source_is_never_replaced(tmp_path, name):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    assert "is the input" in refusal(tmp_path / name, "-o", tmp_path / name, "--force")


def test_the_model_inside_a_source_folder_is_never_replaced(tmp_path):
    convert(FIXTURES / "spm.gguf", tmp_path)
    model = shutil.copy(FIXTURES / "spm.model", tmp_path / "tokenizer.model")
    assert "is the input" in refusal(tmp_path, "-o", model, "--force")


def test_a_folders_other_files_stay_unless_they_would_overrule(tmp_path):
    (tmp_path / "weights.bin").write_text("kept")
    convert(FIXTURES / "bpe.gguf", tmp_path)
    assert (tmp_path / "weights.bin").read_text() == "kept"
    (tmp_path / "chat_template.jinja").write_text("old")
    assert "chat_template.jinja" in refusal(FIXTURES / "bpe.gguf", "-o", tmp_path, "--force")


def test_a_refusal_writes_nothing(tmp_path):
    assert "only Unigram and SPM" in refusal(FIXTURES / "bpe.gguf", "-o", tmp_path / "out.model")
    assert "names no format" in refusal(FIXTURES / "bpe.gguf", "-o", tmp_path / "out.guff")
    vocab = ggufvocab.read(FIXTURES / "spm.gguf")
    ggufvocab.write(vocab.replace(tokens=[*vocab.tokens[:-1], b"\xff"]), tmp_path / "bad.gguf")
    for output in ("out", "out.model"):
        assert "Token 599" in refusal(tmp_path / "bad.gguf", "-o", tmp_path / output)
    assert [path.name for path in tmp_path.iterdir()] == ["bad.gguf"]


@pytest.mark.parametrize("output", ["out.json", "folder"])
def test_an_export_pads_and_truncates_as_its_source_does(output, tmp_path):
    from tokenizers import Tokenizer

    real = Tokenizer.from_file(str(FIXTURES / "wordpiece/tokenizer.json"))
    real.enable_padding(direction="left", length=8)
    real.enable_truncation(8)
    real.save(str(tmp_path / "source.json"))
    assert not any("padding_side" in lost for lost in convert(tmp_path / "source.json", tmp_path / output)["lost"])
    written = Tokenizer.from_file(str(tmp_path / ("folder/tokenizer.json" if output == "folder" else output)))
    for text in "a", "one two three four five six seven eight nine":
        assert written.encode(text).ids == real.encode(text).ids
