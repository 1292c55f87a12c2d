"""Finds the stages that split text as a list of patterns does: compiled ones where there are any."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ggufvocab import unicode
from ggufvocab.engine.normalizers.repair import Repair
from ggufvocab.engine.splitters.matching import ByFunction, Literal, Matcher, Splitting
from ggufvocab.engine.splitters.words import CasedWords, DeepSeekWords, Gpt2Words, Lines, Llama3Words, Runs
from ggufvocab.engine.stage import Scripted, Stage
from ggufvocab.patterns import known as patterns
from ggufvocab.patterns.known import CONTRACTION, DIGIT, FOLDED_CONTRACTION, THREE_DIGITS
from ggufvocab.recipe.split import Split
from ggufvocab.recipe.step import Pattern

_MOST_PASSES = 8  # a chain has room for only so many stages
_DIGITS = {DIGIT: 1, THREE_DIGITS: 3}


def matcher_for(pattern: Pattern, unicode: str) -> Matcher:
    if pattern.text and not pattern.is_regex:
        return Literal(pattern.text.encode("utf-8", "surrogatepass"))
    from ggufvocab.patterns.regex_words import spans

    return ByFunction(partial(spans, pattern.text, unicode))


def split_stages(steps: Sequence[Split]) -> list[Stage]:
    """The fastest stages that split exactly as `steps` do. There are never more stages than steps."""
    stages: list[Stage] = []
    for before, step in zip([None, *steps], steps, strict=False):
        plain = step.pattern.is_regex and step.keep == "isolated"
        if plain and step.pattern.text == patterns.GPT2 and before == Split(Pattern(DIGIT), unicode=step.unicode):
            stages[-1] = Gpt2Words(step.unicode, lone_digits=True)
        else:
            stage = _compiled(step.pattern.text, step.unicode) if plain else None
            stages.append(stage or Splitting(matcher_for(step.pattern, step.unicode), step.keep, step.invert))
    return stages


def splitters(passes: tuple[str, ...], version: str) -> list[Stage]:
    if (compiled := compiled_splitters(passes, version)) is not None:
        return compiled
    from ggufvocab.patterns.regex_words import RegexWords

    return [Repair(allow_surrogates=True), Scripted(RegexWords(passes, version))]


def compiled_splitters(passes: tuple[str, ...], version: str) -> list[Stage] | None:
    if passes == (DIGIT, patterns.GPT2):
        return [Gpt2Words(version, lone_digits=True)]
    stages = []
    for pattern in passes[:_MOST_PASSES]:
        if (stage := _compiled(pattern, version)) is None:
            return None
        stages.append(stage)
    return stages if len(stages) == len(passes) else None


def _compiled(published: str, version: str) -> Stage | None:
    pattern = published.replace(FOLDED_CONTRACTION, CONTRACTION)
    long_s = pattern != published
    if long_s and CONTRACTION in published:
        return None
    if pattern == patterns.LINES:
        return Lines()
    if pattern == patterns.GPT2:
        return Gpt2Words(version, lone_digits=False)
    if pattern == patterns.DEEPSEEK3:
        return DeepSeekWords(version)
    if pattern in _DIGITS:
        return Runs(unicode.in_categories(version, "N"), most=_DIGITS[pattern])
    if pattern in (patterns.KANA_HAN, patterns.KANA_HAN.encode().decode("unicode_escape")):
        members = np.zeros(unicode.CODE_POINTS, bool)
        members[0x3040:0x3100] = members[0x4E00:0x9FA6] = True
        return Runs(members)
    if pattern in (patterns.LLAMA3, patterns.QWEN2, patterns.QWEN35):
        letters = ("L", "M") if pattern == patterns.QWEN35 else ("L",)
        return Llama3Words(version, letters, digits=3 if pattern == patterns.LLAMA3 else 1, long_s=long_s)
    for cases in patterns.CASES, patterns.ASCII_CASES:
        for ending, number in ("", DIGIT), (CONTRACTION + "?", THREE_DIGITS):
            if pattern == f"{patterns.cased(cases, ending)}|{number}|{patterns.SLASH_TAIL}":
                ascii_case = cases is patterns.ASCII_CASES
                return CasedWords(
                    version, ascii_case=ascii_case, digits=_DIGITS[number], contractions=bool(ending), long_s=long_s
                )
    return None
