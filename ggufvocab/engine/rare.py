"""The models and pre-tokenizers that are too rare to compile. The common models are `ugm`, `spm`, `bpe` and `wpm`.

Hugging Face has WordLevel, and options of BPE and Unigram that the compiled models lack. llama.cpp has PLaMo, RWKV and
a model for its own tests. The pre-tokenizers split by a fixed length, by script, and for DNA.
"""

import heapq
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import KMER_MARK, SPACE_MARK, rwkv_bytes, to_letters
from ggufvocab.engine.trie import Trie
from ggufvocab.errors import InputError
from ggufvocab.recipe.model import Bpe, Model, Unigram
from ggufvocab.strings import Strings, as_text

_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)

Token = tuple[int, int, int]  # its id, and where it starts and ends in the word


class WordLookup:
    """WordLevel, in which a word is one token or else unknown. The next two models build on its lookups."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def __call__(self, word: bytes) -> list[int]:
        return [token for token, _, _ in self.tokens(word)]

    def tokens(self, word: bytes) -> list[Token]:
        token = self._id_of(word)
        return [(self._unknown(word) if token is None else token, 0, len(word))]

    def _id_of(self, text: bytes) -> int | None:
        token = self._model.tokens.find(text)
        return token if token is not None and self._model.pieces[token] else None

    def _as_bytes(self, text: bytes) -> list[int] | None:
        ids = [self._model.byte_ids[byte] for byte in text] if self._model.byte_ids else [-1]
        return ids if min(ids) >= 0 else None

    def _unknown(self, text: bytes) -> int:
        if self._model.unknown_id is None:
            raise InputError(
                f"The vocabulary has no token for {quoted(text)}, and no unknown token.\n"
                "Run `ggufvocab check` on the file."
            )
        return self._model.unknown_id


class AffixedBpe(WordLookup):
    """BPE whose pieces carry a prefix inside a word or a suffix at its end, or whose stand-in tokens can merge."""

    def __init__(self, model: Bpe, *, byte_level: bool) -> None:
        super().__init__(model)
        self._bpe, self._byte_level = model, byte_level
        self._merges: dict[tuple[int | None, int | None], tuple[int, int]] = {}  # the rank and the result
        find = model.tokens.find
        for rank, (left, right) in enumerate(model.pairs()):
            if (merged := find(left + right[len(model.continuation) :])) is not None:
                self._merges[find(left), find(right)] = rank, merged

    def tokens(self, word: bytes) -> list[Token]:
        word = to_letters(word) if self._byte_level else word
        if self._bpe.whole_words == "all" and (token := self._id_of(word)) is not None:
            return [(token, 0, len(word))]
        symbols = list(self._first_symbols(word))
        ids, starts = [token for token, _ in symbols], list(accumulate((size for _, size in symbols), initial=0))
        after, before = list(range(1, len(ids) + 1)), list(range(-1, len(ids)))

        def merge_at(at: int) -> tuple[int, int] | None:
            return self._merges.get((ids[at], ids[after[at]])) if at >= 0 and after[at] < len(ids) else None

        heap = sorted((merge[0], at) for at in range(len(ids)) if (merge := merge_at(at)))
        while heap:
            rank, at = heapq.heappop(heap)
            if (merge := merge_at(at)) and merge[0] == rank:
                ids[at], ids[after[at]] = merge[1], -1
                after[at] = after[after[at]]
                before[after[at]] = at
                for place in (before[at], at):
                    if merge := merge_at(place):
                        heapq.heappush(heap, (merge[0], place))
        return [(token, starts[at], starts[after[at]]) for at, token in enumerate(ids) if token >= 0]

    def _first_symbols(self, word: bytes) -> Iterator[tuple[int, int]]:
        """The id and size of each symbol that merging starts with.

        As in tokenizers, an unknown token is held back until the next known character, so byte tokens can overtake it.
        """
        model, characters, waiting = self._bpe, _CHARACTER.findall(word), list[tuple[int, int]]()
        for at, character in enumerate(characters):
            text = model.continuation + character if at else character
            if at == len(characters) - 1:
                text += model.word_end
            if (token := self._id_of(text)) is not None:
                yield from (*waiting, (token, len(character)))
                waiting = []
            elif spelt := self._as_bytes(text):
                yield from ((token, 1) for token in spelt)
            elif model.on_unknown != "drop":
                if model.on_unknown == "each":
                    yield from waiting
                    waiting = []
                fused = waiting[0][1] if waiting else 0
                waiting = [(self._unknown(character), fused + len(character))]
        yield from waiting


class UnigramByRuns(WordLookup):
    """Unigram whose byte fallback takes each run of unknown text as a whole. With `restarts`, U+2581 starts a word."""

    def __init__(self, model: Unigram, *, restarts: bool) -> None:
        super().__init__(model)
        self._unigram, self._restarts = model, restarts

    @cached_property
    def _pieces(self) -> dict[bytes, tuple[int, float] | None]:
        """Each piece's id and score, and None for the other texts that start one."""
        model, found = self._unigram, dict[bytes, tuple[int, float] | None]()
        for token, (text, score) in enumerate(zip(model.tokens, model.scores.tolist(), strict=True)):
            if model.pieces[token]:
                for character in _CHARACTER.finditer(text):
                    found.setdefault(text[: character.end()])
                found[text] = token, score
        return found

    def tokens(self, word: bytes) -> list[Token]:
        found, at = [], 0
        for part in re.split(b"(?=%b)" % SPACE_MARK, word) if self._restarts else [word]:
            for is_unknown, steps in groupby(self._best_path(part), lambda step: step[0] == self._model.unknown_id):
                texts = [text for _, text in steps]
                for text in [b"".join(texts)] if is_unknown else texts:
                    piece = self._pieces.get(text)
                    ids = [piece[0]] if piece else self._as_bytes(text) or [self._unknown(text)]
                    found += [(token, at, at + len(text)) for token in ids]
                    at += len(text)
        return found

    def _best_path(self, word: bytes) -> list[tuple[int | None, bytes]]:
        bounds = [0, *(character.end() for character in _CHARACTER.finditer(word))]
        best: dict[int, tuple[float, int, int | None]] = {0: (0.0, 0, None)}  # the sum, the last piece's start and id
        unknown = self._model.unknown_id, self._unigram.unknown_score
        for at, start in enumerate(bounds[:-1]):
            for following in range(at + 1, len(bounds)):
                end = bounds[following]
                piece = self._pieces.get(word[start:end]) or (unknown if following == at + 1 else None)
                if piece and (end not in best or best[start][0] + piece[1] > best[end][0]):
                    best[end] = best[start][0] + piece[1], start, piece[0]
                if word[start:end] not in self._pieces:
                    break
        path, end = [], len(word)
        while end:
            _, start, token = best[end]
            path.append((token, word[start:end]))
            end = start
        return path[::-1]


# Scores are whole ten-thousandths.
_UNKNOWN_SCORE, _INVALID_SCORE = -10_000_000, -20_000_000
_SPACES = "".join(map(chr, (*unicode.WHITESPACE, *range(0x1C, 0x20))))
_PLAMO_TAG = re.compile(rf"(<\|plamo:[^|{_SPACES}]{{0,64}}\|>)")
_RUN = re.compile(r" {2,}|([^\n])\1{3,}+")
_BOUNDARY = "\uee00"
_NO_NODE = -1


class PlamoModel:
    """PLaMo: the best-scoring spelling, found from right to left, with byte tokens for what no piece covers.

    Pieces lie reversed in a trie, so a node is a text that ends some piece. Node 0 is the empty text.
    """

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
    for part in _PLAMO_TAG.split(text):
        yield from _RUN.sub(rf"{_BOUNDARY}\g<0>{_BOUNDARY}", part).split(_BOUNDARY)


class RwkvModel:
    """RWKV: the longest token that fits, again and again. Tokens are stored with backslash escapes."""

    def __init__(self, tokens: Strings, unknown_id: int | None) -> None:
        texts = [rwkv_bytes(token) for token in tokens]
        self.trie, self.first_bytes = Trie(Strings.of(texts), searched=True), {text[0] for text in texts if text}
        self.unknown_id = unknown_id

    def __call__(self, text: bytes) -> Iterator[int]:
        at = 0
        while at < len(text):
            token, size = self.trie.longest(text, at)
            if not size:
                # Where a token starts so but none fits, llama.cpp loops for ever.
                if self.unknown_id is None or text[at] in self.first_bytes:
                    raise InputError(
                        f"The vocabulary has no token for {quoted(text[at : at + 1])}.\n"
                        "Run `ggufvocab check` on the file."
                    )
                token, size = self.unknown_id, 1
            yield token
            at += size


def hashed_chunks(size: int, text: bytes) -> Iterator[int]:
    """llama.cpp's model for tests: each five bytes are hashed to an id below `size`."""
    for start in range(0, len(text), 5):
        yield sum(byte * 31**power for power, byte in enumerate(reversed(text[start : start + 5]))) % size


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
_DNA_TAG = re.compile(b"</?dna>")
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
        for tag in _DNA_TAG.finditer(text):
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
