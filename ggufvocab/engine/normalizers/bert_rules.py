"""What BERT's normalizer does to each character, and where its words end, as tables."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.strings import Strings
from ggufvocab.unicode.normal_forms import SYLLABLES, decompose, nfd

# In the table of actions; higher values index the replacements too.
KEEP, ASK_RULES, PAD, DROP, TO_SPACE = range(5)
# In the table of kinds.
IN_WORD, SPACE, PUNCTUATION, IDEOGRAPH = range(4)

# The gap at U+2B820 is a slip in the original that every implementation keeps.
_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B81F),
    (0x2B920, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
_ASCII_PUNCTUATION = list(rb"""!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~""")
# Hugging Face takes categories, decompositions and case from three libraries of different ages.
_DECOMPOSITION_AND_CASE = {"8.0": ("9.0", "17.0"), "15.1": ("15.1", "15.1")}


@dataclass(frozen=True)
class BertRules:
    """All but the last field are those of `Recipe`."""

    unicode: str
    lowercase: bool
    decompose: str
    drop_marks: str
    drop_control_spaces: bool
    pad_ideographs: bool  # with spaces, which only a token matched after normalizing can notice

    def apply(self, data: bytes) -> bytes:
        """Normalizes text the slow way, which alone can put combining marks in order."""
        cleaning = _cleaning(self)
        codes = map(ord, data.decode("utf-8", "surrogatepass"))
        return self.fold([0x20 if cleaning[code] == TO_SPACE else code for code in codes if cleaning[code] != DROP])

    def fold(self, codes: list[int]) -> bytes:
        version, case_version = _DECOMPOSITION_AND_CASE[self.unicode]
        if self.decompose != "no":
            codes = nfd(codes, version) if self.decompose == "full" else [decompose(code, version)[0] for code in codes]
        marks = _dropped_marks(self)
        cleaning = _cleaning(self)
        text = "".join(f" {chr(code)} " if cleaning[code] == PAD else chr(code) for code in codes if not marks[code])
        if self.lowercase:
            text = text.replace("\u0130", "i\u0307") if self.unicode == "8.0" else text
            text = text.translate(unicode.lowercase(case_version))
        return text.encode()


@cache
def actions(rules: BertRules) -> tuple[NDArray[np.uint16], Strings]:
    version, case_version = _DECOMPOSITION_AND_CASE[rules.unicode]
    cleaning = _cleaning(rules)
    table = np.where(_dropped_marks(rules), np.uint16(DROP), cleaning)
    changed = set(unicode.lowercase(case_version) if rules.lowercase else ())
    if rules.decompose != "no":
        changed |= {*unicode.decompositions(version), *SYLLABLES}
    codes = [code for code in changed if cleaning[code] in (KEEP, PAD)]
    table[codes] = np.arange(len(codes)) + TO_SPACE + 1
    if rules.decompose == "full":
        surviving = {code for code in unicode.combining_classes(version) if not _dropped_marks(rules)[code]}
        holders = [code for code, parts in unicode.decompositions(version).items() if not surviving.isdisjoint(parts)]
        table[[*surviving, *holders]] = ASK_RULES
    return table, Strings.of([b"", b"", b"", b"", b" ", *(rules.fold([code]) for code in codes)])


@cache
def kinds(version: str) -> NDArray[np.uint8]:
    table = unicode.in_categories(version, "P") * np.uint8(PUNCTUATION)
    table[_ASCII_PUNCTUATION] = PUNCTUATION
    table[list(unicode.WHITESPACE)] = SPACE
    for first, last in _IDEOGRAPHS:
        table[first : last + 1] = IDEOGRAPH
    return table


@cache
def _cleaning(rules: BertRules) -> NDArray[np.uint16]:
    table = unicode.in_categories(rules.unicode, "Cc", "Cf", "Co", "Cs") * np.uint16(DROP)
    table[list(unicode.WHITESPACE)] = TO_SPACE
    if rules.pad_ideographs:
        table[kinds(rules.unicode) == IDEOGRAPH] = PAD
    table[[0xFFFD, *((0x0B, 0x0C, 0x85) if rules.drop_control_spaces else ())]] = DROP
    return table


@cache
def _dropped_marks(rules: BertRules) -> NDArray[np.bool_]:
    return unicode.in_categories(rules.unicode, *{"none": (), "nonspacing": ("Mn",), "all": ("M",)}[rules.drop_marks])
