"""Shows what the first stages of a chain make of a text."""

from collections.abc import Callable, Sequence

from ggufvocab.engine.runner import Engine
from ggufvocab.engine.stage import Scripted, Stage, link


def observer(stages: Sequence[Stage]) -> Callable[[str | bytes, bool], list[int | bytes]]:
    """A function from a text, and whether to parse special tokens, to the ids and parts that `stages` give.

    It is for one thread at a time.
    """
    parts: list[bytes] = []

    def keep(part: bytes) -> list[int]:
        parts.append(part)
        return [-1]

    engine = Engine(link([*stages, Scripted(keep)]))

    def observe(text: str | bytes, parse_special: bool) -> list[int | bytes]:
        parts.clear()
        ids = engine.encode(text, False, parse_special).tolist()
        kept = iter(parts)
        return [next(kept) if token < 0 else token for token in ids]

    return observe
