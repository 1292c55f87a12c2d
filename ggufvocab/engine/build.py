"""Builds the stages that run a recipe, and links them into an engine.

plan.py says which steps run before the model. The table `_BUILDERS`, at the end of this file, gives the stages of each.
For a model like Qwen the chain is:

    LeftmostFirst -> ReadUtf8Stage -> NormalFormStage -> DfaSplitter -> BpeStage
"""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.base.limits import MAX_STEPS
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import BYTE_TOKEN_START, MARK, byte_of
from ggufvocab.bpe import BpeStage
from ggufvocab.engine import edits, plan
from ggufvocab.engine.cache import WordModel
from ggufvocab.engine.normalizers import bert_rules, maps, metaspace
from ggufvocab.engine.normalizers.charsmap import GraphemeCharsmap, PrefixCharsmap
from ggufvocab.engine.normalizers.forms import NormalFormStage
from ggufvocab.engine.normalizers.mapping import MapCharacters, SpellBytes
from ggufvocab.engine.python_stages import Fallback, PythonModel, PythonSplitter, PythonStage
from ggufvocab.engine.runner import Engine
from ggufvocab.engine.splitters.dfa import DfaMatcher, DfaSplitter
from ggufvocab.engine.splitters.matching import CharacterMatcher, LiteralMatcher, Matcher, MatchSplitter, PythonMatcher
from ggufvocab.engine.splitters.never_split import kept_words
from ggufvocab.engine.splitters.specials import LeftmostFirst, LongestFirst, TrieMatcher
from ggufvocab.engine.splitters.words import LineSplitter, RunSplitter, SpaceSplitter
from ggufvocab.engine.stage import Stage, link
from ggufvocab.engine.token_spans import TrackSpans
from ggufvocab.engine.ugm_parts import UnigramParts
from ggufvocab.errors import InputError, LimitError, VocabError
from ggufvocab.patterns.automaton import Automaton, TooComplex, automaton_for
from ggufvocab.patterns.chains import chain, compose
from ggufvocab.patterns.equality import split_alike
from ggufvocab.patterns.known import LINES
from ggufvocab.recipe import Recipe, model, normalize, split
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8
from ggufvocab.recipe.split import Split
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.spm import SpmStage
from ggufvocab.strings import Strings, as_text
from ggufvocab.ugm import UnigramStage
from ggufvocab.unicode import ranges
from ggufvocab.wpm import WordPieceStage

Models = dict[Hashable, list[Stage]]  # the stages of models that have been built


class TextStages(NamedTuple):
    """The stages before the model, under the names that a trace shows, and what they leave to the model."""

    special_tokens: list[Stage]
    normalize: list[Stage]
    pre_tokenize: list[Stage]
    byte_level: bool  # the model must spell the bytes as letters
    restarts: bool  # the model must start a word at each U+2581
    kept: dict[bytes, int]  # words that the model must not cut


def engine_for(
    recipe: Recipe,
    never_split: Sequence[str] = (),
    cache_bytes: int | None = None,
    models: Models | None = None,
) -> Engine:
    """The engine that encodes by `recipe`. `cache_bytes` bounds each thread's word cache.

    A model's tables are nearly all of the work. Engines that are given the same `models` build equal ones only once.
    """
    stages = text_stages(recipe, never_split)
    models = {} if models is None else models
    key = recipe.model, stages.byte_level, stages.restarts, tuple(stages.kept.items()), cache_bytes
    last = models[key] = models.pop(key, []) or model_stages(recipe.model, stages)  # so the last used comes last
    for stage in last:
        if isinstance(stage, WordModel) and cache_bytes is not None:
            stage.limit_cache(cache_bytes)
    rest = link(last)
    first = link([*stages.special_tokens, *stages.normalize, *stages.pre_tokenize], rest)
    return Engine(first, template=[item.id for item in recipe.post.single], fused_id=fused_id(recipe.model), model=rest)


def model_stages(step: model.Model, stages: TextStages) -> list[Stage]:
    """The stages that run the model `step`, including any work that `stages` leave to it."""
    match step:
        case model.Unigram():
            return _unigram(step, restarts=stages.restarts)
        case model.Spm():
            return [SpmStage(step)]
        case model.Bpe() if not _is_rare(step, byte_level=stages.byte_level):
            return [BpeStage(step, byte_level=stages.byte_level)]
        case model.WordPiece():
            return [WordPieceStage(step, kept=stages.kept)]
    return [_rare_model(step, stages)]


def fused_id(step: model.Model) -> int | None:
    """The id that replaces each run of unknown characters, or None if the model marks no such runs."""
    if isinstance(step, model.Merging):
        return step.unknown_id if min(step.byte_ids or [-1]) < 0 and step.on_unknown == "fuse" else None
    return step.unknown_id if isinstance(step, model.Unigram) else None


def _unigram(step: model.Unigram, *, restarts: bool) -> list[Stage]:
    viterbi = UnigramStage(step)
    stages: list[Stage] = [
        UnigramParts(viterbi, step.tokens, step.scores, pieces=step.pieces, restarts=restarts),
        viterbi,
    ]
    if not (step.bytes_by_run and step.byte_ids):
        return stages
    from ggufvocab.engine import rare

    by_runs = rare.UnigramByRuns(step, restarts=restarts)
    if min(step.byte_ids) < 0:
        return [PythonModel(by_runs)]
    # With every byte at hand, a run differs from its characters only where the unknown token's spelling is in it.
    spelling = b"" if step.unknown_id is None else step.tokens[step.unknown_id]
    return [Fallback(spelling, by_runs), *stages] if spelling else stages


def _is_rare(step: model.Bpe, *, byte_level: bool) -> bool:
    """Whether a BPE has an option that the compiled one lacks."""
    if step.continuation or step.word_end:
        return True
    if step.unknown_merges:
        return False
    if step.byte_ids:
        has_non_ascii_byte, lacks_a_byte = max(step.byte_ids[0x80:], default=-1) >= 0, min(step.byte_ids) < 0
        if has_non_ascii_byte if byte_level else lacks_a_byte:
            return True
    # The compiled loop never merges the unknown token or a byte token, so no merge may name one.
    gives_unknown = step.unknown_id is not None and step.on_unknown in ("fuse", "each")
    unknown = step.tokens[step.unknown_id or 0] if gives_unknown else None
    starts = [text for text in (unknown, BYTE_TOKEN_START if step.byte_ids else None) if text]
    return any(part == unknown or (step.byte_ids and byte_of(part) is not None) for part in _merge_parts(step, starts))


def _merge_parts(step: model.Bpe, starts: Sequence[bytes]) -> Iterator[bytes]:
    """The parts of each merge that holds one of `starts`."""
    for start in starts:
        search, at = re.compile(re.escape(start)).search, -1  # several times as fast as bytes.find
        while found := search(step.merges.data, at + 1):
            at = found.start()
            yield from step.merges[int(np.searchsorted(step.merges.offsets, at, "right")) - 1].split(step.separator)


def _rare_model(step: model.Model, stages: TextStages) -> Stage:
    from ggufvocab.engine import rare

    match step:
        case model.Bpe():
            return PythonModel(rare.AffixedBpe(step, byte_level=stages.byte_level))
        case model.WordLevel():
            return PythonModel(rare.WordLookup(step))
        case model.Rwkv():
            return PythonStage(rare.RwkvModel(step.tokens, step.unknown_id))
        case model.Plamo():
            byte_ids = step.byte_ids or ()
            return PythonStage(
                rare.PlamoModel(step.tokens, step.scores, pieces=step.pieces, byte_ids=byte_ids, segment=step.segment)
            )
    return PythonStage(partial(rare.hashed_chunks, len(step.tokens)))


def text_stages(
    recipe: Recipe, never_split: Sequence[str] = (), *, tracking: bool = False, fuse: bool = True
) -> TextStages:
    """The stages that run before the recipe's model, not yet linked.

    With `tracking`, they can keep track of spans, and hand on every word by itself. Without `fuse`, each step gets
    stages of its own, and nothing is left to the model.
    """
    if (count := len(recipe.normalize) + len(recipe.split)) > MAX_STEPS:
        raise LimitError(
            f"The tokenizer has {count} normalizers and pre-tokenizers, and the limit is {MAX_STEPS}.\n"
            "Remove some of them from its tokenizer.json."
        )
    kept = kept_words(recipe, never_split)
    raw, late = _special_steps(recipe)
    planned = plan.plan_steps(recipe, late, tracking=tracking, fuse=fuse)
    tracker = [TrackSpans()] if planned.tracks_start else []
    return TextStages(
        stages_of(raw),
        [*tracker, *kept.before_normalizing, *stages_of(planned.normalize)],
        [*kept.before_splitting, *stages_of(planned.pre_tokenize)],
        planned.byte_level,
        planned.restarts,
        kept.in_model,
    )


def normalizer(steps: Sequence[Step]) -> Callable[[bytes], bytes]:
    """A function that runs only these normalizers. Threads can share it."""
    observe, lock = observer(stages_of(plan.lowered(steps, ReadUtf8("keep"), in_parts=False))), Lock()

    def normalized(text: bytes) -> bytes:
        with lock:
            return b"".join(part for part in observe(text, False) if isinstance(part, bytes))

    return normalized


def _special_steps(recipe: Recipe) -> tuple[list[MatchSpecials], list[MatchSpecials]]:
    """The steps that match special tokens before the normalizers, and after them. Each list has one or none."""
    raw = tuple(special for special in recipe.specials.tokens if not special.options.normalized)
    late = tuple(special for special in recipe.specials.tokens if special.options.normalized)
    if late and recipe.normalize:
        normalized = normalizer(recipe.normalize)
        late = tuple(special._replace(text=normalized(special.text)) for special in late)
        if vanished := [special.id for special in late if not special.text]:
            raise VocabError(
                f"The normalizers leave nothing of added token {vanished[0]}, so Hugging Face finds it everywhere.\n"
                "Take that token out, or turn its `normalized` option off."
            )
    before = [replace(recipe.specials, tokens=raw)] if raw else []
    after = [replace(recipe.specials, tokens=late)] if late else []
    return before, after


def observer(stages: Sequence[Stage]) -> Callable[[str | bytes, bool], list[int | bytes]]:
    """A function from a text, and whether to parse special tokens, to the ids and parts that `stages` give.

    It is for one thread at a time.
    """
    parts: list[bytes] = []

    def keep(part: bytes) -> list[int]:
        parts.append(part)
        return [-1]

    engine = Engine(link([*stages, PythonStage(keep)]))

    def observe(text: str | bytes, parse_special: bool) -> list[int | bytes]:
        parts.clear()
        ids = engine.encode(text, False, parse_special).tolist()
        kept = iter(parts)
        return [next(kept) if token < 0 else token for token in ids]

    return observe


def matcher_for(pattern: Pattern, version: str) -> Matcher:
    """The fastest matcher of `pattern` at that version of Unicode: a plain search, an automaton, or `regex`."""
    if pattern.text and not pattern.is_regex:
        return LiteralMatcher(pattern.text.encode("utf-8", "surrogatepass"))
    if automaton := automaton_for(pattern, version):
        return DfaMatcher(automaton)
    from ggufvocab.patterns.regex_words import spans

    return PythonMatcher(partial(spans, pattern.text, version))


def split_stages(steps: Sequence[Split]) -> list[Stage]:
    """The stages of consecutive `Split` steps. Neighbours share one automaton where they can."""
    if _is_by_lines(steps):
        return [LineSplitter()]
    parts: list[Automaton | Stage] = []
    for step in steps:
        if step.keep == "removed" or automaton_for(step.pattern, step.unicode) is None:
            parts.append(MatchSplitter(matcher_for(step.pattern, step.unicode), step.keep, step.invert))
            continue
        automaton = chain([step])
        if parts and isinstance(before := parts[-1], Automaton):
            with suppress(TooComplex):
                automaton = compose(before, automaton)
                parts.pop()
        parts.append(automaton)
    return [DfaSplitter(part) if isinstance(part, Automaton) else part for part in parts]


def _is_by_lines(steps: Sequence[Split]) -> bool:
    """Whether `steps` do no more than part runs of line feeds from the text between them."""
    automaton = automaton_for(steps[0].pattern, steps[0].unicode) if len(steps) == 1 else None
    # Counting the classes spares nearly every other pattern the comparison.
    has_two_classes = automaton is not None and automaton.backward.shape[1] == 2
    return has_two_classes and bool(split_alike(steps, [Split(Pattern(LINES))]))


_WHITESPACE_RUN = f"[{''.join(map(chr, unicode.WHITESPACE))}]+"


def _refuse_spaces(data: bytes) -> list[tuple[int, int, None]]:
    """Hands the text on whole, or raises InputError for a run of whitespace on which llama.cpp aborts."""
    for run in re.findall(_WHITESPACE_RUN, as_text(data)):
        if len(run) > 1 and " " in run:
            raise InputError(
                f"llama.cpp aborts on the spaces {quoted(run)}: pre-tokenizer whitespace needs that model.\n"
                "Run `ggufvocab edit --set model=whitespace` on the file."
            )
    return [(0, len(data), None)]


def _replace(pattern: Pattern, content: str) -> Stage:
    return edits.ReplaceStage(matcher_for(pattern, "15.1"), content.encode())


_REWRITE_STAGES: dict[str, Callable[[], list[Stage]]] = {
    "soprano": lambda: [_replace(Pattern(_WHITESPACE_RUN), " "), MapCharacters(maps.lowercase("15.1", keep_dot=True))],
    "drop-zwnj": lambda: [_replace(Pattern(f"{mark}\u200c", is_regex=False), mark) for mark in "[<"],
    "refuse-spaces": lambda: [PythonSplitter(_refuse_spaces)],
}


def stages_of(steps: Sequence[Step]) -> list[Stage]:
    """The stages of planned steps, in order."""
    stages: list[Stage] = []
    for _, run in groupby(steps, type):
        alike = list(run)
        if splits := [step for step in alike if isinstance(step, Split)]:
            stages += split_stages(splits)
        else:
            stages += [stage for step in alike for stage in _build(step)]
    return stages


def _build(step: Step) -> list[Stage]:
    builder = next(_BUILDERS[kind] for kind in type(step).__mro__ if kind in _BUILDERS)
    try:
        return builder(step)
    except UnicodeEncodeError:
        raise _cannot_run(step, "its text has a lone surrogate") from None


def _cannot_run(step: Step, cause: str) -> VocabError:
    return VocabError(f"The {step.describe()} cannot be run: {cause}.\nCorrect it in the tokenizer.json.")


def _prefix_pass(step: plan.PrefixPass) -> list[Stage]:
    # SentencePiece trims the end after it has marked the spaces and added the prefix, but before it adds the suffix.
    return [
        PrefixCharsmap(
            step.blob,
            shielded=Strings.of(step.shield.texts),
            shield_prefixes=step.shield.prefixes,
            squeeze=step.squeeze,
            allow_surrogates=step.read.on_invalid == "allow-surrogates",
            trim_marks=step.marking is None or step.marking.replacement == MARK,
            keep_empty=step.marking is not None and (step.marking.suffix or not step.squeeze),
        )
    ]


def _bert_normalizer(step: normalize.BertNormalizer) -> list[Stage]:
    rules = bert_rules.rules_of(step)
    return [MapCharacters(bert_rules.actions(rules), rules.apply)]


def _metaspace(step: split.Metaspace) -> list[Stage]:
    if len(step.replacement) != 1:
        raise _cannot_run(step, "its replacement is not one character")
    return [metaspace.MetaspaceStage(step)]


def _fixed_length(step: split.FixedLength) -> list[Stage]:
    from ggufvocab.engine import rare

    if step.length < 1:
        raise _cannot_run(step, f"its length is {step.length}")
    return _words_by(partial(rare.fixed_length, step.length))


def _by_script(_: split.UnicodeScripts) -> list[Stage]:
    from ggufvocab.engine import rare

    return _words_by(rare.by_script)


def _dna(step: split.Dna) -> list[Stage]:
    from ggufvocab.engine import rare

    return [PythonSplitter(rare.DnaSplitter(step.tokens, auto_tags=step.auto_tags))]


def _words_by(function: Callable[[str], Iterable[tuple[int, int]]]) -> list[Stage]:
    return [MatchSplitter(PythonMatcher(function), "removed", invert=True)]


def _between_whitespace() -> Stage:
    return SpaceSplitter(unicode.whitespace() * np.uint8(bert_rules.SPACE))


def _digits(step: split.Digits) -> list[Stage]:
    numbers = unicode.numbers() if step.unicode == "17.0" else unicode.in_categories(step.unicode, "N")
    return [RunSplitter(numbers, most=1) if step.individual else RunSplitter(numbers)]


def _special_matcher(step: MatchSpecials) -> list[Stage]:
    if step.order == "longest":
        return [LongestFirst(step.tokens)]
    if not step.searches_anew:
        return [LeftmostFirst(step.tokens, unicode.word_characters, searches_anew=False)]
    lowest_by_text = {special.text: special for special in sorted(step.tokens, reverse=True)}
    return [LeftmostFirst(list(lowest_by_text.values()), _newer_word_characters, searches_anew=True)]


@cache
def _newer_word_characters() -> NDArray[np.bool_]:
    members = tuple(json.loads((unicode.TABLES / "word-ranges-18.0.json").read_bytes()))
    return ranges.holds(members, np.arange(unicode.CODE_POINTS))


_BUILDERS: dict[type[Step], Callable[[Any], list[Stage]]] = {
    ReadUtf8: lambda step: [edits.ReadUtf8Stage(allow_surrogates=step.on_invalid == "allow-surrogates")],
    MatchSpecials: _special_matcher,
    # Normalizers
    normalize.NormalForm: lambda step: [
        NormalFormStage(step.unicode, compose=step.compose, compatibility=step.compatibility)
    ],
    normalize.Lowercase: lambda step: [MapCharacters(maps.lowercase(step.unicode, keep_dot=step.unicode != "15.1"))],
    normalize.StripAccents: lambda _: [MapCharacters(maps.without_marks())],
    normalize.Nmt: lambda _: [MapCharacters(maps.nmt())],
    normalize.ByteLetters: lambda _: [SpellBytes()],
    normalize.Strip: lambda step: [edits.StripStage(left=step.left, right=step.right)],
    normalize.Prepend: lambda step: [edits.PrependStage(step.text.encode())],
    normalize.Replace: lambda step: [edits.ReplaceStage(matcher_for(step.pattern, "16.0"), step.content.encode())],
    normalize.BertNormalizer: _bert_normalizer,
    normalize.Charsmap: lambda step: [GraphemeCharsmap(step.blob)],
    normalize.CollapseSpaces: lambda _: [edits.CollapseSpacesStage()],
    normalize.Rewrite: lambda step: _REWRITE_STAGES[step.rule](),
    plan.PrefixPass: _prefix_pass,
    # Pre-tokenizers. `Split` is missing, because neighbours are built together.
    split.WhitespaceSplit: lambda _: [_between_whitespace()],
    split.Whitespace: lambda _: [_between_whitespace(), RunSplitter(unicode.word_characters())],
    split.Digits: _digits,
    split.Punctuation: lambda step: [
        MatchSplitter(
            CharacterMatcher(bert_rules.kinds(step.unicode) == bert_rules.PUNCTUATION), step.keep, invert=False
        )
    ],
    split.CharDelimiterSplit: lambda step: split_stages([Split(Pattern(step.delimiter, False), "removed")]),
    split.UnicodeScripts: _by_script,
    split.FixedLength: _fixed_length,
    split.BertPreTokenizer: lambda step: [SpaceSplitter(bert_rules.kinds(step.unicode, ideographs=False))],
    split.KeepWhole: lambda step: [MatchSplitter(TrieMatcher(step.texts), "isolated", invert=False)],
    split.Metaspace: _metaspace,
    split.AddSpace: lambda _: [edits.PrependStage(b" ", unless_spaced=True)],
    split.ByteLevel: lambda _: [SpellBytes()],
    split.MarkLines: lambda _: [edits.MarkLinesStage()],
    split.Dna: _dna,
    # Fused steps
    plan.CollapseAndMark: lambda step: [
        metaspace.CollapseAndMarkStage(step.marking, any_whitespace=step.any_whitespace)
    ],
    plan.BertWords: lambda step: [SpaceSplitter(bert_rules.kinds(step.unicode))],
    plan.WholeTokens: lambda step: _special_matcher(step.matching),
}
