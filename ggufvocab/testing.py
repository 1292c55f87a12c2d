"""For testing another tokenizer against a GGUF: a pytest assertion, and llama.cpp's case files."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from ggufvocab.audit.alignment import shown_text
from ggufvocab.audit.probes import probes
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.phases import Corpus
from ggufvocab.audit.verify.verification import Difference, reach
from ggufvocab.audit.verify.verifier import verify
from ggufvocab.base.messages import printable, quoted
from ggufvocab.dialects import DEFAULT_DIALECT
from ggufvocab.errors import DamagedFileError, InputError
from ggufvocab.formats.files import read_bytes
from ggufvocab.formats.reading import as_vocab
from ggufvocab.locations import Source
from ggufvocab.locations.atomic import new_files
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab

__all__ = ["Case", "assert_parity", "make_cases", "read_cases", "write_cases"]

_SEPARATOR = b"\n__ggml_vocab_test__\n"


class Case(NamedTuple):
    text: str
    ids: list[int]


def assert_parity(
    source: Vocab | Source,
    against: Callable[[str], Iterable[int]],
    *,
    corpus: Corpus = (),
    dialect: str = DEFAULT_DIALECT,
    add_special: bool | None = None,
    parse_special: bool | None = None,
) -> None:
    """Fails unless the function `against` gives the dialect's ids for every probe and every text of `corpus`."""
    __tracebackhide__ = True  # pytest then points at the caller
    if not callable(against):
        raise InputError(
            f"The second argument of assert_parity must be a function from text to ids, not {type(against).__name__}.\n"
            "Write assert_parity(MODEL, engine.encode). For a .model or a Hub name, use `ggufvocab.verify`."
        )
    source = as_vocab(source)
    report = verify(
        source, against=against, corpus=corpus, dialect=dialect, add_special=add_special, parse_special=parse_special
    )
    # The rest is about how llama.cpp departs from the dialect, and not about the function.
    if failures := [one for one in report.differences if one.blame in ("unexplained", "reference")]:
        wrong = report.results[0].probes + report.results[0].corpus
        head = f"{report.reference} and the {dialect} dialect differ on {wrong:,} of {report.cases:,} texts."
        closest = verify(source, against=against, add_special=add_special, parse_special=parse_special).results[0]
        if closest.dialect != report.results[0].dialect and not closest.probes:
            head += f' On the probes it equals another: pass dialect="{closest.dialect}".'
        raise AssertionError("\n".join([head, *(line for one in failures for line in _described(one))]))


def make_cases(
    source: Vocab | Source, texts: Iterable[str] | None = None, *, dialect: str = DEFAULT_DIALECT
) -> list[Case]:
    """The ids of `texts`, or of `verify`'s probes. As in llama.cpp's tests, no special token is added or parsed."""
    vocab = as_vocab(source)
    tokenizer = Tokenizer(vocab, dialect=dialect)
    chosen = probes(Session(), vocab) if texts is None else [texts] if isinstance(texts, str) else texts
    return [Case(text, tokenizer.encode(text, add_special=False, parse_special=False).tolist()) for text in chosen]


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in `path`.inp and `path`.out. `path` may also be either of the two."""
    paths = _paths(path)
    texts, answers = map(read_bytes, paths)
    inputs = texts.split(_SEPARATOR)
    if not inputs[-1]:
        inputs.pop()
    lines = answers.splitlines()
    names = [printable(str(one)) for one in paths]
    if len(inputs) != len(lines):
        raise DamagedFileError(
            f"{names[0]} has {len(inputs):,} cases, but {names[1]} has {len(lines):,} lines.\n"
            "Check that they belong together, and that their line endings were not converted."
        )
    for number, line in enumerate(lines, 1):
        if not all(word.isdigit() and len(word) < 12 for word in line.split()):
            raise DamagedFileError(f"Line {number} of {names[1]} is {quoted(line)}.\nIt must hold ids and spaces only.")
    return [Case(as_text(text), [*map(int, line.split())]) for text, line in zip(inputs, lines, strict=True)]


def write_cases(
    path: str | os.PathLike[str], cases: Iterable[tuple[str, Iterable[int]]], *, force: bool = False
) -> None:
    """Writes `path`.inp and `path`.out. llama.cpp's test program looks for them with `path` being the GGUF's."""
    with new_files(_paths(path), force=force) as (texts, answers):
        for text, ids in cases:
            data = as_bytes(text) + _SEPARATOR
            if data.find(_SEPARATOR) != len(data) - len(_SEPARATOR):
                raise InputError(f"{quoted(text)} holds the line that separates cases.\nLeave that case out.")
            texts.write(data)
            answers.write(b"".join(b" %d" % token for token in ids) + b"\n")


def _described(difference: Difference) -> list[str]:
    def side(ids: object, pieces: tuple[str, ...]) -> str:
        if not isinstance(ids, tuple):
            return "fails"
        return f"{list(ids[:30])}{' …' if len(ids) > 30 else ''}  {' | '.join(map(printable, pieces[:30]))}"

    # To `verify` the function is the reference, so its answer is the one called expected.
    return [
        "",
        f"{difference.cause} ({reach(difference)})",
        f"  text      {shown_text(difference.text or '')}",
        f"  should be {side(difference.actual, difference.actual_pieces)}",
        f"  but is    {side(difference.expected, difference.expected_pieces)}",
    ]


def _paths(path: str | os.PathLike[str]) -> list[Path]:
    stem = os.fspath(path)
    stem = stem[:-4] if stem.endswith((".inp", ".out")) else stem
    return [Path(stem + ".inp"), Path(stem + ".out")]
