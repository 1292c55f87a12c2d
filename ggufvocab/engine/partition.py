"""Where a long text can be cut for several threads, with no change to its ids.

The one place considered is just before a space between small ASCII letters, since most steps leave those alone. A
stretch is encoded with the letter before it, whose ids are then dropped, so that nothing takes it for a text's start.
"""

import re
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from ggufvocab.base.spelling import MARK, SPACE_MARK
from ggufvocab.engine.build import normalizer
from ggufvocab.patterns.equality import split_alike
from ggufvocab.patterns.known import LINES
from ggufvocab.recipe import Recipe, model, normalize, split
from ggufvocab.recipe.specials import TEXT, Special
from ggufvocab.recipe.split import Metaspace, Split
from ggufvocab.recipe.step import Pattern, Step

# Three letters are more than a broken lead byte can swallow. The second letter after keeps accents off the first.
_PLACE = " (?<=[a-z]{3} )[a-z]{2}"
_CUT_THERE = Split(Pattern("[a-z](?= [a-z])"), "merged-with-previous")
_NEAR_A_PLACE = re.compile(rb"\A[a-z]|[a-z]\Z|[a-z] | [a-z]|\A \Z")


def places_in(text: str | bytes, step: int) -> list[int]:
    """Places at least `step` apart. They are safe only if `can_cut` says so."""
    search = re.compile(_PLACE if isinstance(text, str) else _PLACE.encode()).search
    places = [0]
    while found := search(text, places[-1] + step):  # type: ignore[arg-type]
        places.append(found.start())
    return places[1:]


def can_cut(recipe: Recipe) -> bool:
    """Whether cutting any text at `places_in` is sure to leave its ids the same under `recipe`."""
    return (
        [item.id for item in recipe.post.single if item.id < 0] == [TEXT]
        and not any(_may_reach_a_place(token, recipe) for token in recipe.specials.tokens)
        and all(map(_keeps_places, recipe.normalize))
        and (_starts_a_word(recipe.split) or _never_merges(recipe.split, recipe.model))
    )


def _may_reach_a_place(token: Special, recipe: Recipe) -> bool:
    """Whether a special token might overlap or touch a place at which the text is cut."""
    may_change = token.options.normalized and recipe.normalize and not re.fullmatch(rb"[ -~]*", token.text)
    return bool(may_change or _NEAR_A_PLACE.search(token.text.lower()))


def _keeps_places(step: Step) -> bool:
    """Whether a normalizer leaves small ASCII letters, and a space between them, as they are."""
    if isinstance(step, normalize.Charsmap) and step.by_grapheme:
        sample = f"{ascii_lowercase} a".encode()
        return normalizer([step])(sample) == sample
    return step.keeps_ascii_words


def _starts_a_word(steps: Sequence[Step]) -> bool:
    """Whether the model gets the two sides as different words, and neither side sways how the other is split."""
    match steps:
        case [split.WhitespaceSplit() | split.Whitespace() | split.BertPreTokenizer()]:
            return True
        case [Metaspace(split=True, suffix=False) as last] | [split.WhitespaceSplit(), Metaspace() as last]:
            return last.marks_spaces and last.replacement == MARK
        case [*before, split.ByteLevel()] if before:
            splits = [splitter for splitter in before if isinstance(splitter, Split)]
            return len(splits) == len(before) and bool(split_alike(splits, [_CUT_THERE, *splits]))
    return False


def _never_merges(steps: Sequence[Step], step: model.Model) -> bool:
    """Whether no merge joins a letter to the mark after it. Unigram is left out: its sum runs on through the text."""
    match steps:
        case [Metaspace(suffix=False, marks_spaces=True) as marking, *rest] if marking.replacement == MARK:
            if not all(
                isinstance(splitter, Split) and split_alike([splitter], [Split(Pattern(LINES))]) for splitter in rest
            ):
                return False
        case _:
            return False
    if isinstance(step, model.Spm):
        marks = [found.start() + 1 for found in re.finditer(b"[a-z]" + SPACE_MARK, step.tokens.data)]
        apart = bool(np.isin(marks, step.tokens.offsets).all())
    elif isinstance(step, model.Bpe) and not (step.continuation or step.word_end or step.whole_words == "all"):
        apart = not re.search(b"[a-z]" + re.escape(step.separator) + SPACE_MARK, step.merges.data)
    else:
        return False
    # An unknown character could be dropped, or fuse with its neighbour.
    ids = [step.tokens.find(char.encode()) for char in ascii_lowercase + MARK]
    pieces = np.resize(step.pieces, len(step.tokens))
    return apart and all(token is not None and pieces[token] for token in ids)
