"""From what a user typed to the bytes that it names."""

import os
import re

from ggufvocab.base.messages import printable
from ggufvocab.errors import SourceError
from ggufvocab.locations import hub_names
from ggufvocab.locations.local import ByteSource, LocalFile

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://|(ollama):", re.IGNORECASE)
# As llama.cpp and Ollama take them: owner/repo:Q4_K_M, and anything after the Hub's host.
_PASTED = re.compile(rf"[\w.-]+/[\w.@-]+:[\w.-]+$|(www\.)?({'|'.join(map(re.escape, hub_names.HOSTS))})/", re.ASCII)


def scheme_of(location: str) -> str | None:
    """`http`, `hf`, `ollama` and so on, or None for a path."""
    if found := _SCHEME.match(location):
        return (found[1] or found[2]).lower()
    return "hf" if _PASTED.match(location) and not os.path.lexists(location) else None


def is_in_ollama(location: str) -> bool:
    """Returns whether `location` is ollama:name. Such a model is read as Ollama loads it, not as its blob has it."""
    return scheme_of(location) == "ollama"


def is_on_hub(location: str) -> bool:
    scheme = scheme_of(location)
    return scheme == "hf" or (scheme in ("http", "https") and hub_names.parse(location) is not None)


def file_location(location: str) -> str:
    """Returns the GGUF that a repository on the Hub stands for, and any other location unchanged."""
    if not is_on_hub(location):
        return location
    from ggufvocab.locations import hub

    return hub.file_location(location)


def open_location(location: str) -> ByteSource:
    """Opens a file wherever it is. The caller closes it."""
    scheme = scheme_of(location)
    if scheme is None:
        return LocalFile(location)
    if scheme == "ollama":
        from ggufvocab.locations.ollama import open_ollama

        return open_ollama(location)
    if scheme in ("hf", "http", "https"):
        from ggufvocab.locations.hub import open_hub
        from ggufvocab.locations.remote import RemoteFile

        return open_hub(location) if is_on_hub(location) else RemoteFile(location).open()
    raise SourceError(
        f"{printable(scheme)}:// locations cannot be opened.\n"
        "Give a path, an http(s) URL, hf://owner/repo/file.gguf or ollama:name."
    )
