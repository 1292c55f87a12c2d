import pytest
import sentencepiece
from support import FIXTURES

from ggufvocab import GGUFVocabError, Tokenizer
from ggufvocab.testing import assert_parity, make_cases, read_cases, write_cases

MODEL = FIXTURES / "spm.gguf"
engine = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm.model")).encode


def test_a_right_engine_passes():
    assert_parity(MODEL, engine, dialect="sentencepiece", corpus=["one more text"])


def test_a_failure_shows_the_least_text_and_both_answers():
    with pytest.raises(AssertionError) as failure:
        assert_parity(MODEL, lambda text: engine(text.replace("Z9", "9")), dialect="sentencepiece", corpus=["a Z9 b"])
    message = str(failure.value)
    assert 'text      "Z9"' in message and "1 corpus line" in message
    assert f"should be {engine('Z9')}" in message and f"but is    {engine('9')}" in message


@pytest.mark.parametrize(
    ("wrong", "dialect", "words"),
    [
        (engine, "llama.cpp", "acts as with add_special=False"),
        (engine, "llama.cpp", 'pass dialect="sentencepiece"'),
        (lambda text: [1, *engine(text)], "sentencepiece", "acts as with add_special=True"),
        (lambda text: engine(text)[:8192], "sentencepiece", "differ on 1 of"),
        (lambda text: engine(text.lstrip("\ufeff")), "sentencepiece", r'text +"\\ufeff"'),
        (lambda text: 1 / 0, "sentencepiece", "ZeroDivisionError"),
    ],
)
def test_common_slips_are_caught_and_named(wrong, dialect, words):
    with pytest.raises(AssertionError, match=words):
        assert_parity(MODEL, wrong, dialect=dialect)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((MODEL, lambda text: ["a"]), "not a list of ids"),
        ((engine, MODEL), "second argument"),
        ((Tokenizer(MODEL), engine), "has its .vocab"),
    ],
)
def test_a_wrong_argument_is_an_error_and_no_verdict(arguments, words):
    with pytest.raises(GGUFVocabError, match=words):
        assert_parity(*arguments)


def test_cases_survive_the_round_trip(tmp_path):
    texts = ["", "\n", "a\r\n", "é", ""]
    cases = make_cases(MODEL, texts)
    assert cases == [(text, engine(text)) for text in texts]
    write_cases(tmp_path / "model.gguf", cases)
    assert read_cases(tmp_path / "model.gguf.inp") == cases


def test_llama_cpps_own_files_are_rewritten_byte_for_byte(shared, tmp_path):
    model = shared / "upstream/ggml-vocab-llama-spm.gguf"
    write_cases(tmp_path / "copy", make_cases(model, [case.text for case in read_cases(model)]))
    for suffix in (".inp", ".out"):
        assert (tmp_path / f"copy{suffix}").read_bytes() == model.with_name(model.name + suffix).read_bytes()


@pytest.mark.parametrize("text", ["a\n__ggml_vocab_test__\nb", "a\n__ggml_vocab_test__"])
def test_a_text_that_holds_the_separator_is_refused(tmp_path, text):
    with pytest.raises(GGUFVocabError, match="separates cases"):
        write_cases(tmp_path / "cases", [(text, [1])])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("answers", "words"), [("1\n2\n", "has 1 cases"), ("1 x\n", "Line 1"), (None, "cases.out")])
def test_damaged_case_files(tmp_path, answers, words):
    (tmp_path / "cases.inp").write_text("a")
    if answers:
        (tmp_path / "cases.out").write_text(answers)
    with pytest.raises(GGUFVocabError, match=words):
        read_cases(tmp_path / "cases")
