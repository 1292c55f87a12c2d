"""The result of a proof, the caveats that it is put together from, and the budget that limits its work."""

from collections.abc import Callable, Iterable
from dataclasses import InitVar, dataclass
from typing import Literal, NamedTuple

from ggufvocab.unicode.ranges import Ranges

_SURROGATES = 0xD800, 0xDFFF  # A string that has one is no valid text.


@dataclass(frozen=True, kw_only=True)
class Proof:
    """Whether two tokenizers give the same ids on every text. Its fields are those of `proof` in the JSON."""

    status: Literal["proved", "differs", "open"]
    statement: str
    excluded: tuple[tuple[int, int], ...] = ()  # where it is proved: the first and last code point of each range
    excluded_tokens: tuple[str, ...] = ()  # and the spellings that the text must not hold
    text: str | None = None  # where it differs: a text on which the ids do
    step: str | None = None  # where it is open: the step that could not be decided
    # Where it is proved: a test for each other kind of text that the statement leaves out. They are no field, since
    # JSON cannot hold them.
    exclusions: InitVar[tuple[Callable[[str], bool], ...]] = ()

    def __post_init__(self, exclusions: tuple[Callable[[str], bool], ...]) -> None:
        vars(self)["exclusions"] = exclusions

    @property
    def covers_every_text(self) -> bool:
        """Whether the ids are proved to be equal on every valid text, with nothing excluded."""
        return self.status == "proved" and not (self.excluded or self.excluded_tokens or vars(self)["exclusions"])

    def covers(self, text: str) -> bool:
        """Whether the ids are proved to be equal on `text`.

        >>> import ggufvocab
        >>> proof = ggufvocab.verify("tests/fixtures/bpe.gguf", against="tests/fixtures/bpe").proof
        >>> proof.covers("Any plain text."), proof.covers("A digit that is new in Unicode 16: \\U00010d40")
        (True, False)
        """
        if self.status != "proved":
            return False
        codes = set(map(ord, text))
        return not (
            any(first <= code <= last for first, last in (*self.excluded, _SURROGATES) for code in codes)
            or any(spelling in text for spelling in self.excluded_tokens)
            or any(is_excluded(text) for is_excluded in vars(self)["exclusions"])
        )


class ExcludedCharacters(NamedTuple):
    """A stage acts alike in both recipes on text that has none of these characters."""

    members: Ranges
    which: str  # words that can follow "the 12 characters"


class ExcludedSpelling(NamedTuple):
    """A stage acts alike in both recipes on text that does not contain this string."""

    text: str
    is_overlap: bool = False  # It spells two special tokens that overlap, and not one.


class ExcludedTexts(NamedTuple):
    """A stage acts alike in both recipes on text for which `test` is false."""

    which: str  # words that can follow "every text without"
    test: Callable[[str], bool]  # It is kept in the proof, so it must be fit to pickle.


class Obstacle(NamedTuple):
    """A stage could not be shown to act alike in both recipes."""

    step: str  # words that can follow "the"
    reason: str  # a clause
    suspects: Iterable[str] = ()  # texts on which the ids may differ, the likeliest first


# What the comparison of one stage reports. A stage with no caveat acts alike in both recipes on every text.
Caveat = ExcludedCharacters | ExcludedSpelling | ExcludedTexts | Obstacle


class OutOfSteps(Exception):
    """The proof has used up its budget."""


class ProofBudget:
    """Limits the work of one proof. It counts steps and not seconds, so every machine comes to the same result.

    A step is about the work of encoding one short text with both tokenizers.
    """

    def __init__(self, steps: int) -> None:
        self.steps_left = steps

    def spend(self, steps: int) -> None:
        """Takes `steps` from the budget before that work is done. Raises `OutOfSteps` if too few are left."""
        self.steps_left -= steps
        if self.steps_left < 0:
            raise OutOfSteps
