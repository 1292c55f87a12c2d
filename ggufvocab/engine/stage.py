"""A tokenizer is a chain of stages. Each takes text, and emits ids or hands text to the next.

Stages never change once they are linked. All that does change is in a `Workspace`, which one thread holds at a time.
"""

# Workspace and Stage have their attributes declared in stage.pxd, where mypy cannot see them.
# mypy: disable-error-code="attr-defined"

from __future__ import annotations

import sys
from collections.abc import Sequence

import cython
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.ggufvocab.base.memory import SANITIZED, enlarged, give_back, good_size
from cython.cimports.ggufvocab.base.native import Bytes
from cython.cimports.ggufvocab.engine.stage import BUFFERS, MAX_STAGES, Buffer, poll_signals, scratch
from cython.cimports.libc.string import memcpy

from ggufvocab.base.messages import quoted
from ggufvocab.errors import InputError, LimitError

STEPS_BETWEEN_SIGNALS = cython.declare(cython.Py_ssize_t, 1 << 22)
# Under the sanitizer, a buffer up to this size has no spare room to hide an overrun, and is freed after each call.
EXACT_BYTES = cython.declare(cython.Py_ssize_t, 1 << 15)


@cython.final
@cython.cclass
class Workspace:
    """All that changes while one thread encodes: buffers, counters and the word cache. stage.pxd lists the fields."""

    def __cinit__(self) -> None:
        self.safe_ids, self.margin, self.safe_margin = sys.maxsize // 2, 1, 1

    def __dealloc__(self) -> None:
        self.shrink(0)
        release_above(cython.address(self.cache.table), 0)
        release_above(cython.address(self.cache.spill), 0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def grow(self, buffer: cython.pointer[Buffer], size: cython.Py_ssize_t) -> cython.int:
        if not SANITIZED or size > EXACT_BYTES:
            size = good_size(max(size, 2 * buffer.capacity))
        data = cython.cast(cython.p_uchar, enlarged(buffer.data, buffer.capacity, size))
        if not data:
            with cython.gil:
                raise MemoryError
        buffer.data, buffer.capacity = data, size
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def check_signals(self) -> cython.int:
        self.budget = STEPS_BETWEEN_SIGNALS
        with cython.gil:
            PyErr_CheckSignals()
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def shrink(self, kept: cython.Py_ssize_t) -> cython.void:
        """Frees each buffer of over `kept` bytes, save those of the cache."""
        for buffer in range(BUFFERS * MAX_STAGES):
            release_above(cython.address(self.scratch[buffer // BUFFERS][buffer % BUFFERS]), kept)
        release_above(cython.address(self.text), kept)
        release_above(cython.address(self.output), kept)
        release_above(cython.address(self.token_spans), kept)


@cython.cfunc
@cython.exceptval(check=False)
def release_above(buffer: cython.pointer[Buffer], kept: cython.Py_ssize_t) -> cython.void:
    if buffer.capacity > kept:
        give_back(buffer.data, buffer.capacity)
        buffer.data, buffer.capacity = cython.NULL, 0


@cython.cclass
class Stage:
    """Text given to a stage lies in a padded buffer. This base is the end of a chain, and does nothing."""

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run(self, work: Workspace, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def run_words(
        self,
        work: Workspace,
        text: Bytes,
        starts: cython.p_Py_ssize_t,
        ends: cython.p_Py_ssize_t,
        count: cython.Py_ssize_t,
    ) -> cython.int:
        """`run` on each of up to WORDS_AT_ONCE words, none of them empty."""
        for word in range(count):
            self.run(work, text + starts[word], ends[word] - starts[word])
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def pass_on(self, work: Workspace, text: bytes) -> cython.int:
        """Hands on a text that Python has made, and so has no spans."""
        size: cython.Py_ssize_t = len(text)
        padded = scratch(work, self, 0, size)
        memcpy(padded, cython.cast(Bytes, text), size)
        poll_signals(work, size + 64)
        if size:
            spans, work.spans = work.spans, cython.NULL
            self.next.run(work, padded, size)
            work.spans = spans
        return 0


def link(stages: Sequence[Stage], rest: Stage | None = None) -> Stage:
    """Joins the stages in order, and returns the first. Several chains can end in one linked `rest`."""
    following: Stage = Stage() if rest is None else rest
    if following.depth + len(stages) >= MAX_STAGES:
        raise LimitError(
            f"The tokenizer needs {following.depth + len(stages)} stages, and the limit is {MAX_STAGES - 1}.\n"
            "Remove some of its normalizers or pre-tokenizers."
        )
    stage: Stage
    for stage in reversed(stages):
        stage.depth, stage.next, following = following.depth + 1, following, stage
    return following


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def refuse_text(problem: cython.p_const_char, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
    """Raises InputError with the message `problem`, in which {} stands for the quoted start of `text`."""
    with cython.gil:
        raise InputError(problem.decode().format(quoted(text[: min(size, 256)])))


@cython.cfunc
@cython.nogil
@cython.exceptval(-1, check=False)
def refuse_unknown(problem: cython.p_const_char, text: Bytes, size: cython.Py_ssize_t) -> cython.int:
    """`refuse_text` for text that a model cannot spell. It adds the advice, so that no algorithm names a command."""
    with cython.gil:
        message: bytes = problem
        message += b"\nRun `ggufvocab check` on the file."
        return refuse_text(message, text, size)
