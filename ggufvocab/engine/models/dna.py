"""Hybrid DNA: text inside `<dna>` tags is cut into 6-mers, and the rest goes on to BPE."""

import re
from collections.abc import Iterator

from ggufvocab import unicode
from ggufvocab.spelling import KMER_MARK
from ggufvocab.strings import Strings

_K = 6
_OPEN, _CLOSE, _OUT_OF_VOCABULARY = b"<dna>", b"</dna>", b"<oov>"
_TAG = re.compile(b"</?dna>")
_SPACED = re.compile(rb"(?<![A-Za-z])[ACGT]{1,5}(?:[ \t]+[ACGT]{1,5}){5,}(?![A-Za-z])")
_BASES = re.compile(rb"[ACGTRYSWKMBDHVN]{6,}", re.IGNORECASE)
_WHITESPACE = "".join(map(chr, unicode.WHITESPACE))


class DnaSplitter:
    def __init__(self, tokens: Strings, *, auto_tags: bool) -> None:
        self.tokens, self.auto_tags = tokens, auto_tags
        self.ids = {
            tag: token for tag in (_OPEN, _CLOSE, _OUT_OF_VOCABULARY) if (token := tokens.find(tag)) is not None
        }
        self.padding = b"N" if b"A".ljust(_K, b"N") + KMER_MARK in tokens else b"A"

    def __call__(self, text: bytes) -> Iterator[int | bytes]:
        if len(self.ids) < 3:
            yield text
            return
        done, inside = 0, False
        for tag in _TAG.finditer(text):
            if tag[0] == _CLOSE:  # what precedes it is DNA even if no tag opened it
                yield from self._kmers(text[done : tag.start()])
                yield self.ids[_CLOSE]
            elif inside:
                continue
            else:
                yield from self._untagged(text[done : tag.start()])
                yield self.ids[_OPEN]
            done, inside = tag.end(), tag[0] == _OPEN
        rest = self._kmers if inside else self._untagged
        yield from rest(text[done:])

    def _untagged(self, text: bytes) -> Iterator[int | bytes]:
        done = 0
        if self.auto_tags:
            text = _SPACED.sub(_joined, text)
            for run in _BASES.finditer(text):
                ambiguous = len(run[0].upper().translate(None, b"ACGT"))
                if not ambiguous or len(run[0]) >= max(12, 5 * ambiguous):
                    yield text[done : run.start()]
                    yield from [self.ids[_OPEN], *self._kmers(run[0]), self.ids[_CLOSE]]
                    done = run.end()
        yield text[done:]

    def _kmers(self, content: bytes) -> Iterator[int]:
        bases = content.decode("utf-8", "surrogatepass").strip(_WHITESPACE).encode("ascii", "replace").upper()
        for start in range(0, len(bases), _K):
            kmer = bases[start : start + _K]
            token = None if kmer.strip(b"ACGT") else self.tokens.find(kmer.ljust(_K, self.padding) + KMER_MARK)
            yield self.ids[_OUT_OF_VOCABULARY] if token is None else token


def _joined(match: re.Match[bytes]) -> bytes:
    bases = match[0].translate(None, b" \t")
    return bases if len(bases) >= 12 else match[0]
