"""`ggufvocab decode`."""

import re
import sys
from collections.abc import Iterable

import click

from ggufvocab.base.messages import json_text
from ggufvocab.chat.reading import CODE_FENCE
from ggufvocab.cli.idinput import parse_ids
from ggufvocab.cli.options import dialect_option, encoding_option, json_option
from ggufvocab.cli.output import print_json, print_text
from ggufvocab.errors import InputError
from ggufvocab.formats.files import read_lines, read_text
from ggufvocab.strings import as_text
from ggufvocab.tokenizer import Tokenizer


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
