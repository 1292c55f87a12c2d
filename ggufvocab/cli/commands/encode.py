"""`ggufvocab encode`."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any

import click

from ggufvocab.cli.output import dialect_option, echo, json_option, print_json, progress
from ggufvocab.cli.pieces import piece_rows
from ggufvocab.cli.textinput import encoding_option, raw_option, read_lines, read_text
from ggufvocab.errors import InputError
from ggufvocab.escape import json_text, printable
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.tokenizer import Tokenizer

_CONVERSATION = re.compile(rb'\s*(\[\s*\{|\{\s*"messages")')
_Trace = list[tuple[str, list[bytes]]]


@click.command()
@click.argument("model")
@click.argument("text", required=False)
@click.option("--file", metavar="FILE", help="Read the text from a file; - is standard input.")
@click.option("--lines", is_flag=True, help="Encode each line by itself, in constant memory.")
@encoding_option
@raw_option
@dialect_option
@click.option("--add-special/--no-add-special", default=None, help="Add BOS, EOS and the like.  [default: by dialect]")
@click.option(
    "--parse-special/--no-parse-special", default=None, help="Match special tokens in the text.  [default: by dialect]"
)
@click.option("--never-split", metavar="FILE", help="Words that stay whole and keep their case, one a line.")
@click.option(
    "--chat", is_flag=True, help="Put the text through the chat template: a user's message, or JSON messages."
)
@click.option("--template", metavar="NAME", help="Which chat template to use.  [default: the unnamed one]")
@click.option("--trace", is_flag=True, help="Show what each stage puts out.")
@click.option("--ids", "ids_only", is_flag=True, help="Print the ids alone, a line for each input.")
@json_option
def command(
    model: str,
    text: str | None,
    file: str | None,
    lines: bool,
    encoding: str | None,
    raw: bool,
    dialect: str,
    add_special: bool | None,
    parse_special: bool | None,
    never_split: str | None,
    chat: bool,
    template: str | None,
    trace: bool,
    ids_only: bool,
    as_json: bool,
) -> None:
    """Turn text into tokens.

    The text is TEXT, --file or standard input. With --chat and no text, a sample conversation is used.
    """
    if text is not None and file is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    if template is not None and not chat:
        raise click.UsageError("--template needs --chat.")
    if ids_only and trace:
        raise click.UsageError("Give --ids or --trace, not both.")
    if text is None and file is None and not chat:
        if sys.stdin.isatty():
            raise click.UsageError("Give TEXT or --file, or pipe the text in.")
        file = "-"
    tokenizer = Tokenizer(model, dialect=dialect, never_split=_words(never_split, encoding))
    if chat:
        # llama.cpp adds BOS to a rendered prompt; elsewhere the template alone decides.
        add_special = dialect.startswith("llama.cpp") if add_special is None else add_special
        parse_special = parse_special is not False
    options = {"add_special": add_special, "parse_special": parse_special}
    printer = _Printer(tokenizer, ids_only=ids_only, as_json=as_json)
    with ExitStack() as stack:
        inputs: Iterable[bytes | None] = [None]
        if text is not None:
            inputs = os.fsencode(text).splitlines() if lines else [os.fsencode(text)]
        elif file is not None and lines:
            # Results that go to the terminal would run through the bar.
            wants_bar = sys.stderr.isatty() and not sys.stdout.isatty()
            report = stack.enter_context(progress("Encoding")) if wants_bar else None
            inputs = read_lines(file, encoding=encoding, raw=raw, progress=report)
        elif file is not None:
            inputs = [read_text(file, encoding=encoding, raw=raw)]
        for number, given in enumerate(inputs, 1):
            try:
                data = _prompt(tokenizer, given, template, bool(add_special)) if chat or given is None else given
                stages = tokenizer.trace(data, **options) if trace else None
                printer.show(tokenizer.encode(data, **options).tolist(), stages, data if chat else None)
            except InputError as error:
                raise InputError(f"Line {number:,}: {error}" if lines else str(error)) from None


def _words(path: str | None, encoding: str | None) -> list[str]:
    lines = () if path is None else read_lines(path, encoding=encoding)
    return [word for line in lines if (word := as_text(line).strip())]


def _prompt(tokenizer: Tokenizer, given: bytes | None, template: str | None, add_special: bool) -> bytes:
    from ggufvocab.audit.chat import render_chat, without_added_tokens

    prompt = render_chat(tokenizer.vocab, None if given is None else _messages(given), template=template or "default")
    return as_bytes(without_added_tokens(prompt, tokenizer.recipe) if add_special else prompt)


def _messages(given: bytes) -> Any:
    if not _CONVERSATION.match(given):
        return [{"role": "user", "content": as_text(given)}]
    try:
        parsed = json.loads(given)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'The conversation is not valid JSON: {error}.\nWrite it as [{{"role": "user", "content": "Hi"}}].'
        ) from None
    return parsed["messages"] if isinstance(parsed, dict) else parsed


class _Printer:
    def __init__(self, tokenizer: Tokenizer, *, ids_only: bool, as_json: bool) -> None:
        self.ids_only, self.as_json = ids_only, as_json
        self.width = shutil.get_terminal_size().columns
        self.piece = cache(lambda token: tokenizer.pieces([token])[0])
        self.json_piece = cache(lambda token: json_text(self.piece(token)))

    def show(self, ids: list[int], stages: _Trace | None, prompt: bytes | None) -> None:
        if self.as_json:
            print_json(self._record(ids, stages, prompt))
        elif self.ids_only:
            echo(" ".join(map(str, ids)))
        else:
            label_width = max((len(stage) for stage, _ in stages or ()), default=0)
            for stage, parts in stages or ():
                shown = " ".join(f'"{printable(part)}"' for part in parts)
                echo(f"{click.style(stage.ljust(label_width), bold=True)}  {shown}".rstrip())
            if stages:
                echo("")
            for rows in piece_rows(map(self.piece, ids), ids, self.width):
                echo(rows)
            echo(f"{len(ids):,} token{'' if len(ids) == 1 else 's'}")

    def _record(self, ids: list[int], stages: _Trace | None, prompt: bytes | None) -> dict[str, object]:
        record: dict[str, object] = {"ids": ids}
        if not self.ids_only:
            record["pieces"] = list(map(self.json_piece, ids))
        if prompt is not None:
            record["prompt"] = json_text(prompt)
        if stages is not None:
            record["trace"] = [{"stage": stage, "parts": list(map(json_text, parts))} for stage, parts in stages]
        return record
