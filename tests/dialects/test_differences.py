"""Every catalogued disagreement between the three references: each dialect gives its own reference's answer."""

import json
from dataclasses import replace
from functools import cache

import pytest
from support import shared_data

import ggufvocab
from ggufvocab import TokenOptions, TokenType, dialects
from ggufvocab.errors import InputError
from ggufvocab.recipe.compare import swapped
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
    (recipe,) = loaded.runtime.older_releases(loaded).values()
    assert answer(tokenizer_for(replace(loaded, recipe=recipe)), row) == row[column] != row[COLUMNS[dialect]]


# The swaps that turn llama.cpp's answer into SentencePiece's and into Hugging Face's: the catalogue's causes, in our
# names. In the other rows the answers agree once the lost data is back, or differ by an option of the call.
SWAPS = {
    "ugm-float32-tie": ("sums", ""),
    "ugm-float32-drift": ("sums", ""),
    "ugm-hf-grapheme-drops-marks": ("", "charsmap-by-grapheme"),
    "ugm-hf-grapheme-not-composed": ("", "charsmap-by-grapheme"),
    "ugm-hf-whitespace-split": ("", "any-whitespace"),
    "ugm-hf-special-in-trie": ("", "pieces"),
    "ugm-hf-special-after-normalizing": ("", "pieces"),
    "ugm-missing-unk-id": ("unknown-id", "unknown-id"),
    "conversion-lost-user-defined": ("specials frozen", "prefix-after-special"),
    "spm-user-defined-splits-text": ("specials frozen", "prefix-after-special"),
    "ugm-user-defined-prefix-blocks-normalizer": ("shield-prefixes", "charsmap-by-grapheme"),
    "spm-hf-leading-space": ("", "prefix-before-space"),
    "spm-space-after-special": ("", "prefix-after-special"),
    "spm-invalid-utf8": ("invalid-utf8", ""),
    "wpm-spacing-marks-dropped": ("", "drop-marks"),
    "wpm-nfd-first-code-point": ("", "decompose"),
    "wpm-whitespace-controls": ("", "drop-control-spaces"),
    "wpm-long-word": ("", "max-word-chars"),
    "wpm-literal-u2581": ("", "mark-starts-word"),
    "wpm-unicode-version": ("", "unicode"),
    "bpe-unicode-version": ("", "unicode"),
    "conversion-lost-lstrip": ("", "specials"),
    "control-token-by-name": ("", "specials"),
    "ugm-no-prefix": ("space-prefix", ""),
    "ugm-byte-fallback": ("byte-ids", ""),
    "ugm-keep-whitespace": ("prefix-blank", ""),
    "ugm-trailing-u2581": ("collapse-by-piece", ""),
    "conversion-lost-whitespace-suffix": ("space-prefix space-as-suffix", ""),
    "conversion-lost-user-defined-ugm": ("specials", ""),
    "conversion-lost-spm-normalizer": ("charsmap collapse-spaces", ""),
    "conversion-unigram-as-bpe": ("space-prefix", ""),
    "spm-no-byte-tokens-abort": ("on-unknown", ""),
    "decode-leading-space-after-bos": ("decoding", "decoding"),
    "decode-unknown": ("decoding", ""),
    "decode-clean-spaces": ("clean-spaces", "decoding"),
    "decode-bpe-clean-spaces": ("", "clean-spaces"),
    "decode-broken-utf8": ("decoding", "decoding"),
    "decode-leading-spaces": ("decoding", ""),
    "decode-space-byte": ("decoding", ""),
    "decode-wordpiece-spacing": ("", "decoding"),
    "decode-wordpiece-continuation": ("", "decoding"),
    "decode-unused": ("decoding", ""),
}


@pytest.mark.parametrize("number", range(58))
def test_swapping_a_step_or_a_setting_finds_each_cause(number):
    row = catalogue()[number]
    lacking, restore = LOST.get(row["kind"], ([], None))
    for dialect, swaps in zip(("sentencepiece", "hf"), SWAPS.get(row["kind"], ("", "")), strict=True):
        if row[dialect] is not None:
            vocab, names = load(row["gguf"], dialect).vocab, set(swaps.split())
            vocab = restore(vocab) if dialect in lacking else vocab
            theirs, llama = dialects.runtime_named(dialect).load(vocab), dialects.LLAMA_CPP.load(vocab).recipe
            for chosen in (names, *(names - {name} for name in names)):
                mixed = tokenizer_for(replace(theirs, recipe=swapped(llama, theirs.recipe, chosen)))
                assert (answer(mixed, row) == row[dialect]) == (chosen == names), (row["kind"], dialect, chosen)
