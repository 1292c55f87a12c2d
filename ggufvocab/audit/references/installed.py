"""An installed llama.cpp as a reference."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.references.llama_cpp import LibLlama, LlamaTokenize
from ggufvocab.child import ChildStoppedError
from ggufvocab.container import ollama_changes, write
from ggufvocab.container.locations import is_in_ollama
from ggufvocab.errors import GGUFVocabError, ReferenceFailedError
from ggufvocab.escape import printable
from ggufvocab.formats.reading import read
from ggufvocab.vocab import Vocab

_LIBRARY_NAMES = ("libllama.so", "libllama.dylib", "llama.dll")


def open_llama_cpp(path: Path, vocab: Vocab) -> Reference:
    """Returns a reference that runs `vocab` in the libllama or the llama-tokenize at `path`."""
    with ExitStack() as stack:
        gguf = _local_file(vocab, stack)
        runner = _program(path, gguf) if path.name.startswith("llama-tokenize") else LibLlama(path, gguf)
        return _Installed(runner, path, vocab, stack.pop_all())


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
    architecture = ollama_changes.ARCHITECTURES.get(vocab.get("architecture"))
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


class ChildReference(Reference):
    """A reference in another process. If that stalls or is killed, the run ends: no text is to blame."""

    def encode(self, text: str) -> Ids | None:
        if text not in self._failures:
            try:
                return tuple(self._encode(text))
            except ChildStoppedError:
                raise
            except (GGUFVocabError, UnicodeError) as error:
                self._failures[text] = printable(str(error).split("\n")[0][:200])
        self.last_failure = self._failures[text]
        return None

    def decode(self, ids: Ids, *, skip_special: bool = False) -> bytes | None:
        try:
            return self._decode_skipping(ids) if skip_special else self._decode(ids)
        except ChildStoppedError:
            raise
        except (ReferenceFailedError, NotImplementedError):
            return None


class _Installed(ChildReference):
    dialect = "llama.cpp"
    restarts = True

    def __init__(self, runner: LibLlama | LlamaTokenize, path: Path, vocab: Vocab, stack: ExitStack) -> None:
        self._runner, self._stack = runner, stack
        self.name, self.source, self.vocab = f"llama.cpp {printable(runner.version)}", printable(str(path)), vocab
        self.current = "f5e6915" in runner.version
        if isinstance(runner, LibLlama):
            self.skips = True
            stack.enter_context(runner)
        else:
            self.add_special, self.decodes, self.slow = False, False, True

    def close(self) -> None:
        self._stack.close()

    def _encode(self, text: str) -> Iterable[int]:
        return self._runner.encode(text)

    def _decode(self, ids: Ids) -> bytes:
        return self._library().decode_bytes(ids)

    def _decode_skipping(self, ids: Ids) -> bytes:
        return self._library().decode_bytes(ids, skip_special=True)

    def _library(self) -> LibLlama:
        if not isinstance(self._runner, LibLlama):
            raise NotImplementedError
        return self._runner
