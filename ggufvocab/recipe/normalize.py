"""Normalizers: steps that rewrite the text between special tokens."""

from typing import ClassVar, Literal
from zlib import crc32

from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import UNICODE, UNICODE_WORDS, Naming, Pattern, Step, Words, either, setting, step

REWRITES = new_kind("rewrites", "Unicode normalization before splitting")
BY_PIECE = new_kind(
    "collapse-by-piece", "how a trailing U+2581 and spaces inside a piece are collapsed", by_runtime=True
)


def charsmap_words(field: str, verb: str) -> Words:
    """Returns words that tell the charsmap in `field` from others by its size and checksum."""

    def words(step: Step, token: int, name: Naming) -> str:
        data = getattr(step, field)
        return f"{verb} by a charsmap of {len(data):,} bytes with the checksum {crc32(data):08x}"

    return words


@step
class Normalizer(Step):
    stage = "normalizer"
    cuts_words = False


@step
class NormalForm(Normalizer):
    keeps_start = True
    keeps_ascii_words = True

    compose: ClassVar[bool]
    compatibility: ClassVar[bool]

    unicode: str = setting(REWRITES._replace(by_runtime=True), words=UNICODE_WORDS, default="9.0")

    def name(self) -> str:
        return type(self).__name__.upper()


@step
class Nfc(NormalForm):
    kind = REWRITES
    compose, compatibility = True, False
    does = "composes accents and other marks (NFC)"


@step
class Nfd(NormalForm):
    compose, compatibility = False, False
    does = "takes accents and other marks apart from their letters (NFD)"


@step
class Nfkc(NormalForm):
    compose, compatibility = True, True
    does = "composes marks and replaces variants such as ligatures (NFKC)"


@step
class Nfkd(NormalForm):
    compose, compatibility = False, True
    does = "takes marks apart and replaces variants such as ligatures (NFKD)"


@step
class Lowercase(Normalizer):
    """A character at a time. From 17.0 on, as in Hugging Face, U+0130 also gets its dot as U+0307."""

    does = "lower-cases the text"
    keeps_start = True
    keeps_ascii_words = True

    unicode: str = setting(UNICODE, words=UNICODE_WORDS, default="17.0")


@step
class StripAccents(Normalizer):
    """Drops every combining mark, and decomposes nothing."""

    does = "drops combining marks"
    keeps_ascii_words = True


@step
class Nmt(Normalizer):
    """Drops most control characters, and turns the others and some invisible ones into spaces."""

    does = "drops control characters or turns them into spaces"


@step
class ByteLetters(Normalizer):
    """Spells each byte as its letter in GPT-2's alphabet."""

    does = "spells each byte as a letter while it normalizes"
    keeps_start = True

    def name(self) -> str:
        return "ByteLevel"


@step
class Strip(Normalizer):
    """Drops Unicode whitespace from the ends."""

    does = "strips whitespace from a text"

    left: bool = setting(words=either("strips whitespace from the start of a text"), default=True)
    right: bool = setting(words=either("strips whitespace from the end of a text"), default=True)


@step
class Prepend(Normalizer):
    """Puts `text` before any text that is not empty."""

    does = "puts {text} before a text"
    keeps_start = True

    text: str

    def detail(self) -> str:
        return self.text


@step
class Replace(Normalizer):
    does = "replaces {pattern} with {content}"

    pattern: Pattern
    content: str

    def detail(self) -> str:
        return self.pattern.text


@step
class BertNormalizer(Normalizer):
    """Cleans, puts spaces round ideographs, decomposes, drops marks and lower-cases, in that order."""

    does = "normalizes text as BERT does"
    keeps_ascii_words = True

    clean: bool = setting(
        new_kind("clean-text", "whether control characters are dropped"),
        words=either("drops control characters"),
        default=True,
    )
    pad_ideographs: bool = setting(
        new_kind("ideographs", "whether each ideograph is a word"),
        words=either("makes each ideograph a word"),
        default=True,
    )
    lowercase: bool = setting(
        new_kind("lowercase", "whether text is lower-cased"), words=either("lower-cases the text"), default=True
    )
    decompose: Literal["no", "first", "full"] = setting(
        new_kind("decompose", "how much of a decomposed character is kept", by_runtime=True),
        words={
            "no": "leaves accented characters whole",
            "first": "keeps only the first part of a decomposed character",
            "full": "keeps every part of a decomposed character",
        },
        default="full",
    )
    drop_marks: Literal["none", "nonspacing", "all"] = setting(
        new_kind("drop-marks", "which combining marks are dropped", by_runtime=True),
        words={
            "none": "keeps combining marks",
            "nonspacing": "drops only the combining marks that take no room",
            "all": "drops all combining marks",
        },
        default="nonspacing",
    )
    drop_control_spaces: bool = setting(
        new_kind("drop-control-spaces", "whether U+000B, U+000C and U+0085 are deleted or end a word", by_runtime=True),
        words=either("deletes U+000B, U+000C and U+0085", "ends a word at U+000B, U+000C and U+0085"),
        default=True,
    )
    unicode: str = setting(UNICODE, words=UNICODE_WORDS, default="8.0")


@step
class Shield(Normalizer):
    """Keeps these texts from the next steps, where those are a `Charsmap` by prefix and `CollapseSpaces` by piece."""

    kind = new_kind("shielded", "which tokens are shielded from the charsmap", by_runtime=True)
    does = "leaves user-defined tokens unnormalized"

    texts: tuple[bytes, ...] = setting(words="leaves {} unnormalized")
    prefixes: bool = setting(
        new_kind(
            "shield-prefixes", "whether a mere prefix of a user-defined token escapes the charsmap", by_runtime=True
        ),
        words=either("leaves even the start of a user-defined token unnormalized"),
        default=False,
    )


@step
class Charsmap(Normalizer):
    """SentencePiece's precompiled rules. By prefix, it leaves alone the U+FFFD that stands for an invalid byte."""

    kind = new_kind("charsmap", "whether the charsmap is applied")
    does = "normalizes text by the charsmap"
    may_break_utf8 = True

    blob: bytes = setting(words=charsmap_words("blob", "normalizes text"))
    by_grapheme: bool = setting(
        new_kind(
            "charsmap-by-grapheme", "whether the charsmap reads grapheme clusters or longest prefixes", by_runtime=True
        ),
        words=either("normalizes a letter and its marks as one", "normalizes the longest match at each place"),
        default=False,
    )

    @property
    def keeps_start(self) -> bool:
        return self.by_grapheme

    def describe(self) -> str:
        return "charsmap"


@step
class CollapseSpaces(Normalizer):
    """Turns each run of spaces into one, and drops those at the ends.

    `by_piece` is SentencePiece's way. The spaces inside one shielded text or one of the charsmap's replacements stay,
    and the end also loses any U+2581, even the one that `Metaspace` has put before the text.
    """

    kind = new_kind("collapse-spaces", "whether runs of spaces are collapsed")
    does = "collapses runs of spaces"
    needs_utf8 = False

    by_piece: bool = setting(
        BY_PIECE, words=either("keeps the spaces inside one replacement and drops a final U+2581"), default=False
    )

    def describe(self) -> str:
        return "collapsing of runs of spaces"


@step
class Rewrite(Normalizer):
    """A rule that llama.cpp has in its code for one family."""

    kind = REWRITES._replace(by_runtime=True)
    does = "rewrites the text by llama.cpp's rule {rule}"

    rule: Literal["soprano", "drop-zwnj", "refuse-spaces"]

    def detail(self) -> str:
        return self.rule
