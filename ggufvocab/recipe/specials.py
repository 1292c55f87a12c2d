"""The steps round all others: reading bytes as text, cutting special tokens out of it, and adding them to the ids."""

from collections.abc import Sequence
from itertools import compress
from typing import Literal, NamedTuple

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import with_gaps
from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import Naming, Step, Words, either, setting, step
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


# These stand in a template where an id would.
TEXT, SECOND_TEXT = -1, -2

_OFFSETS = new_kind("trim-offsets", "whether offsets leave out a token's spaces (trim_offsets)", by_runtime=True)


class Item(NamedTuple):
    id: int
    type_id: int = 0


def _layout_words(field: str, what: str) -> Words:
    """Returns words that spell out the template in `field`, such as: lays a text out as "<s>" TEXT."""

    def words(step: Step, token: int, name: Naming) -> str:
        parts = []
        for item in getattr(step, field):
            part = {TEXT: "TEXT", SECOND_TEXT: "SECOND"}.get(item.id) or name(item.id)
            parts.append(f"{part}:{item.type_id}" if item.type_id else part)
        return f"lays {what} out as {' '.join(parts)}"

    return words


def _trim_words(step: "Template", token: int, name: Naming) -> str:
    passes = ["all but a text's first space" if spares else "spaces" for spares in step.trim_offsets]
    return f"trims {' and then '.join(passes)} off a token's offsets" if passes else ""


@step
class Template(Step):
    stage = "post-processor"
    kind = new_kind("prefix", "which special tokens are added")
    does = "adds special tokens round a text"

    single: tuple[Item, ...] = setting(words=_layout_words("single", "a text"), default=(Item(TEXT),))
    pair: tuple[Item, ...] = setting(
        new_kind("prefix", "the template for a pair of texts", by_runtime=True),
        words=_layout_words("pair", "a pair of texts"),
        default=(Item(TEXT), Item(SECOND_TEXT, 1)),
    )
    # An entry for each time that spaces are trimmed off the offsets: whether a text's first space is spared.
    trim_offsets: tuple[bool, ...] = setting(_OFFSETS, words=_trim_words, default=())
    # Roles that are to be added, but that no token has: an error once they are.
    missing: tuple[str, ...] = setting(words="fails for want of a token for {}", default=())

    @property
    def sides(self) -> tuple[list[int], list[int]]:
        """The ids added before a text and after it."""
        ids = [item.id for item in self.single]
        cut = ids.index(TEXT) if TEXT in ids else len(ids)
        return ids[:cut], [token for token in ids[cut:] if token >= 0]

    @property
    def between(self) -> list[int]:
        """The ids added between the texts of a pair, after those that end any text."""
        ids = [item.id for item in self.pair]
        if TEXT not in ids or SECOND_TEXT not in ids:
            return []
        return [token for token in ids[ids.index(TEXT) + 1 + len(self.sides[1]) : ids.index(SECOND_TEXT)] if token >= 0]


def around(before: Sequence[int], after: Sequence[int], between: Sequence[int], second_type_id: int) -> Template:
    """Returns the template that puts these ids round a text. For a second text, `between` replaces `before`."""
    single = tuple(map(Item, (*before, TEXT, *after)))
    return Template(single, single + tuple(Item(token, second_type_id) for token in (*between, SECOND_TEXT, *after)))
