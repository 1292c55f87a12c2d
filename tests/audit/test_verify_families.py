"""The verdicts on today's chat models: on llama.cpp's conversions, and on ours."""

import warnings
from functools import cache

import pytest
from families import family
from parity import CORPUS, EXHAUSTIVE, assert_same, corpus

import ggufvocab
from ggufvocab import Tokenizer, verify
from ggufvocab.authoring.convert import convert
from ggufvocab.authoring.fix import fix
from ggufvocab.errors import GGUFVocabWarning
from ggufvocab.formats.hf import auto as huggingface

# The kinds that are blamed on the source, and the ids at which it stops.
FAMILIES = {
    "smollm2": (set(), (2,)),
    "qwen3": (set(), (151645,)),
    "deepseek-v3": ({"add_bos"}, (1,)),
    "llama3.1": ({"clean_spaces"}, (128001, 128008, 128009)),
    "gemma3": ({"beyond-vocab-size"}, (1, 106)),
}


def on_first(count):
    """Runs a test on the first few families, or on all if the run is exhaustive."""
    return pytest.mark.parametrize("name", list(FAMILIES)[: None if EXHAUSTIVE else count], scope="module")


@pytest.fixture(scope="module")
def source(name):
    """The folder. AutoTokenizer loads it once for all tests of a family."""
    with pytest.MonkeyPatch.context() as patch:
        if name != "smollm2":  # its tokenizer is changed once it is loaded, to follow tokenizer.json
            patch.setattr(huggingface, "read_auto", cache(huggingface.read_auto))
        yield str(family(name) / "source")


@pytest.fixture(scope="module")
def ours(source, tmp_path_factory):
    path = tmp_path_factory.mktemp("families") / "ours.gguf"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GGUFVocabWarning)
        convert(source, path)
    return path


@cache
def lines():
    return [line for part in CORPUS for line in corpus(part).split("\n")[:: 1 if EXHAUSTIVE else 300]]


def kinds(report, blame):
    return {one.kind for one in report.differences if one.blame == blame} - {"source-warning"}


@on_first(5)
def test_llama_cpps_conversion_is_safe_and_needs_no_repair(name, source):
    vocab = ggufvocab.read(family(name) / "official.gguf")
    # Gemma 3's <eos> stops it only by its spelling, which older builds lack.
    changes = fix(vocab, original=ggufvocab.read(source)).changes
    assert [change.reason for change in changes] == (["V003"] if name == "gemma3" else [])
    report = verify(vocab, against=source)
    assert (report.ok, report.safe, kinds(report, "reference")) == (True, True, FAMILIES[name][0])
    assert [found.group for found in report.impact if found.share] == (["bn"] if name == "qwen3" else [])
    if name == "qwen3":
        assert any(one.blame == "runtime" and "NFC" in one.cause for one in report.differences)
    if name == "deepseek-v3":
        other = vocab.replace(add_bos=not vocab.get("add_bos"))
        assert fix(other, original=ggufvocab.read(source)).changes == () and verify(other, against=source).safe


@on_first(1)
def test_our_conversion_passes_check_and_verify(name, source, ours):
    official, vocab = ggufvocab.read(family(name) / "official.gguf"), ggufvocab.read(ours)
    assert (len(vocab), vocab.pre) == (len(official), official.pre)
    assert ggufvocab.check(vocab).ok
    report = verify(vocab, against=source)
    assert report.ok and report.safe


@on_first(3)
def test_hf_on_our_conversion_is_the_real_tokenizer(name, source, ours):
    from tokenizers import Tokenizer as Backend

    tok = Tokenizer(ours, dialect="hf")
    # AutoTokenizer overrules SmolLM2's tokenizer.json, which the model was trained with.
    path = family(name) / "source/tokenizer.json"
    real = Backend.from_file(str(path)) if name == "smollm2" else huggingface.read_auto(source)[0].backend_tokenizer
    added = [token.content for at, token in real.get_added_tokens_decoder().items() if at < len(tok)]
    texts = [*lines(), "  1", *(f"a {text}\u0338 {text}b" for text in added)]
    ids = [one.ids for one in real.encode_batch_fast(texts)]
    assert_same(texts, tok.encode_batch(texts).tolist(), ids)
    for skip in False, True:
        assert_same(texts, tok.decode_batch(ids, skip_special=skip), real.decode_batch(ids, skip_special_tokens=skip))
    assert tok.stop_ids == FAMILIES[name][1]
    assert set(tok.stop_ids) <= set(Tokenizer(ours).stop_ids)
