"""The pre-tokenizers that are too rare to compile. Each gives the start and the end of every word."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from ggufvocab import unicode


def fixed_length(length: int, text: str) -> Iterable[tuple[int, int]]:
    return pairwise([*range(0, len(text), length), len(text)])


def by_script(text: str) -> Iterable[tuple[int, int]]:
    """Spaces and unassigned characters stay with the word before them, and so are lost at the start of a text."""
    scripts = unicode.writing_systems()[list(map(ord, text))]
    known = np.flatnonzero(scripts)
    return pairwise([*known[np.diff(scripts[known], prepend=0) != 0].tolist(), len(text)])
