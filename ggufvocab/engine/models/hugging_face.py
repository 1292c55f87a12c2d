"""Hugging Face's rarer models and model options, a word at a time."""

import heapq
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, groupby

from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.recipe.model import Bpe, Model, Unigram
from ggufvocab.spelling import SPACE_MARK, to_letters

_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)

Token = tuple[int, int, int]  # its id, and where it starts and ends in the word


class WordLookup:
    """As a model it is WordLevel: a word is one token, or else unknown."""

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
        """Each id and its size. An unknown token waits for the next known character, so byte tokens can overtake it."""
        model, characters, waiting = self._bpe, _CHARACTER.findall(word), list[tuple[int, int]]()
        for at, character in enumerate(characters):
            text = model.continuation * (at > 0) + character + model.word_end * (at == len(characters) - 1)
            if (token := self._id_of(text)) is not None:
                yield from (*waiting, (token, len(character)))
                waiting = []
            elif spelt := self._as_bytes(text):
                yield from ((token, 1) for token in spelt)
            elif model.on_unknown != "drop":
                yield from waiting if model.on_unknown == "each" else ()
                fused = waiting[0][1] if waiting and model.on_unknown != "each" else 0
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
