"""A model in Ollama's local store, which is only ever read."""

import difflib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ggufvocab.base.messages import printable
from ggufvocab.errors import DamagedFileError, SourceError
from ggufvocab.locations.local import LocalFile, unreadable

_PART = r"\w[\w.-]*"
_NAME = re.compile(rf"(?:(?:({_PART}(?::\d+)?)/)?({_PART})/)?({_PART})(?::({_PART}))?", re.ASCII)
# Each tree of manifests, newest first, with the folder in which it keeps models from Ollama's own library.
_TREES = {"manifests-v2": "ollama.com", "manifests": "registry.ollama.ai"}
_MODEL_LAYER = "application/vnd.ollama.image.model"
_LINUX_SERVICE_STORE = Path("/usr/share/ollama/.ollama/models")
_MAX_MANIFEST_BYTES = 1 << 24


def open_ollama(location: str) -> LocalFile:
    name, wanted = printable(location), location.partition(":")[2].removeprefix("//")
    parsed = _NAME.fullmatch(wanted)
    if not parsed:
        raise SourceError(f"{name} is not a model's name.\nWrite it as ollama:name[:tag], as `ollama list` shows it.")
    host, namespace, model, tag = parsed.groups()
    own = host is None or host.lower() in _TREES.values()
    stores = _stores()
    try:
        for store in stores:
            for tree, own_host in _TREES.items():
                parts = own_host if own else host, namespace or "library", model, tag or "latest"
                if manifest := _find(store / tree, parts):
                    return LocalFile(_weights(store, manifest, name), name)
        known = sorted({found for store in stores for found in _models(store)})
    except OSError as error:
        raise unreadable(f"{name} (in {printable(str(error.filename))})", error) from None
    near = [found for found in known if found.startswith(f"{model}:")] or difflib.get_close_matches(wanted, known)
    raise SourceError(
        f"{name} is not in Ollama's store at {' or '.join(printable(str(store)) for store in stores)}.\n"
        + (f"The store has {printable(', '.join(near[:5]))}. " if near else "")
        + f"Run `ollama pull {wanted}`, or set OLLAMA_MODELS to the store's folder."
    )


def _stores() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).expanduser()]
    return [Path.home() / ".ollama/models", _LINUX_SERVICE_STORE]


def _find(path: Path, parts: tuple[str, ...]) -> Path | None:
    """Returns the file at `parts` below `path` in any letter case, as Ollama finds it, or None."""
    for part in parts:
        entries = sorted(path.iterdir()) if path.is_dir() else []
        alike = [entry for entry in entries if entry.name.lower() == part.lower()]
        if not alike:
            return None
        path = path / part if path / part in alike else alike[0]
    return path if path.is_file() else None


def _models(store: Path) -> Iterator[str]:
    for tree, own_host in _TREES.items():
        for manifest in (store / tree).glob("*/*/*/*"):
            model = "/".join(manifest.parts[-4:-1]).removeprefix(f"{own_host}/").removeprefix("library/")
            yield f"{model}:{manifest.name}"


def _weights(store: Path, path: Path, name: str) -> Path:
    try:
        layers = [layer for manifest in _variants(store, _load(path)) for layer in manifest.get("layers") or ()]
        blobs = [_blob(store, layer["digest"]) for layer in layers if layer["mediaType"] == _MODEL_LAYER]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise DamagedFileError(
            f"The manifest of {name}, {printable(str(path))}, is damaged.\nPull or create the model again."
        ) from None
    if not blobs:
        raise SourceError(
            f"{name} has no GGUF in the store: it is a cloud model, or is kept as safetensors.\nPull a GGUF tag of it."
        )
    if present := next(filter(Path.exists, blobs), None):
        return present
    raise SourceError(f"The blob of {name}, {printable(str(blobs[0]))}, is missing.\nPull or create the model again.")


def _variants(store: Path, manifest: Any) -> Iterator[Any]:
    """Yields the manifest or, for a list of them, the GGUF ones that are in the store. Ollama pulls only one."""
    if not manifest.get("manifests"):
        yield manifest
    for child in manifest.get("manifests") or ():
        if (child.get("format") or "gguf") != "gguf":
            continue
        if child.get("layers"):
            yield child
        elif (stored := _blob(store, child["digest"])).is_file():
            yield _load(stored)


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return json.loads(file.read(_MAX_MANIFEST_BYTES))


def _blob(store: Path, digest: str) -> Path:
    # Checked before it becomes a path, so that a manifest cannot point outside the store.
    if not re.fullmatch(r"sha256[:-][0-9a-fA-F]{64}", digest):
        raise ValueError(digest)
    return store / "blobs" / digest.replace(":", "-")
