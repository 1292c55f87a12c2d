"""Web pages that stand alone: no script, and nothing fetched. Every value is escaped by the template engine."""

from __future__ import annotations

import os
from collections import Counter
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from ggufvocab import __version__
from ggufvocab.audit.alignment import Cell, columns, marked_text, shown_piece, shown_text
from ggufvocab.audit.compare.arrays import Table
from ggufvocab.audit.compare.fingerprint import fingerprint
from ggufvocab.audit.models import runnable
from ggufvocab.audit.pages.plots import length_bars, score_plot, script_bars
from ggufvocab.audit.probes import token_text
from ggufvocab.dialects import load
from ggufvocab.errors import InputError
from ggufvocab.escape import printable
from ggufvocab.showing import shown_token
from ggufvocab.strings import as_text
from ggufvocab.tokens import TokenType, type_name
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.audit.pages.outline import Outline

_MOST_TOKENS = 40
_SAMPLES = (
    "The quick brown fox isn't lazy: it ran 12,345 metres.",
    "def área(r):\n    return 3.14 * r**2",
    "Привет, мир! 你好，世界。 नमस्ते 안녕 🙂",
)


def verify_page(outline: Outline) -> str:
    files = [*(file for one in outline.sections for file in one.files), *(file for file, _ in outline.unreadable)]
    name = f"The tokenizer of {len(files)} files" if files[1:] else files[0]
    return _render(
        "verify.html", name=name, outline=outline, columns=partial(columns, most=_MOST_TOKENS), marked=marked_text
    )


def inspect_page(vocab: Vocab) -> str:
    table, loaded = Table(vocab), load(vocab)
    ordinary = [token for token, kind in enumerate(table.types.tolist()) if kind == TokenType.NORMAL]
    texts = [token_text(vocab, token) for token in ordinary]
    types = Counter(table.types.tolist())
    added = [role.upper() for role in (*loaded.prefix, *loaded.suffix)]
    facts = {
        "Algorithm": loaded.algorithm_name,
        "Pre-tokenizer": printable(vocab.pre or "absent"),
        "Tokens": f"{len(vocab):,}: " + ", ".join(f"{n:,} {type_name(kind)}" for kind, n in types.most_common()),
        "Merges": vocab.merges and f"{len(vocab.merges):,}",
        "Charsmap": vocab.charsmap and f"{len(vocab.charsmap):,} bytes",
        "Added to a text": " and ".join(added) or "nothing",
        "Chat templates": printable(", ".join(vocab.chat_templates)),
        "Embedding rows": vocab.embedding_rows and f"{vocab.embedding_rows:,}",
        "Fingerprint": fingerprint(vocab),
    }
    return _render(
        "inspect.html",
        name=_public_name(vocab.source),
        facts={label: value for label, value in facts.items() if value},
        refusals=[printable(refusal.cause) for refusal in loaded.refusals],
        roles=[
            (printable(role), _cell(vocab, at), loaded.origins.get(role)) for role, at in loaded.special_ids.items()
        ],
        stops=[_cell(vocab, token) for token in loaded.stop_ids],
        samples=_samples(vocab),
        lengths=length_bars(texts),
        scores=score_plot(table, ordinary),
        scripts=script_bars(texts),
    )


def _samples(vocab: Vocab) -> list[tuple[str, list[Cell]]]:
    tokenizer = runnable(load(vocab))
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


def _public_name(location: str) -> str:
    """A page is made to be shared, so it names a local file without the folders above it."""
    path = PurePath(location)
    return (path.name or location) if os.path.exists(location) else location  # noqa: PTH110 (a name may be too long)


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
