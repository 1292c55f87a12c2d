"""Which pre-tokenizer a byte-level BPE vocabulary was trained under.

Training never merges across the borders that the pre-tokenizer draws. So under the right one every learnt token stays
in one piece, and a token that another one cuts is evidence against it.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import Any

from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.spelling import from_letters

# Names that share their patterns differ in flags, which only the family can tell apart.
_BY_TOKEN = {
    "<|begin_of_text|>": ("llama-bpe",),
    "<|header_start|>": ("llama4",),
    "[TOOL_CALLS]": ("tekken",),
    "<｜begin▁of▁sentence｜>": ("deepseek-coder", "deepseek-llm", "deepseek-r1-qwen", "deepseek-v3"),
    "<|START_OF_TURN_TOKEN|>": ("command-r",),
    "[gMASK]": ("glm4",),
    "<|padding|>": ("olmo",),
    "<jupyter_start>": ("starcoder",),
}
_BY_ARCHITECTURE = {
    "bert": "roberta-bpe",
    "cohere2": "command-r",
    "gpt-oss": "gpt-4o",
    "gpt2": "gpt-2",
    "phi2": "phi-2",
    "qwen": "qwen2",
    "starcoder": "starcoder",
}
# The usual patterns, finest first, under names that add no token.
_USUAL = ("smollm", "gpt-2", "qwen2", "dbrx", "gpt-4o", "deepseek-v3", "bloom")
# Tokens with a combining mark are no evidence: Qwen2 has over a thousand that its own pattern cuts. Nor are those with
# a character too new for Python to classify.
_MARK = "\u0300"
_PLAIN_WORD = re.compile("(?:Ġ)?[A-Za-z][a-z]*".encode())  # which no pattern cuts
_LETTER_RUN = re.compile(r"([^\W\d_])\1+")


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._cut: dict[tuple[str, ...], list[int]] = {}

    def cut_by(self, name: str) -> list[int]:
        """The learnt tokens that a pre-tokenizer makes unreachable."""
        patterns = tuple(PRETOKENIZERS[name].published)
        if patterns not in self._cut:
            alike = self._by_shape.values()
            self._cut[patterns] = sorted(token for text, ids in alike if cuts(patterns, text) for token in ids)
        return self._cut[patterns]

    @property
    def tolerance(self) -> int:
        """A few tokens of a sound vocabulary are whole only inside a longer word."""
        return len(self._subject.vocab) // 2000 + 1

    @cached_property
    def has_numbers(self) -> bool:
        return any(text.isascii() and text.isdigit() for text, _ in self._by_shape.values())

    def family(self) -> str | None:
        """The name that the special tokens or the architecture suggest, if it fits."""
        return self._best(list(self._hints()))

    def looks_extended(self, name: str) -> bool:
        """Whether this is the family's own name, and cuts so few tokens that they may have been added later."""
        few = len(self.cut_by(name)) < len(self._subject.vocab) / 30
        return few and name in self._hints() and self.family() is None

    def likely(self) -> str | None:
        return self.family() or self._best([*_USUAL, *(name for name in PRETOKENIZERS if name != "default")])

    def fits(self, name: str) -> bool:
        return PRETOKENIZERS[name].byte_level and len(self.cut_by(name)) <= self.tolerance

    def _best(self, names: list[str]) -> str | None:
        return next((name for name in names if name in PRETOKENIZERS and self.fits(name)), None)

    def _hints(self) -> Iterator[str]:
        for token, names in _BY_TOKEN.items():
            yield from names if token.encode() in self._subject.vocab.tokens else ()
        if self._subject.describes_model:
            architecture = self._subject.architecture
            yield architecture
            yield from (name for start, name in _BY_ARCHITECTURE.items() if architecture.startswith(start))

    @cached_property
    def _by_shape(self) -> dict[str, tuple[str, list[int]]]:
        """One example and the ids of each shape of token. Patterns tell few shapes apart, so this saves most work."""
        subject, shapes = self._subject, _Shapes()
        groups: dict[str, list[int]] = defaultdict(list)
        examples = {}
        for token in subject.normal_ids:
            stored = subject.tokens[token]
            if _PLAIN_WORD.fullmatch(stored) or stored not in subject.merged:
                continue
            try:
                text = (from_letters(stored) or b"").decode()
            except UnicodeError:  # part of a character
                continue
            shape = text.translate(shapes)
            if _MARK in shape:
                continue
            shape = text if "'" in text else _LETTER_RUN.sub(r"\1", shape)
            groups[shape].append(token)
            examples[shape] = text
        return {shape: (examples[shape], ids) for shape, ids in groups.items()}


class _Shapes(dict[int, int]):
    """Maps each letter and digit to the first one seen of the same category and block."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, int], int] = {}

    def __missing__(self, code: int) -> int:
        category = unicodedata.category(chr(code))
        block = 0x4E00 if 0x4E00 <= code <= 0x9FA5 else 0xAC00 if 0xAC00 <= code <= 0xD7A3 else code >> 7
        alike = self._first.setdefault((category, block), code) if category[0] in "LN" else code
        self[code] = ord(_MARK) if category[0] == "M" or category == "Cn" else alike
        return self[code]


@cache
def _compiled(pattern: str) -> Any:
    import regex

    return regex.compile(pattern)


def cuts(patterns: tuple[str, ...], text: str) -> bool:
    # Each pass keeps the gaps between its matches as pieces, so any match inside the text draws a border.
    inside = range(1, len(text))
    for pattern in patterns:
        if any(found.start() in inside or found.end() in inside for found in _compiled(pattern).finditer(text)):
            return True
    return False
