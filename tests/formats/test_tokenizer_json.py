"""Worked cases of reading and writing tokenizer.json, each held to the tokenizers library."""

import json
import random
import shutil

import pytest
from parity import assert_same, random_texts
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from support import FIXTURES, fixture_backend, hub, run
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors

import ggufvocab
from ggufvocab.authoring.convert import convert
from ggufvocab.errors import GGUFVocabError, VocabError, WrongFormatError
from ggufvocab.formats.hf.rows import as_tokenizers_reads, score_text


def saved(tokenizer, folder):
    tokenizer.save(str(path := folder / "source.json"))
    return path


def assert_same_ids(source, real, *more):
    texts = [*more, *random_texts(300, *more)]
    ours = ggufvocab.Tokenizer(source, dialect="hf").encode_batch(texts).tolist()
    assert_same(texts, ours, [real.encode(text).ids for text in texts])


def read_by_tokenizers(numbers):
    vocab = ", ".join(f'["{at}", {number}]' for at, number in enumerate(numbers))
    real = Tokenizer.from_str(f'{{"model": {{"type": "Unigram", "vocab": [{vocab}]}}}}')
    return [score for _, score in json.loads(real.to_str())["model"]["vocab"]]


def test_scores_are_read_and_written_as_the_library_reads_them():
    rng = random.Random(0)
    scores = [-rng.random() * 10 ** rng.randint(-3, 3) for _ in range(5000)]
    misread = read_by_tokenizers(map(repr, scores))
    assert [as_tokenizers_reads(repr(score)) for score in scores] == misread != scores
    assert read_by_tokenizers(map(score_text, misread)) == misread


def test_wordpiece_with_no_normalizer_keeps_control_characters(tmp_path):
    real = fixture_backend("wordpiece")
    real.normalizer = None
    assert_same_ids(saved(real, tmp_path), real, "a\x85b", "A\x01b")


def test_an_added_token_that_an_earlier_one_has_stripped_is_gone(tmp_path):
    real = fixture_backend("bpe")
    real.add_tokens([AddedToken("<a>", rstrip=True, normalized=False), AddedToken("\n", lstrip=True, normalized=False)])
    assert ggufvocab.Tokenizer(saved(real, tmp_path), dialect="hf").encode("<a>\n").tolist() == [600]
    assert real.encode("<a>\n").ids == [600]


def test_added_tokens_take_the_next_free_ids_whatever_the_file_says(tmp_path):
    document = json.loads(fixture_backend("bpe").to_str())
    document["added_tokens"].append(document["added_tokens"][0] | {"id": 700, "content": "<late>"})
    (path := tmp_path / "source.json").write_text(json.dumps(document))
    assert_same_ids(path, Tokenizer.from_file(str(path)), "a<late>")


def test_an_edit_keeps_the_embedded_steps(tmp_path):
    real = fixture_backend("bpe")
    real.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(".."), "isolated"), real.pre_tokenizer])
    convert(saved(real, tmp_path), tmp_path / "out.gguf", pre="gpt-2")
    convert(ggufvocab.read(tmp_path / "out.gguf").replace(add_bos=True, nfc=True), tmp_path / "back.json")
    back, text = Tokenizer.from_file(str(tmp_path / "back.json")), "the cafe\u0301 is there"
    assert back.encode(text).ids == [597, *real.encode("the café is there").ids]


def test_an_edit_that_the_steps_cannot_follow_warns(tmp_path):
    real = fixture_backend("wordpiece")
    real.normalizer = normalizers.Lowercase()
    with pytest.warns(ggufvocab.GGUFVocabWarning, match="cannot follow .*lowercase"):
        ggufvocab.Tokenizer(ggufvocab.read(saved(real, tmp_path)).replace(lowercase=False), dialect="hf")


@pytest.mark.parametrize("by", ["source", "gguf"])
def test_exporting_roberta_keeps_its_trimmed_offsets(shared, tmp_path, by):
    from transformers import AutoTokenizer

    convert(hub("roberta-base") if by == "source" else shared / "models/roberta-base.gguf", tmp_path / "back.json")
    real = AutoTokenizer.from_pretrained(hub("roberta-base")).backend_tokenizer
    back = Tokenizer.from_file(str(tmp_path / "back.json"))
    assert back.encode(" a  b c", "d e").offsets == real.encode(" a  b c", "d e").offsets


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda document: document["model"].update(dropout=0.1), "BPE has a dropout"),
        (lambda document: document.update(normalizer={"type": "Rot13"}), 'normalizer "Rot13"'),
        (lambda document: document.update(decoder={"type": "Rot13"}), 'decoder "Rot13"'),
        (
            lambda document: document.update(normalizer={"type": "Replace", "pattern": {"Regex": "(a"}, "content": ""}),
            'normalizer "Replace" of "\\(a"',
        ),
        (
            lambda document: (
                document.update(normalizer={"type": "Replace", "pattern": {"String": "<|im_end|>"}, "content": ""})
                or document["added_tokens"][2].update(normalized=True)
            ),
            "nothing of added token 599",
        ),
    ],
)
def test_what_cannot_be_exact_is_an_error_that_names_it(tmp_path, change, words):
    document = json.loads(fixture_backend("bpe").to_str())
    change(document)
    (path := tmp_path / "source.json").write_text(json.dumps(document))
    with pytest.raises(VocabError, match=words):
        ggufvocab.Tokenizer(path, dialect="hf")


def test_a_template_may_hold_the_text_twice(tmp_path):
    real = fixture_backend("bpe")
    real.post_processor = processors.TemplateProcessing("$A <|im_end|> $A", "$B $A", [("<|im_end|>", 599)])
    assert_same_ids(saved(real, tmp_path), real, "one two")
    assert ggufvocab.Tokenizer(tmp_path / "source.json", dialect="hf")("a b")["input_ids"].tolist() == (
        real.encode("a b").ids
    )


def test_the_unknown_token_and_byte_tokens_can_merge(tmp_path):
    pieces = ["<unk>", "a", "<unk>a", "<0xC3>", "<0xA9>", "<0xC3><0xA9>"]
    merges = [("<unk>", "a"), ("<0xC3>", "<0xA9>")]
    ids = {text: token for token, text in enumerate(pieces)}
    real = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    assert real.encode("xaé").ids == [2, 5]
    assert_same_ids(saved(real, tmp_path), real, "xaé", "xéa")


@pytest.mark.parametrize("source", ["spm.model", "unigram.model", "bpe", "bpe/tokenizer.json", "wordpiece"])
def test_every_command_takes_a_source_as_convert_lays_it_out(source):
    path, gguf = FIXTURES / source, FIXTURES / f"{source.split('.')[0].split('/')[0]}.gguf"
    assert ggufvocab.read(path).tokens == ggufvocab.read(gguf).tokens
    for command, *rest in (("encode", "Hello", "--ids"), ("decode", 300), ("tokens", "--id", 300)):
        assert run(command, path, *rest).stdout == run(command, gguf, *rest).stdout != ""
    assert ggufvocab.diff(path, gguf).same_tokenization
    for arguments in (("inspect",), ("check",), ("fix", "--dry-run"), ("edit", "--dry-run", "--set", "name=x")):
        assert run(arguments[0], path, *arguments[1:]).exit_code == 0, arguments


@pytest.mark.parametrize("name", ["spm.model", "bpe/tokenizer.json"])
def test_another_format_named_gguf_stays_an_error(tmp_path, name):
    with pytest.raises(WrongFormatError, match="not a GGUF"):
        ggufvocab.read(shutil.copy(FIXTURES / name, tmp_path / "model.gguf"))


def test_a_damaged_document_never_gives_a_traceback(tmp_path):
    rng, document = random.Random(0), json.loads(fixture_backend("wordpiece").to_str())

    def places(value):
        keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
        for key in list(keys)[:8]:
            yield value, key
            yield from places(value[key])

    errors = 0
    for owner, key in list(places(document)):
        kept, owner[key] = owner[key], rng.choice([None, -1, 2**40, "", "\ud800", [], {}, 0.5, True])
        (path := tmp_path / "source.json").write_text(json.dumps(document))
        try:
            tok = ggufvocab.Tokenizer(path, dialect="hf")
            tok.decode(tok.encode("Hello, wörld"))
        except GGUFVocabError:
            errors += 1
        owner[key] = kept
    assert errors > 20


def test_sentencepieces_denormalizer_runs_and_is_listed_as_lost(tmp_path):
    (tmp_path / "rules.tsv").write_text("61\t41 41\n")  # a to AA
    SentencePieceTrainer.train(
        sentence_iterator=iter(["a cat sat on a mat"] * 9),
        model_prefix=tmp_path / "m",
        vocab_size=14,
        hard_vocab_limit=False,
        denormalization_rule_tsv=tmp_path / "rules.tsv",
        minloglevel=3,
    )
    real = SentencePieceProcessor(str(tmp_path / "m.model"))
    ids = real.encode("a cat")
    assert (
        ggufvocab.Tokenizer(tmp_path / "m.model", dialect="sentencepiece").decode(ids) == real.decode(ids) == "AA cAAt"
    )
    assert "denormalizer" in " ".join(convert(tmp_path / "m.model", tmp_path / "out.gguf").lost)
