import json
import shutil

import pytest
from sentencepiece import SentencePieceProcessor
from support import FIXTURES, auto_tokenizer, fixture_backend, hf_source
from tokenizers import Regex, normalizers, pre_tokenizers, processors

import ggufvocab
from ggufvocab.authoring.convert import convert
from ggufvocab.errors import DamagedFileError, LimitError, SourceError, VocabError, WrongFormatError
from ggufvocab.formats.hf.auto import read_auto
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json
from ggufvocab.formats.reading import read_source
from ggufvocab.tokens import ADDED_SCORE, TokenType
from ggufvocab.upstream import newest

LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def read(tokenizer):
    return from_tokenizer_json(tokenizer.to_str())


@pytest.mark.parametrize("source", ["unigram.model", "spm.model", "bpe", "wordpiece"])
def test_fixtures_are_what_their_sources_read_as(source):
    path = FIXTURES / source
    assert dict(read_source(path).fields) == dict(ggufvocab.read(path.with_suffix(".gguf")).fields)


@pytest.mark.parametrize("name", ["unigram", "spm"])
def test_a_model_reads_as_sentencepiece_sees_it(name):
    real = SentencePieceProcessor(str(FIXTURES / f"{name}.model"))
    vocab = read_source(FIXTURES / f"{name}.model")
    ids = list(range(len(real)))
    assert [token.decode() for token in vocab.tokens] == real.id_to_piece(ids)
    assert vocab.scores.tolist() == real.get_score(ids)
    assert (vocab.types == TokenType.BYTE).tolist() == real.is_byte(ids)
    roles = {"bos": real.bos_id(), "eos": real.eos_id(), "pad": real.pad_id(), "unk": real.unk_id()}
    assert vocab.special_ids == {role: token for role, token in roles.items() if token >= 0}


@pytest.mark.parametrize(
    ("name", "restored"),
    [
        ("t5-small", range(32000, 32100)),
        ("xlm-roberta-base", [250001]),
        ("mistral-v3", range(751, 771)),
        ("gpt2", []),
        ("roberta-base", []),
        ("bert-base-uncased", []),
    ],
)
def test_the_layout_is_the_converters_but_for_what_it_loses(shared, name, restored):
    ours = read_auto(hf_source(name))[1]
    theirs = ggufvocab.read(shared / f"models/{name}.gguf")
    rows = zip(ours.tokens, ours.types, theirs.tokens, theirs.types, strict=True)
    assert [at for at, row in enumerate(rows) if row[:2] != row[2:]] == list(restored)
    assert (ours.model, ours.merges, ours.charsmap) == (theirs.model, theirs.merges, theirs.charsmap)
    assert theirs.special_ids.items() <= ours.special_ids.items()
    for flag in ("add_bos", "add_eos", "add_sep", "add_space_prefix", "remove_extra_whitespaces", "lowercase"):
        assert theirs.get(flag) in (None, ours.get(flag))
    assert ours.model != "gpt2" or ours.pre == theirs.pre


def test_user_defined_pieces_are_found_without_the_model_file(shared):
    vocab = read(auto_tokenizer(hf_source("mistral-v3")).backend_tokenizer)
    assert vocab.types[769] == TokenType.USER_DEFINED
    assert 769 not in vocab.token_options and vocab.scores[769] != ADDED_SCORE


def test_what_gguf_has_no_key_for_is_kept(shared):
    assert read_auto(hf_source("roberta-base"))[1].token_options[50264].lstrip
    assert read_source(shared / "models/options/ugm-suffix.model").facts.whitespace_as_suffix
    assert len(json.loads(read_source(FIXTURES / "bpe").facts.huggingface_json)["added_tokens"]) == 3


@pytest.mark.parametrize(
    ("steps", "nfc", "ignore_merges", "name"),
    [
        ([], False, False, "gpt-2"),
        ([pre_tokenizers.Digits(individual_digits=True)], False, False, "smollm"),
        ([LLAMA_3], False, True, "llama-bpe"),
        ([LLAMA_3], False, False, "dbrx"),
        ([LLAMA_3.replace("{1,3}", "")], True, False, "qwen2"),
        ([r"\p{L}{1,7}"], False, False, None),
        ([pre_tokenizers.Whitespace()], False, False, None),
    ],
)
def test_the_pre_tokenizer_is_recognised_from_its_configuration(steps, nfc, ignore_merges, name):
    tokenizer = fixture_backend("bpe")
    own_pattern = not any(isinstance(step, str) for step in steps)
    steps = [pre_tokenizers.Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=own_pattern)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*steps, last])
    tokenizer.normalizer = normalizers.NFC() if nfc else None
    tokenizer.model.ignore_merges = ignore_merges
    if ignore_merges:
        tokenizer.post_processor = processors.TemplateProcessing("<|endoftext|> $A", None, [("<|endoftext|>", 597)])
    assert read(tokenizer).pre == name


def test_every_published_pre_tokenizer_gets_a_name_that_splits_alike():
    document = json.loads(fixture_backend("bpe").to_str())
    for row in (row for row in newest().pretokenizers.values() if row.byte_level):
        steps = [{"type": "Split", "pattern": {"Regex": text}, "behavior": "Isolated"} for text in row.published]
        document["pre_tokenizer"] = {
            "type": "Sequence",
            "pretokenizers": [*steps, {"type": "ByteLevel", "use_regex": False}],
        }
        document["model"]["ignore_merges"] = row.ignore_merges
        found = newest().pretokenizers[from_tokenizer_json(json.dumps(document)).pre]
        assert (found.published, found.ignore_merges) == (row.published, row.ignore_merges)


def test_the_post_processor_and_not_the_config_says_what_is_added(tmp_path):
    tokenizer = fixture_backend("bpe")
    tokenizer.post_processor = processors.TemplateProcessing("<|im_start|> $A", None, [("<|im_start|>", 598)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"bos_token": {"content": "<|endoftext|>"}, "add_bos_token": False, "add_eos_token": True}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    vocab = read_source(tmp_path / "tokenizer.json")
    assert (vocab.get("add_bos"), vocab.get("add_eos"), vocab.special_ids["bos"]) == (True, False, 598)


@pytest.mark.parametrize("source", ["", "tokenizer.json"])
def test_named_chat_templates(tmp_path, source):
    shutil.copytree(FIXTURES / "bpe", tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text("plain")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text("tools")
    vocab = read_source(tmp_path / source)
    assert vocab.chat_templates == {"default": "plain", "tool_use": "tools"}
    assert list(vocab.metadata["tokenizer.chat_templates"]) == [b"tool_use"]


def test_a_step_with_no_key_is_named(tmp_path):
    tokenizer = fixture_backend("bpe")
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace("``", '"')])
    lost = convert(read(tokenizer), tmp_path / "out.gguf").lost
    assert lost[:-1] == ('The normalizer "NFKC".', 'The normalizer "Replace" of "``".')
    assert "except for Chinese" in lost[-1]  # NFKC changes its punctuation


def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(SourceError):
        read_source(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_folder_with_only_a_config_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(SourceError):
        read_source(tmp_path)


@pytest.mark.parametrize(
    ("content", "error", "words"),
    [
        (b"", WrongFormatError, "not a whole SentencePiece model"),
        ((FIXTURES / "spm.model").read_bytes()[:3000], WrongFormatError, "not a whole SentencePiece model"),
        (b"version https://git-lfs.github.com/spec/v1", WrongFormatError, "LFS pointer"),
        (b"GGUF....", WrongFormatError, "is a GGUF"),
        (b'{"model": ', DamagedFileError, "not valid JSON"),
        (b'{"vocab_size": 3}', DamagedFileError, 'no "model"'),
        (b'{"model": {"type": "Unigram", "vocab": [3]}}', DamagedFileError, "not laid out"),
        (b'{"model": {"type": "WordPiece", "vocab": {"a": -1}}}', DamagedFileError, "not laid out"),
        (b'{"model": {"type": "WordPiece", "vocab": {"a": 4000000000}}}', LimitError, "limit"),
        (b'{"model": {"type": "Chars", "vocab": {}}}', VocabError, 'model "Chars" is not one'),
        (b'{"model": {"type": "BPE", "vocab": {}, "merges": [], "dropout": 0.1}}', VocabError, "BPE has a dropout"),
    ],
    ids=range(11),
)
def test_bad_files(tmp_path, content, error, words):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(error, match=words):
        read_source(tmp_path / "file")


@pytest.mark.parametrize("name", ["absent.model", "./absent", "a/b/c", pytest.param("x/" * 3000, id="long")])
def test_a_missing_path_is_not_looked_for_on_the_hub(name):
    with pytest.raises(SourceError, match="does not exist"):
        read_source(name)
