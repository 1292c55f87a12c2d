"""Texts and comparisons that the parity tests share."""

import os
import random
from functools import cache

from hypothesis import strategies as st
from support import shared_data

CORPUS = ("english", "multilingual", "cjk", "code", "world")
# The slow references get a sample unless this is set.
EXHAUSTIVE = bool(os.environ.get("GGUFVOCAB_TEST_EXHAUSTIVE"))

# Fragments on which tokenizers are known to part, to be joined at random.
FRAGMENTS = (
    *("the", "The", "model", "ing", "un", "a", "b", "x", "www", "----", "HTTPServer", "camelCase", "I", "n", "do not"),
    *(
        " ",
        " ",
        " ",
        "  ",
        "     ",
        "\t",
        "\n",
        "\n\n",
        "\r\n",
        "\r",
        "\x0b",
        "\x0c",
        "\x1c",
        "\x85",
        "\xa0",
        "\u2003",
        "\u3000",
    ),
    *(
        "'",
        "'s",
        "'T",
        "'re",
        "'LL",
        "'ſ",
        "n't",
        " ' ",
        " .",
        " ,",
        "!",
        "?",
        "/",
        "_",
        "-",
        "$",
        "<",
        ">",
        "[",
        "|",
        "##",
        "~",
    ),
    *(
        "0",
        "12",
        "345",
        "6789012",
        "٣٤",
        "½",
        "①",
        "▁",
        "▁▁",
        "\x00",
        "\x01",
        "\ufffd",
        "\ufeff",
        "\u200c",
        "\u200d",
        "…",
        "。",
    ),
    *(
        "é",
        "e\u0301",
        "\u0323",
        "\u0302",
        "İ",
        "Σ",
        "ß",
        "ǅ",
        "ﬁ",
        "Ａ",
        "¨",
        "\u0600",
        "\U0001d165",
        "\U0001d16d",
        "\u302e",
        "\u1dfb",
    ),
    *(
        "한",
        "\u1112",
        "\u1161",
        "\u11ab",
        "日本",
        "語",
        "か\u3099",
        "ｶﾞ",
        "क",
        "ि",
        "्",
        "ষ",
        "ো",
        "привет",
        "й",
        "\U0002b73a",
    ),
    *("👨", "🏽", "\ufe0f", "🇩", "🇪", "𓀀", "\u1c89", "\u2e55", "\ua7ce", "\u0295", "\ue000", "\u0378"),
)
BROKEN = (
    b"\xff",
    b"\x80",
    b"\xc3",
    b"\xe2",
    b"\xe2\x96",
    b"\xc0\xaf",
    b"\xed\xa0\x80",
    b"\xf0\x9f",
    b"\xf4\x90\x80\x80",
)


def texts(*more):
    return st.lists(st.sampled_from((*FRAGMENTS, *more)) | st.characters(codec="utf-8"), max_size=16).map("".join)


def random_texts(count, *more, seed=0):
    """The same kind of text as `texts`, in bulk."""
    rng = random.Random(seed)
    return [
        "".join(rng.choice(more if more and rng.random() < 0.3 else FRAGMENTS) for _ in range(rng.randrange(14)))
        for _ in range(count)
    ]


def random_bytes(count, *more, seed=0):
    rng, texts = random.Random(seed), random_texts(2 * count, *more, seed=seed)
    return [
        head.encode() + rng.choice(BROKEN) + tail.encode() for head, tail in zip(texts[::2], texts[1::2], strict=True)
    ]


def random_ids(count, choices, seed=0):
    rng = random.Random(seed)
    return [rng.choices(choices, k=rng.randrange(8)) for _ in range(count)]


def corpus(name):
    return (shared_data() / f"corpus/{name}.txt").read_bytes().decode()


@cache
def scalar_values():
    return [chr(code) for code in range(0x110000) if not 0xD800 <= code <= 0xDFFF]


def assert_same(inputs, actual, expected):
    """Names the first input that differs, without pytest diffing megabytes."""
    for given, ours, theirs in zip(inputs, actual, expected, strict=True):
        if ours != theirs:
            assert None not in (ours, theirs), f"{given[:200]!a}: only one of the two failed"
            at = next((at for at, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]), 0)
            window = slice(max(at - 5, 0), at + 15)
            raise AssertionError(f"{given[:200]!a} at {at}: ours {ours[window]!a}, reference {theirs[window]!a}")
