"""The post-processor: which tokens go round a text, or round a pair of texts."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufvocab.diagnostics import new_kind
from ggufvocab.recipe.step import Step, setting, step

# These stand in a template where an id would.
TEXT, SECOND_TEXT = -1, -2

_OFFSETS = new_kind("trim-offsets", "whether offsets leave out a token's spaces (trim_offsets)", by_runtime=True)


class Item(NamedTuple):
    id: int
    type_id: int = 0


@step
class Template(Step):
    stage = "post-processor"
    kind = new_kind("prefix", "which special tokens are added")

    single: tuple[Item, ...] = (Item(TEXT),)
    pair: tuple[Item, ...] = setting(
        new_kind("prefix", "the template for a pair of texts", by_runtime=True),
        default=(Item(TEXT), Item(SECOND_TEXT, 1)),
    )
    # An entry for each time that spaces are trimmed off the offsets: whether a text's first space is spared.
    trim_offsets: tuple[bool, ...] = setting(_OFFSETS, default=())
    missing: tuple[str, ...] = ()  # roles that are to be added, but that no token has: an error once they are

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
    """The usual shape. `between` takes the place of `before` for the second text."""
    single = tuple(map(Item, (*before, TEXT, *after)))
    return Template(single, single + tuple(Item(token, second_type_id) for token in (*between, SECOND_TEXT, *after)))
