"""Normalizers: steps that rewrite the text between special tokens."""

from typing import ClassVar, Literal

from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import UNICODE, Pattern, Step, setting, step

REWRITES = new_kind("rewrites", "Unicode normalization before splitting")
BY_PIECE = new_kind(
    "collapse-by-piece", "how a trailing U+2581 and spaces inside a piece are collapsed", by_runtime=True
)


@step
class Normalizer(Step):
    stage = "normalizer"


@step
class NormalForm(Normalizer):
    compose: ClassVar[bool]
    compatibility: ClassVar[bool]

    unicode: str = setting(REWRITES._replace(by_runtime=True), default="9.0")

    def name(self) -> str:
        return type(self).__name__.upper()


@step
class Nfc(NormalForm):
    kind = REWRITES
    compose, compatibility = True, False


@step
class Nfd(NormalForm):
    compose, compatibility = False, False


@step
class Nfkc(NormalForm):
    compose, compatibility = True, True


@step
class Nfkd(NormalForm):
    compose, compatibility = False, True


@step
class Lowercase(Normalizer):
    """A character at a time. From 17.0 on, as in Hugging Face, U+0130 also gets its dot as U+0307."""

    unicode: str = setting(UNICODE, default="17.0")


@step
class StripAccents(Normalizer):
    """Drops every combining mark, and decomposes nothing."""


@step
class Nmt(Normalizer):
    """Drops most control characters, and turns the others and some invisible ones into spaces."""


@step
class ByteLetters(Normalizer):
    """Spells each byte as its letter in GPT-2's alphabet."""

    def name(self) -> str:
        return "ByteLevel"


@step
class Strip(Normalizer):
    """Drops Unicode whitespace from the ends."""

    left: bool = True
    right: bool = True


@step
class Prepend(Normalizer):
    """Puts `text` before any text that is not empty."""

    text: str

    def detail(self) -> str:
        return self.text


@step
class Replace(Normalizer):
    pattern: Pattern
    content: str

    def detail(self) -> str:
        return self.pattern.text


@step
class BertNormalizer(Normalizer):
    """Cleans, puts spaces round ideographs, decomposes, drops marks and lower-cases, in that order."""

    clean: bool = setting(new_kind("clean-text", "whether control characters are dropped"), default=True)
    pad_ideographs: bool = setting(new_kind("ideographs", "whether each ideograph is a word"), default=True)
    lowercase: bool = setting(new_kind("lowercase", "whether text is lower-cased"), default=True)
    decompose: Literal["no", "first", "full"] = setting(
        new_kind("decompose", "how much of a decomposed character is kept", by_runtime=True), default="full"
    )
    drop_marks: Literal["none", "nonspacing", "all"] = setting(
        new_kind("drop-marks", "which combining marks are dropped", by_runtime=True), default="nonspacing"
    )
    drop_control_spaces: bool = setting(
        new_kind("drop-control-spaces", "whether U+000B, U+000C and U+0085 are deleted or end a word", by_runtime=True),
        default=True,
    )
    unicode: str = setting(UNICODE, default="8.0")


@step
class Shield(Normalizer):
    """Keeps these texts from the next steps, where those are a `Charsmap` by prefix and `CollapseSpaces` by piece."""

    kind = new_kind("shielded", "which tokens are shielded from the charsmap", by_runtime=True)

    texts: tuple[bytes, ...]
    prefixes: bool = setting(
        new_kind(
            "shield-prefixes", "whether a mere prefix of a user-defined token escapes the charsmap", by_runtime=True
        ),
        default=False,
    )


@step
class Charsmap(Normalizer):
    """SentencePiece's precompiled rules. By prefix, it leaves alone the U+FFFD that stands for an invalid byte."""

    kind = new_kind("charsmap", "whether the charsmap is applied")

    blob: bytes
    by_grapheme: bool = setting(
        new_kind(
            "charsmap-by-grapheme", "whether the charsmap reads grapheme clusters or longest prefixes", by_runtime=True
        ),
        default=False,
    )

    def describe(self) -> str:
        return "charsmap"


@step
class CollapseSpaces(Normalizer):
    """Turns each run of spaces into one, and drops those at the ends.

    `by_piece` is SentencePiece's way. The spaces inside one shielded text or one of the charsmap's replacements stay,
    and the end also loses any U+2581, even the one that `Metaspace` has put before the text.
    """

    kind = new_kind("collapse-spaces", "whether runs of spaces are collapsed")

    by_piece: bool = setting(BY_PIECE, default=False)

    def describe(self) -> str:
        return "collapsing of runs of spaces"


@step
class Rewrite(Normalizer):
    """A rule that llama.cpp has in its code for one family."""

    kind = REWRITES._replace(by_runtime=True)

    rule: Literal["soprano", "drop-zwnj", "refuse-spaces"]

    def detail(self) -> str:
        return self.rule
