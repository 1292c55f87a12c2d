"""What a proof came to. Its attributes are the fields of `proof` in the JSON of `verify` and `diff`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Proof:
    status: Literal["proved", "differs", "open"]
    statement: str
    excluded: tuple[tuple[int, int], ...] = ()  # where it is proved: the first and last code point of each range
    excluded_tokens: tuple[str, ...] = ()  # and the spellings that the text must not hold
    text: str | None = None  # where it differs: a text on which the ids do
    step: str | None = None  # where it is open: the step that could not be decided

    def covers(self, text: str) -> bool:
        """Whether the ids are proved to be equal on `text`.

        >>> import ggufvocab
        >>> proof = ggufvocab.verify("tests/fixtures/bpe.gguf", against="tests/fixtures/bpe").proof
        >>> proof.covers("Any plain text."), proof.covers("A digit that is new in Unicode 16: \\U00010d40")
        (True, False)
        """
        codes = set(map(ord, text))
        return (
            self.status == "proved"
            and not any(first <= code <= last for first, last in self.excluded for code in codes)
            and not any(spelling in text for spelling in self.excluded_tokens)
        )
