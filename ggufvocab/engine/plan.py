"""Rewrites the steps before a recipe's model into those that the engine runs. The model's words stay the same.

Neighbours that have a faster stage together are fused, steps that do two things are taken apart, and a `ReadUtf8` goes
wherever the text may need repair. A last step that the model can do itself is left to it. For T5 in the `hf` dialect:

    recipe    Charsmap, WhitespaceSplit, Metaspace(split=True)
    plan      ReadUtf8, Charsmap, ReadUtf8, CollapseAndMark, and Unigram starts a word at each U+2581

Without fusing, T5 runs at 0.55 of its speed on English, 0.53 on code and 0.75 on CJK. BERT runs at 0.95, 0.72 and 1.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ggufvocab.base.spelling import MARK
from ggufvocab.engine.normalizers.bert_rules import in_passes
from ggufvocab.recipe import Recipe, normalize, split
from ggufvocab.recipe.model import Bpe, Model, Unigram
from ggufvocab.recipe.normalize import BertNormalizer, Charsmap, CollapseSpaces, Shield
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8, Special
from ggufvocab.recipe.split import BertPreTokenizer, KeepWhole, Metaspace, Split, Splitter, WhitespaceSplit
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.recipe.step import step as define_step


@define_step
class CollapseAndMark(Splitter):
    """`WhitespaceSplit` (with `any_whitespace`) or `CollapseSpaces`, and then `marking`, in one pass."""

    cuts_words = False

    marking: Metaspace
    any_whitespace: bool

    @property
    def needs_utf8(self) -> bool:
        return self.any_whitespace


@define_step
class BertWords(BertPreTokenizer):
    """Also makes a word of each ideograph, which saves the normalizer from putting spaces round it."""


@define_step
class WholeTokens(Splitter):
    """`KeepWhole`, where the model would only look each of the texts up."""

    needs_utf8 = False

    matching: MatchSpecials


@define_step
class PrefixPass(normalize.Normalizer):
    """SentencePiece's normalizer. `Shield`, `Charsmap` by prefix and `CollapseSpaces` by piece are its three parts."""

    needs_utf8 = False
    may_break_utf8 = True

    shield: Shield
    blob: bytes | None
    squeeze: bool
    read: ReadUtf8
    marking: Metaspace | None  # the next step, if it is one


class StepPlan(NamedTuple):
    """The steps to run before the model, in order, and what is left to the model."""

    normalize: list[Step]  # those before the first that cuts the text into words
    pre_tokenize: list[Step]  # the others
    tracks_start: bool  # spans must be tracked even if no offsets are asked for
    byte_level: bool  # the model must spell the bytes as letters
    restarts: bool  # the model must start a word at each U+2581


def plan_steps(recipe: Recipe, late_specials: Sequence[Step], *, tracking: bool, fuse: bool) -> StepPlan:
    """Plans a recipe's normalizers, then `late_specials`, then its pre-tokenizers.

    With `tracking`, every step can keep track of spans. Without `fuse`, no steps are joined or left to the model.
    """
    steps: list[Step] = [*recipe.normalize, *late_specials, *recipe.split]
    tracks_start = _must_track_start(steps)
    if fuse:
        steps = _fused(steps, recipe.model, tracking=tracking or tracks_start)
    steps = lowered(steps, recipe.read, in_parts=tracking or tracks_start or not fuse)

    byte_level = fuse and isinstance(recipe.model, Bpe) and steps[-1:] == [split.ByteLevel()]
    restarts = fuse and isinstance(recipe.model, Unigram) and steps[-1:] == [_split_before(MARK)]
    if byte_level or (restarts and not tracking):
        steps.pop()
    cut = next((at for at, step in enumerate(steps) if step.cuts_words), len(steps))
    return StepPlan(steps[:cut], steps[cut:], tracks_start, byte_level, restarts)


def _fused(steps: Sequence[Step], model: Model, *, tracking: bool) -> list[Step]:
    """`steps` with neighbours fused where that is faster. With `tracking`, only into steps that can track spans."""
    fused: list[Step] = []
    for step in steps:
        if fused and (joined := _joined(fused[-1], step, tracking)):
            fused[-1:] = joined
        else:
            fused.append(step)
    if fused and isinstance(last := fused[-1], KeepWhole) and isinstance(model, Bpe) and model.whole_words == "all":
        tokens = [Special(token, text, False) for text in last.texts if (token := model.tokens.find(text)) is not None]
        if len(tokens) == len(last.texts) and all(model.pieces[special.id] for special in tokens):
            fused[-1] = WholeTokens(MatchSpecials(tuple(tokens)))
    return fused


def _joined(first: Step, second: Step, tracking: bool) -> list[Step] | None:
    """The faster steps that replace two neighbours, or None if there are none."""
    match first, second:
        case BertNormalizer(pad_ideographs=True), BertPreTokenizer():
            return [replace(first, pad_ideographs=False), BertWords(second.unicode)]
        case _, Metaspace(suffix=False, after_special=True) if second.replacement == MARK and not tracking:
            if first == CollapseSpaces():
                return [CollapseAndMark(second, any_whitespace=False)]
            # Each word then starts with a mark, so the split at the marks parts the words again.
            if first == WhitespaceSplit() and second.split and second.prefix and not second.before_space:
                return [CollapseAndMark(second, any_whitespace=True)]
    return None


def _must_track_start(steps: Sequence[Step]) -> bool:
    """Whether a step can drop the start of the text before a `Metaspace` that marks only that start."""
    may_have_moved = False
    for step in steps:
        if (
            may_have_moved
            and isinstance(step, Metaspace)
            and step.prefix
            and not (step.after_special or step.by_position)
        ):
            return True
        may_have_moved |= not step.keeps_start
    return False


def lowered(steps: Sequence[Step], read: ReadUtf8, *, in_parts: bool) -> list[Step]:
    """Steps that do the same as `steps` and each have a builder, with `read` wherever the text may need repair.

    With `in_parts`, BERT's normalizer is taken apart into passes that can track spans.
    """
    parts = [part for step in _with_prefix_passes(steps, read) for part in _parts(step, in_parts)]
    # The charsmap by prefix repairs as it goes, and does not normalize the U+FFFD that it writes.
    is_valid = read.on_invalid != "keep" and not (parts and isinstance(parts[0], PrefixPass))
    result: list[Step] = [read] if is_valid else []
    for step in parts:
        if not is_valid and step.needs_utf8:
            result.append(read)
            is_valid = True
        result.append(step)
        is_valid = is_valid and not step.may_break_utf8
    return result


def _with_prefix_passes(steps: Sequence[Step], read: ReadUtf8) -> Iterator[Step]:
    """`steps`, with each run of `Shield`, `Charsmap` by prefix and `CollapseSpaces` as one `PrefixPass`."""
    remaining = deque(steps)
    while remaining:
        count = len(remaining)
        shield, blob, squeeze = Shield(()), None, False
        if isinstance(step := remaining[0], Shield):
            shield = step
            remaining.popleft()
        if remaining and isinstance(step := remaining[0], Charsmap):
            remaining.popleft()
            if step.by_grapheme:  # it ignores a shield, so that is dropped
                yield step
                continue
            blob = step.blob
        if remaining and remaining[0] == CollapseSpaces(by_piece=True):
            squeeze = True
            remaining.popleft()
        if len(remaining) == count:
            yield remaining.popleft()
            continue
        following = remaining[0] if remaining else None
        yield PrefixPass(shield, blob, squeeze, read, following if isinstance(following, Metaspace) else None)


def _parts(step: Step, in_parts: bool) -> Sequence[Step]:
    """The simpler steps that `step` is run as, or else just `step`."""
    match step:
        case Metaspace(split=True):
            return replace(step, split=False), _split_before(step.replacement)
        case CollapseAndMark(marking=Metaspace(split=True)):
            return step, _split_before(MARK)
        case BertNormalizer() if in_parts:
            return in_passes(step)
    return (step,)


def _split_before(mark: str) -> Split:
    return Split(Pattern(mark, is_regex=False), "merged-with-next")
