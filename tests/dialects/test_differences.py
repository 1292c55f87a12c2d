"""Every catalogued disagreement between the three references: each dialect gives its own reference's answer."""

import json
from dataclasses import replace
from functools import cache

import pytest
from support import shared_data

import ggufvocab
from ggufvocab import TokenOptions, TokenType
from ggufvocab.dialects.variants import older_references
from ggufvocab.errors import InputError
from ggufvocab.tokenizer import tokenizer_for
from ggufvocab.vocab import SourceFacts

COLUMNS = {"llama.cpp": "llama_cpp_f5e6915", "sentencepiece": "sentencepiece", "hf": "hf"}


def respelt(token, text):
    def restore(vocab):
        tokens, types = list(vocab.tokens), vocab.types.copy()
        tokens[token], types[token] = text, TokenType.CONTROL
        return vocab.replace(tokens=tokens, types=types)

    return restore


def user_defined(text):
    def restore(vocab):
        types = vocab.types.copy()
        types[vocab.id_of(text)] = TokenType.USER_DEFINED
        return vocab.replace(types=types)

    return restore


def with_nfkc(vocab):
    charsmap = ggufvocab.read(shared_data() / "models/options/ugm-bytes.gguf").charsmap
    return vocab.replace(charsmap=charsmap, remove_extra_whitespaces=True)


# Where the conversion lost what a dialect needs: the dialects, and how to put it back. They must be wrong without it.
LOST = {
    "conversion-lost-extra-ids": (["hf"], respelt(32099, "<extra_id_0>")),
    "decode-unused": (["hf"], respelt(32099, "<extra_id_0>")),
    "conversion-lost-mask": (["hf"], respelt(250001, "<mask>")),
    "conversion-wrong-remove-extra-whitespaces": (
        ["sentencepiece", "hf"],
        lambda vocab: vocab.replace(remove_extra_whitespaces=True),
    ),
    "conversion-lost-user-defined": (["sentencepiece", "hf"], user_defined("[REFERENCE_DOC_1]")),
    "conversion-lost-lstrip": (["hf"], lambda vocab: vocab.replace(token_options={50264: TokenOptions(lstrip=True)})),
    "conversion-lost-whitespace-suffix": (
        ["sentencepiece"],
        lambda vocab: vocab.replace(facts=SourceFacts(whitespace_as_suffix=True)),
    ),
    "conversion-lost-user-defined-ugm": (["sentencepiece"], user_defined("\n")),
    "conversion-lost-spm-normalizer": (["sentencepiece"], with_nfkc),
    "conversion-lost-spm-prefix": (["sentencepiece"], lambda vocab: vocab.replace(add_space_prefix=False)),
    "conversion-unigram-as-bpe": (["sentencepiece"], lambda vocab: vocab.replace(model="t5")),
}


@cache
def catalogue():
    return json.loads((shared_data() / "expected/differences.json").read_text(encoding="utf-8"))


@cache
def load(path, dialect):
    return ggufvocab.Tokenizer(shared_data() / path, dialect=dialect)


def answer(tok, row):
    flags = row["flags"]
    is_sentencepiece = tok.dialect == "sentencepiece"  # which has none of these options
    try:
        if flags["op"] == "encode":
            options = {} if is_sentencepiece else {name: flags[name] for name in ("add_special", "parse_special")}
            return tok.encode(bytes.fromhex(row["text_hex"]) if "text_hex" in row else row["text"], **options).tolist()
        skip = None if is_sentencepiece else not flags["render_special"]
        if tok.dialect == "llama.cpp":
            return tok.decode_bytes(row["ids"], skip_special=skip).decode(errors="backslashreplace")
        return tok.decode(row["ids"], skip_special=skip)
    except InputError:
        return "raises IndexError" if is_sentencepiece else "ABORT"


@pytest.mark.parametrize("number", range(58))
def test_row(number):
    assert len(catalogue()) == 58
    row = catalogue()[number]
    lacking, restore = LOST.get(row["kind"], ([], None))
    for dialect, column in COLUMNS.items():
        if row[column] is not None:
            tok = load(row["gguf"], dialect)
            if dialect in lacking:
                assert answer(tok, row) != row[column], (row["kind"], dialect)
                tok = ggufvocab.Tokenizer(restore(tok.vocab), dialect=dialect)
            assert answer(tok, row) == row[column], (row["kind"], dialect)


@pytest.mark.parametrize(
    ("kind", "dialect", "column"),
    [
        ("ugm-sentencepiece-version", "sentencepiece", "sentencepiece_0.2.1"),
        ("wpm-combining-marks-kept", "llama.cpp", "llama_cpp_b9222"),
        ("wpm-spacing-marks-dropped", "llama.cpp", "llama_cpp_b9222"),
        ("wpm-cased", "llama.cpp", "llama_cpp_b9222"),
        ("decode-clean-spaces", "llama.cpp", "llama_cpp_b9222"),
    ],
)
def test_older_releases(kind, dialect, column):
    row = next(row for row in catalogue() if row["kind"] == kind)
    loaded = load(row["gguf"], dialect).loaded
    (recipe,) = older_references(loaded).values()
    assert answer(tokenizer_for(replace(loaded, recipe=recipe)), row) == row[column] != row[COLUMNS[dialect]]
