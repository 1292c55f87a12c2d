"""Which format a file or a folder is in."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ggufvocab.formats import FORMATS, SUFFIXES, Format
from ggufvocab.formats.files import json_content, read_bytes


def kind_of(name: str) -> Format | None:
    """Returns the format of a file, a folder or a bare Hub name, or None if nothing has that name."""
    # `os.path` is used because `Path` raises on a name that is too long.
    if not os.path.isfile(name):  # noqa: PTH113
        return "folder" if os.path.isdir(name) or _is_hub_name(name) else None  # noqa: PTH112
    start = read_bytes(Path(name), limit=64).removeprefix(b"\xef\xbb\xbf")
    for format_name, row in FORMATS.items():
        # A file that is only named .gguf may be anything.
        is_named_so = format_name != "gguf" and (name.endswith(row.suffixes) or Path(name).name in row.patterns)
        if is_named_so or (row.signature and re.match(row.signature, start)):
            return format_name
    return "sentencepiece"


def _is_hub_name(name: str) -> bool:
    """A name that ends as a file's does, or that has no owner and any such ending, is a mistyped path instead."""
    is_file_name = name.endswith((*SUFFIXES, ".txt")) or re.search(r"^[^/]*\.[A-Za-z]+$", name)
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII)) and not is_file_name


def _has_version_2(name: str) -> bool:
    """Returns whether the tokenizer.json of a folder, or of a repository on the Hub, is of version 2.0."""
    from ggufvocab.formats.hf.version_2 import is_version_2

    path = Path(name, "tokenizer.json")
    if not Path(name).is_dir():
        from huggingface_hub import hf_hub_download

        # AutoTokenizer asks for the same file next, and a failure is reported then.
        with suppress(Exception):
            path = Path(hf_hub_download(name, path.name))
    return path.is_file() and is_version_2(json_content(path))


def _rank_file_in(name: str) -> str | None:
    """Returns a folder's tekken.json or rank file, if it holds nothing that AutoTokenizer can read."""
    folder = Path(name)
    if not os.path.isdir(name) or (folder / "tokenizer.json").is_file() or any(folder.glob("vocab.*")):  # noqa: PTH112
        return None
    # Llama 3's rank file is named tokenizer.model.
    patterns = (*FORMATS["tekken"].patterns, *FORMATS["tiktoken"].patterns, *FORMATS["sentencepiece"].patterns)
    paths = (str(path) for pattern in patterns for path in sorted(folder.glob(pattern), reverse=True))
    files = {kind_of(path): path for path in paths}
    return None if "sentencepiece" in files else files.get("tekken") or files.get("tiktoken")
