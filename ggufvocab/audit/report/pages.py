"""Web pages that stand alone: no script, and nothing fetched. Every value is escaped by the template engine.

`explore` shows a file's settings and findings with the same functions as the page of `inspect --html`.
"""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ggufvocab import __version__
from ggufvocab.audit.alignment import Cell, columns, marked_text, shown_piece, shown_text, stand_ins
from ggufvocab.audit.check.checker import Finding, check
from ggufvocab.audit.delta import Table, stored_types
from ggufvocab.audit.fingerprint import fingerprint
from ggufvocab.audit.probes import token_text
from ggufvocab.audit.session import runnable
from ggufvocab.base.messages import printable
from ggufvocab.base.shell import as_argument, command_line
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.errors import InputError
from ggufvocab.showing import shown_token
from ggufvocab.strings import as_text
from ggufvocab.tokens import TokenType, type_name
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.audit.report.outline import Outline

_ORIGINS = {
    "file": "named by the file",
    "default": "llama.cpp's default",
    "type": "found by its type",
    "spelling": "found by its spelling",
}
_LONGEST_BAR = 20
_SCORE_COLUMNS = 320
_SCRIPTS = (
    *("Latin", "Han", "Cyrillic", "Arabic", "Devanagari", "Hangul", "Hiragana", "Katakana", "Greek", "Hebrew", "Thai"),
    *("Bengali", "Tamil", "Telugu", "Kannada", "Malayalam", "Gujarati", "Gurmukhi", "Oriya", "Sinhala", "Georgian"),
    *("Armenian", "Ethiopic", "Khmer", "Lao", "Myanmar", "Tibetan"),
)


class Role(NamedTuple):
    name: str
    id: int
    origin: str  # how llama.cpp came by the id, in words


class ShownFinding(NamedTuple):
    """A finding of `check`, ready to print."""

    code: str
    name: str
    severity: str
    cause: str
    advice: str
    command: str | None  # the run of `fix` that repairs it, if there is one


def short_name(location: str) -> str:
    """Returns a local file's name without the folders above it, and any other location as it is."""
    path = PurePath(location)
    return (path.name or location) if os.path.exists(location) else location  # noqa: PTH110 (a name may be too long)


def settings_of(vocab: Vocab, loaded: Loaded) -> dict[str, str]:
    """Returns the main facts about a tokenizer by their labels, without those that do not apply to it."""
    types = Counter(stored_types(vocab).tolist()).most_common()
    added = [role.upper() for role in (*loaded.prefix, *loaded.suffix)]
    settings = {
        "Algorithm": loaded.algorithm_name,
        "Pre-tokenizer": printable(vocab.pre or "absent"),
        "Tokens": f"{len(vocab):,}: " + ", ".join(f"{count:,} {type_name(kind)}" for kind, count in types),
        "Merges": f"{len(vocab.merges):,}" if vocab.merges else "",
        "Charsmap": f"{len(vocab.charsmap):,} bytes" if vocab.charsmap else "",
        "Added to a text": " and ".join(added) or "nothing",
        "Chat templates": printable(", ".join(vocab.chat_templates)),
        "Embedding rows": f"{vocab.embedding_rows:,}" if vocab.embedding_rows else "",
        "Fingerprint": fingerprint(vocab, loaded),
    }
    return {label: value for label, value in settings.items() if value}


def roles_of(loaded: Loaded) -> list[Role]:
    return [
        Role(printable(role), token, _ORIGINS.get(loaded.origins.get(role, ""), ""))
        for role, token in loaded.special_ids.items()
    ]


def findings_of(vocab: Vocab, name: str) -> list[ShownFinding]:
    """Runs `check`, and returns its findings, the gravest first. Their commands call the file `name`."""
    shown = []
    for finding in check(vocab).findings:
        cause, _, advice = map(printable, finding.message.partition("\n"))
        command = _fix_command(finding, name) if finding.fix and vocab.shards else None  # `fix` takes only a GGUF
        shown.append(ShownFinding(finding.code, finding.name, finding.severity, cause, advice, command))
    return shown


def shown_template(source: str) -> str:
    """Returns a template with its lines and tabs kept, and any other invisible character spelt out."""
    return re.sub(r"[^\t\n]+", lambda stretch: printable(stretch[0]), source.replace("\r\n", "\n"))


def _fix_command(finding: Finding, name: str) -> str:
    unsafe = ["--unsafe"] if finding.fix == "unsafe" else []
    return command_line(["ggufvocab", "fix", as_argument(name), "--select", finding.code, *unsafe, "-o", "fixed.gguf"])


class Bar(NamedTuple):
    label: str
    tokens: int
    share: float  # of the longest bar
    characters: int = 0


class ScorePlot(NamedTuple):
    """Each column covers a range of ids, and runs from their highest score to their lowest. All are from 0 to 1."""

    columns: list[tuple[float, float, float]]
    highest: float
    lowest: float
    last_id: int
    clipped: int  # tokens far below the rest, drawn on the floor


def length_bars(texts: list[str | None]) -> list[Bar]:
    """Tokens by length in characters, a leading space not counted."""
    lengths = Counter(min(len(text.removeprefix(" ")) or 1, _LONGEST_BAR) for text in texts if text)
    most = max(lengths.values(), default=1)
    return [
        Bar(f"{length}{'+' if length == _LONGEST_BAR else ''}", lengths[length], lengths[length] / most)
        for length in range(1, max(lengths, default=0) + 1)
    ]


def score_plot(table: Table, ids: list[int]) -> ScorePlot | None:
    chosen = np.array(ids, np.intp)
    chosen = chosen[np.isfinite(table.scores[chosen])]
    scores = table.scores[chosen].astype(np.float64)
    if not len(scores) or scores.min() == scores.max():
        return None
    # Some models give a few pieces a score such as -1e9, which would flatten all the others.
    highest, usual = scores.max(), np.quantile(scores, 0.02)
    lowest = scores[scores >= usual - 2 * (highest - usual)].min() if usual < highest else scores.min()
    depths = np.minimum((highest - scores) / (highest - lowest), 1)
    places = chosen * _SCORE_COLUMNS // len(table.tokens)
    starts = np.flatnonzero(np.diff(places, prepend=-1))
    tops, bottoms = np.minimum.reduceat(depths, starts), np.maximum.reduceat(depths, starts)
    columns = list(zip((places[starts] / _SCORE_COLUMNS).tolist(), tops.tolist(), bottoms.tolist(), strict=True))
    return ScorePlot(columns, float(highest), float(lowest), len(table.tokens) - 1, int((scores < lowest).sum()))


def script_bars(texts: list[str | None]) -> list[Bar]:
    """Tokens by the script of their first letter, with the number of that script's letters that occur in any token."""
    import regex

    pattern = regex.compile("|".join(f"(?P<{script}>\\p{{Script={script}}})" for script in _SCRIPTS))

    @cache
    def script_of(char: str) -> str | None:
        found = pattern.match(char)
        return found.lastgroup if found else "Other scripts" if char.isalpha() else None

    tokens = Counter(
        "Part of a character" if text is None else next(filter(None, map(script_of, text)), "No letters")
        for text in texts
    )
    characters: dict[str | None, int] = defaultdict(int)
    for char in set("".join(filter(None, texts))):
        characters[script_of(char)] += 1
    most = max(tokens.values(), default=1)
    return [Bar(script, count, count / most, characters[script]) for script, count in tokens.most_common()]


_MOST_TOKENS = 40
_SAMPLES = (
    "The quick brown fox isn't lazy: it ran 12,345 metres.",
    "def área(r):\n    return 3.14 * r**2",
    "Привет, мир! 你好，世界。 नमस्ते 안녕 🙂",
)


def verify_page(outline: Outline) -> str:
    files = [*(file for part in outline.sections for file in part.files), *(file for file, _ in outline.unreadable)]
    name = f"The tokenizer of {len(files)} files" if files[1:] else files[0]
    aligned = partial(columns, most=_MOST_TOKENS)
    return _render("verify.html", name=name, outline=outline, columns=aligned, marked=marked_text, stand_ins=stand_ins)


def inspect_page(vocab: Vocab) -> str:
    table, loaded = Table(vocab), LLAMA_CPP.load(vocab)
    ordinary = [token for token, kind in enumerate(table.types.tolist()) if kind == TokenType.NORMAL]
    texts = [token_text(vocab, token) for token in ordinary]
    # A page is made to be shared, so it names a local file without the folders above it.
    name = short_name(vocab.source)
    return _render(
        "inspect.html",
        name=name,
        facts=settings_of(vocab, loaded),
        findings=findings_of(vocab, name),
        templates=[(printable(key), shown_template(source)) for key, source in vocab.chat_templates.items()],
        refusals=[printable(refusal.cause) for refusal in loaded.refusals],
        roles=[(role, _cell(vocab, role.id)) for role in roles_of(loaded)],
        stops=[_cell(vocab, token) for token in loaded.stop_ids],
        samples=_samples(vocab, loaded),
        lengths=length_bars(texts),
        scores=score_plot(table, ordinary),
        scripts=script_bars(texts),
    )


def _samples(vocab: Vocab, loaded: Loaded) -> list[tuple[str, list[Cell]]]:
    tokenizer = runnable(loaded)
    samples = []
    for text in _SAMPLES:
        try:
            ids = tokenizer.encode(text).tolist() if tokenizer else []
        except InputError:
            ids = []
        samples.append((text, [_cell(vocab, token) for token in ids]))
    return samples if tokenizer else []


def _cell(vocab: Vocab, token: int) -> Cell:
    return Cell(shown_piece(as_text(shown_token(vocab, token)), 48), token)


def _render(template: str, **values: Any) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shown": shown_text, "number": "{:,}".format}
    return environment.get_template(template).render(version=__version__, **values)
