"""What `verify` needs of a real tokenizer. It is either a source, with data of its own, or an engine."""

from __future__ import annotations

import json
import operator
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

from ggufvocab.base.child import Child, ChildEndedError, ChildStoppedError, read_line
from ggufvocab.base.messages import printable, quoted
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import InputError, ReferenceFailedError
from ggufvocab.recipe import Recipe
from ggufvocab.vocab import Vocab

Ids = tuple[int, ...]
MAX_WAIT_SECONDS = 60  # for one answer, which for the first includes loading the model
_GRACE_SECONDS = 1  # to end by itself, once its input is closed
_WINDOWS = sys.platform == "win32"
_GREETING = "Hello world"
_PROTOCOL = 'For each line {"text": "…"} it must print one line {"ids": [1, 2]}, and flush it.'


class Mode(NamedTuple):
    """The dialect that reproduces a reference, and the flags with which the reference encodes."""

    runtime: Runtime
    add_special: bool = True
    parse_special: bool = True


class Reference:
    """A real tokenizer. Its attributes never change once it is open."""

    name: str  # the library and its version
    label: str  # what it loaded, as messages call it
    mode: Mode
    vocab: Vocab  # its data, in the file's ids
    decodes = True
    skips = False  # it can decode with special tokens skipped, too
    current = False  # it is known to be the release that the dialect follows
    restarts = False  # each failure costs a process
    slow = False  # each text costs a process
    called = "reference"  # in a cause

    @property
    def library(self) -> str:
        """What a cause calls the library whose ways the dialect stands for."""
        return self.mode.runtime.library

    def encode(self, text: str) -> Ids | None:
        """The reference's ids, or None if it fails on this text. A child process that stalls or is killed raises."""
        if text in self._failures:
            return None
        try:
            return tuple(self._encode(text))
        except ChildStoppedError:
            raise
        except Exception as error:  # tokenizers raises the bare kind
            reason = str(error) if isinstance(error, ReferenceFailedError) else f"{type(error).__name__}: {error}"
            self._failures[text] = printable(reason.split("\n")[0][:200])
            return None

    def failure(self, text: str) -> str:
        """Why `encode` returned None for this text."""
        return self._failures.get(text, "it aborts")

    @cached_property
    def _failures(self) -> dict[str, str]:
        """A text that failed once stays failed: at the edge of a stack overflow, a crash comes and goes."""
        return {}

    def decode(self, ids: Ids, *, skip_special: bool = False) -> bytes | None:
        """The text of the ids, with special tokens shown where the library can show them. None if it fails."""
        try:
            return self._decode(ids, skip_special=skip_special)
        except ChildStoppedError:
            raise
        except Exception:
            return None

    def adjust_recipe(self, recipe: Recipe) -> Recipe:
        """The dialect's recipe, changed where this way of running the library departs from it."""
        return recipe

    def known_bugs(self, recipe: Recipe) -> Mapping[str, Recipe]:
        """What the library may have made of its file in place of `recipe`, by a sentence that says so."""
        return {}

    def _encode(self, text: str) -> Iterable[int]:
        raise NotImplementedError

    def _decode(self, ids: Ids, *, skip_special: bool) -> bytes:
        raise NotImplementedError


class SourceReference(Reference):
    """The tokenizer that a model was trained with. It is loaded once, and compared with any number of files."""

    unread: tuple[str, ...] = ()  # files that the source may have on the Hub, and that could not be fetched
    languages: tuple[str, ...] = ()  # as its model card names them

    def aligned_to(self, file: Vocab) -> Self:
        """A copy that is renumbered to the GGUF's ids, and that takes from the GGUF any setting which it lacks."""
        aligned = copy(self)
        aligned._align(file)
        aligned.unread = self.unread or aligned.vocab.facts.unread
        return aligned

    def with_vocab(self, vocab: Vocab) -> Self:
        """A copy that follows `vocab` on whether to add BOS and EOS, which is all in which `vocab` may differ."""
        changed = copy(self)
        changed.vocab = vocab
        return changed

    def _align(self, file: Vocab) -> None:
        """Sets `vocab`, and whatever else depends on the file, on a fresh copy."""
        raise NotImplementedError


class EngineReference(Reference):
    """A program that reads the GGUF itself, so its `vocab` is the file's. It is started for each file."""

    mode = Mode(LLAMA_CPP)
    any_dialect = False  # it is held to the dialect that the caller names, or that it comes closest to

    def close(self) -> None:
        """Ends any process that it started."""


class FunctionReference(EngineReference):
    """Any function from text to ids."""

    decodes = False
    any_dialect = True
    called = "function"

    def __init__(self, function: Callable[[str], Iterable[int]], vocab: Vocab) -> None:
        self._function = function
        self.name = printable(getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2])
        self.label, self.vocab = self.name, vocab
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


class ProgramReference(EngineReference):
    """An engine in any language: a line of JSON goes in for each text, and a line with its ids comes out."""

    decodes = False
    restarts = True
    any_dialect = True

    def __init__(self, command: str, vocab: Vocab) -> None:
        try:
            # On Windows a program splits its own command line, so only its name is needed here.
            words = re.findall(r'(?<=^")[^"]+|^[^"\s]+', command.strip()) if _WINDOWS else shlex.split(command)
        except ValueError as error:
            raise InputError(f"{quoted(command)} cannot be split: {error}.\nQuote it as for a shell.") from None
        if not words:
            raise InputError('cmd: names no program.\nWrite it as "cmd:python engine.py model.gguf".')
        self._command = command.strip() if _WINDOWS else words
        self.name, self.label, self.vocab = printable(words[0]), printable(f"cmd:{command}"), vocab
        self._child: Child | None = None
        if self.encode(_GREETING) is None and self._child is None:
            raise ReferenceFailedError(f"{self.label} ends without an answer: {self.failure(_GREETING)}.\n{_PROTOCOL}")

    def encode(self, text: str) -> Ids | None:
        """Returns the program's ids, or None if it reports an error or ends. The next text then starts it again.

        Raises if it breaks the protocol, stalls or is killed from outside.
        """
        try:
            self._child = self._child or Child(self._command, self.label)
        except OSError as error:
            raise ReferenceFailedError(f"{self.name} cannot be run: {error.strerror}.\nCheck its path.") from None
        request = json.dumps({"text": text}).encode() + b"\n"
        try:
            return self._ids_in(self._child.ask(request, read_line, MAX_WAIT_SECONDS), text)
        except ChildEndedError as ended:
            self._failures[text], self._child = ended.reason, None
            return None
        except ChildStoppedError as error:
            self.close()
            # A program that does not flush its answers looks stalled.
            raise ChildStoppedError(f"{error} {_PROTOCOL}") from None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close(_GRACE_SECONDS)

    def _ids_in(self, line: bytes, text: str) -> Ids | None:
        with suppress(ValueError, RecursionError):
            answer = json.loads(line)
            if isinstance(answer, dict) and answer.get("error"):
                self._failures[text] = printable(str(answer["error"])[:200])
                return None
            ids = answer.get("ids") if isinstance(answer, dict) else answer
            if isinstance(ids, list) and all(type(token) is int for token in ids):
                return tuple(ids)
        raise ReferenceFailedError(f"{self.label} answers {quoted(line.strip())}, not a list of ids.\n{_PROTOCOL}")
