"""GGUF's typed values, and the keys under which a tokenizer is stored."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ggufvocab.strings import Strings, as_text


class ValueType(IntEnum):
    UINT8 = 0
    INT8 = 1
    UINT16 = 2
    INT16 = 3
    UINT32 = 4
    INT32 = 5
    FLOAT32 = 6
    BOOL = 7
    STRING = 8
    ARRAY = 9
    UINT64 = 10
    INT64 = 11
    FLOAT64 = 12

    @property
    def dtype(self) -> np.dtype[Any]:
        """The numpy type of a number or a bool."""
        return np.dtype(self.name.lower())

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name


@dataclass(frozen=True, eq=False)
class Field:
    """One key's value with its stored type.

    A scalar is an int, float, bool or str (invalid UTF-8 kept as surrogate escapes). An array is a read-only numpy
    array in this machine's byte order, a `Strings`, or for nested arrays a tuple of `Field`.
    """

    type: ValueType
    value: Any
    item_type: ValueType | None = None

    @property
    def type_name(self) -> str:
        return self.type.name.lower() if self.item_type is None else f"{self.item_type.name.lower()}[]"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Field) or (self.type, self.item_type) != (other.type, other.item_type):
            return False
        if isinstance(self.value, np.ndarray | float):  # by bits, so that NaN equals itself
            return np.asarray(self.value).tobytes() == np.asarray(other.value).tobytes()
        return bool(self.value == other.value)


class Key(NamedTuple):
    """A key, and the type that llama.cpp wants under it."""

    name: str
    type: ValueType
    item_type: ValueType | None = None

    def field(self, value: Any) -> Field:
        """`value` in this key's type. Raises TypeError, ValueError or OverflowError where it does not fit."""
        if self.item_type is ValueType.STRING:
            if isinstance(value, str | bytes):
                raise TypeError("a list of strings is needed")
            value = Strings.of(value)
        elif self.item_type is not None:
            value = np.array(
                np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value, self.item_type.dtype
            )
            if value.ndim != 1:
                raise TypeError("a flat list is needed")
            value.flags.writeable = False
        elif self.type is ValueType.STRING:
            value = value if isinstance(value, str) else as_text(memoryview(value).tobytes())
        elif isinstance(value, int | np.integer | np.bool_):
            value = self.type.dtype.type(int(value)).item()
        else:
            raise TypeError(f"a {self.type.name.lower()} is needed")
        return Field(self.type, value, self.item_type)


PREFIX = "tokenizer.ggml."
TEMPLATE_PREFIX = "tokenizer.chat_template."

# By the name that `Vocab.get` and `Vocab.replace` take.
KEYS = {
    "name": Key("general.name", ValueType.STRING),
    "architecture": Key("general.architecture", ValueType.STRING),
    "model": Key(PREFIX + "model", ValueType.STRING),
    "pre": Key(PREFIX + "pre", ValueType.STRING),
    "tokens": Key(PREFIX + "tokens", ValueType.ARRAY, ValueType.STRING),
    "scores": Key(PREFIX + "scores", ValueType.ARRAY, ValueType.FLOAT32),
    "types": Key(PREFIX + "token_type", ValueType.ARRAY, ValueType.INT32),
    "merges": Key(PREFIX + "merges", ValueType.ARRAY, ValueType.STRING),
    "charsmap": Key(PREFIX + "precompiled_charsmap", ValueType.ARRAY, ValueType.UINT8),
    "token_type_count": Key(PREFIX + "token_type_count", ValueType.UINT32),
    "add_bos": Key(PREFIX + "add_bos_token", ValueType.BOOL),
    "add_eos": Key(PREFIX + "add_eos_token", ValueType.BOOL),
    "add_sep": Key(PREFIX + "add_sep_token", ValueType.BOOL),
    "add_space_prefix": Key(PREFIX + "add_space_prefix", ValueType.BOOL),
    "remove_extra_whitespaces": Key(PREFIX + "remove_extra_whitespaces", ValueType.BOOL),
    "clean_spaces": Key(PREFIX + "clean_spaces", ValueType.BOOL),
    "nfc": Key(PREFIX + "normalizer.nfc", ValueType.BOOL),
    "lowercase": Key(PREFIX + "normalizer.lowercase", ValueType.BOOL),
    "strip_accents": Key(PREFIX + "normalizer.strip_accents", ValueType.BOOL),
    "prepend_scheme": Key(PREFIX + "metaspace.prepend_scheme", ValueType.STRING),
    "suppress_tokens": Key(PREFIX + "suppress_tokens", ValueType.ARRAY, ValueType.INT32),
    "dna_auto_tags": Key(PREFIX + "dna_auto_tags", ValueType.BOOL),
    "chat_template": Key("tokenizer.chat_template", ValueType.STRING),
    "huggingface_json": Key("tokenizer.huggingface.json", ValueType.STRING),
}

# A source's whole list of stop tokens, under the key that Ollama's converter gives it. llama.cpp does not read it.
STOP_LIST = Key(PREFIX + "eos_token_ids", ValueType.ARRAY, ValueType.INT32)

_ROLE_SUFFIX = "_token_id"
# "seperator" is how every reader and writer spells it.
_ROLE_SPELLINGS = {"unk": "unknown", "sep": "seperator", "pad": "padding"}
_ROLES_BY_SPELLING = {spelling: role for role, spelling in _ROLE_SPELLINGS.items()}


def role_key(role: str) -> Key:
    return Key(PREFIX + _ROLE_SPELLINGS.get(role, role) + _ROLE_SUFFIX, ValueType.UINT32)


def role_of(key: str) -> str | None:
    """The role whose id `key` holds, if it holds one."""
    spelling = key.removeprefix(PREFIX).removesuffix(_ROLE_SUFFIX)
    role = _ROLES_BY_SPELLING.get(spelling, spelling)
    return role if role_key(role).name == key else None
