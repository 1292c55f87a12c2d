"""Cuts a text into chunks that each fit a number of tokens."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ggufvocab import unicode
from ggufvocab.base.messages import counted, quoted
from ggufvocab.errors import InputError
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.unicode import Grapheme

Text = TypeVar("Text", str, bytes)
Ids = NDArray[np.int32]

# Where to cut, best first: how far back to look, as a share of the chunk's new tokens, and what comes before the cut.
_BREAKS = [
    (share, re.compile(f"(?s).*(?:{pattern})(?=.)"))
    for share, pattern in (
        (0.25, r"\n\r?\n"),
        (0.25, r"\n"),
        (0.25, r"""[.!?…।؟۔]["'”’»)]?(?=\s)|[。！？]+[”」』）]?(?![。！？”」』）])"""),
        (0.5, r"\S(?=\s)|[，、；]"),
        (0.5, r"[^\S\r]"),
    )
]
_LONGEST_BREAK = 3
_WORD_EDGE = re.compile(r"(?<=\s)(?=\S)|(?<=\S)(?=\s)")
# Offsets only suggest where to cut, so they are found a block at a time, which bounds their memory.
_BLOCK = 1 << 20
_CAREFUL_TRIES = 4


@dataclass(frozen=True, eq=False)
class Chunk(Generic[Text]):
    """`text` is the original from `start` to `end`, and `ids` is what encoding it by itself gives."""

    text: Text
    start: int
    end: int
    ids: Ids


def chunks_of(
    text: Text, encode: Callable[[Text], Ids], token_starts: Callable[[Text], Ids], max_tokens: int, overlap: int
) -> list[Chunk[Text]]:
    """`encode` adds the special tokens. `token_starts` does not, and gives each token's first character."""
    if isinstance(text, str):
        return list(_Chunker(encode, token_starts, max_tokens, overlap).chunks(text))
    if not isinstance(text, bytes):
        raise InputError(f"Text must be str or bytes, not {type(text).__name__}.\nChunk one text at a time.")
    chunker = _Chunker(
        lambda part: encode(as_bytes(part)), lambda part: token_starts(as_bytes(part)), max_tokens, overlap
    )
    chunks, characters, at, start = [], as_text(text), 0, 0
    for chunk in chunker.chunks(characters):
        at, start, data = chunk.start, start + len(as_bytes(characters[at : chunk.start])), as_bytes(chunk.text)
        chunks.append(Chunk(data, start, start + len(data), chunk.ids))
    return chunks


class _Chunker:
    def __init__(
        self, encode: Callable[[str], Ids], token_starts: Callable[[str], Ids], max_tokens: int, overlap: int
    ) -> None:
        for name, value, least in ("max_tokens", max_tokens, 1), ("overlap", overlap, 0):
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
                raise InputError(f"{name} cannot be {quoted(str(value))}.\nGive a whole number, {least} or more.")
        added = len(encode(""))
        self.encode, self.token_starts, self.max_tokens = encode, token_starts, int(max_tokens)
        self.room, self.overlap = self.max_tokens - added, int(overlap)
        if self.room < 1:
            raise InputError(
                f"A chunk of {counted(self.max_tokens, 'token')} has no room for text beside "
                f"{counted(added, 'special token')}.\nAllow more tokens."
            )
        if overlap >= self.room:
            raise InputError(
                f"An overlap of {counted(self.overlap, 'token')} leaves no room for new text in a chunk that holds "
                f"{self.room:,}.\nMake the overlap smaller, or allow more tokens."
            )

    def chunks(self, text: str) -> Iterator[Chunk[str]]:
        blocks = (self.token_starts(text[at : at + _BLOCK]).astype(np.int64) + at for at in range(0, len(text), _BLOCK))
        starts = np.concatenate([*blocks, [len(text)]])
        start = done = 0
        while done < len(text):
            chunk = self._longest(text, starts, start, done) or self._longest(text, starts, done, done)
            if chunk is None:
                char = text[done]
                raise InputError(
                    f"The character {quoted(char)} takes {len(self.encode(char)):,} tokens by itself, "
                    f"and a chunk may have {self.max_tokens:,}.\nAllow more tokens."
                )
            yield chunk
            start, done = self._next_start(text, starts, chunk), chunk.end

    def _longest(self, text: str, starts: NDArray[np.int64], start: int, done: int) -> Chunk[str] | None:
        """A chunk from `start` that ends after `done`. Cut out of its context, a text can take other tokens."""
        limit = max(int(starts[min(int(starts.searchsorted(start)) + self.room, len(starts) - 1)]), done + 1)
        tries = 0
        while limit > done:
            end = _cut(text, starts, done, limit)
            ids = self.encode(text[start:end])
            if (excess := len(ids) - self.max_tokens) <= 0:
                return Chunk(text[start:end], start, end, ids)
            tries += 1
            shorter = int(starts[max(int(starts.searchsorted(end)) - excess, 0)]) if tries < _CAREFUL_TRIES else 0
            limit = min(max(shorter, (done + end) // 2), end - 1)
        return None

    def _next_start(self, text: str, starts: NDArray[np.int64], chunk: Chunk[str]) -> int:
        if not self.overlap:
            return chunk.end
        shared = int(starts[max(int(starts.searchsorted(chunk.end)) - self.overlap, 0)])
        start = min(max(shared, chunk.start + 1), chunk.end)
        edge = _WORD_EDGE.search(text, start, (start + chunk.end) // 2 + 1)
        return edge.start() if edge else start


def _cut(text: str, starts: NDArray[np.int64], done: int, limit: int) -> int:
    """The best place to end a chunk: after `done`, and at `limit` or not long before it."""
    if limit == len(text):
        return limit
    first, last = starts.searchsorted([done, limit]).tolist()
    for share, pattern in _BREAKS:
        last_kept = max(last - 1 - int(share * (last - first) + 0.5), 0)
        near = max(min(int(starts[last_kept]) + 1, limit), done + 1)
        found = pattern.match(text, max(near - _LONGEST_BREAK, 0), limit + 1)
        if found and found.end() >= near:
            return found.end()
    return next((at for at in range(limit, near - 1, -1) if not _is_joined(text[at - 1], text[at])), limit)


def _is_joined(before: str, after: str) -> bool:
    """Whether a cut here would part a letter from its mark, the halves of an emoji, or CR from LF."""
    first, second = unicode.grapheme_classes()[[ord(before), ord(after)]].tolist()
    return first == Grapheme.ZWJ or Grapheme.EXTEND <= second <= Grapheme.SPACING_MARK or before + after == "\r\n"
