"""Delta debugging for text."""

from collections.abc import Callable


def shrink(text: str, holds: Callable[[str], bool], *, budget: int = 2000) -> str:
    """A part of `text` for which `holds` is still true, and from which no character can go, if the budget lasts."""
    seen: dict[str, bool] = {}

    def test(candidate: str) -> bool:
        if candidate not in seen:
            seen[candidate] = len(seen) < budget and holds(candidate)
        return seen[candidate]

    before = None
    while text != before and len(seen) < budget:
        before, size = text, len(text)
        while size and len(seen) < budget:
            at = 0
            while at < len(text):
                if test(shorter := text[:at] + text[at + size :]):
                    text = shorter
                else:
                    at += size if size > 4 else 1  # short cuts are tried at every offset
            size = size // 2 if size > 4 else size - 1
    return text
