"""Whether two recipes normalize every text alike. Steps that act on single characters are tried on every one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ggufvocab import unicode
from ggufvocab.audit.proof.report import Caveat, ExcludedCharacters, Obstacle
from ggufvocab.engine.build import normalizer
from ggufvocab.patterns.syntax import parse
from ggufvocab.patterns.tree import Chars
from ggufvocab.recipe.normalize import Lowercase, Nfc, Nmt, Normalizer, Replace, StripAccents
from ggufvocab.unicode import normal_forms, ranges

_SEPARATOR = "\N{SNOWMAN}"


class NormalizerComparison(NamedTuple):
    caveats: list[Caveat]
    # What both recipes make of each character that they change, apart from the excluded. None if that is not known.
    changes: dict[int, str] | None


def compare_normalizers(first: Sequence[Normalizer], second: Sequence[Normalizer]) -> NormalizerComparison:
    """Returns the caveats of two lists of normalizers, and what both do to the characters that are left."""
    caveats: list[Caveat] = []
    rests = []
    for steps in first, second:
        if steps and type(form := steps[0]) is Nfc and form == Nfc(unicode=form.unicode):
            entries = normal_forms.form_tables(form.unicode, compose=True, compatibility=False).entries
            touched = entries & (normal_forms.MAY_CHANGE | 0xFF) != 0  # The low byte is the combining class.
            caveats.append(ExcludedCharacters(ranges.of_table(touched), "that NFC can change or move"))
            steps = steps[1:]
        rests.append(tuple(steps))
    tables = [_changes(steps) for steps in dict.fromkeys(rests)]
    ours, theirs = tables[0], tables[-1]
    if ours is None or theirs is None:
        if rests[0] == rests[1]:
            return NormalizerComparison([] if tuple(first) == tuple(second) else caveats, None)
        steps = [step for step in rests[0] + rests[1] if not _acts_on_characters(step)] or [*rests[0], *rests[1]]
        step = next((step for step in steps if (step in rests[0]) != (step in rests[1])), steps[0])
        return NormalizerComparison(
            [Obstacle(step.describe(), "it differs, and acts on more than single characters")], None
        )
    if unequal := {code for code in ours.keys() | theirs.keys() if ours.get(code) != theirs.get(code)}:
        caveats.append(ExcludedCharacters(ranges.of_codes(unequal), "that are normalized differently"))
    return NormalizerComparison(caveats, {code: text for code, text in ours.items() if code not in unequal})


def _acts_on_characters(step: Normalizer) -> bool:
    """Whether the step changes each character by itself, whatever stands beside it."""
    if type(step) is Replace:
        wanted, is_regex = step.pattern
        return isinstance(parse(wanted, "16.0"), Chars) if is_regex else len(wanted) == 1
    return type(step) in (Lowercase, Nmt, StripAccents)


def _changes(steps: tuple[Normalizer, ...]) -> dict[int, str] | None:
    """Returns what the steps make of each character that they change, or None unless they act on each by itself."""
    if not steps:
        return {}
    if not all(map(_acts_on_characters, steps)) or any(len(getattr(step, "content", "")) > 8 for step in steps):
        return None
    run = normalizer(steps)

    def normalized(text: str) -> str:
        return run(text.encode()).decode()

    if normalized(_SEPARATOR) != _SEPARATOR:
        return None
    changes: dict[int, str] = {}
    for start in range(0, unicode.CODE_POINTS, 0x800):
        codes = np.arange(start, start + 0x800)
        codes = codes[(codes != ord(_SEPARATOR)) & ~ranges.holds(ranges.SURROGATES, codes)]
        text = (
            np.column_stack([codes, np.full_like(codes, ord(_SEPARATOR))]).astype("<u4").tobytes().decode("utf-32-le")
        )
        if (result := normalized(text)) != text:
            parts = result.split(_SEPARATOR)[:-1]
            if len(parts) != len(codes):
                return None
            changes |= {code: part for code, part in zip(codes.tolist(), parts, strict=True) if part != chr(code)}
    return changes
