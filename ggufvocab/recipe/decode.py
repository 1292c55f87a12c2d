"""Decoders. The first step gives each id's text, and each of the others rewrites the list of texts."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.spelling import MARK
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import Pattern, Step, setting, step
from ggufvocab.strings import Strings


@step
class Decoder(Step):
    stage = "decoder"
    kind = new_kind("decoding", "how tokens are turned into text", by_runtime=True)

    def name(self) -> str:
        return type(self).__name__.removeprefix("Decode")


@step
class Pieces(Decoder):
    """Hugging Face's first step: each token as it is spelt. Control tokens can be skipped, and absent ones are."""

    tokens: Strings
    types: NDArray[np.int32]
    _: KW_ONLY
    # As in tokenizers 1.0: a special token is skipped however it normalizes, and a byte-level model's added tokens
    # are plain text, not letters of the byte alphabet.
    by_id: bool = False

    def describe(self) -> str:
        return "text or the special flag of some tokens"


@step
class LlamaPieces(Pieces):
    """All that llama.cpp does, token by token. `spelling` says how it reads a normal token."""

    spelling: Literal["marks", "letters", "plain", "rwkv", "plamo", "test"]
    # The first token loses a leading space. With `shown`, a hidden token does not count as the first.
    strip_space: Literal["no", "first", "shown"] = "no"


@step
class SentencePieces(Pieces):
    """All that SentencePiece does, short of its denormalizer."""

    unknown_id: int | None
    strip_space: bool
    strip_all_spaces: bool
    unk_surface: bytes = setting(new_kind("unk-surface", "the text that an unknown token decodes to (unk_surface)"))


@step
class Denormalize(Decoder):
    """SentencePiece's charsmap for decoded text."""

    kind = new_kind("denormalizer", "the rules applied after decoding")

    charsmap: bytes

    def describe(self) -> str:
        return "rules applied after decoding (the denormalizer)"


@step
class Join(Decoder):
    """Makes one text of all. A tokenizer.json with no decoder joins with a space, and "Fuse" with nothing."""

    separator: str = ""

    def describe(self) -> str:
        return "joining of decoded tokens with spaces" if self.separator else 'decoder "Fuse"'


@step
class DecodeByteLevel(Decoder):
    """Reads GPT-2's alphabet as bytes, and makes one text of them."""


@step
class DecodeByteFallback(Decoder):
    """Makes text of each run of tokens such as <0x0A>. If the run is not UTF-8, each gives U+FFFD."""


@step
class DecodeMetaspace(Decoder):
    """With `drop_first`, the first token loses every mark, and not just a leading one."""

    drop_first: bool = True
    replacement: str = MARK


@step
class DecodeWordPiece(Decoder):
    prefix: str
    cleanup: bool = True


@step
class DecodeBpe(Decoder):
    suffix: str

    def name(self) -> str:
        return "BPEDecoder"


@step
class DecodeCtc(Decoder):
    pad: str
    delimiter: str
    cleanup: bool = True

    def name(self) -> str:
        return "CTC"


@step
class DecodeReplace(Decoder):
    pattern: Pattern
    content: str

    def detail(self) -> str:
        return self.pattern.text


@step
class DecodeStrip(Decoder):
    """Drops up to `start` of the character `content` from the start of each text, and `stop` from its end."""

    content: str
    start: int
    stop: int


@step
class CleanSpaces(Decoder):
    """Always the last step, and there even when it is off, since `decode` can turn it on."""

    rules: Literal["llama.cpp", "transformers"]
    on: bool = setting(
        new_kind("clean-spaces", "whether decoding drops the space before punctuation", by_runtime=True), default=False
    )
