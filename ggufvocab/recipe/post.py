"""The post-processor: which tokens go round a text, or round a pair of texts."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import Naming, Step, Words, setting, step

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
