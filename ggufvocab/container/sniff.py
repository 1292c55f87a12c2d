"""Says what a file is when it is no GGUF, or holds no tokenizer."""

import re
from collections.abc import Container, Mapping

from ggufvocab.base.messages import quoted
from ggufvocab.fields import PREFIX, Field, ValueType

SNIFFED_BYTES = 512

_UNPACK = "Unpack it, and give the .gguf file inside."
_CONVERT = "Make a GGUF of it with `ggufvocab convert`."
_CONVERT_TOKENIZER = "Give a GGUF of the model, or make one of its tokenizer with `ggufvocab convert`."
# The first match wins, so signatures that start at byte 0 come before looser ones.
_OTHER_FORMATS = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer",
        "Run `git lfs pull` in its repository, or download the file itself.",
    ),
    (rb"(\.\./)*(\.git)?/annex/objects/", "a git-annex pointer", "Run `git annex get` on it."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)",
        "a web page (HTML or XML)",
        "A server sent a login, error or preview page; sign in if need be, and fetch the file's download link.",
    ),
    (rb"PK\x03\x04.{26}[\w.-]+/data\.pkl|\x80\x02\x8a\x0a", "a PyTorch checkpoint", _CONVERT_TOKENIZER),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb"\x1f\x8b", "a gzip archive", _UNPACK),
    (rb"BZh\d", "a bzip2 archive", _UNPACK),
    (rb"\xfd7zXZ", "an xz archive", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "a zstd archive", _UNPACK),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a RAR archive", _UNPACK),
    (rb"MZqFpD|jartsr", "a llamafile", "Unzip it, and give the .gguf file inside."),
    (rb"algg", "a LoRA adapter in the old GGML format", "Give the GGUF of the model that it adapts."),
    (
        rb"lmgg|fmgg|tjgg",
        "a model in the old GGML format",
        "Fetch a GGUF of the model, or run llama.cpp's convert_llama_ggml_to_gguf.py.",
    ),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb".{4}\0{4}\{", "a safetensors file", _CONVERT_TOKENIZER),
    (rb"(\xef\xbb\xbf)?\s*\{\s*\"", "JSON", "If it is a tokenizer.json, make a GGUF of it with `ggufvocab convert`."),
    (rb"\x0a.\x0a.{2,40}\x15", "a SentencePiece model", _CONVERT),
    (rb"\0{16}", "zeros at its start", "The download is probably incomplete; fetch the file again."),
)


def explain_other_format(name: str, start: bytes) -> str:
    """The message for a file that starts with `start` instead of GGUF's magic."""
    for signature, kind, step in _OTHER_FORMATS:
        if re.match(signature, start, re.DOTALL):
            return f"{name} is {kind}, not a GGUF file.\n{step}"
    return f"{name} is not a GGUF file: it starts with {quoted(start[:12])}.\nGive the path of a .gguf file."


def companion(fields: Mapping[str, Field], architectures: Container[str] | None = None) -> tuple[str, str] | None:
    """For a GGUF that only goes with a model: what it is, and words for that model."""
    architecture, kind = _string(fields, "general.architecture"), _string(fields, "general.type")
    if kind == "adapter" or "adapter.type" in fields:
        return "a LoRA adapter", "the model that it adapts"
    if architecture == "clip" or kind in ("mmproj", "projector"):
        return "a multimodal projector (mmproj)", "the language model that it goes with"
    if architecture == "controlvector":
        return "a control vector", "the model that it steers"
    if kind == "imatrix":
        return "an importance matrix", "the model that it was measured on"
    is_foreign = architectures is not None and architecture is not None and architecture not in architectures
    return _other(architecture) if is_foreign and not any(key.startswith(PREFIX) for key in fields) else None


def explain_no_tokenizer(name: str, fields: Mapping[str, Field]) -> str:
    what, owner = companion(fields) or _other(_string(fields, "general.architecture"))
    return f"{name} holds no tokenizer: it is {what} with no tokenizer.ggml keys.\nGive the GGUF of {owner}."


def _other(architecture: str | None) -> tuple[str, str]:
    what = f"a GGUF of architecture {quoted(architecture)}" if architecture else "a GGUF"
    return what, "a language model or a text encoder"


def _string(fields: Mapping[str, Field], key: str) -> str | None:
    return str(fields[key].value) if key in fields and fields[key].type is ValueType.STRING else None
