"""Loads a reference once for a job that verifies several vocabularies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ggufvocab.audit.references import Against, Reference, open_reference
from ggufvocab.vocab import Vocab


class SharedReference:
    """A source is kept, and fitted to each file in turn. An engine that reads the file itself is started for each."""

    def __init__(self, against: Against) -> None:
        self.against = against
        self.vocab = Vocab()  # its data, as it was last opened
        self._kept: Reference | None = None

    @contextmanager
    def opened(self, vocab: Vocab) -> Iterator[Reference]:
        if self._kept:
            self._kept.follow(vocab)
        with self._kept or open_reference(self.against, vocab) as reference:
            self._kept = None if reference.vocab is vocab else reference
            self.vocab = reference.vocab
            yield reference
