"""The first steps: reading bytes as text, and cutting special tokens out of it."""

from itertools import compress
from typing import Literal, NamedTuple

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import with_gaps
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import Naming, Step, either, setting, step
from ggufvocab.tokens import TokenOptions


@step
class ReadUtf8(Step):
    """`replace` puts U+FFFD for each bad byte, `allow-surrogates` lets those through, and `keep` changes nothing."""

    stage = "input step"
    kind = new_kind("invalid-utf8", "how invalid UTF-8 is read", by_runtime=True)
    does = "reads the text as UTF-8"
    cuts_words = False

    on_invalid: Literal["replace", "allow-surrogates", "keep"] = setting(
        words={
            "replace": "reads each byte that is not UTF-8 as U+FFFD",
            "allow-surrogates": "lets surrogates through, and reads other bytes that are not UTF-8 as U+FFFD",
            "keep": "keeps bytes that are not UTF-8",
        },
        default="replace",
    )


class Special(NamedTuple):
    """A token that is cut out of the text before the model runs."""

    id: int
    text: bytes
    control: bool  # matched only when special tokens are parsed
    options: TokenOptions = TokenOptions()


def _special_words(step: "MatchSpecials", token: int, name: Naming) -> str:
    for special in step.tokens:
        if special.id == token:
            role = "a special token" if special.control else "an added token"
            return f"takes {quoted(with_gaps(special.text))} for {role}"
    return ""


def _option_words(step: "MatchSpecials", token: int, name: Naming) -> str:
    options = next((special.options for special in step.tokens if special.id == token), TokenOptions())
    meanings = "with the spaces before it", "with the spaces after it", "only as a whole word", "after normalizing"
    return f"matches {name(token)} {' and '.join(compress(meanings, options)) or 'just as it is written'}"


@step
class MatchSpecials(Step):
    """Tokens with the `normalized` option are normalized themselves, and matched after the normalizers."""

    stage = "special-token step"
    kind = new_kind("specials", "how special tokens are cut out of the text", by_runtime=True)
    does = "cuts special tokens out of the text"
    cuts_words = False
    needs_utf8 = False
    may_break_utf8 = True

    tokens: tuple[Special, ...] = setting(words=(_special_words, _option_words), default=())
    order: Literal["leftmost", "longest"] = setting(
        new_kind("longest-special-first", "which of two overlapping special tokens wins", by_runtime=True),
        words={
            "leftmost": "takes the first of two special tokens that overlap",
            "longest": "takes the longer of two special tokens that overlap",
        },
        default="leftmost",
    )
    # As in tokenizers 1.0: the search goes on inside a `single_word` token that is refused, and not inside the spaces
    # that `rstrip` took. Words have its newer letters, and of tokens that normalize to one text the lowest id wins.
    searches_anew: bool = setting(
        new_kind("specials", "which added token is found where several overlap", by_runtime=True),
        words=either(
            "looks for added tokens inside a refused one, and not inside stripped spaces",
            "looks for added tokens inside stripped spaces, and not inside a refused one",
        ),
        default=False,
    )
