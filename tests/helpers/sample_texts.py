"""Texts for comparing two tokenizers."""

import random

_WORDS = "the quick Hello world rethinking Unbelievable don't I'M 1234567 4.6 café e\u0301 ﬁ Ａ 你好 Привет 🙂 a_b/c"
_PARTS = [*_WORDS.split(), " ", " ", " ", " ", "  ", "    ", "\n", "\n\n", "\t", ",", ".", "!?", "(", "--"]
# Single spaces between words, on which every runtime agrees.
PLAIN = [
    "Hello world",
    "The quick brown fox jumps over the lazy dog.",
    "In 1987 the library held 23,456 books, and they're rethinking it!",
    "The café serves crème brûlée. 你好 🙂",
]


def mixed(*extra, count=150):
    """Seeded runs of words and whitespace, with `extra` among them."""
    chance = random.Random(0)
    parts = _PARTS + list(extra) * 3
    return ["", *PLAIN, *("".join(chance.choices(parts, k=chance.randint(1, 9))) for _ in range(count))]
