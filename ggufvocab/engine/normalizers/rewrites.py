"""Small rewrites of text that a few models ask for. Each takes and gives valid UTF-8, surrogates allowed."""

import re
from collections.abc import Callable
from functools import partial

from ggufvocab import unicode
from ggufvocab.engine.normalizers import maps
from ggufvocab.engine.normalizers.edits import Replace
from ggufvocab.engine.normalizers.mapping import MapCharacters
from ggufvocab.engine.splitters.matching import ByFunction, Literal
from ggufvocab.engine.stage import Stage
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted

WHITESPACE_RUN = re.compile(f"[{''.join(map(chr, unicode.WHITESPACE))}]+")


def _lowercase(text: str) -> str:
    return text.translate(unicode.lowercase("15.1"))


def _refuse_spaces(text: str) -> str:
    for run in WHITESPACE_RUN.findall(text):
        if len(run) > 1 and " " in run:
            raise InputError(
                f"llama.cpp aborts on the spaces {quoted(run)}: pre-tokenizer whitespace needs that model.\n"
                "Run `ggufvocab edit --set model=whitespace` on the file."
            )
    return text


REWRITES: dict[str, Callable[[str], str]] = {
    "lowercase": _lowercase,
    "refuse-spaces": _refuse_spaces,
    "soprano": lambda text: _lowercase(WHITESPACE_RUN.sub(" ", text).replace("\u0130", "i\u0307")),
    "drop-zwnj": lambda text: text.replace("[\u200c", "[").replace("<\u200c", "<"),
    "mark-lines": partial(re.compile("^(?=[^\n▁])", re.MULTILINE).sub, "▁"),
}
AFTER_SPACES = ("mark-lines",)  # these read U+2581 for a space


def rewrite(name: str, data: bytes) -> list[bytes]:
    return [REWRITES[name](data.decode("utf-8", "surrogatepass")).encode("utf-8", "surrogatepass")]


def spaced_words(data: bytes) -> list[bytes]:
    return [
        word.encode("utf-8", "surrogatepass") for word in WHITESPACE_RUN.split(data.decode("utf-8", "surrogatepass"))
    ]


def _whitespace_runs(text: str) -> list[tuple[int, int]]:
    return [run.span() for run in WHITESPACE_RUN.finditer(text)]


def _nothing_unless_refused(text: str) -> list[tuple[int, int]]:
    _refuse_spaces(text)
    return []


REWRITE_STAGES: dict[str, Callable[[], list[Stage]]] = {
    "soprano": lambda: [
        Replace(ByFunction(_whitespace_runs), b" "),
        MapCharacters(maps.lowercase("15.1", keep_dot=True)),
    ],
    "drop-zwnj": lambda: [Replace(Literal(f"{mark}\u200c".encode()), mark.encode()) for mark in "[<"],
    "refuse-spaces": lambda: [Replace(ByFunction(_nothing_unless_refused), b"")],
}
