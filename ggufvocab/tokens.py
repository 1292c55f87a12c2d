"""What a token can be: its type in a GGUF, and how Hugging Face matches an added one."""

from enum import IntEnum
from typing import NamedTuple

# The scores that llama.cpp's converter gives to tokens that the model's own file does not have.
ADDED_SCORE = -1000.0
PADDING_SCORE = -10000.0


# In a recipe's types: a slot that the source does not have.
ABSENT = 0
# The roles that every tokenizer of transformers has an attribute for.
HF_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


_TYPE_NAMES = {int(kind): kind.name.lower().replace("_", "-") for kind in TokenType}
TYPES_BY_NAME = {name: TokenType(kind) for kind, name in _TYPE_NAMES.items()}


def type_name(kind: int) -> str:
    """A token's type as commands spell it. One that GGUF does not define is its number."""
    return _TYPE_NAMES.get(kind) or str(kind)


class TokenOptions(NamedTuple):
    """How Hugging Face matches an added token. GGUF has no key for these."""

    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False
    normalized: bool = False
