"""`ggufvocab tokens`."""

import json
import re
from collections.abc import Iterator, Sequence

import click
import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import json_text, printable, quoted
from ggufvocab.base.spelling import CONTINUATION, SPACE_MARK, to_letters, with_gaps, with_marks
from ggufvocab.cli.options import json_option
from ggufvocab.cli.output import echo, json_number, progress
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.errors import InputError, VocabError
from ggufvocab.formats.reading import read
from ggufvocab.showing import shown_token
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TYPES_BY_NAME, TokenType, type_name
from ggufvocab.vocab import Vocab

_ROWS_PER_WRITE = 4096


@click.command(context_settings={"token_normalize_func": lambda word: word.lower().replace("_", "-")})
@click.argument("model")
@click.option("--id", "ids", metavar="IDS", multiple=True, help="Only these ids, as in 5 or 0-9,100.")
@click.option("--search", metavar="TEXT", help="Only tokens that contain TEXT, as stored or as it would be encoded.")
@click.option(
    "--type", "types", type=click.Choice(list(TYPES_BY_NAME)), multiple=True, help="Only tokens of this type."
)
@click.option("--stored", is_flag=True, help="Show each token as the file spells it: ĠcafÃ© rather than ␣café.")
@click.option("--undertrained", is_flag=True, help="Rank by how little each row was trained. Reads the embedding.")
@json_option
def command(
    model: str,
    ids: tuple[str, ...],
    search: str | None,
    types: tuple[str, ...],
    stored: bool,
    undertrained: bool,
    as_json: bool,
) -> None:
    """List, search and filter tokens.

    A token is listed if it passes every filter. --id and --type may be repeated.
    """
    vocab = read(model)
    if not len(vocab):
        raise VocabError(f"{vocab.source} has no tokens.\nRun `ggufvocab check` on it.")
    chosen = _with_ids(vocab, ids) if ids else np.ones(len(vocab), bool)
    kinds = np.full(len(vocab), TokenType.NORMAL) if vocab.types is None else vocab.types[: len(vocab)]
    if types:
        chosen[: len(kinds)] &= np.isin(kinds, [TYPES_BY_NAME[name] for name in types])
        chosen[len(kinds) :] = False
    if search is not None:
        pattern = _pattern(as_bytes(search), LLAMA_CPP.load(vocab))
        chosen &= np.fromiter((bool(pattern.search(token)) for token in vocab.tokens), bool, len(vocab))
    found, ranks = np.flatnonzero(chosen), None
    if undertrained:
        order = _least_trained(vocab)
        found, ranks = order[chosen[order]], np.argsort(order) + 1
    if not len(found):
        click.echo("No token matches.", err=True)
    elif not as_json:
        rank = f"{'rank':>7}  " if undertrained else ""
        echo(click.style(f"{rank}{'id':>7}  {'type':<12}  {'score':>10}  text", bold=True))
    for start in range(0, len(found), _ROWS_PER_WRITE):
        block = found[start : start + _ROWS_PER_WRITE].tolist()
        echo("\n".join(_lines(vocab, kinds, ranks, block, stored=stored, as_json=as_json)))


def _least_trained(vocab: Vocab) -> NDArray[np.intp]:
    from ggufvocab.audit.rows import Rows
    from ggufvocab.container.rows import RowReader, UncheckedError

    with progress("Reading rows") as advance:
        try:
            return Rows(RowReader("all", advance), vocab).least_trained()
        except UncheckedError as error:
            raise VocabError(f"{error}\nTo rank them, give a whole model in a type that can be read.") from None


def _lines(
    vocab: Vocab,
    kinds: NDArray[np.int32],
    ranks: NDArray[np.intp] | None,
    ids: Sequence[int],
    *,
    stored: bool,
    as_json: bool,
) -> Iterator[str]:
    scores = np.zeros(0) if vocab.scores is None else vocab.scores
    for token in ids:
        text = vocab.tokens[token]
        kind = type_name(kinds.item(token)) if token < len(kinds) else None
        score = scores.item(token) if token < len(scores) else None
        if as_json:
            entry = {"id": token, "text": json_text(text), "type": kind, "score": json_number(score)}
            yield json.dumps(entry if ranks is None else entry | {"rank": ranks.item(token)})
        else:
            text = text if stored else shown_token(vocab, token)
            shown = f'"{printable(text)}"' if not text or b" " in text else printable(text)
            rank = "" if ranks is None else f"{ranks[token]:>7}  "
            yield f"{rank}{token:>7}  {kind or '-':<12}  {'-' if score is None else format(score, '.6g'):>10}  {shown}"


def _with_ids(vocab: Vocab, specifications: Sequence[str]) -> NDArray[np.bool_]:
    chosen = np.zeros(len(vocab), bool)
    for word in re.findall(r"[^\s,[\]]+", ",".join(specifications)):
        span = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", word)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, -1)
        if not first <= last < len(vocab):
            raise InputError(
                f"{quoted(word)} is not an id or a range of ids in {vocab.source}.\n"
                f"Give ids from 0 to {len(vocab) - 1}, as in 5 or 0-9,100."
            )
        chosen[first : last + 1] = True
    return chosen


def _pattern(text: bytes, loaded: Loaded) -> re.Pattern[bytes]:
    plain = text.replace(with_gaps(b" "), b" ")  # it may be copied from a list of tokens
    spelt = to_letters(plain) if loaded.byte_level else with_marks(plain)
    forms = list(map(re.escape, (text, plain, spelt)))
    if loaded.algorithm == "wpm" and text.startswith(CONTINUATION):  # GGUF marks the other pieces instead
        forms.append(b"^(?!%b)%b" % (SPACE_MARK, re.escape(text.removeprefix(CONTINUATION))))
    return re.compile(b"|".join(forms))
