"""How messages show text that came from a file or a user, and how they put counts and lists."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}


def printable(text: str | bytes) -> str:
    """`text` with control characters, invisible ones and invalid UTF-8 spelt out as backslash escapes."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "surrogateescape")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _spell(char) for char in text)


def quoted(text: str | bytes, *, limit: int = 60) -> str:
    """`text` for use inside a message: printable, in quotes, and cut to `limit` characters."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "surrogateescape")
    return f'"{printable(text[:limit])}{"…" if len(text) > limit else ""}"'


def gist(error: Exception) -> str:
    """The first line of another library's error, as a clause for a message of ours."""
    return printable(str(error).strip().partition("\n")[0][:200].rstrip(".: ")) or type(error).__name__


def json_text(text: str | bytes) -> str:
    """`text` for JSON: unchanged where it is valid UTF-8, with `\\xNN` for each byte that is not."""
    if isinstance(text, str):
        return "".join(_spell(char) if "\ud800" <= char <= "\udfff" else char for char in text)
    return text.decode("utf-8", "backslashreplace")


def _spell(char: str) -> str:
    code = ord(char)
    if 0xDC80 <= code <= 0xDCFF:  # a stray byte, as surrogateescape carries it
        return f"\\x{code - 0xDC00:02x}"
    if code < 0x80:
        return _NAMED.get(char, f"\\x{code:02x}")
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"


T = TypeVar("T")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def all_of(number: int, noun: str) -> str:
    return f"both {noun}s" if number == 2 else f"all {counted(number, noun)}"


def first_few(items: Sequence[T], show: Callable[[T], str], *, most: int = 3) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(show, items[:most])) + more
