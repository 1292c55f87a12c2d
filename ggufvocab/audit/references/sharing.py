"""Loads a reference once for a job that verifies several vocabularies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ggufvocab.audit.references import Against, Reference, open_reference
from ggufvocab.vocab import Vocab


class SharedReference:
    """The slow ones to load are kept. The others are fitted to one file, and are opened again for the next."""

    def __init__(self, against: Against) -> None:
        self.against = against
        self.vocab = Vocab()  # its data, as it was last opened
        self._kept: Reference | None = None

    @contextmanager
    def opened(self, vocab: Vocab) -> Iterator[Reference]:
        from ggufvocab.audit.references.libraries import AutoReference, JsonReference

        with self._kept or open_reference(self.against, vocab) as reference:
            self._kept = reference if isinstance(reference, AutoReference | JsonReference) else None
            self.vocab = reference.vocab
            yield reference
