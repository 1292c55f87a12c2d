"""The ways in which people write a place on the Hugging Face Hub, and which file a quantization's name stands for."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import quote, unquote

from ggufvocab.base.messages import first_few, printable, quoted
from ggufvocab.errors import SourceError

HOSTS = ("huggingface.co", "hf.co")
COMMIT = re.compile(r"[0-9a-f]{40}")
_REPOSITORY = r"(?:(?P<type>model|dataset|space|kernel)s/)?(?P<id>\w[\w.-]*/\w[\w.-]*)"
_REVISION = r"(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/:]+)"
_REST = r"(?::(?P<quant>\w[\w.-]*)|/(?P<file>.*))?"
# huggingface_hub parses these only in releases that cannot be installed beside llama.cpp's converter.
_NAME = re.compile(rf"{_REPOSITORY}(?:@{_REVISION})?{_REST}", re.ASCII)
_PAGE = re.compile(rf"{_REPOSITORY}/(?P<view>blob|blame|raw|resolve|tree)/{_REVISION}{_REST}", re.ASCII)
# What llama.cpp's -hf prefers where no quantization is named, and the GGUFs that it does not take for a model.
_USUAL_QUANTS = ("Q4_K_M", "Q8_0")
_NOT_A_MODEL = re.compile(r"mmproj|imatrix|mtp-|dflash-|eagle3-|dspark-|-(?!00001)\d{5}-of-\d{5}\.gguf$")


class HubName(NamedTuple):
    id: str  # owner/repo
    type: str = "model"
    revision: str | None = None
    file: str = ""  # a folder's name ends with a slash
    quant: str | None = None

    def __str__(self) -> str:
        kind = "" if self.type == "model" else f"{self.type}s/"
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{kind}{self.id}{revision}/{self.file}".removesuffix("/")


def parse(location: str) -> HubName | None:
    """Reads hf://owner/repo[@revision][/file or :quant], the same without hf://, and addresses of the Hub's pages."""
    from huggingface_hub import constants

    sites = "|".join(map(re.escape, HOSTS))
    if site := re.match(rf"(?:{re.escape(constants.ENDPOINT)}|(?:https?://)?(?:www\.)?(?:{sites}))/([^?#]*)", location):
        found = _PAGE.fullmatch(site[1]) or _NAME.fullmatch(site[1].rstrip("/"))
        if not found or (found.re is _NAME and found["file"]):  # another kind of page, such as a discussion
            return None
        file = unquote(found["file"] or "")
        if found.groupdict().get("view") == "tree":
            file += "/"
    elif found := _NAME.fullmatch(re.sub("(?i)^hf://", "", location)):
        file = found["file"] or ""
    else:
        return None
    revision = found["revision"] and unquote(found["revision"])
    return HubName(found["id"], found["type"] or "model", revision, file.lstrip("/").replace("//", "/"), found["quant"])


def choose_model(files: Iterable[str], quant: str | None, name: str) -> str:
    """Returns the file that llama.cpp's `-hf owner/repo:quant` would load."""
    models = [file for file in files if file.endswith(".gguf") and not _NOT_A_MODEL.search(PurePosixPath(file).name)]
    if not models:
        raise SourceError(
            f"{name} holds no GGUF model.\nGive a repository of GGUF files, or make one with `ggufvocab convert`."
        )
    named = quant not in (None, "latest")  # Ollama's word for no choice
    for wanted in [str(quant)] if named else _USUAL_QUANTS:
        # As a whole word, so that F16 does not find BF16.
        pattern = re.compile(rf"(^|[-./]){re.escape(wanted)}([.-]|$)", re.IGNORECASE)
        if found := next(filter(pattern.search, models), None):
            return found
    if named:
        raise SourceError(
            f"{name} has no GGUF with {quoted(str(quant))} in its name.\nIt has {first_few(models, printable, most=8)}."
        )
    return models[0]
