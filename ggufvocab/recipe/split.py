"""Pre-tokenizers: steps that cut text into words. Each sees every piece of the one before as a text of its own."""

from typing import Literal

from ggufvocab.base.spelling import MARK
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.normalize import BY_PIECE, REWRITES
from ggufvocab.recipe.step import UNICODE, Pattern, Step, setting, step
from ggufvocab.strings import Strings

# What becomes of each match.
Keep = Literal["isolated", "removed", "merged-with-previous", "merged-with-next", "contiguous"]

PATTERNS = new_kind("patterns", "the pattern that splits text into words", by_runtime=True)
SPELLING = new_kind("escape-spaces", "how text is spelt before it is looked up")
SUMS = new_kind("sums", "how scores are summed and rounded", by_runtime=True)


@step
class Splitter(Step):
    stage = "pre-tokenizer"


@step
class Split(Splitter):
    """With `invert`, the stretches between the matches count as the matches."""

    kind = PATTERNS

    pattern: Pattern
    keep: Keep = "isolated"
    invert: bool = False
    unicode: str = setting(UNICODE, default="16.0")

    def detail(self) -> str:
        return self.pattern.text


@step
class WhitespaceSplit(Splitter):
    kind = new_kind("any-whitespace", "whether all Unicode whitespace ends a word, or the space alone", by_runtime=True)


@step
class Whitespace(Splitter):
    """Runs of word characters and runs of other characters are words, and whitespace is dropped."""


@step
class Digits(Splitter):
    kind = PATTERNS

    individual: bool = False
    unicode: str = setting(UNICODE, default="17.0")


@step
class Punctuation(Splitter):
    kind = PATTERNS

    keep: Keep = "isolated"
    unicode: str = setting(UNICODE, default="8.0")


@step
class CharDelimiterSplit(Splitter):
    delimiter: str

    def detail(self) -> str:
        return self.delimiter


@step
class UnicodeScripts(Splitter):
    """Starts a word where the script changes."""


@step
class FixedLength(Splitter):
    length: int  # in characters, and at least 1


@step
class BertPreTokenizer(Splitter):
    """Whitespace ends a word, and each punctuation mark is a word of its own."""

    unicode: str = setting(UNICODE, default="8.0")


@step
class KeepWhole(Splitter):
    """Sets apart each of `texts`: the leftmost first, and the longest of those that start there.

    Right before an SPM, it makes them frozen pieces.
    """

    kind = new_kind("frozen", "whether user-defined pieces are kept whole while merging", by_runtime=True)

    texts: tuple[bytes, ...]

    def describe(self) -> str:
        return "pre-tokenizer that keeps user-defined pieces whole"


@step
class Metaspace(Splitter):
    """Writes `replacement`, one character, for each space. With `prefix`, it puts one before the text too.

    Without `after_special`, only a piece whose first character comes from the very start of the input gets one.
    """

    kind = SPELLING

    prefix: bool = setting(new_kind("space-prefix", "whether a space is put before the text"), default=True)
    after_special: bool = setting(
        new_kind("prefix-after-special", "whether a space is put after a special token", by_runtime=True), default=True
    )
    before_space: bool = setting(
        new_kind("prefix-before-space", "whether text that starts with a space gets another", by_runtime=True),
        default=False,
    )
    on_blank: bool = setting(
        new_kind("prefix-blank", "whether text that is all spaces gets another", by_runtime=True), default=True
    )
    on_deleted: bool = setting(BY_PIECE, default=False)  # text of which the charsmap leaves nothing; needs `on_blank`
    suffix: bool = setting(
        new_kind("space-as-suffix", "whether the added space goes after the text (treat_whitespace_as_suffix)"),
        default=False,
    )
    split: bool = setting(SUMS._replace(topic="whether each space starts a word"), default=False)
    replacement: str = MARK
    # Under a byte-level pre-tokenizer, llama.cpp adds the prefix and leaves the text's own spaces alone.
    marks_spaces: bool = setting(SPELLING, default=True)
    # As in tokenizers 1.0: without `after_special`, the first piece gets the prefix even if its start was deleted.
    by_position: bool = setting(
        new_kind("prefix-after-special", "the space before a text whose start a normalizer deletes", by_runtime=True),
        default=False,
    )


@step
class AddSpace(Splitter):
    """Puts a space before each piece that does not start with one."""

    kind = new_kind("byte-level-prefix", "whether a space is put before byte-level text")

    def describe(self) -> str:
        return 'space that the pre-tokenizer "ByteLevel" puts before a text'


@step
class ByteLevel(Splitter):
    """Spells each byte as its letter in GPT-2's alphabet."""

    kind = SPELLING


@step
class MarkLines(Splitter):
    """Puts U+2581 before each line that lacks one, as llama.cpp does for mmBERT."""

    kind = REWRITES._replace(by_runtime=True)


@step
class Dna(Splitter):
    """Turns what lies between `<dna>` tags into the ids of its 6-mers."""

    kind = new_kind("dna-auto-tags", "how DNA is cut out of the text")

    tokens: Strings
    auto_tags: bool = False
