"""Shares a batch of texts, or the stretches of a long one, among threads.

A long text is cut only where that changes no id. The one place considered is just before a space between small ASCII
letters, since most steps leave those alone. A stretch is encoded with the letter before it, whose ids are then dropped,
so that nothing takes it for a text's start.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.spelling import MARK, SPACE_MARK
from ggufvocab.batch import Batch
from ggufvocab.engine.build import normalizer
from ggufvocab.engine.runner import Stretch
from ggufvocab.errors import InputError
from ggufvocab.patterns.known import LINES
from ggufvocab.recipe import Recipe, model, normalize, split
from ggufvocab.recipe.specials import TEXT, Special
from ggufvocab.recipe.split import Metaspace, Split
from ggufvocab.recipe.step import Pattern, Step

Rows = tuple[NDArray[np.int32], NDArray[np.int64]]
Encode = Callable[[list[Any]], Rows]
_LONG_TEXT = 1 << 21  # characters; below this, proving that it can be cut may cost more than threads save
_CHARS_PER_THREAD = 1 << 16  # below this a thread costs more than it saves
_TASKS_PER_THREAD = 16  # enough for the threads to finish together. Larger results get huge pages.
_CHARS_PER_TASK = 1 << 17  # at least
_MOST_PER_TASK = 1 << 22  # since Ctrl-C does not end another thread's task
# Three letters are more than a broken lead byte can swallow. The second letter after keeps accents off the first.
_PLACE = " (?<=[a-z]{3} )[a-z]{2}"
_CUT_THERE = Split(Pattern("[a-z](?= [a-z])"), "merged-with-previous")
_NEAR_A_PLACE = re.compile(rb"\A[a-z]|[a-z]\Z|[a-z] | [a-z]|\A \Z")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def encode_on_threads(
    encode: Encode, texts: list[Any], threads: int | None, *, can_cut: Callable[[], bool], ids_after: int
) -> Batch:
    """Runs `encode` on the texts, on up to `threads` threads or with None on every core, and joins the results.

    `encode` adds `ids_after` ids to the end of each text. `can_cut` is asked only if a text is long. Two threads run
    1.5 to 1.9 times as fast as one, and as little as 1.3 where the text repeats, since each must cache every word.
    """
    if threads is None:
        threads = core_count()
    elif not isinstance(threads, int) or threads < 1:
        raise InputError(f"threads is {threads!r}.\nGive a whole number from 1 up, or None for all cores.")
    sample = texts[:: max(1, len(texts) // 256)] if threads > 1 else ()
    sizes = [len(text) for text in sample if isinstance(text, str | bytes)]
    chars = sum(sizes) * len(texts) // max(len(sample), 1)
    threads = min(threads, chars // _CHARS_PER_THREAD)
    if threads < 2:
        return Batch(*encode(texts))
    size = min(max(chars // (_TASKS_PER_THREAD * threads), _CHARS_PER_TASK), _MOST_PER_TASK)
    if len(sizes) == len(texts) and max(sizes) > _LONG_TEXT and can_cut():
        tasks = [task for text in texts for task in _stretches(encode, text, size, ids_after)]
    else:
        step = max(1, len(texts) // max(4 * threads, chars // size))
        tasks = [partial(encode, texts[first : first + step]) for first in range(0, len(texts), step)]
    return _joined(tasks, min(threads, len(tasks))) if len(tasks) > 1 else Batch(*encode(texts))


def _stretches(encode: Encode, text: str | bytes, size: int, ids_after: int) -> list[Callable[[], Rows]]:
    """A task for each stretch of about `size` characters of one long text."""

    def encode_stretch(start: int, end: int) -> Rows:
        if start:
            # The stretch gets the letter before it too. Both the row of that letter alone and its share of the
            # stretch's row are dropped again.
            ids, starts = encode([text[start - 1 : start], Stretch(text, start - 1, end)])
            ids = ids[2 * starts[1] - ids_after :]
        else:
            ids, _ = encode([Stretch(text, 0, end)])
        if end < len(text):
            return ids[: len(ids) - ids_after], np.array([0], np.int64)
        return ids, np.array([0, len(ids)], np.int64)

    return [partial(encode_stretch, *bounds) for bounds in pairwise([0, *places_in(text, size), len(text)])]


def _joined(tasks: list[Callable[[], Rows]], threads: int) -> Batch:
    """Runs the tasks and joins their ids. Each gives its ids, and 0 followed by the end of each row that ends there."""
    parts: list[Any] = [None] * len(tasks)

    def encode_part(part: int) -> None:
        parts[part] = tasks[part]()

    _share(encode_part, len(parts), threads)
    shifts = np.cumsum([0, *(len(ids) for ids, _ in parts)]).tolist()
    rows = np.cumsum([1, *(len(starts) - 1 for _, starts in parts)]).tolist()
    batch = Batch(np.empty(shifts[-1], np.int32), np.zeros(rows[-1], np.int64))

    def copy_part(part: int) -> None:
        (ids, starts), parts[part] = parts[part], None  # so that the ids are never all in memory twice
        batch.ids[shifts[part] : shifts[part + 1]] = ids
        np.add(starts[1:], shifts[part], out=batch.starts[rows[part] : rows[part + 1]])

    _share(copy_part, len(parts), threads)
    return batch


def _share(task: Callable[[int], None], count: int, threads: int) -> None:
    """Runs `task` on each number below `count`, on this thread and others.

    Each thread takes a stretch of its own, because neighbouring texts have words in common and each thread has its own
    cache. It then helps with the end of the longest stretch left.
    """
    from concurrent.futures import ThreadPoolExecutor

    stretches = [deque(range(count * at // threads, count * (at + 1) // threads)) for at in range(threads)]

    def work(own: deque[int]) -> None:
        try:
            while any(stretches):
                try:
                    number = own.popleft() if own else max(stretches, key=len).pop()
                except IndexError:  # another thread was quicker
                    continue
                task(number)
        finally:
            for stretch in stretches:  # after Ctrl-C or an error, the rest is not wanted
                stretch.clear()

    pool = ThreadPoolExecutor(threads - 1)
    try:
        others = [pool.submit(work, own) for own in stretches[1:]]
        work(stretches[0])
        for other in others:
            other.result()
    finally:
        pool.shutdown(wait=False)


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
    from ggufvocab.patterns.equality import split_alike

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
    from ggufvocab.patterns.equality import split_alike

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
