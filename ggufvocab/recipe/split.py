"""Pre-tokenizers: steps that cut text into words. Each sees every piece of the one before as a text of its own."""

from typing import Literal

from ggufvocab.base.spelling import MARK
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.normalize import BY_PIECE, REWRITES
from ggufvocab.recipe.step import UNICODE, UNICODE_WORDS, Pattern, Step, either, setting, step, token_spelling
from ggufvocab.strings import Strings

# What becomes of each match.
Keep = Literal["isolated", "removed", "merged-with-previous", "merged-with-next", "contiguous"]
_KEEP_WORDS = {
    "isolated": "makes each match a word of its own",
    "removed": "drops each match",
    "merged-with-previous": "joins each match to the word before it",
    "merged-with-next": "joins each match to the word after it",
    "contiguous": "makes one word of each run of matches",
}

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
    does = "splits text by {pattern}"
    needs_utf8 = False

    pattern: Pattern
    keep: Keep = setting(words=_KEEP_WORDS, default="isolated")
    invert: bool = setting(
        words=either("splits at what its pattern does not match", "splits at what its pattern matches"), default=False
    )
    unicode: str = setting(UNICODE, words=UNICODE_WORDS, default="16.0")

    def detail(self) -> str:
        return self.pattern.text


@step
class WhitespaceSplit(Splitter):
    kind = new_kind("any-whitespace", "whether all Unicode whitespace ends a word, or the space alone", by_runtime=True)
    does = "ends a word at any Unicode whitespace"


@step
class Whitespace(Splitter):
    """Runs of word characters and runs of other characters are words, and whitespace is dropped."""

    does = "splits text at whitespace and where word characters end"


@step
class Digits(Splitter):
    kind = PATTERNS
    does = "sets digits apart"

    individual: bool = setting(words=either("makes each digit a word", "keeps a run of digits together"), default=False)
    unicode: str = setting(UNICODE, words=UNICODE_WORDS, default="17.0")


@step
class Punctuation(Splitter):
    kind = PATTERNS
    does = "splits text at punctuation"

    keep: Keep = setting(words=_KEEP_WORDS, default="isolated")
    unicode: str = setting(UNICODE, words=UNICODE_WORDS, default="8.0")


@step
class CharDelimiterSplit(Splitter):
    does = "ends a word at {delimiter}"

    delimiter: str

    def detail(self) -> str:
        return self.delimiter


@step
class UnicodeScripts(Splitter):
    """Starts a word where the script changes."""

    does = "starts a word where the script changes"


@step
class FixedLength(Splitter):
    does = "cuts text into words of length {length}"

    length: int  # in characters, and at least 1


@step
class BertPreTokenizer(Splitter):
    """Whitespace ends a word, and each punctuation mark is a word of its own."""

    does = "ends a word at whitespace and punctuation"

    unicode: str = setting(UNICODE, words=UNICODE_WORDS, default="8.0")


@step
class KeepWhole(Splitter):
    """Sets apart each of `texts`: the leftmost first, and the longest of those that start there.

    Right before an SPM, it makes them frozen pieces.
    """

    kind = new_kind("frozen", "whether user-defined pieces are kept whole while merging", by_runtime=True)
    does = "keeps user-defined tokens whole while it merges"
    needs_utf8 = False
    may_break_utf8 = True

    texts: tuple[bytes, ...] = setting(words="keeps {} whole while it merges")

    def describe(self) -> str:
        return "pre-tokenizer that keeps user-defined pieces whole"


@step
class Metaspace(Splitter):
    """Writes `replacement`, one character, for each space. With `prefix`, it puts one before the text too.

    Without `after_special`, only a piece whose first character comes from the very start of the input gets one.
    """

    kind = SPELLING
    does = "marks the start of a word with {replacement}"
    cuts_words = False
    needs_utf8 = False

    prefix: bool = setting(
        new_kind("space-prefix", "whether a space is put before the text"),
        words=either("puts a space before the text"),
        default=True,
    )
    after_special: bool = setting(
        new_kind("prefix-after-special", "whether a space is put after a special token", by_runtime=True),
        words=either("puts a space after a special token"),
        default=True,
    )
    before_space: bool = setting(
        new_kind("prefix-before-space", "whether text that starts with a space gets another", by_runtime=True),
        words=either("puts a space before a text that starts with one already"),
        default=False,
    )
    on_blank: bool = setting(
        new_kind("prefix-blank", "whether text that is all spaces gets another", by_runtime=True),
        words=either("puts a space before a text that is all spaces"),
        default=True,
    )
    # It needs `on_blank`.
    on_deleted: bool = setting(
        BY_PIECE, words=either("puts a space before a text of which the charsmap leaves nothing"), default=False
    )
    suffix: bool = setting(
        new_kind("space-as-suffix", "whether the added space goes after the text (treat_whitespace_as_suffix)"),
        words=either("puts a space after the text"),
        default=False,
    )
    split: bool = setting(
        SUMS._replace(topic="whether each space starts a word"),
        words=either("starts a new word at each space"),
        default=False,
    )
    replacement: str = MARK
    # Under a byte-level pre-tokenizer, llama.cpp adds the prefix and leaves the text's own spaces alone.
    marks_spaces: bool = setting(SPELLING, words=either("writes each space as U+2581"), default=True)
    # As in tokenizers 1.0: without `after_special`, the first piece gets the prefix even if its start was deleted.
    by_position: bool = setting(
        new_kind("prefix-after-special", "the space before a text whose start a normalizer deletes", by_runtime=True),
        words=either("puts a space before a text whose start a normalizer deletes"),
        default=False,
    )


@step
class AddSpace(Splitter):
    """Puts a space before each piece that does not start with one."""

    kind = new_kind("byte-level-prefix", "whether a space is put before byte-level text")
    does = "puts a space before a text that has none"
    cuts_words = False
    needs_utf8 = False

    def describe(self) -> str:
        return 'space that the pre-tokenizer "ByteLevel" puts before a text'


@step
class ByteLevel(Splitter):
    """Spells each byte as its letter in GPT-2's alphabet."""

    kind = SPELLING
    does = "looks a word up by its bytes"
    needs_utf8 = False


@step
class MarkLines(Splitter):
    """Puts U+2581 before each line that lacks one, as llama.cpp does for mmBERT."""

    kind = REWRITES._replace(by_runtime=True)
    does = "puts a space before each line"
    cuts_words = False


@step
class Dna(Splitter):
    """Turns what lies between `<dna>` tags into the ids of its 6-mers."""

    kind = new_kind("dna-auto-tags", "how DNA is cut out of the text")
    does = "cuts DNA into runs of six bases"

    tokens: Strings = setting(words=token_spelling)
    auto_tags: bool = setting(
        words=either("takes any long run of bases for DNA", "needs tags round DNA"), default=False
    )
