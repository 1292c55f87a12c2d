"""Replaces neighbouring steps by one that has a faster stage. The words that the model gets stay the same."""

from collections.abc import Sequence
from dataclasses import replace

from ggufvocab.recipe.model import Bpe, Model
from ggufvocab.recipe.normalize import BertNormalizer, CollapseSpaces
from ggufvocab.recipe.specials import MatchSpecials, Special
from ggufvocab.recipe.split import BertPreTokenizer, KeepWhole, Metaspace, Splitter, WhitespaceSplit
from ggufvocab.recipe.step import Step, step
from ggufvocab.spelling import MARK


@step
class CollapseAndMark(Splitter):
    """`marking`, after `WhitespaceSplit` or else after `CollapseSpaces`."""

    marking: Metaspace
    any_whitespace: bool


@step
class BertWords(BertPreTokenizer):
    """Also makes a word of each ideograph, which saves the normalizer from putting spaces round it."""


@step
class WholeTokens(Splitter):
    """`KeepWhole`, where the model would only look each of the texts up."""

    matching: MatchSpecials


def fuse(steps: Sequence[Step], model: Model, *, tracking: bool) -> list[Step]:
    """`steps` run in a row, and then `model`. With `tracking`, they must keep track of spans."""
    fused: list[Step] = []
    for one in steps:
        if fused and (joined := _joined(fused[-1], one, tracking)):
            fused[-1:] = joined
        else:
            fused.append(one)
    if fused and isinstance(last := fused[-1], KeepWhole) and isinstance(model, Bpe) and model.whole_words == "all":
        tokens = [Special(token, text, False) for text in last.texts if (token := model.tokens.find(text)) is not None]
        if len(tokens) == len(last.texts) and all(model.pieces[one.id] for one in tokens):
            fused[-1] = WholeTokens(MatchSpecials(tuple(tokens)))
    return fused


def _joined(first: Step, second: Step, tracking: bool) -> list[Step] | None:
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
