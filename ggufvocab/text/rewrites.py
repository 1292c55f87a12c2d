"""Small rewrites of text that a few models ask for. Each takes and gives valid UTF-8, surrogates allowed."""

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from itertools import groupby

from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.text import unicode

WHITESPACE_RUN = re.compile(f"[{''.join(map(chr, unicode.WHITESPACE))}]+")
# Unicode's arithmetic for Hangul syllables.
SYLLABLES = range(0xAC00, 0xAC00 + 11172)
_LEADS, _VOWELS, _TAILS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A7, 0x11C3)


def decompose(code: int, version: str) -> tuple[int, ...]:
    if code not in SYLLABLES:
        return unicode.decompositions(version).get(code, (code,))
    rest, tail = divmod(code - SYLLABLES.start, len(_TAILS))
    lead, vowel = divmod(rest, len(_VOWELS))
    return (_LEADS[lead], _VOWELS[vowel], _TAILS[tail])[: 3 if tail else 2]


def nfd(codes: Iterable[int], version: str) -> list[int]:
    classes = unicode.combining_classes(version)
    parts = (part for code in codes for part in decompose(code, version))
    runs = groupby(parts, classes.__contains__)
    return [code for are_marks, run in runs for code in (sorted(run, key=classes.__getitem__) if are_marks else run)]


def nfc(text: str, version: str) -> str:
    return _unstable(version).sub(lambda match: _composed(match[0], version), text)


@cache
def _unstable(version: str) -> re.Pattern[str]:
    """Finds the stretches that NFC may change: the rest is left alone."""
    pairs = unicode.compositions(version)
    codes = {*unicode.combining_classes(version), *(second for _, second in pairs), *_VOWELS, *_TAILS[1:]}
    codes |= unicode.decompositions(version).keys() - pairs.values()
    # `re` tests a set in one step only if it lies within the first plane, so the others are taken whole.
    members = "".join(chr(code) for code in sorted(codes) if code <= 0xFFFF)
    return re.compile(f".?[{members}\U00010000-\U0010ffff]+", re.DOTALL)


def _composed(text: str, version: str) -> str:
    classes, pairs = unicode.combining_classes(version), unicode.compositions(version)
    result: list[int] = []
    starter = last_class = -1
    for code in nfd(map(ord, text), version):
        own_class = classes.get(code, 0)
        if starter >= 0 and (last_class == 0 or last_class < own_class):
            composite = pairs.get((result[starter], code)) or _syllable(result[starter], code)
            if composite:
                result[starter] = composite
                continue
        starter, last_class = starter if own_class else len(result), own_class
        result.append(code)
    return "".join(map(chr, result))


def _syllable(first: int, second: int) -> int | None:
    if first in _LEADS and second in _VOWELS:
        return SYLLABLES[(_LEADS.index(first) * len(_VOWELS) + _VOWELS.index(second)) * len(_TAILS)]
    if first in SYLLABLES[:: len(_TAILS)] and second in _TAILS[1:]:
        return first + _TAILS.index(second)
    return None


def _lowercase(text: str) -> str:
    return text.translate(unicode.lowercase("15.1"))


def _refuse_spaces(text: str) -> str:
    for run in WHITESPACE_RUN.findall(text):
        if len(run) > 1 and " " in run:
            raise InputError(
                f"llama.cpp aborts on the spaces {quoted(run)}: pre-tokenizer whitespace needs that model.\n"
                "Run `ggufvocab edit --set model=whitespace` on the file."
            )
    return text


REWRITES: dict[str, Callable[[str], str]] = {
    "nfc-9.0": partial(nfc, version="9.0"),
    "nfc-16.0": partial(nfc, version="16.0"),
    "lowercase": _lowercase,
    "refuse-spaces": _refuse_spaces,
    "soprano": lambda text: _lowercase(WHITESPACE_RUN.sub(" ", text).replace("\u0130", "i\u0307")),
    "drop-zwnj": lambda text: text.replace("[\u200c", "[").replace("<\u200c", "<"),
    "mark-lines": partial(re.compile("^(?=[^\n▁])", re.MULTILINE).sub, "▁"),
}
AFTER_SPACES = ("mark-lines",)  # these read U+2581 for a space


def rewrite(names: tuple[str, ...], data: bytes) -> list[bytes]:
    text = data.decode("utf-8", "surrogatepass")
    for name in names:
        text = REWRITES[name](text)
    return [text.encode("utf-8", "surrogatepass")]


def spaced_words(data: bytes) -> list[bytes]:
    return [
        word.encode("utf-8", "surrogatepass") for word in WHITESPACE_RUN.split(data.decode("utf-8", "surrogatepass"))
    ]
