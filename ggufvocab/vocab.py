"""`Vocab`: exactly what a file says, whether or not it makes sense, and copies of it with tokens or templates added."""

from __future__ import annotations

import dataclasses
import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.limits import MAX_TOKEN_BYTES
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import as_word, is_padding
from ggufvocab.errors import GGUFVocabWarning, InputError, VocabError
from ggufvocab.fields import KEYS, TEMPLATE_PREFIX, Field, Key, ValueType, role_key, role_of
from ggufvocab.strings import Strings, as_bytes
from ggufvocab.tokens import (
    ADDED_SCORE,
    TokenOptions,  # stored pickles look for TokenOptions in this module too
    TokenType,
)


class GrowingTable:
    """A vocabulary's tokens, types and scores as lists, while tokens are added to it."""

    def __init__(
        self,
        tokens: Strings,
        types: NDArray[np.int32] | None,
        scores: NDArray[np.float32] | None,
        *,
        model: str | None,
        source: str,
    ) -> None:
        self._old, self._model, self.tokens = tokens, model, list(tokens)
        self.types: list[int] = [TokenType.NORMAL] * len(tokens) if types is None else types[: len(tokens)].tolist()
        self.scores: list[float] = [0.0] * len(tokens) if scores is None else scores[: len(tokens)].tolist()
        if min(len(self.types), len(self.scores)) < len(tokens):
            raise VocabError(f"{source} has fewer scores or types than tokens.\nRun `ggufvocab check` on it.")
        self._old_types = list(self.types)

    def add(self, texts: Iterable[str | bytes], *, special: bool, free: Iterable[int]) -> list[int]:
        """The id of each text. A new one takes one of the `free` ids, or else the next."""
        ids, free = [], iter(free)
        for text in dict.fromkeys(map(_checked, [texts] if isinstance(texts, str | bytes) else texts)):
            token = self._existing(text)
            if token is not None:
                self._guard_bytes(token, text)
            else:
                token = next(free, len(self.tokens))
                # In WordPiece a bare text that exists already is a continuation.
                self.tokens[token : token + 1] = [as_word(text) if text in self._old else text]
                self.types[token : token + 1] = [TokenType.UNUSED]
                self.scores[token : token + 1] = [ADDED_SCORE]
            if self.types[token] not in (TokenType.CONTROL, TokenType.UNKNOWN):
                self.types[token] = TokenType.CONTROL if special else TokenType.USER_DEFINED
            ids.append(token)
        return ids

    def role_ids(self, roles: Mapping[str, str | bytes | int]) -> dict[str, int]:
        ids, size = {}, len(self.tokens)
        for role, token in roles.items():
            if not re.fullmatch(r"\w+", role, re.ASCII):
                raise InputError(f"{quoted(role)} cannot name a role.\nUse ASCII letters, digits and underscores.")
            if (usual := role_of(role_key(role).name)) != role:
                raise InputError(f"{role} is how the file spells the role {usual}.\nCall it {usual}.")
            found = self._existing(as_bytes(token)) if isinstance(token, str | bytes) else token
            if not isinstance(found, int | np.integer) or not 0 <= found < size:
                raise InputError(
                    f"Role {role} cannot be {quoted(repr(found))}.\nGive a text, or an id from 0 to {size - 1}."
                )
            ids[role] = found
        return ids

    def _existing(self, text: bytes) -> int | None:
        token = self._old.find(text)
        if self._model == "bert" and (token is None or self._old_types[token] == TokenType.NORMAL):
            return self._old.find(as_word(text))
        return token

    def _guard_bytes(self, token: int, text: bytes) -> None:
        if self._old_types[token] == TokenType.BYTE:
            raise InputError(f"{quoted(text)} is byte token {token}, which byte fallback needs.\nChoose another text.")
        # The byte alphabet spells bytes above 127 as Latin letters. Hugging Face reuses the id too.
        if self._model == "gpt2" and self._old_types[token] == TokenType.NORMAL and not text.isascii():
            message = f"{quoted(text)} is how token {token} spells other bytes, so decoding can confuse the two."
            warnings.warn(message, GGUFVocabWarning, stacklevel=4)


def _checked(text: str | bytes) -> bytes:
    try:
        data = as_bytes(text if isinstance(text, str) else memoryview(text).tobytes())
    except (TypeError, UnicodeEncodeError):
        raise InputError(f"{quoted(repr(text))} cannot be a token.\nGive valid text, or bytes.") from None
    if not data or b"\0" in data or len(data) > MAX_TOKEN_BYTES:
        raise InputError(f"{quoted(data)} cannot be a token.\nGive 1 to {MAX_TOKEN_BYTES:,} bytes, with no NUL.")
    return data


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # in GGUF's order: the fastest-changing dimension first
    type: int
    offset: int  # from the start of its shard's tensor data


class Shard(NamedTuple):
    """One GGUF file. A model that is not split has one."""

    location: str
    size: int
    version: int
    byte_order: Literal["<", ">"]
    header_size: int
    data_offset: int
    tensors: tuple[Tensor, ...]
    stamp: str = ""  # changes whenever the file does: its modification time, or its ETag


# A setting that a source leaves open, its other value, and a sentence that says why.
Dispute = tuple[str, str | bool | None, str]


@dataclass(frozen=True)
class SourceFacts:
    """What a source says that GGUF has no key for. Pickles hold these by name, so a name never changes."""

    # The dialect that reproduces the source's own library. A GGUF has none.
    dialect: Literal["sentencepiece", "hf"] | None = None
    huggingface_json: str | None = None  # the whole tokenizer.json
    ranks_only: bool = False  # a tiktoken rank file, which has no pattern and no special token
    stop_ids: tuple[int, ...] = ()  # the eos_token_id of generation_config.json, or else of config.json
    model_size: int | None = None  # vocab_size, where added tokens lie beyond it
    disputed: tuple[Dispute, ...] = ()
    warnings: tuple[str, ...] = ()  # sentences on the source, its own library's included
    unread: tuple[str, ...] = ()  # files that the source may have on the Hub, and that could not be fetched
    split_special_tokens: bool = False  # AutoTokenizer then takes the spelling of a special token as plain text
    options: tuple[tuple[str, str], ...] = ()  # others of tokenizer_config.json, such as padding_side, as JSON
    whitespace_as_suffix: bool = False
    escape_whitespaces: bool = True
    unk_surface: bytes | None = None
    denormalizer: bytes | None = None  # a charsmap for decoded text
    model_class: str | None = None  # the first of `architectures` in config.json
    scores_pairs: bool = False  # the model gives one score for a pair of texts, as a reranker does
    # What the files of sentence-transformers say.
    pooling: str | None = None  # by llama.cpp's name, if it has one
    max_seq_length: int | None = None
    lowercases_first: bool = False  # do_lower_case, which is done before the tokenizer runs
    prompts: tuple[tuple[str, str], ...] = ()  # each name, with the text to put before an input
    projects_vectors: bool = False  # a Dense module follows the pooling
    usage_unread: str | None = None  # a sentence on why those files could not be read

    def stated(self) -> dict[str, Any]:
        """The facts that are not at their default."""
        return {
            fact.name: value for fact in dataclasses.fields(self) if (value := getattr(self, fact.name)) != fact.default
        }

    @classmethod
    def of(cls, stated: Mapping[str, Any]) -> SourceFacts:
        return cls(**{fact.name: stated[fact.name] for fact in dataclasses.fields(cls) if fact.name in stated})


class OllamaChat(NamedTuple):
    """How Ollama chats with a model from its store. Pickles hold these in order, so add only at the end."""

    prompt: Literal["gguf", "template", "renderer"] = "gguf"  # what makes it
    renderer: str | None = None
    template: str | None = None  # the Go template, whether or not it is used
    stop_words: tuple[str, ...] = ()

    @property
    def prompt_maker(self) -> str | None:
        """What Ollama makes the prompt with, in words, or None if it leaves that to llama.cpp."""
        if self.renderer:
            return f"its renderer {quoted(self.renderer)}"
        return "its Go template" if self.prompt == "template" else None


@dataclass(frozen=True, eq=False, repr=False)
class Vocab:
    """A frozen vocabulary. A key that is absent, or whose value is of no usable type, reads as None."""

    fields: Mapping[str, Field] = field(default_factory=dict)
    source: str = "the vocabulary"  # what messages call it; already printable
    shards: tuple[Shard, ...] = ()
    # The last three hold what GGUF has no key for, so writing a GGUF loses them.
    token_options: Mapping[int, TokenOptions] = field(default_factory=dict)
    facts: SourceFacts = field(default_factory=SourceFacts)
    ollama: OllamaChat = field(default_factory=OllamaChat)

    def __post_init__(self) -> None:
        for name in ("fields", "token_options"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))
        if isinstance(self.facts, Mapping):  # as pickles hold them
            object.__setattr__(self, "facts", SourceFacts.of(self.facts))
        object.__setattr__(self, "ollama", OllamaChat(*self.ollama))

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"<Vocab {self.source}: model {self.model!r}, {len(self):,} tokens>"

    def __reduce__(self) -> tuple[Any, ...]:
        unstored = dict(self.token_options), self.facts.stated(), tuple(self.ollama)
        return Vocab, (dict(self.fields), self.source, self.shards, *unstored)

    def get(self, name: str) -> Any:
        """The value of a setting, by the name that `replace` takes, or None if the file lacks it.

        >>> ggufvocab.read("tests/fixtures/spm.gguf").get("add_bos")
        True
        """
        key = _key(name)
        found = self.fields.get(key.name)
        if found is None or found.type is not key.type:
            return None
        if key.item_type is None or found.item_type is key.item_type:
            return found.value
        if key.item_type is ValueType.STRING or not isinstance(found.value, np.ndarray):
            return None
        with np.errstate(all="ignore"):
            converted = found.value.astype(key.item_type.dtype)
        converted.flags.writeable = False
        return converted

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        return MappingProxyType({key: found.value for key, found in self.fields.items()})

    @property
    def model(self) -> str | None:
        return cast("str | None", self.get("model"))

    @property
    def pre(self) -> str | None:
        return cast("str | None", self.get("pre"))

    @cached_property
    def tokens(self) -> Strings:
        return self.get("tokens") or Strings.of(())

    @cached_property
    def scores(self) -> NDArray[np.float32] | None:
        return cast("NDArray[np.float32] | None", self.get("scores"))

    @cached_property
    def types(self) -> NDArray[np.int32] | None:
        return cast("NDArray[np.int32] | None", self.get("types"))

    @property
    def merges(self) -> Strings | None:
        return cast("Strings | None", self.get("merges"))

    @cached_property
    def charsmap(self) -> bytes | None:
        found = self.get("charsmap")
        return None if found is None else found.tobytes()

    @cached_property
    def special_ids(self) -> Mapping[str, int]:
        """Ids by role (`bos`, `eos`, `unk`, `sep`, `pad`, `mask`, …), as stored."""
        roles = ((role_of(key), found.value) for key, found in self.fields.items() if found.type.is_integer)
        return MappingProxyType({role: value for role, value in roles if role})

    @cached_property
    def chat_templates(self) -> Mapping[str, str]:
        """Templates by name. The unnamed one is `default`."""
        return MappingProxyType(
            {
                key[len(TEMPLATE_PREFIX) :] or "default": found.value
                for key, found in self.fields.items()
                if (key + ".").startswith(TEMPLATE_PREFIX) and found.type is ValueType.STRING
            }
        )

    @cached_property
    def tensors(self) -> Mapping[str, Tensor]:
        return MappingProxyType({tensor.name: tensor for shard in self.shards for tensor in shard.tensors})

    @property
    def embedding_rows(self) -> int | None:
        embedding = self.tensors.get("token_embd.weight")
        return embedding.shape[1] if embedding and len(embedding.shape) > 1 else None

    def id_of(self, token: str | bytes) -> int | None:
        """The id of the token that is spelt so in the file, or None.

        >>> ggufvocab.read("tests/fixtures/spm.gguf").id_of("</s>")
        2
        """
        return self.tokens.find(token)

    def replace(self, **changes: Any) -> Vocab:
        """A copy with settings changed. None removes one; `special_ids` changes only the roles that it names.

        >>> vocab = ggufvocab.read("tests/fixtures/spm.gguf").replace(add_bos=None, special_ids={"pad": 0})
        >>> vocab.get("add_bos"), vocab.special_ids["pad"], vocab.special_ids["eos"]
        (None, 0, 2)
        """
        unstored = changes.keys() & {"token_options", "facts", "ollama"}
        attributes: dict[str, Any] = {name: changes.pop(name) or {} for name in unstored}
        values = {role_key(role): value for role, value in changes.pop("special_ids", {}).items()}
        values |= {_key(name): value for name, value in changes.items()}
        changed = self.replace_fields({key.name: _field(key, value) for key, value in values.items()})
        return dataclasses.replace(changed, **attributes)

    def replace_fields(self, changes: Mapping[str, Field | None]) -> Vocab:
        """A copy with any keys changed. None removes one; the others keep their place."""
        merged = {**self.fields, **changes}
        return dataclasses.replace(self, fields={key: found for key, found in merged.items() if found is not None})

    def add_tokens(
        self,
        texts: Iterable[str | bytes],
        *,
        special: bool = False,
        fill_padding: bool = False,
        lstrip: bool = False,
        rstrip: bool = False,
        single_word: bool = False,
    ) -> Vocab:
        """A copy in which each text is matched whole. New ones take the next ids, or padding slots on request.

        >>> vocab = ggufvocab.read("tests/fixtures/bpe.gguf").add_tokens(["<tool>"], special=True)
        >>> ggufvocab.Tokenizer(vocab).encode("<tool>").tolist()
        [600]
        """
        table = self._table()
        ids = table.add(texts, special=special, free=padding_ids(self) if fill_padding else ())
        options = dict.fromkeys(ids, TokenOptions(lstrip, rstrip, single_word, normalized=not special))
        return self.replace(
            tokens=table.tokens,
            types=table.types,
            scores=None if self.scores is None else table.scores,
            token_options={**self.token_options, **options},
        )

    def add_roles(self, roles: Mapping[str, str | bytes | int], *, fill_padding: bool = False) -> Vocab:
        """A copy in which each role names a special token, given by id or by text. New texts are added.

        >>> vocab = ggufvocab.read("tests/fixtures/bpe.gguf").add_roles({"pad": "<pad>", "sep": 599})
        >>> vocab.special_ids["pad"], vocab.special_ids["sep"]
        (600, 599)
        """
        texts = [token for token in roles.values() if isinstance(token, str | bytes)]
        grown = self.add_tokens(texts, special=True, fill_padding=fill_padding)
        return grown.replace(special_ids=grown._table().role_ids(roles))

    def _table(self) -> GrowingTable:
        return GrowingTable(self.tokens, self.types, self.scores, model=self.model, source=self.source)


def padding_ids(vocab: Vocab) -> list[int]:
    """The slots that a converter made up to reach the embedding's size."""
    if vocab.types is None:
        return []
    # Older converters typed them user-defined.
    candidates = np.flatnonzero(np.isin(vocab.types[: len(vocab)], (TokenType.UNUSED, TokenType.USER_DEFINED)))
    return [token for token in candidates.tolist() if is_padding(vocab.tokens[token])]


def with_warnings(vocab: Vocab, *sentences: str) -> Vocab:
    return vocab.replace(facts=dataclasses.replace(vocab.facts, warnings=(*vocab.facts.warnings, *sentences)))


def with_unread(vocab: Vocab, files: tuple[str, ...]) -> Vocab:
    return vocab.replace(facts=dataclasses.replace(vocab.facts, unread=files)) if files else vocab


def context_length_key(vocab: Vocab) -> Key:
    return Key(f"{vocab.get('architecture')}.context_length", ValueType.UINT32)


def context_length_of(vocab: Vocab) -> int | None:
    """How many tokens the file says that its model takes."""
    length = vocab.metadata.get(context_length_key(vocab).name)
    return length if isinstance(length, int) else None


def _key(name: str) -> Key:
    if name not in KEYS:
        raise InputError(f"{quoted(name)} is not a setting of a vocabulary.\nUse one of: {', '.join(KEYS)}.")
    return KEYS[name]


def _field(key: Key, value: Any) -> Field | None:
    try:
        return None if value is None else key.field(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{key.name} cannot hold {quoted(repr(value))}: {error}.\nGive another value.") from None


TEMPLATE_NAMES = Key("tokenizer.chat_templates", ValueType.ARRAY, ValueType.STRING)


def template_key(name: str) -> str:
    return KEYS["chat_template"].name if name == "default" else TEMPLATE_PREFIX + name


def with_templates(vocab: Vocab, templates: Mapping[str, str | None]) -> Vocab:
    """Returns a copy with these chat templates set, and the list of their names updated. None removes a template."""
    fields = {template_key(name): text for name, text in templates.items()}
    as_field = KEYS["chat_template"].field
    vocab = vocab.replace_fields({key: None if text is None else as_field(text) for key, text in fields.items()})
    if templates.keys() <= {"default"}:
        return vocab
    names = [name for name in vocab.chat_templates if name != "default"]
    return vocab.replace_fields({TEMPLATE_NAMES.name: TEMPLATE_NAMES.field(names) if names else None})
