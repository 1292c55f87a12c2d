"""`ggufvocab decode`.

It reads ids as people paste them: with spaces, commas or brackets, as JSON, or as numpy and torch print them.
"""

import json
import re
import sys
import warnings
from collections.abc import Iterable, Iterator

import click

from ggufvocab.base.messages import json_text, quoted
from ggufvocab.chat.reading import CODE_FENCE
from ggufvocab.cli.options import dialect_option, encoding_option, json_option
from ggufvocab.cli.output import print_json, print_text
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.formats.files import read_lines, read_text
from ggufvocab.strings import as_text
from ggufvocab.tokenizer import Tokenizer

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


# Unknown options are let through so that -100 is reported as an id.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("model")
@click.argument("ids", nargs=-1)
@click.option("--file", metavar="FILE", help="Read the ids from a file; - is standard input.")
@click.option("--lines", is_flag=True, help="Decode each line by itself, in constant memory.")
@encoding_option
@dialect_option
@click.option("--skip-special/--no-skip-special", default=None, help="Leave special tokens out.  [default: by dialect]")
@click.option("--no-clean-spaces", is_flag=True, help="Keep the spaces before punctuation that decoding would drop.")
@click.option("--raw", is_flag=True, help="Add no newline at the end, and escape nothing even on a terminal.")
@json_option
def command(
    model: str,
    ids: tuple[str, ...],
    file: str | None,
    lines: bool,
    encoding: str | None,
    dialect: str,
    skip_special: bool | None,
    no_clean_spaces: bool,
    raw: bool,
    as_json: bool,
) -> None:
    """Turn token ids into text.

    The ids are IDS, --file or standard input: 1 2 3, "[1, 2, 3]", or the output of `encode --json`.
    """
    if unknown := next((word for word in (model, *ids) if re.match(r"--|-[^\d]", word)), None):
        known = [name for option in command.params for name in option.opts if name.startswith("--")]
        raise click.NoSuchOption(unknown, possibilities=known)
    if raw and as_json:
        raise click.UsageError("Give --raw or --json, not both.")
    inputs = _inputs(ids, file, lines, encoding)
    tokenizer = Tokenizer(model, dialect=dialect)
    clean_spaces = False if no_clean_spaces else None
    for number, given in enumerate(inputs, 1):
        if lines and CODE_FENCE.match(given):
            continue
        try:
            rows = parse_ids(given)
            texts = [tokenizer.decode_bytes(row, skip_special=skip_special, clean_spaces=clean_spaces) for row in rows]
        except InputError as error:
            raise InputError(f"Line {number:,}: {error}" if lines else str(error)) from None
        for text in texts:
            if as_json:
                print_json({"text": json_text(text)})
            elif raw:
                click.echo(text, nl=lines or len(texts) > 1)
            else:
                print_text(text, newline=True)


def _inputs(ids: tuple[str, ...], file: str | None, lines: bool, encoding: str | None) -> Iterable[str]:
    """Returns the whole input as one item or, with `lines`, each of its lines."""
    if ids and file is not None:
        raise click.UsageError("Give IDS or --file, not both.")
    if ids and ids != ("-",):
        return " ".join(ids).splitlines() if lines else [" ".join(ids)]
    if not ids and file is None and sys.stdin.isatty():
        raise click.UsageError("Give IDS or --file, or pipe the ids in.")
    path = "-" if file is None else file
    if lines:
        return map(as_text, read_lines(path, encoding=encoding))
    return [as_text(read_text(path, encoding=encoding))]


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
