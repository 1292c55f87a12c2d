"""The real tokenizers, behind one interface."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ggufvocab.audit.references.base import EngineReference, FunctionReference, ProgramReference, SourceReference
from ggufvocab.base.messages import printable
from ggufvocab.errors import ReferenceFailedError, SourceError, WrongFormatError
from ggufvocab.formats import SUFFIXES
from ggufvocab.formats.reading import Place, locate
from ggufvocab.locations.opening import is_on_hub, scheme_of
from ggufvocab.vocab import Vocab

Against = str | os.PathLike[str] | Callable[[str], Iterable[int]]

_ON_PATH = ("llama.cpp", "llama", "llama-server", "llama-tokenize")  # where no file has such a name
_TOKENIZERS = ("libllama.", "llama.dll", "llama-tokenize")  # how the parts of llama.cpp that are no server are called
_SOURCE_URL = re.compile(
    rf"^\w+://(www\.)?(huggingface|hf)\.co(/|$)|//[^/]+/[^?]*({'|'.join(map(re.escape, SUFFIXES))})(\?|$)",
    re.IGNORECASE,
)


class References:
    """Opens what `against` names for each file in turn: a source is loaded once, and an engine started for each."""

    def __init__(self, against: Against) -> None:
        self.against = against
        self._source: SourceReference | None = None

    @contextmanager
    def opened(self, file: Vocab) -> Iterator[SourceReference | EngineReference]:
        """Yields the reference, ready to be compared with `file`."""
        if self._source is None and (engine := _start_engine(self.against, file)):
            with closing(engine):
                yield engine
            return
        assert not callable(self.against)
        self._source = self._source or _load_source(os.fspath(self.against), file)
        yield self._source.aligned_to(file)


def names_engine(name: str) -> bool:
    """Whether `against=name` would run a program, load a library or ask a server, and not just read a source.

    A URL is taken for a server's unless it is on the Hub or names a file.
    """
    if name.startswith("cmd:"):
        return True
    if scheme_of(name) in ("http", "https"):
        return not _SOURCE_URL.search(name) and not is_on_hub(name)  # a mirror has another host
    if not os.path.exists(name):  # noqa: PTH110
        return name in _ON_PATH
    # A folder is never searched for a library: it may be a download, and loading one runs its code.
    if not os.path.isfile(name):  # noqa: PTH113
        return False
    file_name = Path(name).name.lower()
    # A source may be called llama too. On Windows every file passes for executable, and the ending tells instead.
    if file_name == ("llama.exe" if os.name == "nt" else "llama"):
        return os.access(name, os.X_OK)
    return file_name.startswith(("llama-server", *_TOKENIZERS))


def _start_engine(against: Against, file: Vocab) -> EngineReference | None:
    """Starts the engine that `against` names on `file`. Returns None if it names no engine."""
    if callable(against):
        return FunctionReference(against, file)
    name = os.fspath(against)
    if not names_engine(name):
        return None
    if name.startswith("cmd:"):
        return ProgramReference(name.removeprefix("cmd:"), file)
    if name in ("llama.cpp", "llama-tokenize") and not os.path.exists(name):  # noqa: PTH110
        found = shutil.which("llama-tokenize") or (name == "llama.cpp" and shutil.which("llama"))
        if not found:
            raise ReferenceFailedError(
                "llama-tokenize is not on PATH.\nInstall llama.cpp, or give the path of libllama."
            )
        name = found
    if os.path.isfile(name) and Path(name).name.lower().startswith(_TOKENIZERS):  # noqa: PTH113
        from ggufvocab.audit.references.llama_cpp import InstalledReference

        return InstalledReference(Path(name), file)
    from ggufvocab.audit.references.llama_server import ServerReference

    return ServerReference(name, file)


def _load_source(name: str, file: Vocab) -> SourceReference:
    place = locate(name, "source")
    source = _open_source(place, file)
    source.unread = place.unread
    if not os.path.exists(name):  # noqa: PTH110 (a place on the Hub, rather than the path of its download)
        source.label = printable(name.partition("?")[0])
    return source


def _open_source(place: Place, vocab: Vocab) -> SourceReference:
    from ggufvocab.audit.references.libraries import (
        AutoReference,
        JsonReference,
        SentencePieceReference,
        TekkenReference,
        TiktokenReference,
    )

    name = place.location
    if place.format == "gguf" and vocab.facts.dialect:
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, and {vocab.source} is not.\n"
            f"The GGUF comes first, as in `ggufvocab verify {printable(name)} --against {vocab.source}`."
        )
    if place.format == "gguf":
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, not the tokenizer that one was made from.\n"
            "Give that tokenizer's .model, folder or Hub name. To compare two GGUF files, run `ggufvocab diff`."
        )
    if place.format == "json":
        return JsonReference(Path(name))
    if place.format == "sentencepiece":
        return SentencePieceReference(Path(name))
    if place.format in ("tekken", "tiktoken"):
        return (TekkenReference if place.format == "tekken" else TiktokenReference)(Path(name))
    if place.format == "folder":
        return AutoReference(name)
    raise SourceError(
        f"{printable(name)} does not exist.\n"
        "Give a SentencePiece model, a tokenizer.json, a tokenizer's folder, a Hub name, llama-server or libllama."
    )
