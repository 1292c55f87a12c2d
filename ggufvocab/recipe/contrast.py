"""Says which of two tokenizers does what, where their recipes differ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any

import numpy as np

from ggufvocab.base.messages import first_few, quoted
from ggufvocab.base.spelling import shown
from ggufvocab.recipe.compare import StepDifference
from ggufvocab.recipe.model import Bpe
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.step import Pattern, Step
from ggufvocab.recipe.wording import SETTINGS, STEPS, Naming, Words
from ggufvocab.strings import Strings

Ways = tuple[str, str]  # what the first side does, and what the second does
_LONGEST_PATTERN = 200


def contrast(differences: Sequence[StepDifference], sides: Ways, name: Naming, ids: Sequence[int] = ()) -> list[str]:
    """A sentence for each name among the differences. One about a token is about one of `ids`, if it can be."""
    sentences: dict[str, str] = {}
    # Where words start counts among the sums only because each word is summed by itself.
    for one in sorted(differences, key=lambda one: one.setting == "split"):
        if one.name not in sentences and (ways := ways_of(one, name, ids)):
            sentences[one.name] = sentence(sides, ways, _effect(one))
    for one in differences:  # two patterns may part only after hundreds of characters
        sentences.setdefault(one.name, _capitalised(f"{' and '.join(sides)} differ in {one.topic}."))
    return list(sentences.values())


def sentence(sides: Ways, ways: Ways, effect: str = "") -> str:
    """The side that does something is named first, so that "does not" has something to refer to."""
    (who, does), (other, instead) = sorted(zip(sides, ways, strict=True), key=lambda way: not way[1])
    return _capitalised(f"{who} {does}, and {other} {instead or 'does not'}{effect}.")


def ways_of(difference: StepDifference, name: Naming, ids: Sequence[int] = ()) -> Ways | None:
    """None if no words tell the sides apart."""
    return next((ways for ways in _wordings(difference, name, ids) if ways[0] != ways[1]), None)


def _effect(difference: StepDifference) -> str:
    """For the ways whose bearing on the ids is not plain."""
    if difference.setting == "sums":
        return ", so they break ties differently"
    is_marking = difference.kind.name == "mark-starts-word"
    return ", so they part on a text that holds such a mark itself" if is_marking else ""


def _capitalised(text: str) -> str:
    """A program's name, such as llama.cpp, keeps its case."""
    return text[0].upper() + text[1:] if text.startswith(("the ", "that ")) else text


def _wordings(difference: StepDifference, name: Naming, ids: Sequence[int]) -> Iterator[Ways]:
    first, second, setting = difference.first, difference.second, difference.setting
    kind = type(first).__name__ if type(first) is type(second) else ""
    found = SETTINGS.get(f"{kind}.{setting}") or SETTINGS.get(setting or "", ())
    choices: tuple[Words, ...] = found if isinstance(found, tuple) else (found,)
    ours, theirs = difference.values
    for token in (*ids, *_first_unequal(difference)) if any(map(callable, choices)) else ():
        yield from ((words(first, token, name), words(second, token, name)) for words in choices if callable(words))
    if isinstance(found, Mapping):
        yield found[ours], found[theirs]
    elif isinstance(found, str):
        yield _filled(found, ours, theirs, name, ids), _filled(found, theirs, ours, name, ids)
    yield _having(first), _having(second)


def _first_unequal(difference: StepDifference) -> list[int]:
    """The first place at which a list differs. For merges and special tokens, the ids of those that do."""
    ours, theirs = difference.values
    if not all(isinstance(value, np.ndarray | Strings | tuple) for value in (ours, theirs)):
        return [0]
    if any(isinstance(one, Special) for one in (*ours[:1], *theirs[:1])):
        return [min(one.id for one in {*ours} ^ {*theirs} or ours)]
    at = next((at for at, (one, other) in enumerate(zip_longest(ours, theirs)) if one != other), 0)
    if difference.setting != "merges":
        return [at]
    models = (one for one in (difference.first, difference.second) if isinstance(one, Bpe) and at < len(one.merges))
    made = (one.tokens.find(one.merges[at].replace(one.separator + one.continuation, b"", 1)) for one in models)
    return [token for token in made if token is not None]


def _having(step: Step | None) -> str:
    if step is None:
        return ""
    values = {one.name: getattr(step, one.name) for one in fields(step)}
    words = STEPS[type(step)]
    return words.format(**{key: _shown(value) for key, value in values.items() if f"{{{key}}}" in words})


def _filled(words: str, value: Any, other: Any, name: Naming, ids: Sequence[int]) -> str:
    """A list of ids or of texts is told by the items that the other side lacks."""
    if not isinstance(value, tuple):
        return "" if value in (None, b"") else words.format(value if isinstance(value, str) else _shown(value))
    own = sorted({*value} - {*other}, key=lambda item: (item not in ids, item))
    items = first_few(own, lambda item: name(item) if isinstance(item, int) else _item(item), most=2)
    return words.format(items) if own else ""


def _item(text: str | bytes) -> str:
    return quoted(shown(text) if isinstance(text, bytes) else text)


def _shown(value: object) -> str:
    if isinstance(value, Pattern):
        return f"{'the pattern ' * value.is_regex}{quoted(value.text, limit=_LONGEST_PATTERN)}"
    return quoted(value) if isinstance(value, str | bytes) else str(value)
