"""PLaMo: the best-scoring spelling, found from right to left, with byte tokens for what no piece covers."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.strings import Strings, as_text

# Scores are whole ten-thousandths.
_UNKNOWN_SCORE, _INVALID_SCORE = -10_000_000, -20_000_000
_SPACES = "".join(map(chr, (*unicode.WHITESPACE, *range(0x1C, 0x20))))
_TAG = re.compile(rf"(<\|plamo:[^|{_SPACES}]{{0,64}}\|>)")
_RUN = re.compile(r" {2,}|([^\n])\1{3,}+")
_BOUNDARY = "\uee00"
_NO_NODE = -1


class Plamo:
    """Pieces lie reversed in a trie, so a node is a text that ends some piece. Node 0 is the empty text."""

    def __init__(
        self,
        tokens: Strings,
        scores: NDArray[np.float32],
        *,
        pieces: NDArray[np.bool_],
        byte_ids: Sequence[int],
        segment: bool,
    ) -> None:
        self.byte_ids, self.segment = byte_ids, segment
        self.longer: dict[tuple[str, int], int] = {}  # a character before a node's text
        self.pieces: dict[int, tuple[int, int, int]] = {}  # id, length and score, by node
        levels: list[list[tuple[str, int]]] = []
        for token in np.flatnonzero(pieces).tolist():
            text, node, score = as_text(tokens[token]), 0, scores.item(token) * 1e4
            levels.extend([] for _ in range(len(text) - len(levels)))
            for level, char in zip(levels, reversed(text), strict=False):
                if (char, node) not in self.longer:
                    self.longer[char, node] = len(self.longer) + 1
                    level.append((char, node))
                node = self.longer[char, node]
            rounded = int(math.copysign(abs(score) + 0.5, score)) if abs(score) < 2**31 else _INVALID_SCORE
            self.pieces[node] = token, len(text), rounded
        # For each node, the longest prefix of its text that is a node too.
        self.shorter = [_NO_NODE] * (len(self.longer) + 1)
        for char, parent in (edge for level in levels for edge in level):
            found = (self.longer.get((char, node)) for node in self._prefixes(self.shorter[parent]))
            self.shorter[self.longer[char, parent]] = next(filter(None, found), 0)

    def __call__(self, data: bytes) -> Iterator[int]:
        text = data.decode("utf-8", "surrogatepass")
        for part in _segments(text) if self.segment else [text.removeprefix("\ufeff")]:
            yield from self._encode(part)

    def _prefixes(self, node: int) -> Iterator[int]:
        while node != _NO_NODE:
            yield node
            node = self.shorter[node]

    def _candidates(self, node: int) -> Iterator[tuple[int, tuple[int, int, int] | None]]:
        """The prefixes of a node with their pieces, longest first, down to the unknown character.

        A piece that has exactly the unknown score ends the list early: llama.cpp takes it for the end.
        """
        for prefix in self._prefixes(node):
            piece = self.pieces.get(prefix) if prefix else (-1, 1, _UNKNOWN_SCORE)
            yield prefix, piece
            if piece and piece[2] == _UNKNOWN_SCORE:
                return

    def _encode(self, text: str) -> Iterator[int]:
        totals: list[float] = [-math.inf] * len(text) + [0]
        choices = [(-1, 1, _UNKNOWN_SCORE)] * len(text)
        node = 0
        for at in reversed(range(len(text))):
            node = next(filter(None, (self.longer.get((text[at], prefix)) for prefix, _ in self._candidates(node))), 0)
            for _, piece in self._candidates(node):
                if piece and piece[2] > _INVALID_SCORE and totals[at + piece[1]] + piece[2] > totals[at]:
                    totals[at], choices[at] = totals[at + piece[1]] + piece[2], piece
        at = 0
        while at < len(text):
            token, length, _ = choices[at]
            yield from (
                [token] if token >= 0 else (self.byte_ids[byte] for byte in text[at].encode("utf-8", "surrogatepass"))
            )
            at += length


def _segments(text: str) -> Iterator[str]:
    """PLaMo 3 sets apart its own tags, runs of spaces and runs of one character."""
    for part in _TAG.split(text):
        yield from _RUN.sub(rf"{_BOUNDARY}\g<0>{_BOUNDARY}", part).split(_BOUNDARY)
