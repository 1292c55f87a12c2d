"""An engine in any language as a reference: a line of JSON goes in for each text, and a line with its ids comes out."""

import json
import queue
import shlex
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO

from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.errors import InputError, ReferenceFailedError
from ggufvocab.escape import printable, quoted
from ggufvocab.vocab import Vocab

MAX_WAIT_SECONDS = 60  # for one answer, which for the first includes loading the model
_MOST_LINE_BYTES = 1 << 28
_PROTOCOL = 'For each line {"text": "…"} it must print one line {"ids": [1, 2]}, and flush it.'


class ProgramReference(Reference):
    dialect = "llama.cpp"
    decodes = False
    restarts = True
    any_engine = True

    def __init__(self, command: str, vocab: Vocab) -> None:
        try:
            words = shlex.split(command, posix=sys.platform != "win32")
        except ValueError as error:
            raise InputError(f"{quoted(command)} cannot be split: {error}.\nQuote it as for a shell.") from None
        if not words:
            raise InputError("cmd: names no program.\nWrite it as 'cmd:python engine.py model.gguf'.")
        self._command = command if sys.platform == "win32" else words
        self.name, self.source, self.vocab = printable(words[0]), printable(f"cmd:{command}"), vocab
        self._child: _Child | None = None
        if self.encode("Hello world") is None and self._child is None:
            raise ReferenceFailedError(f"{self.source} ends without an answer: {self.last_failure}.\n{_PROTOCOL}")

    def encode(self, text: str) -> Ids | None:
        """A program that ends on a text is started again for the next. One that breaks the protocol ends the run."""
        try:
            self._child = self._child or _Child(self._command)
        except OSError as error:
            raise ReferenceFailedError(f"{self.name} cannot be run: {error.strerror}.\nCheck its path.") from None
        try:
            line = self._child.ask(json.dumps({"text": text}).encode() + b"\n")
            if line:
                return self._ids_in(line)
        except queue.Empty:
            self.close()
            late = f"{self.source} gives no answer in {MAX_WAIT_SECONDS} seconds"
            raise ReferenceFailedError(f"{late}.\n{_PROTOCOL}") from None
        except BaseException:
            self.close()
            raise
        self.last_failure, self._child = self._child.end(), None
        return None

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.end()

    def _ids_in(self, line: bytes) -> Ids | None:
        with suppress(ValueError, RecursionError):
            answer = json.loads(line)
            if isinstance(answer, dict) and answer.get("error"):
                self.last_failure = printable(str(answer["error"])[:200])
                return None
            ids = answer.get("ids") if isinstance(answer, dict) else answer
            if isinstance(ids, list) and all(type(token) is int for token in ids):
                return tuple(ids)
        raise ReferenceFailedError(f"{self.source} answers {quoted(line.strip())}, not a list of ids.\n{_PROTOCOL}")


class _Child:
    """A thread writes and reads, so that a program that does neither cannot block the caller."""

    def __init__(self, command: str | list[str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the child)
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        except OSError:
            self._log.close()
            raise
        self._questions, self._answers = queue.SimpleQueue[bytes](), queue.SimpleQueue[bytes]()
        threading.Thread(target=self._relay, args=(self._process.stdin, self._process.stdout), daemon=True).start()

    def ask(self, line: bytes) -> bytes:
        """Empty if the program ended."""
        self._questions.put(line)
        return self._answers.get(timeout=MAX_WAIT_SECONDS)

    def end(self) -> str:
        """Closes its input, kills it if that is not enough, and gives its last complaint."""
        self._questions.put(b"")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        status = self._process.wait()
        with self._log as log:
            log.seek(max(0, log.seek(0, 2) - 1000))
            return printable(log.read().strip().rpartition(b"\n")[2][:200].rstrip(b".")) or f"its status is {status}"

    def _relay(self, to_child: IO[bytes], from_child: IO[bytes]) -> None:
        with suppress(OSError), from_child, to_child:
            for line in iter(self._questions.get, b""):
                to_child.write(line)
                to_child.flush()
                self._answers.put(from_child.readline(_MOST_LINE_BYTES))
        self._answers.put(b"")
