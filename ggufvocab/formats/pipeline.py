"""A tokenizer.json as a `Vocab`: its recipe, laid out in GGUF's arrays and keys, with the roles of its tokens."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeGuard

import numpy as np

from ggufvocab.errors import LimitError
from ggufvocab.escape import printable
from ggufvocab.formats.hf_options import SANITIZES, may_clean_spaces
from ggufvocab.formats.layout import Layout
from ggufvocab.formats.settings import model_of, separator, settings_of
from ggufvocab.formats.templates import with_templates
from ggufvocab.formats.tokenizer_json.reader import read_recipe
from ggufvocab.formats.tokenizer_json.version_2 import is_version_2
from ggufvocab.limits import MAX_ARRAY_ITEMS
from ggufvocab.phrases import first_few
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import DecodeWordPiece
from ggufvocab.recipe.simplify import simplified
from ggufvocab.spelling import padding_token
from ggufvocab.strings import Strings, as_bytes
from ggufvocab.tokens import PADDING_SCORE, TokenType
from ggufvocab.vocab import SourceFacts, Vocab, context_length_key, with_warnings

# A tokenizer.json names no roles. With no config beside it, its special tokens get those that their spelling has.
USUAL_SPELLINGS = {
    "bos": ("<s>", "<bos>", "<|begin_of_text|>", "<|startoftext|>", "<|endoftext|>"),
    "eos": ("</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"),
    "unk": ("<unk>", "[UNK]"),
    "pad": ("<pad>", "[PAD]", "<|pad|>"),
    "mask": ("<mask>", "[MASK]"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
}
_SANITIZING = (
    f"The source sets {SANITIZES}, so transformers encodes a special token in a chat message as plain text. "
    "A GGUF has no key for that, so llama.cpp takes it for the token."
)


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
        """A multimodal model keeps its language model's settings apart."""
        return inner if isinstance(inner := self.model.get("text_config"), dict) else {}

    @property
    def vocab_size(self) -> int:
        return next((size for size in self.stated_sizes if type(size) is int), 0)

    @property
    def stated_sizes(self) -> list[object]:
        return [_whole(one.get("vocab_size")) for one in (self.text_model, self.model)]

    @property
    def stop_ids(self) -> list[object]:
        """As they are written. As in transformers, the first file that names any overrules the next."""
        stated = (one.get("eos_token_id") for one in (self.generation, self.model, self.text_model))
        found: object = next((ids for ids in stated if ids not in (None, [])), [])
        return _listed(found)

    @property
    def suppressed_ids(self) -> list[object]:
        return [] if (found := self.generation.get("suppress_tokens")) is None else _listed(found)


def _whole(value: object) -> object:
    """Some programs write 2048 as 2048.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _listed(found: object) -> list[object]:
    return [*map(_whole, found if isinstance(found, list) else [found])]


class Pipeline:
    """A tokenizer.json's recipe, with what a conversion makes of it."""

    def __init__(self, recipe: Recipe, *, is_version_2: bool) -> None:
        self.recipe, self.simplified, self.is_version_2 = recipe, simplified(recipe), is_version_2
        self.model = model_of(self.simplified)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return settings_of(self.simplified)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.simplified, self.model)


def read_pipeline(content: str, source: str) -> Pipeline:
    """`verify` and `convert` ask for the same one many times, under several names."""
    slot = _slot(content)
    if not slot:
        slot.append(Pipeline(read_recipe(content, source), is_version_2=is_version_2(content)))
    return slot[0]


@lru_cache(maxsize=3)
def _slot(content: str) -> list[Pipeline]:
    return []


def from_tokenizer_json(content: str, *, source: str = "tokenizer.json", config: Config | None = None) -> Vocab:
    pipeline, config = read_pipeline(content, source), config or Config()
    recipe, model = pipeline.simplified, pipeline.model
    layout = Layout(recipe, model, config.pieces) if config.pieces else pipeline.layout
    if (size := config.vocab_size) > MAX_ARRAY_ITEMS:
        raise LimitError(f"{source} asks for {size:,} tokens.\nThe limit is {MAX_ARRAY_ITEMS:,}.")
    padding = range(len(layout.tokens), size)

    before, after = recipe.post.sides
    encoder = model == "bert" or (len(before), len(after)) == (1, 1)
    type_count = config.model.get("type_vocab_size")
    options = {one.id: one.options for one in recipe.specials.tokens}
    facts = SourceFacts("hf", content, split_special_tokens=config.split_special_tokens, options=config.options)
    vocab = Vocab(source=source, token_options=options, facts=facts).replace(
        architecture="bert" if encoder else "t5" if after else "gpt2" if model == "whitespace" else model,
        model=model,
        **pipeline.settings,
        tokens=Strings.of([*layout.tokens, *map(padding_token, padding)]) if padding else layout.tokens,
        scores=np.append(layout.scores, [PADDING_SCORE] * len(padding)) if model in ("t5", "llama") else None,
        types=np.append(layout.types, np.full(len(padding), TokenType.UNUSED)),
        merges=layout.merges,
        token_type_count=type_count if isinstance(type_count, int) else 2 if model == "bert" else None,
        clean_spaces=_clean_spaces(recipe, config),
    )
    vocab = vocab.replace(
        special_ids=_roles(recipe, layout, config, is_bert=model == "bert"),
        suppress_tokens=[token for token in config.suppressed_ids if _is_id(token, vocab)] or None,
    )
    # transformers writes 10**30 for no limit.
    if type(length := _whole(config.max_length)) is int and 0 < length < 1 << 31:
        key = context_length_key(vocab)
        vocab = vocab.replace_fields({key.name: key.field(length)})
    vocab = with_templates(vocab, _named_for_gguf(config.templates))
    if warnings := [*_unusable(config), *[_SANITIZING] * (SANITIZES in dict(config.options))]:
        vocab = with_warnings(vocab, *warnings)
    return _with_model_size(_with_stop_ids(vocab, config.stop_ids), size, recipe)


def _unusable(config: Config) -> Iterator[str]:
    stated = {
        "model_max_length": [_whole(config.max_length)] if config.max_length != math.inf else [],
        "vocab_size": config.stated_sizes,
        "suppress_tokens": config.suppressed_ids,
    }
    for name, values in stated.items():
        if strays := [value for value in values if value is not None and type(value) is not int]:
            yield f"The source's {name} holds what is no whole number, and that was disregarded: {_as_written(strays)}."


def _as_written(values: list[object]) -> str:
    return first_few(values, lambda value: printable(json.dumps(value)[:40]))


def _named_for_gguf(templates: Mapping[str, str]) -> dict[str, str]:
    """llama.cpp's converter keeps only a name's letters and digits. One that would then be another's stays as it is."""
    named: dict[str, str] = {}
    for name in sorted(templates, key=lambda name: name != "default"):
        plain = re.sub(r"[^A-Za-z0-9]", "_", name)
        named[name if plain in templates or plain in named else plain] = templates[name]
    return named


def _is_id(token: object, vocab: Vocab) -> TypeGuard[int]:
    return type(token) is int and 0 <= token < len(vocab)


def _with_stop_ids(vocab: Vocab, stated: list[object]) -> Vocab:
    stops = dict.fromkeys(token for token in stated if _is_id(token, vocab))
    vocab = vocab.replace(facts=replace(vocab.facts, stop_ids=tuple(stops)))
    if strays := [token for token in stated if not _is_id(token, vocab)]:
        return with_warnings(vocab, f"The source's eos_token_id holds what is no token's id: {_as_written(strays)}.")
    return vocab


def _with_model_size(vocab: Vocab, size: int, recipe: Recipe) -> Vocab:
    """Added tokens may lie beyond the model's last row. If the model needs one, it is vocab_size that is wrong."""
    if not 0 < size < len(vocab):
        return vocab
    roles = (vocab.special_ids.get(role, 0) for role in ("bos", "eos", "unk"))
    needed = [*roles, *vocab.facts.stop_ids, *(item.id for item in recipe.post.pair)]
    templates = as_bytes("\0".join(vocab.chat_templates.values()))
    beyond = range(size, len(vocab))
    are_added = all(token in vocab.token_options for token in beyond)
    if are_added and max(needed) < size and not any(vocab.tokens[token] in templates for token in beyond):
        return vocab.replace(facts=replace(vocab.facts, model_size=size))
    warning = f"The source's vocab_size is {size:,}, too few for its {len(vocab):,} tokens, so it was disregarded."
    return with_warnings(vocab, warning)


def _clean_spaces(recipe: Recipe, config: Config) -> bool | None:
    if config.clean_spaces and may_clean_spaces(recipe.model, config.options):
        return True
    # WordPiece's decoder has a milder clean-up of its own, for which llama.cpp's default stands in.
    return None if (decoder := recipe.find(DecodeWordPiece)) and decoder.cleanup else False


def _roles(recipe: Recipe, layout: Layout, config: Config, *, is_bert: bool) -> dict[str, int]:
    find = recipe.model.tokens.find
    roles = {role: token for role, text in config.roles.items() if (token := find(text)) is not None}
    if not config.roles:
        for role, texts in USUAL_SPELLINGS.items():
            found = [token for token in map(find, texts) if token is not None]
            if special := [token for token in found if layout.types[token] != TokenType.NORMAL]:
                roles[role] = special[0]
    if recipe.model.unknown_id is not None:
        roles["unk"] = recipe.model.unknown_id
    if is_bert:
        roles |= {role: roles[alias] for role, alias in (("bos", "cls"), ("eos", "sep")) if alias in roles}
    # llama.cpp adds tokens by role, so the role goes to the token that the post-processor really adds.
    (before, after), closing = recipe.post.sides, ("eos", "sep") if is_bert else ("eos",)
    for names, added in ((("bos",), before), (closing, after), (("sep",), separator(recipe))):
        if len(added) == 1:
            roles |= dict.fromkeys(names, added[0])
    return roles
