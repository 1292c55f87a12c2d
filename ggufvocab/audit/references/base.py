"""What `verify` needs of a real tokenizer."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self

from ggufvocab.dialects import LIBRARY_NAMES
from ggufvocab.errors import InputError, ReferenceFailedError
from ggufvocab.escape import printable, quoted
from ggufvocab.recipe import Recipe
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.audit.references.llama_server import LlamaServer

Ids = tuple[int, ...]


class Reference:
    name: str  # the library and its version
    source: str  # what it loaded; already printable
    dialect: str  # the dialect that reproduces it
    vocab: Vocab  # its data, in the file's ids. One that reads the GGUF itself has the file's.
    add_special = True
    parse_special = True
    decodes = True
    skips = False  # it can decode with special tokens skipped, too
    current = False  # known to be the release that the dialect follows
    restarts = False  # each failure costs a process
    slow = False  # each text costs a process
    any_engine = False  # it is held to the dialect that the caller names, or that it comes closest to
    server: LlamaServer | None = None  # if it is one, and so renders conversations
    called = "reference"  # in a cause
    unread: tuple[str, ...] = ()  # files that its source may have on the Hub, and that could not be fetched
    last_failure = ""

    @property
    def library(self) -> str:
        """What a cause calls the library whose ways the dialect stands for."""
        return LIBRARY_NAMES[self.dialect]

    def encode(self, text: str) -> Ids | None:
        """None where the reference fails on this text."""
        if text not in self._failures:
            try:
                return tuple(self._encode(text))
            except Exception as error:  # tokenizers raises the bare kind
                reason = str(error) if isinstance(error, ReferenceFailedError) else f"{type(error).__name__}: {error}"
                self._failures[text] = printable(reason.split("\n")[0][:200])
        self.last_failure = self._failures[text]
        return None

    @cached_property
    def _failures(self) -> dict[str, str]:
        """A text that failed once stays failed: at the edge of a stack overflow, a crash comes and goes."""
        return {}

    def decode(self, ids: Ids, *, skip_special: bool = False) -> bytes | None:
        """With special tokens shown, where the library can show them. None where it fails."""
        try:
            return self._decode_skipping(ids) if skip_special else self._decode(ids)
        except Exception:
            return None

    def follow(self, file: Vocab) -> None:
        """Fits the source to this file: to its ids, and to its word where the source is silent or in doubt."""

    def as_run(self, recipe: Recipe) -> Recipe:
        """The dialect's recipe, changed where this way of running the library departs from it."""
        return recipe

    def misreadings(self, recipe: Recipe) -> Mapping[str, Recipe]:
        """What the library may have made of its file in place of `recipe`, by a sentence that says so."""
        return {}

    def close(self) -> None:
        """Most references hold nothing that needs it."""

    def _encode(self, text: str) -> Iterable[int]:
        raise NotImplementedError

    def _decode(self, ids: Ids) -> bytes:
        raise NotImplementedError

    def _decode_skipping(self, ids: Ids) -> bytes:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class FunctionReference(Reference):
    """Any function from text to ids."""

    dialect = "llama.cpp"
    decodes = False
    any_engine = True
    called = "function"

    def __init__(self, function: Callable[[str], Iterable[int]], vocab: Vocab) -> None:
        self._function = function
        self.name = printable(getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2])
        self.source, self.vocab = self.name, vocab
        try:
            answer = function("Hello world")
        except Exception:  # the report says where it fails
            return
        try:
            _ids_in(answer)
        except TypeError:
            raise InputError(
                f"{self.name} returns {quoted(repr(answer))}, not a list of ids.\n"
                "Give a function from text to ids, such as tokenizer.encode or lambda text: tokenizer.encode(text).ids."
            ) from None

    def _encode(self, text: str) -> Iterable[int]:
        return _ids_in(self._function(text))


def _ids_in(answer: Iterable[int]) -> list[int]:
    return [operator.index(token) for token in answer]
