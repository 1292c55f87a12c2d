"""The first steps: reading bytes as text, and cutting special tokens out of it."""

from typing import Literal, NamedTuple

from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import Step, setting, step
from ggufvocab.tokens import TokenOptions


@step
class ReadUtf8(Step):
    """`replace` puts U+FFFD for each bad byte, `allow-surrogates` lets those through, and `keep` changes nothing."""

    stage = "input step"
    kind = new_kind("invalid-utf8", "how invalid UTF-8 is read", by_runtime=True)

    on_invalid: Literal["replace", "allow-surrogates", "keep"] = "replace"


class Special(NamedTuple):
    """A token that is cut out of the text before the model runs."""

    id: int
    text: bytes
    control: bool  # matched only when special tokens are parsed
    options: TokenOptions = TokenOptions()


@step
class MatchSpecials(Step):
    """Tokens with the `normalized` option are normalized themselves, and matched after the normalizers."""

    stage = "special-token step"
    kind = new_kind("specials", "how special tokens are cut out of the text", by_runtime=True)

    tokens: tuple[Special, ...] = ()
    order: Literal["leftmost", "longest"] = setting(
        new_kind("longest-special-first", "which of two overlapping special tokens wins", by_runtime=True),
        default="leftmost",
    )
    # As in tokenizers 1.0: the search goes on inside a `single_word` token that is refused, and not inside the spaces
    # that `rstrip` took. Words have its newer letters, and of tokens that normalize to one text the lowest id wins.
    searches_anew: bool = setting(
        new_kind("specials", "which added token is found where several overlap", by_runtime=True), default=False
    )
