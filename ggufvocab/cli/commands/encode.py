"""`ggufvocab encode`, and what it prints for one text: pieces above their ids, or JSON."""

import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import chain, cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np

from ggufvocab.base.messages import counted, json_text, printable, quoted
from ggufvocab.base.spelling import shown
from ggufvocab.batch import Batch
from ggufvocab.cli.options import (
    add_special_option,
    dialect_option,
    encoding_option,
    json_option,
    output_file,
    parse_special_option,
    raw_option,
)
from ggufvocab.cli.output import echo, print_error, progress
from ggufvocab.engine.threads import core_count
from ggufvocab.errors import InputError, VocabError
from ggufvocab.formats.files import read_blocks, read_lines, read_text
from ggufvocab.showing import quoted_token, shown_token
from ggufvocab.strings import Lines, as_bytes, as_text, is_utf8
from ggufvocab.tokenizer import Tokenizer, prompter_for

if TYPE_CHECKING:
    from ggufvocab.chat.rendering import Prompt

# Pale backgrounds from the 256-colour palette, under black text, read on dark and light terminals alike.
_COLOURS = [click.style("", fg=16, bg=background, reset=False) for background in (153, 223, 157, 218, 189)]
_RESET = click.style("")


def piece_rows(pieces: Iterable[bytes], ids: Iterable[str], width: int) -> Iterator[str]:
    """Pairs of lines that fit `width`: pieces, then their ids."""
    above: list[str] = []
    below: list[str] = []
    used = 0
    for piece, token, colour in zip(pieces, ids, cycle(_COLOURS)):
        text, text_width = _shown(piece)
        cell = max(text_width, len(token)) + 1
        if above and used + cell > width:
            yield _pair(above, below)
            above, below, used = [], [], 0
        above.append(colour + text + _RESET + " " * (cell - text_width))
        below.append(token.ljust(cell))
        used += cell
    if above:
        yield _pair(above, below)


def _pair(above: list[str], below: list[str]) -> str:
    return "".join(above).rstrip() + "\n" + click.style("".join(below).rstrip(), dim=True)


@lru_cache(maxsize=1 << 16)
def _shown(piece: bytes) -> tuple[str, int]:
    text = printable(piece)
    return text, sum(map(_cells, text))


def _cells(char: str) -> int:
    if unicodedata.category(char) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(char) in "WF" else 1


_Trace = list[tuple[str, list[bytes]]]


class Encoded(NamedTuple):
    """One text, with whatever the options ask for."""

    text: str | bytes
    ids: list[int]
    offsets: list[list[int]] | None
    stages: _Trace | None
    place: tuple[int, int] | None  # of a chunk


class Layout:
    """Lays an `Encoded` out as text or JSON, without rich, which would slow it.

    Each id and piece is spelt once: over a corpus, spelling them costs more than encoding does.
    """

    def __init__(self, tokenizer: Tokenizer, *, ids_only: bool, chat: bool) -> None:
        self.ids_only, self.chat, self.width = ids_only, chat, shutil.get_terminal_size().columns
        self.number = cache(str)
        self.loaded = tokenizer.loaded
        self.shown_piece = cache(lambda token: shown_token(tokenizer.vocab, token))
        self.json_piece = cache(lambda token: json.dumps(json_text(tokenizer.pieces([token])[0])))

    def as_text(self, encoded: Encoded) -> Iterable[str]:
        ids, total = encoded.ids, counted(len(encoded.ids), "token")
        if self.ids_only:
            return [" ".join(map(self.number, ids))]
        if encoded.offsets is None:
            rows = piece_rows(map(self.shown_piece, ids), map(self.number, ids), self.width)
        else:
            rows = self._offset_rows(encoded.text, ids, encoded.offsets)
        if encoded.place:
            unit = "characters" if isinstance(encoded.text, str) else "bytes"
            total += f" for {unit} {encoded.place[0]:,} to {encoded.place[1]:,}"
        return chain(self._trace_rows(encoded.stages) if encoded.stages else (), rows, [total])

    def _offset_rows(self, text: str | bytes, ids: list[int], offsets: list[list[int]]) -> Iterator[str]:
        wide, id_wide = max(len(str(len(text))), len("start")), max(len(str(max(ids, default=0))), len("id"))
        yield click.style(f"{'start':>{wide}}  {'end':>{wide}}  {'id':>{id_wide}}  piece and text", bold=True)
        for token, (start, end) in zip(ids, offsets, strict=True):
            piece = printable(self.shown_piece(token))
            yield f'{start:>{wide}}  {end:>{wide}}  {token:>{id_wide}}  {piece} "{printable(text[start:end])}"'

    def _trace_rows(self, stages: _Trace) -> Iterator[str]:
        width = max(len(stage) for stage, _ in stages)
        for stage, parts in stages:
            texts = (f'"{printable(self._shown_part(stage, part))}"' for part in parts)
            yield " ".join([click.style(stage.ljust(width + 1), bold=True), *texts])
        yield ""

    def _shown_part(self, stage: str, part: bytes) -> bytes:
        """Returns a stage's output as text: a token from the last stages, or text whose spaces may be marked."""
        has_marks = self.loaded.escape_spaces and stage != "special tokens"
        if (has_marks or stage in ("model", "post-process")) and (token := self.loaded.tokens.find(part)) is not None:
            return self.shown_piece(token)
        return shown(part) if has_marks else part

    def as_json(self, encoded: Encoded) -> Iterable[str]:
        members = [f'"ids": [{", ".join(map(self.number, encoded.ids))}]']
        if not self.ids_only:
            members.append(f'"pieces": [{", ".join(map(self.json_piece, encoded.ids))}]')
        if encoded.offsets is not None:
            members.append(f'"offsets": {encoded.offsets}')
        if encoded.place:
            members.append(
                f'"text": {json.dumps(json_text(encoded.text))}, "start": {encoded.place[0]}, "end": {encoded.place[1]}'
            )
        if self.chat:
            members.append(f'"prompt": {json.dumps(json_text(encoded.text))}')
        if encoded.stages is not None:
            steps = [{"stage": stage, "parts": list(map(json_text, parts))} for stage, parts in encoded.stages]
            members.append(f'"trace": {json.dumps(steps)}')
        return ["{" + ", ".join(members) + "}"]


class DoubledBos:
    """Warns, once, if a text begins with the BOS that encoding also adds."""

    def __init__(self, tokenizer: Tokenizer, add_special: bool | None) -> None:
        added = tokenizer.encode("", add_special=add_special).tolist()
        self._bos, self._added = tokenizer.loaded.special_ids.get("bos"), len(added)
        self._is_watching = added[:1] == [self._bos]
        self._vocab = tokenizer.vocab

    def watch(self, batch: Batch) -> Batch:
        """Looks at the start of each row, and returns the batch."""
        if self._is_watching:
            starts = batch.starts[:-1][np.diff(batch.starts) > self._added]
            if (batch.ids[starts + 1] == self._bos).any():
                self._warn()
        return batch

    def watch_row(self, ids: list[int]) -> None:
        if self._is_watching and len(ids) > self._added and ids[1] == self._bos:
            self._warn()

    def _warn(self) -> None:
        assert self._bos is not None
        self._is_watching = False
        print_error(
            f"The model gets BOS twice: the text begins with {quoted_token(self._vocab, self._bos)}, and encoding adds "
            "another.\nLeave it out of the text, or give --no-add-special.",
            "warning",
        )


_ROWS_PER_WRITE = 1024
_ALL_CACHES_BYTES = 1 << 27  # each core has a word cache, and up to 16 of them share this much


# Extra arguments are let through, so that the error can say what to do about them.
@click.command(context_settings={"allow_extra_args": True})
@click.argument("model")
@click.argument("text", required=False)
@click.option("--file", metavar="FILE", help="Read the text from a file; - is standard input.")
@click.option("--lines", is_flag=True, help="Encode each line by itself, in constant memory.")
@encoding_option
@raw_option
@dialect_option
@add_special_option
@parse_special_option
@click.option("--never-split", metavar="FILE", help="Words that stay whole and keep their case, one a line.")
@click.option(
    "--chat", is_flag=True, help="Put the text through the chat template: a user's message, or a JSON request."
)
@click.option("--template", metavar="NAME", help="Which chat template to use.  [default: as the dialect picks]")
@click.option("--offsets", is_flag=True, help="Show which characters each token covers.")
@click.option("--max-tokens", metavar="N", type=click.IntRange(1), help="Cut the text into chunks of up to N tokens.")
@click.option("--overlap", metavar="K", type=click.IntRange(0), help="Repeat about K tokens of the chunk before.")
@click.option("--trace", is_flag=True, help="Show what each stage puts out.")
@click.option("--ids", "ids_only", is_flag=True, help="Print the ids alone, a line for each input.")
@click.option(
    "--npy", metavar="FILE", type=output_file, help="Save the ids for numpy, with the row starts beside them."
)
@click.option("--force", is_flag=True, help="Let --npy replace files that exist.")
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
    offsets: bool,
    max_tokens: int | None,
    overlap: int | None,
    trace: bool,
    ids_only: bool,
    npy: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Turn text into tokens.

    The text is TEXT, --file or standard input. With --chat and none of them, a sample conversation is shown.
    """
    if extra := click.get_current_context().args:
        raise click.UsageError(f"Got the extra argument {quoted(extra[0])}. Put the text in quotes.")
    if text is not None and file is not None:
        raise click.UsageError("Give TEXT or --file, not both.")
    if template is not None and not chat:
        raise click.UsageError("--template needs --chat.")
    if ids_only and trace:
        raise click.UsageError("Give --ids or --trace, not both.")
    if ids_only and offsets and not as_json:
        raise click.UsageError("Give --ids or --offsets, not both, or add --json.")
    if overlap is not None and max_tokens is None:
        raise click.UsageError("--overlap needs --max-tokens.")
    if chat and max_tokens is not None:
        raise click.UsageError("Give --chat or --max-tokens, not both: a part of a prompt is no prompt.")
    if npy and (ids_only or as_json or trace or offsets or chat or max_tokens):
        raise click.UsageError("--npy goes with none of --ids, --json, --trace, --offsets, --chat and --max-tokens.")
    if force and not npy:
        raise click.UsageError("--force needs --npy.")
    if text is None and file is None and sys.stdin.isatty():
        if not chat:
            raise click.UsageError("Give TEXT or --file, or pipe the text in.")
        from ggufvocab.chat.samples import PLAIN

        click.echo("No text was given, so this is a sample conversation.", err=True)
        text = json.dumps(PLAIN.request.messages)
    if text and os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        print_error(f"{quoted(text)} is taken as the text itself. To encode that file, give --file.", "warning")
    path = "-" if file is None else file
    cache_bytes = _ALL_CACHES_BYTES // min(max(core_count(), 2), 16)
    tokenizer = Tokenizer(model, dialect=dialect, never_split=_words(never_split, encoding), cache_bytes=cache_bytes)
    options: Mapping[str, bool | None] = {"add_special": add_special, "parse_special": parse_special}
    if chat:
        conversations = ChatInput(tokenizer, template=template, lines=lines, **options)
        options = conversations.options
    layout = Layout(tokenizer, ids_only=ids_only, chat=chat)
    doubled_bos = DoubledBos(tokenizer, options.get("add_special"))

    def show(encoded: Encoded) -> Iterable[str]:
        doubled_bos.watch_row(encoded.ids)
        return layout.as_json(encoded) if as_json else layout.as_text(encoded)

    def encode_batch(texts: Any, threads: int | None = None) -> Batch:
        batch = tokenizer.encode_batch(texts, add_special=add_special, parse_special=parse_special, threads=threads)
        return doubled_bos.watch(batch)

    def encoded(data: str | bytes, place: tuple[int, int] | None = None) -> Encoded:
        ids, spans = (
            tokenizer.encode_with_offsets(data, **options) if offsets else (tokenizer.encode(data, **options), None)
        )
        stages = tokenizer.trace(data, **options) if trace else None
        return Encoded(data, ids.tolist(), None if spans is None else spans.tolist(), stages, place)

    def placeable(data: bytes) -> Any:
        """Returns `data` as str where places are to count characters, and else as it is."""
        return data.decode() if (offsets or max_tokens) and not raw and is_utf8(data) else data

    def chat_result(given: bytes) -> Iterable[str]:
        prompt = conversations.prompt(given)
        if prompt is None:
            return ()
        if not (offsets or trace):
            return show(Encoded(as_bytes(prompt.text), prompt.ids.tolist(), None, None, None))
        detailed = encoded(placeable(as_bytes(prompt.text)))
        if detailed.ids != prompt.ids.tolist():
            raise InputError(
                "The source sets sanitize_control_tokens, so this prompt is encoded in pieces, and has no offsets "
                "or trace.\nLeave out --offsets and --trace."
            )
        return show(detailed)

    def result(given: bytes) -> Iterable[str]:
        if chat:
            return chat_result(given)
        whole = placeable(given)
        if max_tokens is None:
            return show(encoded(whole))
        chunks = tokenizer.chunk(whole, max_tokens=max_tokens, overlap=overlap or 0, **options)
        return (row for chunk in chunks for row in show(encoded(chunk.text, (chunk.start, chunk.end))))

    def output(blocks: Iterable[Lines | list[bytes]]) -> None:
        if npy or (ids_only and not (as_json or chat or max_tokens)):
            from ggufvocab.cli import bulk

            write = partial(bulk.save_ids, path=npy, force=force) if npy else bulk.print_ids
            write(blocks, encode_batch, size=len(tokenizer), lines=lines)
        elif lines:
            _print_lines(blocks, result)
        else:
            _print(row for (whole,) in blocks for row in result(whole))

    if text is not None:
        # An argument comes in the locale's encoding, and tokenizers take UTF-8.
        typed = os.fsencode(text) if raw else as_bytes(text)
        output([typed.splitlines() if lines else [typed]])
    elif not lines:
        output([[read_text(path, encoding=encoding, raw=raw)]])
    else:
        # Results that go to the terminal would run through the bar.
        with progress("Encoding") if npy or not sys.stdout.isatty() else nullcontext() as report:
            output(read_blocks(path, encoding=encoding, raw=raw, progress=report))


def _print(rows: Iterable[str]) -> None:
    rows = iter(rows)
    while some := list(islice(rows, _ROWS_PER_WRITE)):
        echo("\n".join(some))


def _print_lines(blocks: Iterable[Iterable[bytes]], result: Callable[[bytes], Iterable[str]]) -> None:
    done = 0
    for block in blocks:
        rows: list[str] = []
        try:
            for line in block:
                rows += result(line)
                done += 1
        except (InputError, VocabError) as error:
            raise type(error)(f"Line {done + 1:,}: {error}") from None
        finally:
            _print(rows)


def _words(path: str | None, encoding: str | None) -> list[str]:
    lines = () if path is None else read_lines(path, encoding=encoding)
    return [word for line in lines if (word := as_text(line).strip())]


class ChatInput:
    """Makes the prompt of each input of `--chat`. With `lines`, the inputs are the lines of one file, in order."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        template: str | None,
        lines: bool,
        add_special: bool | None,
        parse_special: bool | None,
    ) -> None:
        from ggufvocab.chat.reading import RequestReader

        self._prompter, self._template = prompter_for(tokenizer), template
        self.options = self._prompter.options(add_special, parse_special)
        reader = RequestReader(takes_documents=not tokenizer.loaded.runtime.serves_chat)
        self._read = reader.line if lines else reader.whole

    def prompt(self, given: bytes) -> "Prompt | None":
        """Returns None for a line that holds no conversation: a blank one, or a code fence round JSON Lines."""
        request = self._read(as_text(given))
        if request is None:
            return None
        return self._prompter.prompt(replace(request, template=self._template), **self.options)
