"""An installed llama.cpp, always in a child process, and in an environment that hides the user's configuration."""

from __future__ import annotations

import os
import pickle
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from typing import Any, Self

from ggufvocab.audit.references.base import EngineReference, Ids
from ggufvocab.base.child import Child, ChildEndedError, ChildStoppedError
from ggufvocab.base.messages import printable, quoted
from ggufvocab.container import ollama, write
from ggufvocab.errors import GGUFVocabError, ReferenceFailedError
from ggufvocab.formats.reading import read
from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.strings import as_bytes
from ggufvocab.vocab import Vocab

MAX_WAIT_SECONDS = 120  # for one answer, which for the first includes loading the file
_SECONDS_PER_BYTE = 1e-4  # a long request gets more
_VERSION_SECONDS = 30
_LIBRARY_NAMES = ("libllama.so", "libllama.dylib", "llama.dll")
_WORKER = Path(__file__).with_name("libllama_worker.py")
_COMPLAINT = re.compile(rb"error|assert|what\(\)", re.IGNORECASE)
# Options and the API key come from LLAMA_ variables, and on Vertex AI the server's port from AIP_ ones.
_OPTION_PREFIXES = ("LLAMA_", "AIP_")
# These name the folders of its config.ini, on Linux and macOS and then on Windows, and that of its cached models.
_FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "APPDATA", "PROGRAMDATA", "LLAMA_CACHE")
# Outside Windows it reads this file too, and nothing can turn that off.
SYSTEM_CONFIG = Path("/etc/llama.cpp/config.ini")
_OPTION = re.compile(r"^[ \t]*([\w.-]+)[ \t]*=", re.MULTILINE)
# Options for hardware, sampling and the address, which change no prompt and no id.
_HARMLESS = re.compile(
    r"thread|cpu|gpu|device|numa|mmap|mlock|flash|cache.type|ctx.size|batch|parallel|temp$|top.[kp]|min.p|host|port"
    r"|^(t|tb|c|b|ub|np|fa|ngl|ctk|ctv|version)$",
    re.IGNORECASE,
)


class LibLlama:
    """`libllama` with one file's vocabulary loaded.

    Where the library aborts, the call raises `ReferenceFailedError` and the next call starts it again. Where it
    stalls or is killed from outside, the error is a `ChildStoppedError`.
    """

    def __init__(self, library: str | os.PathLike[str], gguf: str | os.PathLike[str]) -> None:
        self._library, self._gguf = Path(library).absolute(), Path(gguf).absolute()
        self._child: Child | None = None
        self.version: str = self._call("version")

    def encode(self, text: str | bytes, add_special: bool = True, parse_special: bool = True) -> list[int]:
        ids: list[int] = self._call("encode", as_bytes(text), add_special, parse_special)
        return ids

    def stop_ids(self) -> list[int]:
        """The tokens at which the library ends generation."""
        ids: list[int] = self._call("stop_ids")
        return ids

    def decode_bytes(self, ids: Iterable[int], skip_special: bool = False) -> bytes:
        text: bytes = self._call("decode", [int(token) for token in ids], skip_special)
        return text

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, *arguments: object) -> Any:
        if self._child is None:
            command = [sys.executable, "-I", "-S", str(_WORKER), str(self._library), str(self._gguf)]
            self._child = Child(command, printable(self._library.name), library_environment())
        request = pickle.dumps((method, *arguments))
        child, self._child = self._child, None  # a child that fails to answer is closed
        try:
            answer = child.ask(request, pickle.load, _seconds_for(request))
        except ChildEndedError as ended:
            raise _failure(self._library, self._gguf, ended, loading=method == "version") from None
        self._child = child
        return answer


class LlamaTokenize:
    """The `llama-tokenize` program. It loads the file anew for each text, adds no special token and cannot decode."""

    def __init__(self, program: str | os.PathLike[str], gguf: str | os.PathLike[str]) -> None:
        self._program, self._gguf = Path(program).absolute(), Path(gguf).absolute()
        self._run(b"", loading=True)
        self.version = _version_of(self._program)

    def encode(self, text: str | bytes) -> list[int]:
        return self._run(as_bytes(text), loading=False)

    def _run(self, text: bytes, *, loading: bool) -> list[int]:
        # The program ties EOS to the add-BOS flag, so only --no-bos has one meaning for every file.
        command = [str(self._program), "-m", str(self._gguf), "--stdin", "--no-escape", "--no-bos", "--ids"]
        try:
            output, ended = _run_once(command, text, _seconds_for(text))
        except OSError as error:
            raise _failure(self._program, self._gguf, ChildEndedError(1, str(error).encode()), loading=True) from None
        ids = re.search(rb"^\[([\d, ]*)\]\s*$", output, re.MULTILINE)
        if ended.status or not ids:
            raise _failure(self._program, self._gguf, ended, loading=loading)
        return [int(token) for token in ids[1].replace(b",", b" ").split()]


def _seconds_for(request: bytes) -> float:
    return MAX_WAIT_SECONDS + len(request) * _SECONDS_PER_BYTE


def _run_once(command: list[str], text: bytes, seconds: float) -> tuple[bytes, ChildEndedError]:
    """Runs a program on `text`, and returns its output and how it ended."""
    with program_environment() as environment, Child(command, printable(Path(command[0]).name), environment) as child:
        try:
            output = child.ask(text, lambda pipe: pipe.read(), seconds, last=True)
        except ChildEndedError as ended:
            return b"", ended
        return output, child.ending(seconds)


def _version_of(program: Path) -> str:
    """Returns the build of llama-tokenize. Older builds have no `--version`, but llama-cli beside them has."""
    for path in program, program.with_name("llama-cli"):
        try:
            output, ended = _run_once([str(path), "--version"], b"", _VERSION_SECONDS)
        except OSError:
            continue
        if found := re.search(rb"^version: (.+)", output + ended.log, re.MULTILINE):
            return found[1].strip().decode(errors="replace")
    return "unknown"


def _failure(program: Path, gguf: Path, ended: ChildEndedError, *, loading: bool) -> ReferenceFailedError:
    """Returns the error for a llama.cpp that ended by itself, with the complaint from its log if there is one."""
    complaints = [line for line in ended.log.strip().splitlines()[-8:] if _COMPLAINT.search(line)]
    reason = printable(complaints[0].strip()[:300]) if complaints else ended.reason
    name, file = printable(program.name), printable(gguf.name)
    if loading:
        return ReferenceFailedError(
            f"{name} could not load {file}: {reason}\n"
            "Run `ggufvocab check` on the file; if it is sound, try a newer llama.cpp."
        )
    return ReferenceFailedError(f"{name} crashed: {reason}\nRun `ggufvocab check` on {file}.")


class InstalledReference(EngineReference):
    """Runs `vocab` in the libllama or the llama-tokenize at `path`."""

    restarts = True

    def __init__(self, path: Path, vocab: Vocab) -> None:
        with ExitStack() as stack:
            gguf = _local_file(vocab, stack)
            is_program = path.name.lower().startswith("llama-tokenize")
            runner = _program(path, gguf) if is_program else LibLlama(path, gguf)
            if isinstance(runner, LibLlama):
                self.skips = True
                stack.enter_context(runner)
            else:
                self.mode, self.decodes, self.slow = self.mode._replace(add_special=False), False, True
            self._runner, self._stack = runner, stack.pop_all()
        self.name, self.label, self.vocab = f"llama.cpp {printable(runner.version)}", printable(str(path)), vocab
        self.current = self.mode.runtime.release in runner.version

    def close(self) -> None:
        self._stack.close()

    def _encode(self, text: str) -> Iterable[int]:
        return self._runner.encode(text)

    def _decode(self, ids: Ids, *, skip_special: bool) -> bytes:
        assert isinstance(self._runner, LibLlama)  # `decodes` is false for the program
        return self._runner.decode_bytes(ids, skip_special)


def _program(path: Path, gguf: Path) -> LibLlama | LlamaTokenize:
    """Opens the library that belongs to llama-tokenize, which is far quicker and decodes, or else the program."""
    folder = path.resolve().parent
    for place, name in product((folder, folder.parent / "lib"), _LIBRARY_NAMES):
        if (place / name).is_file():
            try:
                return LibLlama(place / name, gguf)
            except ChildStoppedError:
                raise
            except ReferenceFailedError:
                break  # the program may still work, and if not it says why
    return LlamaTokenize(path, gguf)


def _local_file(vocab: Vocab, stack: ExitStack) -> Path:
    """Returns the vocabulary's file if it is on this machine and unchanged, or else a temporary copy of its keys."""
    architecture = ollama.ARCHITECTURES.get(vocab.get("architecture"))
    if architecture and is_in_ollama(vocab.source):
        vocab = vocab.replace(architecture=architecture)
    if vocab.shards and (path := Path(vocab.shards[0].location)).is_file():
        try:
            if read(path).fields == vocab.fields:
                return path
        except GGUFVocabError:
            pass
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "vocabulary.gguf"
    write(Vocab({key: field for key, field in vocab.fields.items() if not key.startswith("split.")}), path)
    return path


def library_environment() -> dict[str, str]:
    """Returns this process's environment without llama.cpp's options. That is enough for libllama."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_OPTION_PREFIXES)}
    return kept | {"GGML_NO_BACKTRACE": "1"}  # or an abort starts a debugger


@contextmanager
def program_environment() -> Iterator[dict[str, str]]:
    """Yields the environment for a program of llama.cpp, in which its folders are an empty, temporary one.

    Raises if the machine's own config.ini, which cannot be hidden, has an option that might change the answers.
    """
    if sys.platform != "win32" and os.access(SYSTEM_CONFIG, os.R_OK):
        for option in _OPTION.findall(SYSTEM_CONFIG.read_text(encoding="utf-8", errors="replace")):
            if not _HARMLESS.search(option):
                raise ReferenceFailedError(
                    f"llama.cpp's programs take {quoted(option)} from {SYSTEM_CONFIG}, so their answers might not "
                    "be the file's own.\n"
                    "Move that option to ~/.config/llama.cpp/config.ini, or verify against libllama."
                )
    with tempfile.TemporaryDirectory() as folder:
        yield library_environment() | dict.fromkeys(_FOLDER_VARIABLES, folder)
