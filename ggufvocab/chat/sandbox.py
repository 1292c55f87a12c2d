"""Runs templates within limits, because they come from strangers.

Jinja's sandbox keeps a template away from Python's internals, but not from endless loops or huge strings. So templates
run in a child process, which the system ends when it passes a limit. One child serves the whole program: threads take
turns, a fork starts its own, and no object holds on to it, so that everything else can be pickled.
"""

import atexit
import json
import math
import os
import pickle
import subprocess
import sys
import threading
from typing import Any

from ggufvocab.chat.jobs import Gap, Job, Outline, Rendering
from ggufvocab.errors import VocabError
from ggufvocab.escape import printable

MAX_CPU_SECONDS = 2  # for one rendering
MAX_CHARACTERS = 1 << 20
MAX_MEMORY_BYTES = 512 << 20
# For all that one `check` or `verify` renders.
MAX_AUDIT_SECONDS = 10
MAX_AUDIT_TEMPLATES = 16
# A long conversation gets more of both.
_SECONDS_PER_BYTE, _CHARACTERS_PER_BYTE = 1e-5, 8
_START = "import sys; sys.path[:] = sys.argv[2:]; from ggufvocab.chat.worker import main; main(int(sys.argv[1]))"


class Sandbox:
    """With `seconds`, all of its jobs share that much CPU time, and those after one that passes a limit are skipped."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = self._seconds_left = seconds

    def render(self, job: Job) -> Rendering:
        if self._seconds_left <= 0:
            return Rendering("skipped", "an earlier template passed a limit")
        task = pickle.dumps(job)
        size = max(len(task) - len(job.source), 0)
        seconds = MAX_CPU_SECONDS + size * _SECONDS_PER_BYTE
        answer = self._ask(task, seconds, MAX_CHARACTERS + size * _CHARACTERS_PER_BYTE)
        if answer is None:
            rendering = Rendering("limit", f"it runs for more than {seconds:.0f} seconds")
        elif self._seconds_left <= 0:
            rendering = Rendering("limit", f"the sample conversations take more than {self._seconds:.0f} seconds")
        else:
            rendering = Rendering(*answer)
        if rendering.outcome == "limit":
            _worker.restart()  # its heap may be full
            self._seconds_left = 0 if math.isfinite(self._seconds) else math.inf
        return rendering

    def outline(self, source: str) -> Outline:
        """Empty for a template that does not parse."""
        answer = self._ask(pickle.dumps(source), MAX_CPU_SECONDS, 0) if self._seconds_left > 0 else None
        return Outline([Gap(*gap) for gap in answer[0]], *answer[1:]) if answer else Outline()

    def _ask(self, task: bytes, seconds: float, most_characters: int) -> Any:
        line = _worker.exchange(pickle.dumps((seconds, most_characters)) + task)
        spent, answer = json.loads(line) if line else (0, None)
        self._seconds_left -= spent
        return answer


class _Worker:
    """Its pipes have no buffers, whose locks and contents a fork would copy."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._child: subprocess.Popen[bytes] | None = None

    def exchange(self, task: bytes) -> bytes | None:
        """The child's answer, or None if the task ended it."""
        with self._lock:
            line = None
            try:
                if self._child is None or self._child.poll() is not None:
                    self._start()
                self._send(task)
                line = self._receive()
            except BrokenPipeError:
                pass
            finally:
                if line is None:  # also after Ctrl-C, when the answer to come would be taken for the next task's
                    self.stop()
            return line

    def restart(self) -> None:
        with self._lock:
            self.stop()

    def stop(self) -> None:
        child, self._child = self._child, None
        if child:
            with child:
                child.kill()

    def disown(self) -> None:
        """After a fork, the child process is the parent's."""
        self._lock = threading.Lock()
        if self._child:
            self._child.returncode = 0  # so that it is neither killed nor waited for
        self.stop()

    def _start(self) -> None:
        self.stop()
        command = [sys.executable, "-P", "-W", "ignore", "-c", _START, str(MAX_MEMORY_BYTES), *map(str, sys.path)]
        try:
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise VocabError(f"Python could not be started to run Jinja: {error.strerror}.\nTry again.") from None
        while (line := self._receive()) and line.split()[-1:] != [b"ready"]:
            pass  # a sitecustomize module may print
        if line is None:
            reason = self._child.communicate()[1].strip().rpartition(b"\n")[2]
            raise VocabError(f"Jinja could not be run: {printable(reason)}.\nCheck that jinja2 is installed.")

    def _send(self, task: bytes) -> None:
        assert self._child and self._child.stdin
        rest = memoryview(task)
        while rest:
            rest = rest[self._child.stdin.write(rest) :]

    def _receive(self) -> bytes | None:
        assert self._child and self._child.stdout
        chunks = []
        while chunk := self._child.stdout.read(1 << 16):
            chunks.append(chunk)
            if chunk.endswith(b"\n"):
                return b"".join(chunks)
        return None


_worker = _Worker()
atexit.register(_worker.stop)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_worker.disown)
