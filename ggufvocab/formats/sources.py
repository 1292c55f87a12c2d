"""Which kind of tokenizer a path or a name stands for."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ggufvocab.formats.files import json_content, read_bytes
from ggufvocab.formats.hub_sources import Located, local_source, names_source_file

# "auto" is for AutoTokenizer: a folder or a Hub name.
Kind = Literal["gguf", "json", "tekken", "tiktoken", "sentencepiece", "auto"]
_TOKENIZER_FILES = ("tokenizer*.json", "tekken.json", "*.model", "*.spm", "*.tiktoken", "vocab*")


def located(name: str) -> Located:
    """What to read for `name`: a download for a place on the Hub, and a file where AutoTokenizer reads no folder."""
    name, unread = local_source(name)
    if kind_of(name) == "auto" and _has_version_2(name):  # which transformers fails on, or misreads
        if not Path(name).is_dir():
            return located(f"hf://{name}/tokenizer.json")
        name = str(Path(name, "tokenizer.json"))
    name = _file_for_folder(name)
    kind = kind_of(name) if unread else None
    stands_alone = kind == "sentencepiece" or (kind == "json" and Path(name).name != "tokenizer.json")
    return Located(name, () if stands_alone else unread)


def _has_version_2(name: str) -> bool:
    """Whether the tokenizer.json of a folder, or of a repository on the Hub, is of version 2.0."""
    from ggufvocab.formats.hf.version_2 import is_version_2

    path = Path(name, "tokenizer.json")
    if not Path(name).is_dir():
        from huggingface_hub import hf_hub_download

        # AutoTokenizer asks for the same file next, and a failure is reported then.
        with suppress(Exception):
            path = Path(hf_hub_download(name, path.name))
    return path.is_file() and is_version_2(json_content(path))


def _file_for_folder(name: str) -> str:
    folder = Path(name)
    if not os.path.isdir(name) or (folder / "tokenizer.json").is_file() or any(folder.glob("vocab.*")):  # noqa: PTH112
        return name
    patterns = ("tekken.json", "*.tiktoken", "*.model")
    files = {kind_of(str(path)): path for pattern in patterns for path in sorted(folder.glob(pattern), reverse=True)}
    return name if "sentencepiece" in files else str(files.get("tekken") or files.get("tiktoken") or name)


def kind_of(name: str) -> Kind | None:
    """None if nothing has that name. `os.path` is used because `Path` raises on a name that is too long."""
    if not os.path.isfile(name):  # noqa: PTH113
        return "auto" if os.path.isdir(name) or is_hub_name(name) else None  # noqa: PTH112
    start = read_bytes(Path(name), limit=64).removeprefix(b"\xef\xbb\xbf")
    if start.startswith(b"GGUF"):
        return "gguf"
    if Path(name).name == "tekken.json" or re.match(rb'\s*\{\s*"(config"\s*:\s*\{|vocab"\s*:\s*\[)', start):
        return "tekken"
    if name.endswith(".tiktoken") or re.match(rb"[A-Za-z0-9+/]+=*[ \t]+\d+\r?\n", start):
        return "tiktoken"
    # A model starts with a newline and the length of its first piece, which could be that of "{".
    is_json = start.lstrip().startswith(b"{") and not start.startswith(b"\n{\n")
    return "json" if is_json or name.endswith(".json") else "sentencepiece"


def is_hub_name(name: str) -> bool:
    """One that ends as a file's name does, or that has no owner and any such ending, is a mistyped path."""
    is_file_name = re.search(r"\.(model|json|gguf|txt|spm|tiktoken)$|^[^/]*\.[A-Za-z]+$", name)
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII)) and not is_file_name


def is_other_source(name: str) -> bool:
    """Whether a path is a tokenizer's own file or folder. Anything else is read as a GGUF, or refused as none."""
    if name.lower().endswith(".gguf"):
        return False
    if names_source_file(name):
        return True
    if os.path.isdir(name):  # noqa: PTH112
        # Beside a GGUF, a stray .model or vocab file does not make the folder a tokenizer.
        folder = Path(name)
        return any(folder.glob("tokenizer*.json")) if any(folder.glob("*.gguf")) else holds_tokenizer(folder)
    kind = kind_of(name) if os.path.isfile(name) else None  # noqa: PTH113
    # Any bytes pass for a .model, so there the name or the first piece must say so.
    is_model = name.lower().endswith((".model", ".spm")) or (kind and read_bytes(Path(name), limit=3)[::2] == b"\n\n")
    return kind in ("json", "tekken", "tiktoken") or (kind == "sentencepiece" and bool(is_model))


def holds_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES)
