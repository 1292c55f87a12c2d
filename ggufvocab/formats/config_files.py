"""What the files beside a tokenizer say: roles, chat templates, the model's size and its stop tokens."""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ggufvocab.errors import GGUFVocabError
from ggufvocab.formats.files import optional_object
from ggufvocab.formats.hf_options import stated_options
from ggufvocab.formats.pipeline import Config
from ggufvocab.formats.sentencepiece_model import from_sentencepiece
from ggufvocab.formats.text import read_text
from ggufvocab.vocab import Vocab

Beside = Callable[[str], Mapping[str, Any]]  # a JSON file of the source by its name; empty if there is none


def files_in(folder: Path) -> Beside:
    return cache(lambda name: optional_object(folder / name))


def config_in(folder: Path, beside: Beside | None = None) -> Config:
    """Where two files speak of one thing, the one that transformers obeys counts."""
    beside = beside or files_in(folder)
    settings, roles = beside("tokenizer_config.json"), beside("special_tokens_map.json")
    config = config_of({**roles, **settings} if "added_tokens_decoder" in settings else {**settings, **roles})
    files = {file.stem: file for file in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    files["default"] = folder / "chat_template.jinja"
    templates = {name: _template_in(file) for name, file in files.items() if file.is_file()}
    pieces = pieces_in(min(folder.glob("*.model"), default=None))
    return with_model_files(replace(config, templates=templates or config.templates, pieces=pieces), beside)


def _template_in(file: Path) -> str:
    """With every line ending as LF, since transformers reads it in text mode."""
    return io.StringIO(read_text(file).decode(), newline=None).read()


def config_of(settings: Mapping[str, Any]) -> Config:
    """What a tokenizer_config.json says."""
    return Config(
        roles=_roles(settings),
        templates=_templates(settings.get("chat_template")),
        clean_spaces=bool(settings.get("clean_up_tokenization_spaces")),
        max_length=settings.get("model_max_length", settings.get("max_len")),  # its older name
        split_special_tokens=bool(settings.get("split_special_tokens")),
        options=stated_options(settings),
    )


def with_model_files(config: Config, beside: Beside) -> Config:
    """With what the files that AutoTokenizer does not read say. A processor keeps its template in one of them."""
    return replace(
        config,
        templates=config.templates or _templates(beside("chat_template.json").get("chat_template")),
        model=beside("config.json"),
        generation=beside("generation_config.json"),
    )


def pieces_in(path: Any) -> Vocab | None:
    """The SentencePiece model behind a tokenizer, which alone has the pieces' types and BPE's scores."""
    if path is not None and str(path).endswith((".model", ".spm")):
        with suppress(GGUFVocabError):  # tiktoken's files carry the same suffix
            return from_sentencepiece(path)
    return None


def _roles(settings: Mapping[str, Any]) -> dict[str, str]:
    named = settings.get("extra_special_tokens")
    roles = {}
    for key, token in {**settings, **(named if isinstance(named, dict) else {})}.items():
        text = token.get("content") if isinstance(token, dict) else token
        if isinstance(text, str) and re.fullmatch(r"\w+_token", key, re.ASCII):
            roles[key.removesuffix("_token")] = text
    return roles


def _templates(found: Any) -> dict[str, str]:
    if isinstance(found, list):
        found = {entry.get("name"): entry.get("template") for entry in found if isinstance(entry, dict)}
    named = found if isinstance(found, dict) else {"default": found}
    return {str(name): text for name, text in named.items() if isinstance(text, str)}
