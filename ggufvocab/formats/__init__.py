"""The formats that a tokenizer ships in, to and from a `Vocab`. Their file names are listed here and nowhere else.

Tokens are laid out as llama.cpp's converter lays them out. What GGUF has no key for goes in `Vocab.token_options` and
`Vocab.facts`.
"""

from pathlib import Path
from typing import Literal, NamedTuple

Format = Literal["gguf", "tekken", "tiktoken", "json", "sentencepiece", "folder"]


class FormatRow(NamedTuple):
    reader: str  # module:function, which is imported only when a file is read
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None  # a pattern for a file's first bytes, after any BOM
    patterns: tuple[str, ...] = ()  # the files that make a folder a tokenizer's
    usual_names: tuple[str, ...] = ()  # looked for beside a GGUF, best first; {stem} is the GGUF's own name
    output_suffix: str | None = None  # the ending of an output that asks for this format


# In the order in which a file is tried against them.
FORMATS: dict[Format, FormatRow] = {
    "gguf": FormatRow("ggufvocab.container:read_gguf", (".gguf",), rb"GGUF", output_suffix=".gguf"),
    "tekken": FormatRow(
        "ggufvocab.formats.tekken:from_tekken",
        signature=rb'\s*\{\s*"(config"\s*:\s*\{|vocab"\s*:\s*\[)',
        patterns=("tekken.json",),
        usual_names=("tekken.json",),
    ),
    "tiktoken": FormatRow(
        "ggufvocab.formats.tiktoken:from_rank_file", (".tiktoken",), rb"[A-Za-z0-9+/]+=*[ \t]+\d+\r?\n", ("*.tiktoken",)
    ),
    "json": FormatRow(
        "ggufvocab.formats.hf.auto:from_json_file",
        (".json",),
        # A SentencePiece model starts with a newline and the length of its first piece, which could be that of "{".
        signature=rb"(?!\n\{\n)\s*\{",
        patterns=("tokenizer*.json",),
        usual_names=("tokenizer.json",),
        output_suffix=".json",
    ),
    # It has no signature, so it is what a file of no other format is taken for.
    "sentencepiece": FormatRow(
        "ggufvocab.formats.sentencepiece:from_sentencepiece",
        (".model", ".spm"),
        patterns=("*.model", "*.spm"),
        usual_names=("tokenizer.model", "spiece.model", "{stem}.model", "sentencepiece.bpe.model"),
        output_suffix=".model",
    ),
    # A folder or a repository on the Hub, as AutoTokenizer loads it.
    "folder": FormatRow("ggufvocab.formats.hf.auto:from_folder", patterns=("vocab*",)),
}
SUFFIXES = tuple(suffix for row in FORMATS.values() for suffix in row.suffixes)
TOKENIZER_PATTERNS = tuple(pattern for row in FORMATS.values() for pattern in row.patterns)


class SideFile(NamedTuple):
    """A file that may lie in a tokenizer's folder."""

    is_text: bool = True  # transformers reads it as UTF-8, and so fails on a BOM
    is_optional: bool = False  # without it the tokenizer loads all the same, and may be another
    overrules: bool = False  # AutoTokenizer prefers it to tokenizer.json and tokenizer_config.json


# By name or pattern.
SIDE_FILES = {
    "tokenizer.json": SideFile(is_optional=True),
    "tokenizer_config.json": SideFile(is_optional=True),
    "special_tokens_map.json": SideFile(is_optional=True, overrules=True),
    "added_tokens.json": SideFile(is_optional=True, overrules=True),
    "config.json": SideFile(is_optional=True),
    "generation_config.json": SideFile(is_text=False, is_optional=True),  # AutoTokenizer does not read it
    "vocab.json": SideFile(),
    "vocab.txt": SideFile(),
    "merges.txt": SideFile(),
    "tekken.json": SideFile(),
    "chat_template.jinja": SideFile(is_optional=True, overrules=True),
    "chat_template.json": SideFile(is_optional=True),
    "additional_chat_templates/*.jinja": SideFile(overrules=True),
    "tokenizer.model*": SideFile(is_text=False),  # Mistral's have a version at the end
    "*.codes": SideFile(is_text=False),
}
OPTIONAL_FILES = tuple(name for name, file in SIDE_FILES.items() if file.is_optional)


def holds_tokenizer(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in TOKENIZER_PATTERNS)


def source_beside(folder: Path, model_stem: str) -> str | None:
    """Returns the tokenizer that `folder` holds for the GGUF named `model_stem`: the folder, a file in it, or None."""
    if (folder / "tokenizer_config.json").is_file():
        return str(folder)
    for row in FORMATS["json"], FORMATS["tekken"], FORMATS["sentencepiece"]:
        for name in row.usual_names:
            if (path := folder / name.format(stem=model_stem)).is_file():
                return str(path)
    return None
