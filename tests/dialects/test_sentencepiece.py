"""The sentencepiece dialect against the real library."""

import io
import random
from functools import cache

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from parity import CORPUS, FRAGMENTS, assert_same, corpus, random_bytes, random_ids, random_texts, scalar_values, texts
from sentencepiece import sentencepiece_model_pb2
from support import sentencepiece_source, shared_data

import ggufvocab
from ggufvocab.vocab import SourceFacts

MODELS = ("t5-small", "xlm-roberta-base", "mistral-v1")


@cache
def real(model):
    """Our tokenizer, the real one, and the GGUF's id for each of the real one's."""
    tok = ggufvocab.Tokenizer(shared_data() / f"models/{model}.gguf", dialect="sentencepiece")
    reference = sentencepiece.SentencePieceProcessor(str(sentencepiece_source(model)))
    return tok, reference, np.array([tok.vocab.id_of(reference.id_to_piece(token)) for token in range(len(reference))])


def assert_parity(model, inputs):
    tok, reference, to_gguf = real(model)
    rows = reference.encode(inputs, num_threads=1)
    ours, expected = tok.encode_batch(inputs), to_gguf[[token for row in rows for token in row]]
    if not np.array_equal(ours.ids, expected) or np.diff(ours.starts).tolist() != list(map(len, rows)):
        assert_same(inputs, ours.tolist(), [to_gguf[row].tolist() for row in rows])
    assert_same(inputs, map(tok.decode, ours), reference.decode(rows, num_threads=1))


def test_the_reference_is_the_promised_version():
    assert sentencepiece.__version__ == "0.2.3"


@pytest.mark.parametrize("name", CORPUS)
@pytest.mark.parametrize("model", MODELS)
def test_each_line_and_the_whole_file(model, name):
    text = corpus(name)
    assert_parity(model, [*text.split("\n"), text])


@pytest.mark.parametrize("model", MODELS)
def test_every_scalar_value(model):
    assert_parity(model, scalar_values())


@pytest.mark.parametrize("model", MODELS)
def test_awkward_and_invalid_text(model):
    assert_parity(model, random_texts(5000, "</s>", "<unk>") + random_bytes(2000))


OPTIONS = {
    "defaults": {},
    "bytes": {"byte_fallback": True},
    "no-prefix": {"add_dummy_prefix": False},
    "keep-spaces": {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
    "neither": {"remove_extra_whitespaces": False, "add_dummy_prefix": False, "byte_fallback": True},
    "identity": {"normalization_rule_name": "identity"},
    "case-fold": {"normalization_rule_name": "nfkc_cf"},
    "spanning": {"split_by_whitespace": False, "split_by_unicode_script": False},
    "suffix": {"treat_whitespace_as_suffix": True},
    "user-defined": {
        "user_defined_symbols": ["\n", "ing", "ﬁx", "▁▁", "a b", "x  ", "  a", "<e\u0301"],
        "control_symbols": ["!"],
    },
    "unused": {},
}


@cache
def trained(kind, option):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(
            text.replace("\0", "") for text in random_texts(1500, "the model", "running", " of the ")
        ),
        model_writer=model,
        model_type=kind,
        vocab_size=600,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **OPTIONS[option],
    )
    proto = sentencepiece_model_pb2.ModelProto.FromString(model.getvalue())
    for piece in random.Random(0).sample(list(proto.pieces)[3:], len(proto.pieces) // 4 * (option == "unused")):
        piece.type = piece.UNUSED
    vocab = ggufvocab.Vocab().replace(
        model="t5" if kind == "unigram" else "llama",
        tokens=[piece.piece for piece in proto.pieces],
        scores=[piece.score for piece in proto.pieces],
        types=[piece.type for piece in proto.pieces],
        charsmap=proto.normalizer_spec.precompiled_charsmap or None,
        add_space_prefix=proto.normalizer_spec.add_dummy_prefix,
        remove_extra_whitespaces=proto.normalizer_spec.remove_extra_whitespaces,
        facts=SourceFacts(whitespace_as_suffix=proto.trainer_spec.treat_whitespace_as_suffix),
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    return ggufvocab.Tokenizer(vocab, dialect="sentencepiece"), reference


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("kind", ["unigram", "bpe"])
class TestTrainedModels:
    @given(text=texts("ﬁx", "a b"))
    def test_any_text(self, kind, option, text):
        tok, reference = trained(kind, option)
        assert tok.encode(text).tolist() == reference.encode(text)
        assert tok.normalize(text) == reference.normalize(text)

    def test_many_texts_and_one_long_enough_to_rebase(self, kind, option):
        tok, reference = trained(kind, option)
        inputs = [
            *random_texts(3000, "ﬁx", "the model"),
            *random_bytes(500),
            " ".join(random.Random(0).choices(FRAGMENTS, k=60_000)),
        ]
        assert_same(inputs, tok.encode_batch(inputs).tolist(), reference.encode(inputs, num_threads=1))

    def test_decoding_any_ids(self, kind, option):
        tok, reference = trained(kind, option)
        telling = [0, 1, 2, *map(reference.piece_to_id, ["▁", "<0x20>", "<0xC3>", "<0xA9>", "<0xE2>"])]
        rows = random_ids(2000, [*range(len(reference)), *telling * 100])
        assert_same(rows, map(tok.decode, rows), map(reference.decode, rows))
