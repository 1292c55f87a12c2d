"""Rules on `tokenizer.ggml.pre`, which names how BPE splits text into words, and the evidence for the right name.

Training never merges across the borders that the pre-tokenizer draws. So under the right one every learnt token stays
in one piece, and a token that another one cuts is evidence against it.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import compress
from typing import Any

from ggufvocab.audit.check.rule import is_confirmed_pre, rule, setting
from ggufvocab.audit.check.rules.builds import too_new
from ggufvocab.audit.check.subject import Subject, word_starts
from ggufvocab.base.messages import counted, quoted
from ggufvocab.base.spelling import from_letters
from ggufvocab.container.ollama import as_ollama_loads
from ggufvocab.diagnostics import Diagnostic, Severity
from ggufvocab.dialects.loading import misspelt_name
from ggufvocab.dialects.runtime import UNKNOWN_PRE
from ggufvocab.fields import KEYS
from ggufvocab.tokens import TokenType
from ggufvocab.upstream import newest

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
_REPEATED_LETTER = re.compile(r"([^\W\d_])(?=\1)")


class Evidence:
    def __init__(self, subject: Subject) -> None:
        self._subject, self.known = subject, subject.loaded.runtime.upstream.pretokenizers
        self._cut: dict[tuple[str, ...], list[int]] = {}

    def cut_by(self, name: str) -> list[int]:
        """The learnt tokens that a pre-tokenizer makes unreachable."""
        patterns = self.known[name].published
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
        return self.family() or self._best([*_USUAL, *(name for name in self.known if name != "default")])

    def fits(self, name: str) -> bool:
        return self.known[name].byte_level and len(self.cut_by(name)) <= self.tolerance

    def _best(self, names: list[str]) -> str | None:
        return next((name for name in names if name in self.known and self.fits(name)), None)

    def _hints(self) -> Iterator[str]:
        for token, names in _BY_TOKEN.items():
            if token.encode() in self._subject.vocab.tokens:
                yield from names
        if self._subject.describes_model:
            architecture = self._subject.architecture
            yield architecture
            yield from (name for start, name in _BY_ARCHITECTURE.items() if architecture.startswith(start))

    @cached_property
    def _by_shape(self) -> dict[str, tuple[str, list[int]]]:
        """One example and the ids of each shape of token. Patterns tell few shapes apart, so this saves most work."""
        subject, shapes = self._subject, _Shapes()
        learnt = (subject.types == TokenType.NORMAL) & subject.is_merged
        unjoined: dict[str, list[int]] = defaultdict(list)  # by a shape in which runs of letters are still whole
        texts = {}
        for token, stored in compress(enumerate(subject.tokens), learnt.tolist()):
            if _PLAIN_WORD.fullmatch(stored):
                continue
            try:
                texts[token] = text = (from_letters(stored) or b"").decode()
            except UnicodeError:  # part of a character
                continue
            if _MARK not in (shape := text.translate(shapes)):
                unjoined[text if "'" in text else shape].append(token)
        groups: dict[str, list[int]] = defaultdict(list)
        for shape, ids in unjoined.items():
            groups[shape if "'" in shape else _REPEATED_LETTER.sub("", shape)] += ids
        return {shape: (texts[max(ids)], ids) for shape, ids in groups.items()}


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


_KEY = KEYS["pre"].name
_FROM_SOURCE = "Take it from the model's source with `ggufvocab fix --from REF`."
# Any real corpus gives a vocabulary of this size tokens for numbers, if the pre-tokenizer lets it.
_LARGE = 20_000


def _proposing(
    name: str | None, cause: str, *, ids: Sequence[int] = (), severity: Severity | None = None
) -> Diagnostic:
    advice = f"Set it to {quoted(name)}, which fits the tokens." if name else _FROM_SOURCE
    return Diagnostic(cause, advice, setting(pre=name) if name else None, ids=ids, key=_KEY, severity=severity)


def _unreachable(subject: Subject, ids: list[int]) -> str:
    return f"{counted(len(ids), 'token')} unreachable, such as {subject.show(ids[:3])}"


def _in_ollama(subject: Subject) -> str:
    pre = as_ollama_loads(subject.vocab).pre or ""
    return "" if pre == (subject.vocab.pre or "") else f" As it is, the file needs Ollama, which uses {quoted(pre)}."


@rule("P001", "error")
def pre_missing(subject: Subject) -> Iterator[Diagnostic]:
    """A BPE vocabulary does not name its pre-tokenizer.

    llama.cpp falls back to patterns that hardly any model was trained with, and silently gives wrong ids. It is a
    warning if those leave every token reachable. The repair is a guess: of the names whose patterns cut no learnt
    token, the one that the special tokens or the architecture suggest, or else the finest usual one.
    """
    if subject.vocab.model != "gpt2" or (subject.vocab.pre != "" and _KEY in subject.vocab.fields):
        return
    evidence = Evidence(subject)
    cause = f"llama.cpp is likely to give wrong ids: {_KEY} is missing, so it splits text by its default patterns"
    if not subject.spells_bytes:
        yield _proposing(None, f"{cause}, which are for byte-level tokens.")
    elif ids := evidence.cut_by("default"):
        yield _proposing(
            evidence.likely(), f"{cause}, which make {_unreachable(subject, ids)}.{_in_ollama(subject)}", ids=ids
        )
    else:
        yield _proposing(evidence.likely(), f"{cause}, which few models were trained with.", severity="warning")


@rule("P002", "error")
def pre_unknown(subject: Subject) -> Iterator[Diagnostic]:
    """The pre-tokenizer's name is not one that llama.cpp knows.

    llama.cpp refuses the file. A plain misspelling, such as `gpt2` for `gpt-2`, has a repair, which is a guess. Any
    other name may be newer than ggufvocab, so it is a warning, and only `fix --from` changes it: to a name that splits
    text as the source does.
    """
    if not any(subject.refusals(UNKNOWN_PRE)):
        return
    pre, evidence = subject.vocab.pre or "", Evidence(subject)
    cause = f"llama.cpp refuses the file, since {_KEY} is {quoted(pre)}, a name that it does not know."
    meant = None if pre in newest().pretokenizers else misspelt_name(pre, newest().pretokenizers)
    if meant is None:
        yield too_new(cause, _KEY, pre, newest().pretokenizers)
        return
    likely = None
    if subject.spells_bytes:
        likely = meant if meant in evidence.known and evidence.fits(meant) else evidence.likely()
    yield _proposing(likely, f"{cause} The nearest known name is {quoted(meant)}.")


@rule("P003", "error", is_heuristic=True)
def pre_wrong(subject: Subject) -> Iterator[Diagnostic]:
    """The pre-tokenizer is not the one that the vocabulary was trained under.

    llama.cpp silently gives wrong ids. The evidence is learnt tokens that its patterns cut, such as three-digit numbers
    under `qwen2`. It is a warning if the patterns keep numbers whole, no token is one, and the family's own patterns
    differ in that. It is info if no known name fits, or if the family's own name cuts only a few tokens. The repair
    is a guess, made as for P001. It is info too once `fix --from` has found the same name in the source.
    """
    pre, evidence = subject.vocab.pre, Evidence(subject)
    if subject.vocab.model != "gpt2" or not pre or pre not in evidence.known or not subject.vocab.merges:
        return
    if is_confirmed_pre(subject.vocab, pre):
        return
    row, start = evidence.known[pre], f"{_KEY} is {quoted(pre)}"
    if row.byte_level != subject.spells_bytes:
        if max(word_starts(subject.vocab)) > len(subject.vocab) // 50:
            cause = f"llama.cpp gives wrong ids, since {start}, which spells a space otherwise than the tokens do."
            yield _proposing(None if row.byte_level else evidence.likely(), cause)
    elif not row.byte_level:
        return
    elif not evidence.fits(pre):
        ids, likely = evidence.cut_by(pre), None if evidence.looks_extended(pre) else evidence.likely()
        cause = f"{start}, whose patterns make {_unreachable(subject, ids)}"
        if likely:
            cause = f"llama.cpp silently gives wrong ids, since {cause}.{_in_ollama(subject)}"
            yield _proposing(likely, cause, ids=ids)
        else:
            advice = "The tokens may have been added after training."
            yield Diagnostic(f"{cause}.", advice, ids=ids, key=_KEY, severity="info")
    elif len(subject.vocab) > _LARGE and not evidence.has_numbers and not cuts(row.published, "10"):
        family = evidence.family()
        if family and cuts(evidence.known[family].published, "10"):
            adds_bos = subject.loaded.add_bos and subject.loaded.origins.get("add_bos") == "pre"
            effect = "adds a BOS and splits text" if adds_bos else "splits text"
            cause = (
                f"llama.cpp {effect} as for another family: {start}, which was made for vocabularies with tokens "
                "such as 10, and this one has none."
            )
            yield _proposing(family, cause, severity=None if adds_bos else "warning")
