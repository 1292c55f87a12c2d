import pytest
from sample_texts import mixed
from support import FIXTURES, fixture, fresh_auto_tokenizer, hf_source, llama_cpp_pinned
from tokenizers import AddedToken

import ggufvocab
from ggufvocab import Tokenizer
from ggufvocab.audit.references.llama_cpp import LibLlama
from ggufvocab.authoring.convert import convert
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.formats.reading import read_source
from ggufvocab.tokens import TokenType

NAMES = ["unigram", "spm", "bpe", "wordpiece"]
GLM = ["<|startofpiece|>", "<|endofpiece|>", "[gMASK]", "[sMASK]", "[dBLOCK]", "[MASK1]", "[MASK2]"]


def fresh(source):
    """An AutoTokenizer that a test may change."""
    return fresh_auto_tokenizer(source)


def encoded(vocab, texts):
    return [row.tolist() for row in Tokenizer(vocab, dialect="hf").encode_batch(texts)]


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize("options", [{}, {"lstrip": True}, {"rstrip": True}, {"single_word": True}], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_added_tokens_act_as_in_hugging_face(tmp_path, name, options, special):
    source = FIXTURES / name
    if name in NAMES[:2]:
        convert(fixture(name), source := tmp_path / "folder")
    texts = ["<New>", "zork", "ing", "world"]  # in some vocabularies the last two are pieces already
    real = fresh(source)
    real.add_tokens([AddedToken(text, normalized=not special, **options) for text in texts], special_tokens=special)
    vocab = fixture(name).add_tokens(texts, special=special, **options)
    samples = mixed(*texts, "<new>", "ZORK")
    assert len(vocab) == len(real)
    assert encoded(vocab, samples) == real(samples)["input_ids"]


def test_five_tokens_added_to_gpt2(shared):
    texts = ["<bos>", "<eos>", "<speaker1>", "<speaker2>", "<pad>"]
    vocab = ggufvocab.read(shared / "models/gpt2.gguf").add_tokens(texts, special=True)
    assert Tokenizer(vocab).encode("".join(texts)).tolist() == [50257, 50258, 50259, 50260, 50261]
    real = fresh(hf_source("gpt2"))
    real.add_tokens(texts, special_tokens=True)
    assert encoded(vocab, mixed(*texts)) == real(mixed(*texts))["input_ids"]


@pytest.mark.parametrize("name", NAMES)
def test_llama_cpp_finds_them_in_the_written_file(tmp_path, name):
    vocab = fixture(name).add_tokens(["<Tool>"]).add_tokens(["<Stop>"], special=True)
    ggufvocab.write(vocab, tmp_path / "out.gguf")
    with LibLlama(llama_cpp_pinned(), tmp_path / "out.gguf") as llama:
        assert llama.encode("<Tool><Stop>", False, True) == [600, 601]
        unparsed = llama.encode("<Tool><Stop>", False, False)
    assert unparsed[0] == 600 and 601 not in unparsed


@pytest.mark.parametrize("name", NAMES)
def test_adding_again_changes_nothing_and_the_original_stays(name):
    vocab = fixture(name)
    once = vocab.add_tokens(["<a>", "ing", "<a>"])
    assert dict(once.add_tokens(["<a>", "ing"]).fields) == dict(once.fields)
    assert (len(vocab), vocab.id_of("<a>"), once.id_of("<a>")) == (600, None, 600)


def test_padding_slots_are_filled_on_request(shared):
    vocab = ggufvocab.read(shared / "models/t5-small.gguf")
    assert vocab.add_tokens(["<a>"]).id_of("<a>") == 32128
    filled = vocab.add_tokens([f"<{number}>" for number in range(129)], fill_padding=True)
    assert (filled.id_of("<0>"), filled.id_of("<127>"), filled.id_of("<128>"), len(filled)) == (
        32000,
        32127,
        32128,
        32129,
    )


def test_writing_says_what_gguf_cannot_keep(tmp_path):
    with pytest.warns(GGUFVocabWarning, match="lstrip.*<mask>"):
        ggufvocab.write(fixture("bpe").add_tokens(["<mask>"], lstrip=True), tmp_path / "out.gguf")


@pytest.mark.parametrize("text", ["", "a\0b", "x" * 20_000, "\ud800", 7, "<0x0A>"], ids=range(6))
def test_what_cannot_be_added(text):
    with pytest.raises(InputError):
        fixture("spm").add_tokens([text])


@pytest.mark.parametrize("name", NAMES)
def test_an_added_byte_does_not_cut_a_character_in_hf(tmp_path, name):
    tokenizer = Tokenizer(fixture(name).add_tokens([b"\xc3", b"\xa9"], special=True), dialect="hf")
    source = FIXTURES / name
    if name in NAMES[:2]:
        convert(fixture(name), source := tmp_path / "folder")
    expected = fresh(source).encode("a café")
    assert tokenizer.encode("a café").tolist() == tokenizer.encode_with_offsets("a café")[0].tolist() == expected


def test_a_letter_that_spells_a_byte_is_warned_of():
    with pytest.warns(GGUFVocabWarning, match="byte"):
        assert len(fixture("bpe").add_tokens(["é"])) == 600


@pytest.mark.parametrize("name", ["wordpiece", "bert-base-uncased", "bert-base-cased"])
def test_glm_command_tokens(tmp_path, request, name):
    own = name == "wordpiece"
    vocab = fixture(name) if own else ggufvocab.read(request.getfixturevalue("shared") / f"models/{name}.gguf")
    real = fresh(FIXTURES / name if own else hf_source(name))
    named = {"pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]", "unk": "[UNK]", "sep": "[SEP]", "eos": "[PAD]"}
    named |= dict(zip(["sop", "eop", "gMASK", "sMASK", "dBLOCK", "MASK1", "MASK2"], GLM, strict=True))
    real.add_tokens(GLM, special_tokens=True)
    # The name says the opposite of the file, and must not be believed.
    vocab = vocab.replace(name="bert-uncased" if name == "bert-base-cased" else "bert-cased")
    ggufvocab.write(vocab.add_roles(named), tmp_path / "glm.gguf")

    back = ggufvocab.read(tmp_path / "glm.gguf")
    expected = dict(zip(named, real.convert_tokens_to_ids(list(named.values())), strict=True))
    assert expected.items() <= back.special_ids.items()
    assert expected.items() <= Tokenizer(back).special_ids.items()
    assert encoded(back, mixed(*GLM, "[gmask]")) == real(mixed(*GLM, "[gmask]"))["input_ids"]
    text = "Paris is in [gMASK] <|startofpiece|>France[MASK1]"
    with LibLlama(llama_cpp_pinned(), tmp_path / "glm.gguf") as llama:
        assert llama.encode(text) == Tokenizer(back).encode(text).tolist() == real.encode(text)
    convert(back, tmp_path / "folder")
    assert fresh(tmp_path / "folder").encode(text) == real.encode(text)
    assert fresh(tmp_path / "folder").gMASK_token_id == read_source(tmp_path / "folder").special_ids["gMASK"]


def test_a_role_by_id_adds_no_token():
    vocab = fixture("spm").add_roles({"pad": 2})
    assert (len(vocab), vocab.special_ids["pad"], vocab.types[2]) == (600, 2, TokenType.CONTROL)


@pytest.mark.parametrize(
    "roles", [{"pad": 600}, {"pad": -1}, {"pad": 1.5}, {"pad": None}, {"a b": 1}, {"padding": 1}], ids=str
)
def test_bad_roles(roles):
    with pytest.raises(InputError):
        fixture("spm").add_roles(roles)
