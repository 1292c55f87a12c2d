"""How messages show text that came from a file or a user, and how they put counts and lists."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar
from unicodedata import category, normalize

_NAMED = {"\n": "\\n", "\r": "\\r", "\t": "\\t"}
# Python calls these printable, but they draw nothing: fillers, variation selectors and Braille's blank.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_CONTEXT = 10  # the characters that an excerpt shows, at least, before the place where two texts part


def printable(text: str | bytes) -> str:
    """`text` with control characters, invisible ones and invalid UTF-8 spelt out as backslash escapes."""
    text = _decoded(text)
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _spell(char) for char in text)


def legible(text: str) -> list[str]:
    """Returns each character as `printable` does, and as an escape too where the eye would miss it.

    That is a character that draws nothing, a mark with no letter to sit on, and whatever would pass for the composed
    form: "e" with a combining accent is shown as e\\u0301, and never as é.
    """
    shown, on_letter = [], False
    for at, char in enumerate(text):
        is_mark, previous = category(char)[0] == "M", text[at - 1 : at] if at else ""
        is_changed_by_nfc = normalize("NFC", previous + char) != normalize("NFC", previous) + char
        is_hidden = is_changed_by_nfc or (is_mark and not on_letter) or _BLANK.match(char)
        shown.append(_spell(char) if is_hidden else printable(char))
        on_letter = on_letter if is_mark else char.isalpha()
    return shown


def quoted(text: str | bytes, *, limit: int = 60) -> str:
    """`text` for use inside a message: legible, in quotes, and cut to `limit` characters."""
    text = _decoded(text)
    return f'"{"".join(legible(text[:limit]))}{"…" if len(text) > limit else ""}"'


def told_apart(first: str | bytes, second: str | bytes, *, limit: int = 60) -> tuple[str, str]:
    """Quotes two texts so that a reader sees how they differ.

    Long texts are shown from a word shortly before the place where they part. A character there that is not ASCII may
    look like another, so its code point follows.

    >>> told_apart("paypal", "p\\u0430ypal")[1]
    '"pаypal" (U+0430)'
    """
    texts = _decoded(first), _decoded(second)
    at = shared_start(*texts)
    lead = texts[0][:at] if at < limit // 2 or max(map(len, texts)) <= limit else _last_words(texts[0][:at])

    def shown(text: str) -> str:
        excerpt, char = lead + text[at:], text[at : at + 1]
        if char == "\\":  # it could pass for the start of an escape
            excerpt = excerpt.replace("\\", "\\\\")
        is_plain = char.isascii() or char == "␣" or not char.isprintable()
        return quoted(excerpt, limit=max(limit, len(lead) + 2 * _CONTEXT)) + (
            "" if is_plain else f" (U+{ord(char):04X})"
        )

    return shown(texts[0]), shown(texts[1])


def _last_words(text: str) -> str:
    """Returns the end of `text`, from the start of a word. A very long word loses its middle."""
    start = max(len(text) - _CONTEXT, 0)
    while start and is_in_word(text[start - 1]):
        start -= 1
    words = text[start:]
    if len(words) > 3 * _CONTEXT:
        words = f"{words[:_CONTEXT]}…{words[-_CONTEXT:]}"
    return f"…{words}" if start else words


def is_in_word(char: str) -> bool:
    """Whether the character is a letter, a mark, a digit or an underscore. No excerpt starts just after one."""
    return category(char)[0] in "LMN" or char == "_"


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common before they part."""
    unequal = (at for at, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(unequal, min(len(first), len(second)))


def _decoded(text: str | bytes) -> str:
    return text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else text


def gist(error: Exception) -> str:
    """The first line of another library's error, with the list that it may announce, as a clause for our message."""
    first, _, rest = str(error).strip().partition("\n")
    text = " ".join([first.rstrip(), *rest.split()]) if first.rstrip().endswith(":") else first
    return printable(text[:200].rstrip(".: ") + ("…" if text[200:] else "")) or type(error).__name__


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


def listed(items: Sequence[str], *, most: int = 8) -> str:
    """The items as a sentence lists them: "a, b and c", or "a, b and 4 more"."""
    shown = [*items[:most], f"{len(items) - most} more"] if len(items) > most + 1 else items
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def percent(share: float) -> str:
    """A share as a sentence gives it. Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.0%}" if share >= 0.095 or not share else f"{share:.1%}".replace(".0%", "%")


def them(items: Sequence[object]) -> str:
    """The pronoun for the items."""
    return "them" if len(items) > 1 else "it"
