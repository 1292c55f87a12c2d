"""What the files beside a tokenizer say: its options, roles, chat templates, the model's size and its stop tokens.

Those of sentence-transformers add what is done to a text before the model, and to its vectors after.
"""

import io
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from ggufvocab.base.messages import quoted
from ggufvocab.errors import DamagedFileError, GGUFVocabError
from ggufvocab.formats import FORMATS
from ggufvocab.formats.files import json_content, object_under, optional_object, read_text
from ggufvocab.formats.sentencepiece import from_sentencepiece
from ggufvocab.recipe.model import Bpe, Model
from ggufvocab.vocab import Vocab

INPUT_NAMES = "model_input_names"
CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
SANITIZES = "sanitize_control_tokens"
CONTROL_TOKENS = "chat_control_tokens"
# Each with its default, and what another value does. The default of the input names turns on the tokenizer's class.
OPTIONS: Mapping[str, tuple[object, str]] = {
    "padding_side": ("right", "Padding a batch on the left"),
    "truncation_side": ("right", "Truncating a text on the left"),
    INPUT_NAMES: (None, "Which inputs the model is given"),
    CLEANS_BPE: (False, "Cleaning up spaces in a BPE's decoded text"),
    SANITIZES: (False, "Encoding a special token in a chat message as plain text"),
    CONTROL_TOKENS: (None, "The further tokens that may be kept out of chat messages"),
    "response_template": (None, "The template by which a reply is parsed"),
}
# Takes a file's name in the source, and returns its path or None. Raises GGUFVocabError if it cannot tell.
Finder = Callable[[str], Path | None]

# The flags of a Pooling module by its own name for each mode. Later releases store that name in place of the flags.
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
# Dividing by the root of the length changes only a vector's length, which llama-server normalizes away.
_IN_LLAMA_CPP = {"lasttoken": "last", "mean_sqrt_len_tokens": "mean"}


@dataclass(frozen=True)
class Config:
    """What the files beside a tokenizer.json say."""

    roles: Mapping[str, str] = field(default_factory=dict)
    templates: Mapping[str, str] = field(default_factory=dict)
    clean_spaces: bool = False
    max_length: object = None
    split_special_tokens: bool = False
    options: tuple[tuple[str, str], ...] = ()
    model: Mapping[str, Any] = field(default_factory=dict)  # config.json
    generation: Mapping[str, Any] = field(default_factory=dict)  # generation_config.json
    pieces: Vocab | None = None  # the SentencePiece model

    @property
    def text_model(self) -> Mapping[str, Any]:
        """The settings of a multimodal model's language model, which config.json keeps apart."""
        return inner if isinstance(inner := self.model.get("text_config"), dict) else {}

    @property
    def vocab_size(self) -> int:
        return next((size for size in self.stated_sizes if type(size) is int), 0)

    @property
    def stated_sizes(self) -> list[object]:
        return [whole_number(file.get("vocab_size")) for file in (self.text_model, self.model)]

    @property
    def stop_ids(self) -> list[object]:
        """The stop tokens as written, valid or not. As in transformers, the first file that names any counts."""
        stated = (file.get("eos_token_id") for file in (self.generation, self.model, self.text_model))
        found: object = next((ids for ids in stated if ids not in (None, [])), [])
        return _listed(found)

    @property
    def suppressed_ids(self) -> list[object]:
        return [] if (found := self.generation.get("suppress_tokens")) is None else _listed(found)


def stated_options(settings: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Returns the name and JSON value of each option that a tokenizer_config.json does not leave at its default."""
    for name in "padding_side", "truncation_side":
        if (side := settings.get(name)) not in (None, "right", "left"):  # as transformers refuses it
            raise DamagedFileError(
                f'The {name} in tokenizer_config.json is {quoted(str(side))}.\nChange it to "right" or "left".'
            )
    if not isinstance(settings.get(CONTROL_TOKENS), list | tuple | None):
        raise DamagedFileError(
            f'The {CONTROL_TOKENS} in tokenizer_config.json are not a list.\nWrite them as ["<think>", "</think>"].'
        )
    stated = (name for name, (default, _) in OPTIONS.items() if settings.get(name) not in (None, default))
    return tuple((name, json.dumps(settings[name])) for name in stated)


def sides_in(content: str) -> dict[str, str]:
    """Returns the padding and truncation sides of a valid tokenizer.json. tokenizer_config.json overrules them."""
    sides = {}
    for step in "padding", "truncation":
        if (settings := object_under(step, content)) is not None:
            sides[f"{step}_side"] = "left" if settings.get("direction") == "Left" else "right"
    return sides


def may_clean_spaces(model: Model, options: Iterable[tuple[str, str]]) -> bool:
    """Returns whether transformers would clean up spaces on request. For a BPE it must be forced to."""
    return not isinstance(model, Bpe) or CLEANS_BPE in dict(options)


def options_of(vocab: Vocab) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in vocab.facts.options}


def usual_input_names(vocab: Vocab) -> list[str]:
    """Returns the `model_input_names` of a tokenizer that does not state them."""
    if vocab.model == "bert":
        return ["input_ids", "token_type_ids", "attention_mask"]
    return ["input_ids", "attention_mask"]


Beside = Callable[[str], Mapping[str, Any]]  # a JSON file of the source by its name; empty if there is none


def files_in(folder: Path) -> Beside:
    return cache(lambda name: optional_object(folder / name))


def config_in(folder: Path, beside: Beside | None = None) -> Config:
    """Reads a folder's side files. Where two of them state one setting, it takes the one that transformers obeys."""
    beside = beside or files_in(folder)
    settings, roles = beside("tokenizer_config.json"), beside("special_tokens_map.json")
    config = config_of({**roles, **settings} if "added_tokens_decoder" in settings else {**settings, **roles})
    files = {file.stem: file for file in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    files["default"] = folder / "chat_template.jinja"
    templates = {name: _template_in(file) for name, file in files.items() if file.is_file()}
    pieces = pieces_in(min(folder.glob("*.model"), default=None))
    return with_model_files(replace(config, templates=templates or config.templates, pieces=pieces), beside)


def _template_in(file: Path) -> str:
    """Reads a template with every line ending as LF, since transformers reads it in text mode."""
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
    """Adds what the model's own files say, and a processor's chat template. AutoTokenizer reads none of these."""
    return replace(
        config,
        templates=config.templates or _templates(beside("chat_template.json").get("chat_template")),
        model=beside("config.json"),
        generation=beside("generation_config.json"),
    )


def pieces_in(path: Any) -> Vocab | None:
    """The SentencePiece model behind a tokenizer, which alone has the pieces' types and BPE's scores."""
    if path is not None and str(path).endswith(FORMATS["sentencepiece"].suffixes):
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


def whole_number(value: object) -> object:
    """Returns 2048 for 2048.0, as some programs write it, and any other value unchanged."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(found: object) -> list[object]:
    return [*map(whole_number, found if isinstance(found, list) else [found])]


def finder_in(folder: Path) -> Finder:
    return lambda name: folder / name if (folder / name).is_file() else None


def with_usage(vocab: Vocab, model_config: Mapping[str, Any], find: Finder) -> Vocab:
    """Records in `vocab` how its source is used as an embedder or a reranker. `model_config` is its config.json.

    The tokenizer needs none of these files, so one that cannot be read is recorded too, and is no error.
    """
    facts: dict[str, Any] = {"scores_pairs": _gives_one_score(model_config)}
    if isinstance(classes := model_config.get("architectures"), list) and classes:
        facts["model_class"] = str(classes[0])
    try:
        facts |= _stated(find)
    except GGUFVocabError as error:
        facts["usage_unread"] = str(error).partition("\n")[0]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        facts["usage_unread"] = "modules.json, or a file that goes with it, is not as sentence-transformers writes it."
    return vocab.replace(facts=replace(vocab.facts, **facts))


def _gives_one_score(config: Mapping[str, Any]) -> bool:
    labels = config.get("id2label")
    count = len(labels) if isinstance(labels, dict) else config.get("num_labels")
    return count == 1 and "ForSequenceClassification" in str(config.get("architectures"))


def _stated(find: Finder) -> dict[str, Any]:
    """The fields of `SourceFacts` that modules.json and the files that go with it state."""

    def settings(name: PurePosixPath | str) -> dict[str, Any]:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            raise ValueError("a module lies outside the source")
        return optional_object(path) if (path := find(str(name))) else {}

    if (listing := find("modules.json")) is None:
        return {}
    modules = [
        (module["type"].rpartition(".")[2], PurePosixPath(module["path"]))
        for module in json.loads(json_content(listing))
    ]
    folders = dict(modules)
    model = settings("config_sentence_transformers.json")
    if model.get("model_type") == "CrossEncoder":
        return {"scores_pairs": True}
    if "Pooling" not in folders:
        return {}
    transformer = settings(folders.get("Transformer", PurePosixPath()) / "sentence_bert_config.json")
    length = whole_number(transformer.get("max_seq_length"))
    return {
        "scores_pairs": False,
        "pooling": _pooling(settings(folders["Pooling"] / "config.json")),
        "max_seq_length": length if type(length) is int else None,
        "lowercases_first": bool(transformer.get("do_lower_case")),
        "prompts": tuple((name, str(text)) for name, text in (model.get("prompts") or {}).items() if text),
        "projects_vectors": "Dense" in folders,
    }


def _pooling(settings: Mapping[str, Any]) -> str:
    """The pooling by llama.cpp's name, if it has one. Several modes, whose vectors are joined, read as "cls+mean"."""
    named = settings.get("pooling_mode") or [mode for mode in _FLAGS if settings.get(f"pooling_mode_{_FLAGS[mode]}")]
    if not named:
        raise LookupError("the Pooling module names no mode")
    modes = [named] if isinstance(named, str) else named
    return "+".join(_IN_LLAMA_CPP.get(mode.lower(), mode.lower()) for mode in modes)
