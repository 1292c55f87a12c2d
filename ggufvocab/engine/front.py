"""Turns the steps that come before a recipe's model into stages."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from threading import Lock
from typing import NamedTuple

from ggufvocab.engine import fusing
from ggufvocab.engine.building import PrefixPass, stages_of
from ggufvocab.engine.fusing import CollapseAndMark, WholeTokens
from ggufvocab.engine.normalizers.bert_rules import in_passes
from ggufvocab.engine.observing import observer
from ggufvocab.engine.splitters.never_split import kept_words
from ggufvocab.engine.stage import Stage
from ggufvocab.engine.tracking import Track
from ggufvocab.errors import LimitError, VocabError
from ggufvocab.limits import MAX_STEPS
from ggufvocab.recipe import Recipe, normalize, split
from ggufvocab.recipe.model import Bpe, Unigram
from ggufvocab.recipe.normalize import Charsmap, CollapseSpaces, Shield
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8
from ggufvocab.recipe.split import Metaspace, Split
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.spelling import MARK

# A trace shows these under "normalize", as long as nothing has cut the text into words.
_REWRITING = (
    ReadUtf8,
    normalize.Normalizer,
    MatchSpecials,
    CollapseAndMark,
    Metaspace,
    split.AddSpace,
    split.MarkLines,
)
# Tables from a file can make these break a character apart.
_MAY_BREAK_UTF8 = (PrefixPass, Charsmap, MatchSpecials, split.KeepWhole)
_TAKES_ANY_BYTES = (
    *(PrefixPass, CollapseSpaces, MatchSpecials, Metaspace, Split),
    *(split.KeepWhole, WholeTokens, split.AddSpace, split.ByteLevel),
)
# After these, the text's first character still comes from the start of the input.
_KEEPS_START = (normalize.NormalForm, normalize.Lowercase, normalize.Prepend, normalize.ByteLetters)


class Front(NamedTuple):
    """The stages before the model, under the names that a trace shows, and what they leave to the model."""

    special_tokens: list[Stage]
    normalize: list[Stage]
    pre_tokenize: list[Stage]
    byte_level: bool  # the model must spell the bytes as letters
    restarts: bool  # the model must start a word at each U+2581
    kept: dict[bytes, int]  # words that the model must not cut


def front(recipe: Recipe, never_split: Sequence[str] = (), *, tracking: bool = False, fuse: bool = True) -> Front:
    """With `tracking`, the stages can keep track of spans, and hand on every word by itself.

    Without `fuse`, each step gets stages of its own, and nothing is left to the model.
    """
    if (count := len(recipe.normalize) + len(recipe.split)) > MAX_STEPS:
        raise LimitError(
            f"The tokenizer has {count} normalizers and pre-tokenizers, and the limit is {MAX_STEPS}.\n"
            "Remove some of them from its tokenizer.json."
        )
    kept = kept_words(recipe, never_split)
    raw, late = _special_steps(recipe)
    steps: list[Step] = [*recipe.normalize, *late, *recipe.split]
    tracks_start = _must_track_start(steps)
    if fuse:
        steps = fusing.fuse(steps, recipe.model, tracking=tracking or tracks_start)
    steps = _lowered(steps, recipe.read, in_parts=tracking or tracks_start or not fuse)

    byte_level = fuse and isinstance(recipe.model, Bpe) and steps[-1:] == [split.ByteLevel()]
    restarts = fuse and isinstance(recipe.model, Unigram) and steps[-1:] == [_split_before(MARK)]
    if byte_level or (restarts and not tracking):
        steps.pop()
    cut = next((at for at, one in enumerate(steps) if not isinstance(one, _REWRITING)), len(steps))
    return Front(
        stages_of(raw),
        [*([Track()] if tracks_start else []), *kept.before_normalizing, *stages_of(steps[:cut])],
        [*kept.before_splitting, *stages_of(steps[cut:])],
        byte_level,
        restarts,
        kept.in_model,
    )


def normalizer(steps: Sequence[Step]) -> Callable[[bytes], bytes]:
    """A function that runs only these normalizers. Threads can share it."""
    observe, lock = observer(stages_of(_lowered(steps, ReadUtf8("keep"), in_parts=False))), Lock()

    def normalized(text: bytes) -> bytes:
        with lock:
            return b"".join(part for part in observe(text, False) if isinstance(part, bytes))

    return normalized


def _special_steps(recipe: Recipe) -> tuple[list[MatchSpecials], list[MatchSpecials]]:
    """What is matched before the normalizers, and what after them."""
    raw = tuple(one for one in recipe.specials.tokens if not one.options.normalized)
    late = tuple(one for one in recipe.specials.tokens if one.options.normalized)
    if late and recipe.normalize:
        normalized = normalizer(recipe.normalize)
        late = tuple(one._replace(text=normalized(one.text)) for one in late)
        if vanished := [one.id for one in late if not one.text]:
            raise VocabError(
                f"The normalizers leave nothing of added token {vanished[0]}, so Hugging Face finds it everywhere.\n"
                "Take that token out, or turn its `normalized` option off."
            )
    early, after = ([replace(recipe.specials, tokens=tokens)] if tokens else [] for tokens in (raw, late))
    return early, after


def _must_track_start(steps: Sequence[Step]) -> bool:
    """Whether it takes spans to tell if a `Metaspace` has the start of the input before it."""
    may_have_moved = False
    for one in steps:
        if may_have_moved and isinstance(one, Metaspace) and one.prefix and not one.after_special:
            return True
        may_have_moved |= not (isinstance(one, _KEEPS_START) or (isinstance(one, Charsmap) and one.by_grapheme))
    return False


def _lowered(steps: Sequence[Step], read: ReadUtf8, *, in_parts: bool) -> list[Step]:
    """The same work as steps that each have a builder, with a `ReadUtf8` wherever text may need repair."""
    parts = [part for one in _with_prefix_passes(steps, read) for part in _parts(one, in_parts)]
    # The charsmap by prefix repairs as it goes, and does not normalize the U+FFFD that it writes.
    is_valid = read.on_invalid != "keep" and not (parts and isinstance(parts[0], PrefixPass))
    lowered: list[Step] = [read] if is_valid else []
    for one in parts:
        takes_any = isinstance(one, _TAKES_ANY_BYTES) or (isinstance(one, CollapseAndMark) and not one.any_whitespace)
        if not (is_valid or takes_any):
            lowered.append(read)
            is_valid = True
        lowered.append(one)
        is_valid = is_valid and not isinstance(one, _MAY_BREAK_UTF8)
    return lowered


def _with_prefix_passes(steps: Sequence[Step], read: ReadUtf8) -> Iterator[Step]:
    at = 0
    while at < len(steps):
        start, shield, blob, squeeze = at, Shield(()), None, False
        following = [*steps[at:], None]
        if isinstance(one := following[0], Shield):
            shield, at = one, at + 1
        if isinstance(one := following[at - start], Charsmap):
            if one.by_grapheme:  # no shield holds against it
                yield one
                at += 1
                continue
            blob, at = one.blob, at + 1
        if following[at - start] == CollapseSpaces(by_piece=True):
            squeeze, at = True, at + 1
        if at == start:
            yield steps[at]
            at += 1
        else:
            marking = one if isinstance(one := following[at - start], Metaspace) else None
            yield PrefixPass(shield, blob, squeeze, read, marking)


def _parts(one: Step, in_parts: bool) -> Sequence[Step]:
    match one:
        case Metaspace(split=True):
            return replace(one, split=False), _split_before(one.replacement)
        case CollapseAndMark(marking=Metaspace(split=True)):
            return one, _split_before(MARK)
        case normalize.BertNormalizer() if in_parts:
            return in_passes(one)
    return (one,)


def _split_before(mark: str) -> Split:
    return Split(Pattern(mark, is_regex=False), "merged-with-next")
