"""From what a user typed to the bytes that it names."""

import re

from ggufvocab.container.source import ByteSource, LocalFile
from ggufvocab.errors import SourceError
from ggufvocab.escape import printable

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://|(ollama):", re.IGNORECASE)


def scheme_of(location: str) -> str | None:
    """`http`, `hf`, `ollama` and so on, or None for a path."""
    found = _SCHEME.match(location)
    return (found[1] or found[2]).lower() if found else None


def open_location(location: str) -> ByteSource:
    scheme = scheme_of(location)
    if scheme is None:
        return LocalFile(location)
    if scheme == "ollama":
        from ggufvocab.container.ollama import open_ollama

        return open_ollama(location)
    if scheme in ("hf", "http", "https"):
        from ggufvocab.container.hub import is_hub_url, open_hub
        from ggufvocab.container.remote import RemoteFile

        return open_hub(location) if scheme == "hf" or is_hub_url(location) else RemoteFile(location).open()
    raise SourceError(
        f"{printable(scheme)}:// locations cannot be opened.\n"
        "Give a path, an http(s) URL, hf://owner/repo/file.gguf or ollama:name."
    )
