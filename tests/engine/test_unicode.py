"""The pinned tables against the tokenizers wheel, run live, and against Python's own Unicode data."""

import unicodedata

import numpy as np
import pytest
from tokenizers import Regex, normalizers, pre_tokenizers

from ggufvocab import unicode
from ggufvocab.unicode import Grapheme

# Planes 2 and 3 hold only ideographs, so a sample of them will do. A newline separates the cases.
CODES = [
    *range(10),
    *range(11, 0xD800),
    *range(0xE000, 0x20000),
    *range(0x20000, 0x40000, 97),
    *range(0xE0000, 0xE0200),
]
HANGUL = range(0xAC00, 0xD7A4)


def each(normalizer, template="{}"):
    text = "\n".join(template.format(chr(code)) for code in CODES)
    return dict(zip(CODES, normalizer.normalize_str(text).split("\n"), strict=True))


def codes_in(table):
    return {code for code in CODES if table[code]}


@pytest.mark.parametrize("name", ["Lu", "Ll", "L", "M", "N", "P", "S"])
def test_patterns_in_tokenizers_use_16(name):
    removed = each(normalizers.Replace(Regex(rf"\p{{{name}}}"), ""))
    assert {code for code, left in removed.items() if not left} == codes_in(unicode.in_categories("16.0", name))


def test_bert_in_tokenizers_uses_8():
    stripped = each(normalizers.BertNormalizer(False, False, True, False))
    marks = codes_in(unicode.in_categories("8.0", "Mn"))
    assert {code for code, left in stripped.items() if not left} ^ marks <= unicode.decompositions("9.0").keys()
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    isolated = {code for code in CODES[127:] if len(split(f"a{chr(code)}a")) == 3}
    assert isolated == {code for code in codes_in(unicode.in_categories("8.0", "P")) if code > 127}


def test_lowercase_in_tokenizers_uses_17():
    table = unicode.lowercase("17.0")
    expected = {code: chr(table.get(code, code)) for code in CODES} | {0x130: "i\u0307"}
    assert each(normalizers.Lowercase()) == expected


def test_normalization_in_tokenizers_uses_9():
    table, classes = unicode.decompositions("9.0"), unicode.combining_classes("9.0")
    changed = {code: text for code, text in each(normalizers.NFD()).items() if text != chr(code) and code not in HANGUL}
    assert {code: tuple(map(ord, text)) for code, text in changed.items()} == {
        code: parts for code, parts in table.items() if code < 0x20000 or (code - 0x20000) % 97 == 0
    }
    # U+0345 has the highest class, so every other mark moves in front of it.
    moved = {code for code, text in each(normalizers.NFD(), "a\u0345{}").items() if text[1] != "\u0345"}
    assert moved - table.keys() == classes.keys() - table.keys() - {0x345}
    for (first, second), code in unicode.compositions("9.0").items():
        assert normalizers.NFC().normalize_str(chr(first) + chr(second)) == chr(code)


def test_word_characters_are_those_of_rust():
    split = pre_tokenizers.Whitespace().pre_tokenize_str
    assert {code for code in CODES if len(split(f"a{chr(code)}a")) == 1} == codes_in(unicode.word_characters())


def test_15_1_agrees_with_python_wherever_both_assign_a_character():
    table = unicode.categories("15.1")
    assert np.count_nonzero(~unicode.in_categories("15.1", "Cn", "Co", "Cs", "Cc")) == 149_813  # as published
    for code in CODES:
        names = unicode.CATEGORIES[table[code]], unicodedata.category(chr(code))
        assert "Cn" in names or names[0][0] == names[1][0]


def test_whitespace():
    split = pre_tokenizers.WhitespaceSplit().pre_tokenize_str
    assert tuple(code for code in range(0x3100) if not split(chr(code))) == unicode.WHITESPACE


def test_grapheme_classes():
    examples = "a\r\n\0\u200c\u0301\u094d\u200d\u0903\u0600\U0001f1e6\u1100\u1161\u11a8가각😀क"
    assert [unicode.grapheme_classes()[ord(char)] for char in examples] == list(Grapheme)


def test_graphemes_in_tokenizers_use_17():
    """A charsmap replaces a short cluster whole, so what joins "ª" disappears."""
    from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2

    spec = sentencepiece_model_pb2.NormalizerSpec.FromString(
        SentencePieceNormalizer(rule_name="nfkc").serialized_normalizer_spec()
    )
    normalize = normalizers.Precompiled(spec.precompiled_charsmap).normalize_str
    joining = np.isin(unicode.grapheme_classes(), range(Grapheme.EXTEND, Grapheme.SPACING_MARK + 1))
    codes = [code for code in CODES if code < 0x10000]
    assert {code for code in codes if normalize("ª" + chr(code)) == "a"} == {code for code in codes if joining[code]}
    assert joining[0x1ACF]  # new in 17.0
