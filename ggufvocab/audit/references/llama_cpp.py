"""An installed llama.cpp, always in a child process."""

from __future__ import annotations

import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ggufvocab.errors import ReferenceFailedError
from ggufvocab.escape import printable
from ggufvocab.strings import as_bytes

_WORKER = Path(__file__).with_name("libllama_worker.py")
_COMPLAINT = re.compile(rb"error|assert|what\(\)", re.IGNORECASE)


class LibLlama:
    """`libllama` with one file's vocabulary loaded.

    Where the library aborts, the call raises `ReferenceFailedError` and the next call starts it again.
    """

    def __init__(self, library: str | os.PathLike[str], gguf: str | os.PathLike[str]) -> None:
        self._library, self._gguf = Path(library).absolute(), Path(gguf).absolute()
        self._child: subprocess.Popen[bytes] | None = None
        self.version: str = self._call("version")

    def encode(self, text: str | bytes, add_special: bool = True, parse_special: bool = True) -> list[int]:
        ids: list[int] = self._call("encode", as_bytes(text), add_special, parse_special)
        return ids

    def decode_bytes(self, ids: Iterable[int], skip_special: bool = False) -> bytes:
        text: bytes = self._call("decode", [int(token) for token in ids], skip_special)
        return text

    def close(self) -> None:
        if self._child is not None:
            child, self._child = self._child, None
            child.kill()
            with suppress(OSError):
                child.communicate()
            self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, *arguments: object) -> Any:
        if self._child is None:
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the child)
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", _WORKER, self._library, self._gguf],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=_environment(),
            )
        assert self._child.stdin and self._child.stdout
        try:
            pickle.dump((method, *arguments), self._child.stdin)
            self._child.stdin.flush()
            return pickle.load(self._child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            status = self._child.wait()
            self._log.seek(0)
            log = self._log.read()
            self.close()
            raise _failure(self._library, self._gguf, log, status, loading=method == "version") from None


class LlamaTokenize:
    """The `llama-tokenize` program. It loads the file anew for each text, adds no special token and cannot decode."""

    def __init__(self, program: str | os.PathLike[str], gguf: str | os.PathLike[str]) -> None:
        self._program, self._gguf = Path(program).absolute(), Path(gguf).absolute()
        self._run(b"", loading=True)
        # Older builds have no --version, but llama-cli from the same build has.
        banners = (_output(path, "--version") for path in (self._program, self._program.with_name("llama-cli")))
        found = next(filter(None, (re.search(r"^version: (.+)", banner, re.MULTILINE) for banner in banners)), None)
        self.version = found[1].strip() if found else "unknown"

    def encode(self, text: str | bytes) -> list[int]:
        return self._run(as_bytes(text), loading=False)

    def _run(self, text: bytes, *, loading: bool) -> list[int]:
        # The program ties EOS to the add-BOS flag, so only --no-bos has one meaning for every file.
        command = [str(self._program), "-m", str(self._gguf), "--stdin", "--no-escape", "--no-bos", "--ids"]
        try:
            done = subprocess.run(command, input=text, capture_output=True, env=_environment(), check=False)
        except OSError as error:
            raise _failure(self._program, self._gguf, str(error).encode(), 1, loading=True) from None
        ids = re.search(rb"^\[([\d, ]*)\]\s*$", done.stdout, re.MULTILINE)
        if done.returncode or not ids:
            raise _failure(self._program, self._gguf, done.stderr, done.returncode, loading=loading)
        return [int(token) for token in ids[1].replace(b",", b" ").split()]


def _environment() -> dict[str, str]:
    return {**os.environ, "GGML_NO_BACKTRACE": "1"}  # or an abort starts a debugger


def _output(program: Path, flag: str) -> str:
    try:
        done = subprocess.run([program, flag], input=b"", capture_output=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")


def _failure(program: Path, gguf: Path, log: bytes, status: int, *, loading: bool) -> ReferenceFailedError:
    lines = log.strip().splitlines() or [b"it gave no reason"]
    complaints = [line for line in lines[-8:] if _COMPLAINT.search(line)]
    reason = printable((complaints or lines[-1:])[0].strip()[:300])
    if status < 0 and not complaints:  # a signal ended it, and the log's last line has nothing to do with that
        reason = printable(signal.strsignal(-status) or f"signal {-status}").lower()
    name, file = printable(program.name), printable(gguf.name)
    if loading:
        return ReferenceFailedError(
            f"{name} could not load {file}: {reason}\n"
            "Run `ggufvocab check` on the file; if it is sound, try a newer llama.cpp."
        )
    return ReferenceFailedError(f"{name} crashed: {reason}\nRun `ggufvocab check` on {file}.")
