"""The pre-tokenizers that are too rare to compile: by a fixed length, by script, and for DNA."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from ggufvocab import unicode
from ggufvocab.base.spelling import KMER_MARK
from ggufvocab.strings import Strings


def fixed_length(length: int, text: str) -> Iterable[tuple[int, int]]:
    """The start and end of each stretch of `length` characters."""
    return pairwise([*range(0, len(text), length), len(text)])


def by_script(text: str) -> Iterable[tuple[int, int]]:
    """The start and end of each run of one script.

    Spaces and unassigned characters stay with the word before them, and so are lost at the start of a text.
    """
    scripts = unicode.writing_systems()[list(map(ord, text))]
    known = np.flatnonzero(scripts)
    return pairwise([*known[np.diff(scripts[known], prepend=0) != 0].tolist(), len(text)])


_K = 6
_OPEN, _CLOSE, _OUT_OF_VOCABULARY = b"<dna>", b"</dna>", b"<oov>"
_TAG = re.compile(b"</?dna>")
_SPACED = re.compile(rb"(?<![A-Za-z])[ACGT]{1,5}(?:[ \t]+[ACGT]{1,5}){5,}(?![A-Za-z])")
_BASES = re.compile(rb"[ACGTRYSWKMBDHVN]{6,}", re.IGNORECASE)
_WHITESPACE = "".join(map(chr, unicode.WHITESPACE))
_BLANKS = b" \t"

Part = tuple[int, int, int | None]  # its start and end, and its id unless it goes on to BPE


class DnaSplitter:
    """Hybrid DNA: text inside `<dna>` tags is cut into 6-mers, and the rest goes on to BPE."""

    def __init__(self, tokens: Strings, *, auto_tags: bool) -> None:
        self.tokens, self.auto_tags = tokens, auto_tags
        self.ids = {
            tag: token for tag in (_OPEN, _CLOSE, _OUT_OF_VOCABULARY) if (token := tokens.find(tag)) is not None
        }
        self.padding = b"N" if b"A".ljust(_K, b"N") + KMER_MARK in tokens else b"A"

    def __call__(self, text: bytes) -> Iterator[Part]:
        if len(self.ids) < 3:
            yield 0, len(text), None
            return
        done, inside = 0, False
        for tag in _TAG.finditer(text):
            if tag[0] == _CLOSE:  # what precedes it is DNA even if no tag opened it
                yield from self._kmers(text[done : tag.start()], range(done, tag.start()))
            elif inside:
                continue
            else:
                yield from self._untagged(text[done : tag.start()], done)
            yield *tag.span(), self.ids[tag[0]]
            done, inside = tag.end(), tag[0] == _OPEN
        yield from self._kmers(text[done:], range(done, len(text))) if inside else self._untagged(text[done:], done)

    def _untagged(self, text: bytes, start: int) -> Iterator[Part]:
        done, end = start, start + len(text)
        if self.auto_tags:
            text, places = _joined(text, start)
            for run in _BASES.finditer(text):
                ambiguous = len(run[0].upper().translate(None, b"ACGT"))
                if not ambiguous or len(run[0]) >= max(12, 5 * ambiguous):
                    own = places[run.start() : run.end()]
                    yield from [(done, own[0], None), (own[0], own[0], self.ids[_OPEN]), *self._kmers(run[0], own)]
                    done = own[-1] + 1
                    yield done, done, self.ids[_CLOSE]
        yield done, end, None

    def _kmers(self, content: bytes, places: Sequence[int]) -> Iterator[Part]:
        """The 6-mers of `content`. `places` has the position of each of its bytes in the whole text."""
        text = content.decode("utf-8", "surrogatepass").lstrip(_WHITESPACE)
        at = len(content) - len(text.encode("utf-8", "surrogatepass"))
        text = text.rstrip(_WHITESPACE)
        for start in range(0, len(text), _K):
            chars = text[start : start + _K]
            kmer, end = chars.encode("ascii", "replace").upper(), at + len(chars.encode("utf-8", "surrogatepass"))
            token = None if kmer.strip(b"ACGT") else self.tokens.find(kmer.ljust(_K, self.padding) + KMER_MARK)
            yield places[at], places[end - 1] + 1, self.ids[_OUT_OF_VOCABULARY] if token is None else token
            at = end


def _joined(text: bytes, start: int) -> tuple[bytes, list[int]]:
    """The text without the blanks inside each long run of spaced bases, and the place of each byte that is left."""
    dropped = set()
    for run in _SPACED.finditer(text):
        if len(run[0].translate(None, _BLANKS)) >= 12:
            dropped |= {at for at in range(*run.span()) if text[at] in _BLANKS}
    kept = [at for at in range(len(text)) if at not in dropped]
    return bytes(map(text.__getitem__, kept)), [start + at for at in kept]
