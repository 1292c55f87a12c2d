"""Added tokens that normalize to one text, of which the tokenizers library picks any."""

import pytest
import tokenizers
from support import fixture_backend

from ggufvocab import GGUFVocabWarning, Tokenizer, convert, verify

TIED = ["<caf\xe9>", "<cafe\u0301>"]


def saved_with(texts, tmp_path):
    real = fixture_backend("bpe")
    real.normalizer = tokenizers.normalizers.NFC()
    real.add_tokens(texts)
    real.save(str(path := tmp_path / "source.json"))
    return path


def test_loading_warns_and_takes_the_highest_id(tmp_path):
    path = saved_with(TIED, tmp_path)
    assert {tokenizers.Tokenizer.from_file(str(path)).encode(TIED[0]).ids[0] for _ in range(40)} == {600, 601}
    with pytest.warns(GGUFVocabWarning, match="600 .* and 601 .* normalize to the same text"):
        assert Tokenizer(path, dialect="hf").encode(TIED[0]).tolist() == [601]


@pytest.mark.filterwarnings("error")
def test_tokens_that_stay_apart_are_quiet(tmp_path):
    assert Tokenizer(saved_with([TIED[1], "<tea>"], tmp_path), dialect="hf").encode(TIED[0]).tolist() == [600]


@pytest.mark.parametrize("pick", [600, 601])
def test_verify_says_so_whichever_the_library_picks(tmp_path, monkeypatch, pick):
    path = saved_with(TIED, tmp_path)
    loads = (tokenizers.Tokenizer.from_file(str(path)) for _ in range(100))
    real = next(one for one in loads if one.encode(TIED[0]).ids == [pick])
    convert(path, tmp_path / "out.gguf")
    monkeypatch.setattr(tokenizers, "Tokenizer", type("Loaded", (), {"from_str": lambda _: real}))
    report = verify(tmp_path / "out.gguf", against=path)
    [warning] = (one.cause for one in report.differences if one.kind == "source-warning")
    assert "normalize to the same text" in warning
    assert report.proof.status != "proved"
    assert "unexplained" not in {one.blame for one in report.differences}
