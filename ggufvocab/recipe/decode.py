"""Decoders. The first step gives each id's text, and each of the others rewrites the list of texts."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.spelling import MARK
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.model import space_spelling, unknown_token
from ggufvocab.recipe.normalize import charsmap_words
from ggufvocab.recipe.step import Naming, Pattern, Step, either, setting, step, token_spelling
from ggufvocab.strings import Strings
from ggufvocab.tokens import ABSENT, TokenType, type_name

_CLEANING_WORDS = either("drops the space before punctuation when it decodes")


def _type_words(step: "Pieces", token: int, name: Naming) -> str:
    token_type = step.types.item(token) if token < len(step.types) else ABSENT
    if token_type == ABSENT:
        return f"leaves {name(token)} out of decoded text"
    if token_type == TokenType.CONTROL:
        return f"leaves {name(token)} out when it skips special tokens"
    return f"decodes {name(token)} as a token of the type {type_name(token_type)}"


@step
class Decoder(Step):
    stage = "decoder"
    kind = new_kind("decoding", "how tokens are turned into text", by_runtime=True)

    def name(self) -> str:
        return type(self).__name__.removeprefix("Decode")


@step
class Pieces(Decoder):
    """Hugging Face's first step: each token as it is spelt. Control tokens can be skipped, and absent ones are."""

    does = "decodes each token as it is spelt"

    tokens: Strings = setting(words=(space_spelling, token_spelling))
    types: NDArray[np.int32] = setting(words=_type_words)
    _: KW_ONLY
    # As in tokenizers 1.0: a special token is skipped however it normalizes, and a byte-level model's added tokens
    # are plain text, not letters of the byte alphabet.
    by_id: bool = setting(
        words=either("decodes an added token by its id and flags", "decodes an added token by its spelling"),
        default=False,
    )

    def describe(self) -> str:
        return "text or the special flag of some tokens"


@step
class LlamaPieces(Pieces):
    """All that llama.cpp does, token by token. `spelling` says how it reads a normal token."""

    does = "decodes each token by llama.cpp's rules"

    spelling: Literal["marks", "letters", "plain", "rwkv", "plamo", "test"] = setting(
        words={
            "marks": "decodes U+2581 as a space",
            "letters": "decodes the byte alphabet",
            "plain": "decodes a token as it is spelt",
            "rwkv": "decodes backslash escapes",
            "plamo": "decodes a token as PLaMo does",
            "test": "decodes a token as its id",
        }
    )
    # The first token loses a leading space. With `shown`, a hidden token does not count as the first.
    strip_space: Literal["no", "first", "shown"] = setting(
        words={
            "no": "keeps a space at the start of decoded text",
            "first": "drops a space from the start of the first token",
            "shown": "drops a space from the start of the first token that it shows",
        },
        default="no",
    )


@step
class SentencePieces(Pieces):
    """All that SentencePiece does, short of its denormalizer."""

    does = "decodes each token by SentencePiece's rules"

    unknown_id: int | None = setting(words=unknown_token)
    strip_space: bool = setting(words=either("drops a space from the start of decoded text"))
    strip_all_spaces: bool = setting(words=either("drops every space from the start of decoded text"))
    unk_surface: bytes = setting(
        new_kind("unk-surface", "the text that an unknown token decodes to (unk_surface)"),
        words="decodes the unknown token as {}",
    )


@step
class Denormalize(Decoder):
    """SentencePiece's charsmap for decoded text."""

    kind = new_kind("denormalizer", "the rules applied after decoding")
    does = "rewrites decoded text by a charsmap"

    charsmap: bytes = setting(words=charsmap_words("charsmap", "rewrites decoded text"))

    def describe(self) -> str:
        return "rules applied after decoding (the denormalizer)"


@step
class Join(Decoder):
    """Makes one text of all. A tokenizer.json with no decoder joins with a space, and "Fuse" with nothing."""

    does = "joins decoded tokens with {separator}"

    separator: str = ""

    def describe(self) -> str:
        return "joining of decoded tokens with spaces" if self.separator else 'decoder "Fuse"'


@step
class DecodeByteLevel(Decoder):
    """Reads GPT-2's alphabet as bytes, and makes one text of them."""

    does = "decodes the byte alphabet"


@step
class DecodeByteFallback(Decoder):
    """Makes text of each run of tokens such as <0x0A>. If the run is not UTF-8, each gives U+FFFD."""

    does = "decodes byte tokens to their bytes"


@step
class DecodeMetaspace(Decoder):
    """With `drop_first`, the first token loses every mark, and not just a leading one."""

    does = "decodes {replacement} as a space"

    drop_first: bool = setting(words=either("drops the spaces of the first decoded token"), default=True)
    replacement: str = MARK


@step
class DecodeWordPiece(Decoder):
    does = "joins a decoded piece that starts with {prefix} to the one before"

    prefix: str
    cleanup: bool = setting(words=_CLEANING_WORDS, default=True)


@step
class DecodeBpe(Decoder):
    does = "decodes the suffix {suffix} as a space"

    suffix: str

    def name(self) -> str:
        return "BPEDecoder"


@step
class DecodeCtc(Decoder):
    does = "drops repeats and {pad} when it decodes, and takes {delimiter} for a space"

    pad: str
    delimiter: str
    cleanup: bool = setting(words=_CLEANING_WORDS, default=True)

    def name(self) -> str:
        return "CTC"


@step
class DecodeReplace(Decoder):
    does = "replaces {pattern} with {content} when it decodes"

    pattern: Pattern
    content: str

    def detail(self) -> str:
        return self.pattern.text


@step
class DecodeStrip(Decoder):
    """Drops up to `start` of the character `content` from the start of each text, and `stop` from its end."""

    does = "strips {content} from decoded text, {start} from its start and {stop} from its end"

    content: str
    start: int
    stop: int


@step
class CleanSpaces(Decoder):
    """Always the last step, and there even when it is off, since `decode` can turn it on."""

    does = "tidies decoded spaces by the rules of {rules}"

    rules: Literal["llama.cpp", "transformers"]
    on: bool = setting(
        new_kind("clean-spaces", "whether decoding drops the space before punctuation", by_runtime=True),
        words=_CLEANING_WORDS,
        default=False,
    )
