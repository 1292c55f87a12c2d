"""Token ids as people paste them: with spaces, commas or brackets, as JSON, or as numpy and torch print them."""

import json
import re
from collections.abc import Iterable, Iterator

from ggufvocab.errors import InputError
from ggufvocab.escape import quoted

# Ours, transformers' and llama-server's.
_JSON_KEYS = ("ids", "input_ids", "tokens")
_WRAPPING = re.compile(r"\b(?:array|tensor|np\.u?int\d+)(?=\()|\b(?:dtype|device)=[\w.:']+")
_PRINTED_DICT = re.compile(r"\s*\{'input_ids':(.*?)(?:, '\w+':|\})", re.DOTALL)
_INNERMOST_LIST = re.compile(r"\[([^][]*)\]")
_WORD = re.compile(r"""[^\s,;()[\]"']+""")
_ID = re.compile(r"-?[0-9]{1,18}(\.0?)?")  # a spreadsheet or pandas turns 5 into 5.0
# Its first cell, which is empty in the header above an index.
_TABLE_ROW = re.compile(r'\s*"?(\d+(?=["\s,;])|(?="?[,;]))"?[\s,;]+"?\d')
_CODE_FENCE = re.compile(r"^```\w*\s*$", re.MULTILINE)


def parse_ids(text: str) -> list[list[int]]:
    """The rows of ids in `text`: one, unless it holds several JSON objects or several lists."""
    text = _CODE_FENCE.sub("", text)
    if printed := _PRINTED_DICT.match(text):
        text = printed[1]
    elif text.lstrip().startswith("{"):
        return [row for value in _json_values(text.strip()) for row in parse_ids(json.dumps(_ids_of(value)))]
    text = _WRAPPING.sub("", text)
    lists = _INNERMOST_LIST.findall(text)
    if len(lists) > 1 and not _WORD.search(_INNERMOST_LIST.sub("", text)):
        return [_row(one) for one in lists]
    return [_row(text)]


def unless_numbered(lines: Iterable[str]) -> Iterator[str]:
    """Passes the lines on, but stops at a table whose first column counts its rows, as pandas writes by default."""
    firsts: list[str] = []
    rest = iter(lines)
    for line in rest:
        if found := _TABLE_ROW.match(line):
            firsts.append(found[1])
        if firsts in (["", "0"], ["1", "2", "3"]) or firsts[-3:] == ["0", "1", "2"]:  # perhaps under a header
            raise _numbered()
        yield line
        if len(firsts) == 4:
            break
    if firsts == ["0", "1"]:
        raise _numbered()
    yield from rest


def _numbered() -> InputError:
    return InputError(
        "The first column numbers the rows, as the index of a pandas table does.\n"
        "Save the ids with index=False, header=False. If those numbers are ids too, put each row in brackets."
    )


def _row(text: str) -> list[int]:
    words = _WORD.findall(text)
    for word in words:
        if word in ("...", "…"):
            raise InputError("The list of ids has been shortened with dots.\nPrint it whole, as with .tolist().")
        if not _ID.fullmatch(word):
            raise InputError(f"{quoted(word)} is not a token id.\nGive whole numbers, as in 1 2 3 or [1, 2, 3].")
    return [int(word.partition(".")[0]) for word in words]


def _json_values(text: str) -> Iterator[object]:
    decoder, space, at = json.JSONDecoder(), re.compile(r"\s*"), 0
    while at < len(text):
        try:
            value, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InputError(f"The ids are not valid JSON: {error}.\nGive just the list, as in [1, 2, 3].") from None
        yield value
        at += len(found[0]) if (found := space.match(text, at)) else 0


def _ids_of(value: object) -> object:
    for key in _JSON_KEYS:
        if isinstance(value, dict) and isinstance(value.get(key), list):
            return value[key]
    raise InputError(f"The JSON has no list named {' or '.join(_JSON_KEYS)}.\nGive just the list, as in [1, 2, 3].")
