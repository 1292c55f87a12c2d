"""What the comparison of one stage can find. A stage that finds nothing acts alike in both recipes."""

from collections.abc import Iterable
from typing import NamedTuple

from ggufvocab.unicode.ranges import Ranges


class Characters(NamedTuple):
    """The stage acts alike on text without these."""

    members: Ranges
    which: str  # words that can follow "the 12 characters"


class Spelling(NamedTuple):
    """The stage acts alike on text that does not hold this token's spelling."""

    text: str


class Obstacle(NamedTuple):
    """The stage could not be shown to act alike."""

    step: str  # words that can follow "the"
    reason: str  # a clause
    suspects: Iterable[str] = ()  # texts on which the ids may differ, the likeliest first


Finding = Characters | Spelling | Obstacle
