import pytest
from parity import random_ids
from support import FIXTURES

import ggufvocab

RUNNABLE = [(name, dialect) for name in ("unigram", "spm", "bpe", "wordpiece") for dialect in ("llama.cpp", "hf")]
RUNNABLE += [("unigram", "sentencepiece"), ("spm", "sentencepiece")]


def test_a_character_comes_out_whole():
    tok = ggufvocab.Tokenizer(FIXTURES / "spm.gguf")
    stream = tok.stream()
    assert [stream.push(tok.vocab.id_of(f"<0x{byte:02X}>")) for byte in "𓀀a".encode()] == ["", "", "", "𓀀", "a"]
    assert stream.push(tok.vocab.id_of("<0xE2>")) == ""
    assert stream.finish() == "\ufffd"


@pytest.mark.parametrize("options", [{}, {"skip_special": True}, {"clean_spaces": True}, {"clean_spaces": False}])
@pytest.mark.parametrize(("name", "dialect"), RUNNABLE)
def test_the_parts_together_equal_decode(name, dialect, options):
    tok = ggufvocab.Tokenizer(FIXTURES / f"{name}.gguf", dialect=dialect)
    telling = [token for text in " 'nvrest.,é日" for token in tok.encode(text, add_special=False).tolist()]
    for ids in random_ids(1500, [*range(len(tok)), *[0, 1, 2, *telling] * 100]):
        stream = tok.stream(**options)
        assert "".join([*map(stream.push, ids), stream.finish()]) == tok.decode(ids, **options), ids
