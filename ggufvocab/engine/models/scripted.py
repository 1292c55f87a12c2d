"""Puts a model that is written in plain Python behind the word cache, or beside a compiled one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import cython
from cython.cimports.ggufvocab.engine.cache import WordModel
from cython.cimports.ggufvocab.engine.stage import Stage, Work, emit, poll_signals
from cython.cimports.ggufvocab.native import Bytes
from cython.cimports.libc.string import memcmp


@cython.final
@cython.cclass
class ScriptedModel(WordModel):
    function = cython.declare(object, visibility="readonly")

    def __init__(self, function: Callable[[bytes], Iterable[int]]) -> None:
        self.function = function

    def takes(self, word: bytes) -> bool:
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def encode_word(self, work: Work, word: Bytes, size: cython.Py_ssize_t, is_part: cython.bint) -> cython.int:
        with cython.gil:
            for token in self.function(word[:size]):
                emit(work, token)
        return poll_signals(work, 256 * size)


@cython.final
@cython.cclass
class Divert(Stage):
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
    def run(self, work: Work, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        for at in range(size - self.size + 1):
            if text[at] == self.data[0] and not memcmp(text + at, self.data, self.size):
                with cython.gil:
                    for token in self.function(text[:size]):
                        emit(work, token)
                return 0
        return self.next.run(work, text, size)
