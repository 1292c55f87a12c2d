"""The table from each kind of step to the stages that run it."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

from ggufvocab import unicode
from ggufvocab.engine import fusing
from ggufvocab.engine.models.dna import DnaSplitter
from ggufvocab.engine.normalizers import bert_rules, edits, maps, metaspace
from ggufvocab.engine.normalizers.charsmap import ByGrapheme, ByPrefix
from ggufvocab.engine.normalizers.forms import NormalForm
from ggufvocab.engine.normalizers.mapping import MapCharacters, SpellBytes
from ggufvocab.engine.normalizers.repair import Repair
from ggufvocab.engine.normalizers.rewrites import REWRITE_STAGES
from ggufvocab.engine.placing import ScriptedSplitter
from ggufvocab.engine.splitters import rare
from ggufvocab.engine.splitters.matching import ByFunction, Members, Splitting
from ggufvocab.engine.splitters.spaced import SpacedWords
from ggufvocab.engine.splitters.specials import AnyOf, LeftmostFirst, LongestFirst
from ggufvocab.engine.splitters.splitting import matcher_for, split_stages
from ggufvocab.engine.splitters.words import Runs
from ggufvocab.engine.stage import Stage
from ggufvocab.errors import VocabError
from ggufvocab.recipe import normalize, split
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8
from ggufvocab.recipe.step import Pattern, Step, step
from ggufvocab.spelling import MARK
from ggufvocab.strings import Strings


@step
class PrefixPass(normalize.Normalizer):
    """SentencePiece's normalizer. `Shield`, `Charsmap` by prefix and `CollapseSpaces` by piece are its three parts."""

    shield: normalize.Shield
    blob: bytes | None
    squeeze: bool
    read: ReadUtf8
    marking: split.Metaspace | None  # the next step, if it is one


def stages_of(steps: Sequence[Step]) -> list[Stage]:
    stages: list[Stage] = []
    for _, run in groupby(steps, type):
        alike = list(run)
        if splits := [one for one in alike if isinstance(one, split.Split)]:
            stages += split_stages(splits)
        else:
            stages += [stage for one in alike for stage in _build(one)]
    return stages


def _build(one: Step) -> list[Stage]:
    builder = next(_BUILDERS[kind] for kind in type(one).__mro__ if kind in _BUILDERS)
    try:
        return builder(one)
    except UnicodeEncodeError:
        raise _cannot_run(one, "its text has a lone surrogate") from None


def _cannot_run(one: Step, cause: str) -> VocabError:
    return VocabError(f"The {one.describe()} cannot be run: {cause}.\nCorrect it in the tokenizer.json.")


def _prefix_pass(one: PrefixPass) -> list[Stage]:
    # SentencePiece trims the end after it has marked the spaces and added the prefix, but before it adds the suffix.
    return [
        ByPrefix(
            one.blob,
            shielded=Strings.of(one.shield.texts),
            shield_prefixes=one.shield.prefixes,
            squeeze=one.squeeze,
            allow_surrogates=one.read.on_invalid == "allow-surrogates",
            trim_marks=one.marking is None or one.marking.replacement == MARK,
            keep_empty=one.marking is not None and (one.marking.suffix or not one.squeeze),
        )
    ]


def _bert_normalizer(one: normalize.BertNormalizer) -> list[Stage]:
    rules = bert_rules.rules_of(one)
    return [MapCharacters(bert_rules.actions(rules), rules.apply)]


def _metaspace(one: split.Metaspace) -> list[Stage]:
    if len(one.replacement) != 1:
        raise _cannot_run(one, "its replacement is not one character")
    return [metaspace.Metaspace(one)]


def _fixed_length(one: split.FixedLength) -> list[Stage]:
    if one.length < 1:
        raise _cannot_run(one, f"its length is {one.length}")
    return _words_by(partial(rare.fixed_length, one.length))


def _words_by(function: Callable[[str], Iterable[tuple[int, int]]]) -> list[Stage]:
    return [Splitting(ByFunction(function), "removed", invert=True)]


def _between_whitespace() -> Stage:
    return SpacedWords(unicode.whitespace() * np.uint8(bert_rules.SPACE))


def _special_matcher(one: MatchSpecials) -> list[Stage]:
    return [(LongestFirst if one.order == "longest" else LeftmostFirst)(one.tokens)]


_BUILDERS: dict[type[Step], Callable[[Any], list[Stage]]] = {
    ReadUtf8: lambda one: [Repair(allow_surrogates=one.on_invalid == "allow-surrogates")],
    MatchSpecials: _special_matcher,
    # Normalizers
    normalize.NormalForm: lambda one: [NormalForm(one.unicode, compose=one.compose, compatibility=one.compatibility)],
    normalize.Lowercase: lambda one: [MapCharacters(maps.lowercase(one.unicode, keep_dot=one.unicode == "17.0"))],
    normalize.StripAccents: lambda _: [MapCharacters(maps.without_marks())],
    normalize.Nmt: lambda _: [MapCharacters(maps.nmt())],
    normalize.ByteLetters: lambda _: [SpellBytes()],
    normalize.Strip: lambda one: [edits.Strip(left=one.left, right=one.right)],
    normalize.Prepend: lambda one: [edits.Prepend(one.text.encode())],
    normalize.Replace: lambda one: [edits.Replace(matcher_for(one.pattern, "16.0"), one.content.encode())],
    normalize.BertNormalizer: _bert_normalizer,
    normalize.Charsmap: lambda one: [ByGrapheme(one.blob)],
    normalize.CollapseSpaces: lambda _: [edits.CollapseSpaces()],
    normalize.Rewrite: lambda one: REWRITE_STAGES[one.rule](),
    PrefixPass: _prefix_pass,
    # Pre-tokenizers. `Split` is missing, because neighbours are built together.
    split.WhitespaceSplit: lambda _: [_between_whitespace()],
    split.Whitespace: lambda _: [_between_whitespace(), Runs(unicode.word_characters())],
    split.Digits: lambda one: [Runs(unicode.numbers(), most=1) if one.individual else Runs(unicode.numbers())],
    split.Punctuation: lambda one: [
        Splitting(Members(bert_rules.kinds("8.0") == bert_rules.PUNCTUATION), one.keep, invert=False)
    ],
    split.CharDelimiterSplit: lambda one: split_stages([split.Split(Pattern(one.delimiter, False), "removed")]),
    split.UnicodeScripts: lambda _: _words_by(rare.by_script),
    split.FixedLength: _fixed_length,
    split.BertPreTokenizer: lambda one: [SpacedWords(bert_rules.kinds(one.unicode, ideographs=False))],
    split.KeepWhole: lambda one: [Splitting(AnyOf(one.texts), "isolated", invert=False)],
    split.Metaspace: _metaspace,
    split.AddSpace: lambda _: [edits.Prepend(b" ", unless_spaced=True)],
    split.ByteLevel: lambda _: [SpellBytes()],
    split.MarkLines: lambda _: [edits.MarkLines()],
    split.Dna: lambda one: [ScriptedSplitter(DnaSplitter(one.tokens, auto_tags=one.auto_tags))],
    # Fused steps
    fusing.CollapseAndMark: lambda one: [metaspace.Spaces(one.marking, any_whitespace=one.any_whitespace)],
    fusing.BertWords: lambda one: [SpacedWords(bert_rules.kinds(one.unicode))],
    fusing.WholeTokens: lambda one: _special_matcher(one.matching),
}
