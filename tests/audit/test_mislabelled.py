"""Unigram vocabularies under another algorithm's label, and other repairs that must leave a file whole."""

import pytest
import sentencepiece
from support import FIXTURES, fixture

import ggufvocab
from ggufvocab.audit.compare.data import compare, foreign_tokens
from ggufvocab.audit.session import Session
from ggufvocab.tokens import TokenType

MODEL = FIXTURES / "unigram.model"
TEXT = "the  quick   fox "


def as_wordpiece():
    """What llama.cpp's converter makes of a Unigram vocabulary in a model of BERT's architecture."""
    vocab = fixture("unigram")
    normal = vocab.types == TokenType.NORMAL
    return vocab.replace(
        model="bert",
        tokens=["▁".encode() * int(is_normal) + text for text, is_normal in zip(vocab.tokens, normal, strict=True)],
        types=[TokenType.NORMAL if is_normal else TokenType.CONTROL for is_normal in normal],
        special_ids={"bos": 0, "sep": 1},
        **dict.fromkeys(("scores", "charsmap", "add_space_prefix", "remove_extra_whitespaces")),
    )


def encodes_as_sentencepiece(path):
    ids = ggufvocab.Tokenizer(path, dialect="llama.cpp").encode(TEXT, add_special=False).tolist()
    return ids == sentencepiece.SentencePieceProcessor(model_file=str(MODEL)).encode(TEXT)


def test_unigram_stored_as_wordpiece_is_named_and_not_guessed_at():
    assert [(found.code, found.fix) for found in ggufvocab.check(as_wordpiece()).findings] == [("K004", None)]
    report = ggufvocab.fix(as_wordpiece(), unsafe=True, dry_run=True)
    assert (report.ok, report.changes) == (False, ())


def test_its_source_restores_it(tmp_path):
    found = compare(Session(), as_wordpiece(), fixture("unigram"))
    assert not foreign_tokens(found, 600)
    assert found[0].kind.name == "token-spelling"
    assert ggufvocab.fix(as_wordpiece(), tmp_path / "fixed.gguf", source=MODEL).verify.safe
    assert encodes_as_sentencepiece(tmp_path / "fixed.gguf")


def test_another_models_tokens_are_still_foreign():
    assert foreign_tokens(compare(Session(), as_wordpiece(), fixture("spm")), 600)


def test_whitespace_flags_follow_a_guessed_label(tmp_path):
    old = fixture("unigram").replace(model="llama", add_space_prefix=None, remove_extra_whitespaces=None)
    assert ggufvocab.fix(old, tmp_path / "fixed.gguf", unsafe=True).ok
    assert encodes_as_sentencepiece(tmp_path / "fixed.gguf")


@pytest.mark.parametrize(
    "texts",
    [("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"), ("[PREFIX]", "[SUFFIX]", "[MIDDLE]"), ("<[fim-prefix]>",)],
)
def test_tokens_that_need_no_role_or_have_no_plain_one(texts):
    assert not ggufvocab.check(fixture("bpe").add_tokens(texts, special=True), select=["S005"]).findings


def test_rounding_of_scores_is_no_loss(tmp_path):
    ggufvocab.convert(FIXTURES / "unigram.gguf", tmp_path / "source")
    lost = ggufvocab.convert(tmp_path / "source", tmp_path / "out.model").lost
    assert lost == ("Adding EOS to each text: SentencePiece leaves that to its caller.",)
