"""Token ids as people paste them: with spaces, commas or brackets, as JSON, or as numpy and torch print them."""

import json
import re
import warnings
from collections.abc import Iterator

from ggufvocab.base.messages import quoted
from ggufvocab.chat.reading import CODE_FENCE
from ggufvocab.errors import GGUFVocabWarning, InputError

# Ours, transformers' and llama-server's.
_JSON_KEYS = ("ids", "input_ids", "tokens")
_SCALAR = re.compile(r"\b(?:array|tensor|np\.u?int\d+)\((-?\d+)[^()]*\)")
_WRAPPING = re.compile(r"\b(?:array|tensor)(?=\()|\b(?:dtype|device)=[\w.:']+")
_PRINTED_DICT = re.compile(r"\{'input_ids':(.*?)(?:,\s+'\w+':|\}|\Z)", re.DOTALL)
_INNERMOST_LIST = re.compile(r"[\[(]([^][()]*)[])]")
_WORD = re.compile(r"""[^\s,;()[\]"']+""")
_ID = re.compile(r"-?[0-9]{1,18}(\.0?)?")  # a spreadsheet or pandas turns 5 into 5.0
# What parts the cells of a table: a comma, a semicolon, a tab, or the spaces that align columns.
_CELL_BREAK = re.compile(r"[,;\t]|  ")


def parse_ids(text: str) -> list[list[int]]:
    """Returns the rows of ids in `text`: one, unless it holds several JSON objects or several lists."""
    text = CODE_FENCE.sub("", text).strip()
    if _PRINTED_DICT.match(text):
        return [row for printed in _PRINTED_DICT.findall(text) for row in _rows(printed)]
    if text.startswith("{"):
        return [row for value in _json_values(text) for row in _rows(json.dumps(_ids_of(value)))]
    return _rows(text)


def _rows(text: str) -> list[list[int]]:
    text = _WRAPPING.sub("", _SCALAR.sub(r"\1", text))
    lists = _INNERMOST_LIST.findall(text)
    if not lists:
        row = _row(text)
        _check_is_one_text(text)
        return [row]
    if outside := _row(_INNERMOST_LIST.sub(" ", text)):
        raise InputError(
            f"The number {outside[0]} stands outside the lists of ids, so it may be a label.\n"
            "Take it out, or put it in a list."
        )
    return list(map(_row, lists))


def _check_is_one_text(text: str) -> None:
    """Refuses a table: nothing tells whether its rows are texts, nor whether some of its numbers are labels."""
    lines = [line for line in text.splitlines() if _WORD.search(line)]
    with_several_ids = [line for line in lines if len(_WORD.findall(line)) > 1]
    if len(lines) < 2 or not with_several_ids:
        return
    if any(_CELL_BREAK.search(line.strip()) for line in with_several_ids):
        raise InputError(
            f"The ids are a table of {len(lines):,} rows, which may be several texts, or have labels among them.\n"
            "If each row is a text, with no header or row number, give --lines. For one text, put [ ] round it all."
        )
    message = "All the lines are decoded as one text. For a text a line, give --lines."
    warnings.warn(message, GGUFVocabWarning, stacklevel=1)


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
