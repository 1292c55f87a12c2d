"""What BERT's normalizer does to each character, and where its words end, as tables."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.engine.normalizers.maps import ASK, DROP, KEEP, PAD, TO_SPACE, CharacterMap, character_map
from ggufvocab.recipe.normalize import BertNormalizer, Nfd, Normalizer
from ggufvocab.unicode.normal_forms import SYLLABLES, decompose, nfd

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
# "8.0" stands for tokenizers 0.23, and "18.0" for 1.0, which has kept the old categories.
_DECOMPOSITION_AND_CASE = {"8.0": ("9.0", "17.0"), "15.1": ("15.1", "15.1"), "18.0": ("17.0", "18.0")}
_CATEGORIES = {"8.0": "8.0", "15.1": "15.1", "18.0": "8.0"}


@dataclass(frozen=True)
class BertRules:
    """The fields of `BertNormalizer`, as a key that is quick to look up."""

    unicode: str
    lowercase: bool
    decompose: str
    drop_marks: str
    drop_control_spaces: bool
    pad_ideographs: bool
    clean: bool

    def apply(self, data: bytes) -> bytes:
        """Normalizes text the slow way, which alone can put combining marks in order."""
        cleaning = _cleaning(self)
        codes = map(ord, data.decode("utf-8", "surrogatepass"))
        return self.fold([0x20 if cleaning[code] == TO_SPACE else code for code in codes if cleaning[code] != DROP])

    def fold(self, codes: list[int]) -> bytes:
        """Decomposes cleaned code points, drops their marks, pads ideographs and lowercases, as the rules say."""
        version, case_version = _DECOMPOSITION_AND_CASE[self.unicode]
        if self.decompose != "no":
            codes = nfd(codes, version) if self.decompose == "full" else [decompose(code, version)[0] for code in codes]
        marks = _dropped_marks(self)
        cleaning = _cleaning(self)
        text = "".join(f" {chr(code)} " if cleaning[code] == PAD else chr(code) for code in codes if not marks[code])
        if self.lowercase:
            text = text.replace("\u0130", "i\u0307") if self.unicode != "15.1" else text
            text = text.translate(unicode.lowercase(case_version))
        return text.encode("utf-8", "surrogatepass")


def rules_of(step: BertNormalizer) -> BertRules:
    return BertRules(**vars(step))


def in_passes(step: BertNormalizer) -> list[Normalizer]:
    """Steps that do the same as `step` without `BertRules.apply`, which cannot keep track of spans."""
    if step.decompose != "full":
        return [step]
    return [
        replace(step, decompose="no", drop_marks="none", lowercase=False),
        Nfd(_DECOMPOSITION_AND_CASE[step.unicode][0]),
        replace(step, decompose="no", clean=False, pad_ideographs=False),
    ]


@cache
def actions(rules: BertRules) -> CharacterMap:
    """What the normalizer does to each character. Those whose marks may need reordering get ASK."""
    version, case_version = _DECOMPOSITION_AND_CASE[rules.unicode]
    cleaning = _cleaning(rules)
    table = np.where(_dropped_marks(rules), np.uint16(DROP), cleaning)
    changed = set(unicode.lowercase(case_version) if rules.lowercase else ())
    if rules.decompose != "no":
        changed |= {*unicode.decompositions(version), *SYLLABLES}
    found = character_map(table, {code: rules.fold([code]) for code in changed if cleaning[code] in (KEEP, PAD)})
    if rules.decompose == "full":
        surviving = {code for code in unicode.combining_classes(version) if not _dropped_marks(rules)[code]}
        holders = [code for code, parts in unicode.decompositions(version).items() if not surviving.isdisjoint(parts)]
        table[[*surviving, *holders]] = ASK
    return found


@cache
def kinds(version: str, *, ideographs: bool = True) -> NDArray[np.uint8]:
    """The kind of each code point at that version of Unicode: IN_WORD, SPACE, PUNCTUATION or IDEOGRAPH."""
    table = unicode.in_categories(version, "P") * np.uint8(PUNCTUATION)
    table[_ASCII_PUNCTUATION] = PUNCTUATION
    table[list(unicode.WHITESPACE)] = SPACE
    if ideographs:
        for first, last in _IDEOGRAPHS:
            table[first : last + 1] = IDEOGRAPH
    return table


@cache
def _cleaning(rules: BertRules) -> NDArray[np.uint16]:
    table = unicode.in_categories(_CATEGORIES[rules.unicode], "Cc", "Cf", "Co", "Cs") * np.uint16(DROP)
    table[list(unicode.WHITESPACE)] = TO_SPACE
    table[ord("\ufffd")] = DROP
    if rules.drop_control_spaces:
        table[list(b"\v\f\x85")] = DROP
    if not rules.clean:
        table[:] = KEEP
    if rules.pad_ideographs:
        table[kinds(rules.unicode) == IDEOGRAPH] = PAD
    return table


@cache
def _dropped_marks(rules: BertRules) -> NDArray[np.bool_]:
    return unicode.in_categories(
        _CATEGORIES[rules.unicode], *{"none": (), "nonspacing": ("Mn",), "all": ("M",)}[rules.drop_marks]
    )
