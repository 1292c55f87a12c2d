"""An installed llama.cpp as a reference."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.references.llama_cpp import LibLlama, LlamaTokenize
from ggufvocab.container import ollama_changes, write
from ggufvocab.container.locations import is_in_ollama
from ggufvocab.errors import GGUFVocabError, ReferenceFailedError
from ggufvocab.escape import printable
from ggufvocab.formats.reading import read
from ggufvocab.vocab import Vocab

_LIBRARY_NAMES = ("libllama.so", "libllama.dylib", "llama.dll")


def open_llama_cpp(path: Path, vocab: Vocab) -> Reference:
    """`path` is the library or the program. The program's own library is preferred: it is far quicker, and decodes."""
    with ExitStack() as stack:
        gguf = _local_file(vocab, stack)
        runner = _program(path, gguf) if path.name.startswith("llama-tokenize") else LibLlama(path, gguf)
        return _Installed(runner, path, vocab, stack.pop_all())


def _program(path: Path, gguf: Path) -> LibLlama | LlamaTokenize:
    folder = path.resolve().parent
    for library in (place / name for place in (folder, folder.parent / "lib") for name in _LIBRARY_NAMES):
        if library.is_file():
            try:
                return LibLlama(library, gguf)
            except ReferenceFailedError:
                break  # the program may still work, and if not it says why
    return LlamaTokenize(path, gguf)


def _local_file(vocab: Vocab, stack: ExitStack) -> Path:
    """The file itself if it is on this machine and unchanged, or else a copy of its keys."""
    if architecture := ollama_changes.ARCHITECTURES.get(vocab.get("architecture")):
        vocab = vocab.replace(architecture=architecture) if is_in_ollama(vocab.source) else vocab
    if vocab.shards and (path := Path(vocab.shards[0].location)).is_file():
        try:
            if read(path).fields == vocab.fields:
                return path
        except GGUFVocabError:
            pass
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "vocabulary.gguf"
    write(Vocab({key: field for key, field in vocab.fields.items() if not key.startswith("split.")}), path)
    return path


class _Installed(Reference):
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
        assert isinstance(self._runner, LibLlama)
        return self._runner.decode_bytes(ids)

    def _decode_skipping(self, ids: Ids) -> bytes:
        assert isinstance(self._runner, LibLlama)
        return self._runner.decode_bytes(ids, skip_special=True)
