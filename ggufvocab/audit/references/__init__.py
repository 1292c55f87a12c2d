"""The real tokenizers, behind one interface."""

import os
import re
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from ggufvocab.audit.references.base import FunctionReference, Reference
from ggufvocab.container.locations import is_on_hub
from ggufvocab.errors import ReferenceFailedError, SourceError, WrongFormatError
from ggufvocab.escape import printable
from ggufvocab.vocab import Vocab

__all__ = ["Against", "Reference", "open_reference"]

Against = str | os.PathLike[str] | Callable[[str], Iterable[int]]

_SOURCE_URL = re.compile(
    r"^\w+://(www\.)?(huggingface|hf)\.co(/|$)|//[^/]+/[^?]*\.(gguf|json|model)(\?|$)", re.IGNORECASE
)


def open_reference(against: Against, vocab: Vocab) -> Reference:
    """The real tokenizer that `against` names, ready to be compared with `vocab`. Use it as a context manager."""
    if callable(against):
        return FunctionReference(against, vocab)
    name = os.fspath(against)
    if name.startswith("cmd:"):
        from ggufvocab.audit.references.program import ProgramReference

        return ProgramReference(name.removeprefix("cmd:"), vocab)
    if _is_llama_server(name):
        from ggufvocab.audit.references.served import ServerReference

        return ServerReference(name, vocab)
    if program := _find_llama_cpp(name):
        from ggufvocab.audit.references.installed import open_llama_cpp

        return open_llama_cpp(program, vocab)

    from ggufvocab.formats.sources import located

    place = located(name)
    reference = _open_source(place.name, vocab)
    reference.follow(vocab)
    reference.unread = place.unread or reference.vocab.facts.unread
    if not os.path.exists(name):  # noqa: PTH110 (a place on the Hub, rather than the path of its download)
        reference.source = printable(name.partition("?")[0])
    return reference


def _open_source(name: str, vocab: Vocab) -> Reference:
    from ggufvocab.audit.references.libraries import AutoReference, JsonReference, SentencePieceReference
    from ggufvocab.audit.references.ranked import TekkenReference, TiktokenReference
    from ggufvocab.formats.sources import kind_of

    kind = kind_of(name)
    if kind == "gguf" and vocab.facts.dialect:
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, and {vocab.source} is not.\n"
            f"The GGUF comes first, as in `ggufvocab verify {printable(name)} --against {vocab.source}`."
        )
    if kind == "gguf":
        raise WrongFormatError(
            f"{printable(name)} is a GGUF file, not the tokenizer that one was made from.\n"
            "Give that tokenizer's .model, folder or Hub name. To compare two GGUF files, run `ggufvocab diff`."
        )
    if kind == "json":
        return JsonReference(Path(name))
    if kind == "sentencepiece":
        return SentencePieceReference(Path(name))
    if kind in ("tekken", "tiktoken"):
        return (TekkenReference if kind == "tekken" else TiktokenReference)(Path(name))
    if kind == "auto":
        return AutoReference(name)
    raise SourceError(
        f"{printable(name)} does not exist.\n"
        "Give a SentencePiece model, a tokenizer.json, a tokenizer's folder, a Hub name, llama-server or libllama."
    )


def _is_llama_server(name: str) -> bool:
    """A URL is taken for a server's unless it is on the Hub or names a file."""
    if name.lower().startswith(("http://", "https://")):
        return not _SOURCE_URL.search(name) and not is_on_hub(name)  # a mirror has another host
    is_program = os.path.isfile(name) or name == "llama-server"  # noqa: PTH113
    return is_program and Path(name).name.startswith("llama-server") and not os.path.isdir(name)  # noqa: PTH112


def _find_llama_cpp(name: str) -> Path | None:
    path = Path(name)
    if name in ("llama.cpp", "llama-tokenize") and not os.path.exists(name):  # noqa: PTH110
        if found := shutil.which("llama-tokenize"):
            return Path(found)
        raise ReferenceFailedError("llama-tokenize is not on PATH.\nInstall llama.cpp, or give the path of libllama.")
    # A folder is never searched for a library: it may be a download, and loading one runs its code.
    is_llama = path.name.startswith(("libllama.", "llama.dll", "llama-tokenize"))
    return path if is_llama and os.path.isfile(name) else None  # noqa: PTH113
