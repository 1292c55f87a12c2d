"""The stages through which a chain calls plain Python. They hold the GIL while they do."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import cython
from cython.cimports.ggufvocab.base.native import Bytes
from cython.cimports.ggufvocab.engine.cache import WordModel
from cython.cimports.ggufvocab.engine.stage import Stage, Workspace, emit, poll_signals
from cython.cimports.ggufvocab.engine.token_spans import emit_word
from cython.cimports.libc.string import memcmp


@cython.final
@cython.cclass
class PythonModel(WordModel):
    """A model behind the word cache. `function` gives the ids of a word."""

    function = cython.declare(object, visibility="readonly")

    def __init__(self, function: Callable[[bytes], Iterable[int]]) -> None:
        self.function = function

    def takes(self, word: bytes) -> bool:
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Workspace, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        with cython.gil:
            for token in self.function(word[:size]):
                emit(work, token)
        return poll_signals(work, 256 * size)


@cython.final
@cython.cclass
class Fallback(Stage):
    """Gives each word that holds `needle` to `function`, and the others to the next stage."""

    function = cython.declare(object, visibility="readonly")
    needle: bytes
    data: Bytes
    size: cython.Py_ssize_t

    def __init__(self, needle: bytes, function: Callable[[bytes], Iterable[int]]) -> None:
        self.function, self.needle = function, needle
        self.data, self.size = self.needle, len(needle)

    def takes(self, word: bytes) -> bool:
        return self.needle in word

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        for at in range(size - self.size + 1):
            if text[at] == self.data[0] and not memcmp(text + at, self.data, self.size):
                with cython.gil:
                    for token in self.function(text[:size]):
                        emit(work, token)
                return 0
        return self.next.run(work, text, size)


@cython.cclass
class PythonStage(Stage):
    """A stage written in plain Python: a function from text to ids, and to parts for the next stage."""

    function: object

    def __init__(self, function: Callable[[bytes], Iterable[int | bytes]]) -> None:
        self.function = function

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        with cython.gil:
            for part in self.function(text[:size]):  # type: ignore[operator]
                if isinstance(part, bytes):
                    self.pass_on(work, part)
                else:
                    emit(work, part)
        return 0


@cython.final
@cython.cclass
class PythonSplitter(Stage):
    """A splitter in plain Python. `function` gives each part's start and end, and its id or else None."""

    function: object

    def __init__(self, function: Callable[[bytes], Iterable[tuple[int, int, int | None]]]) -> None:
        self.function = function

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        start: cython.Py_ssize_t
        end: cython.Py_ssize_t
        with cython.gil:
            for start, end, token in self.function(text[:size]):  # type: ignore[operator]
                if not 0 <= start <= end <= size:
                    raise ValueError("a part lies outside the text")
                if token is not None:
                    emit_word(work, token, text + start, end - start)
                elif start < end:
                    self.next.run(work, text + start, end - start)
        return 0
