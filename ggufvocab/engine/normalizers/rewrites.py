"""The small rewrites of text that llama.cpp has in its code for a few models."""

import re
from collections.abc import Callable

from ggufvocab import unicode
from ggufvocab.engine.normalizers import maps
from ggufvocab.engine.normalizers.edits import Replace
from ggufvocab.engine.normalizers.mapping import MapCharacters
from ggufvocab.engine.placing import ScriptedSplitter
from ggufvocab.engine.splitters.splitting import matcher_for
from ggufvocab.engine.stage import Stage
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.recipe.step import Pattern
from ggufvocab.strings import as_text

_WHITESPACE_RUN = f"[{''.join(map(chr, unicode.WHITESPACE))}]+"


def _refuse_spaces(data: bytes) -> list[tuple[int, int, None]]:
    for run in re.findall(_WHITESPACE_RUN, as_text(data)):
        if len(run) > 1 and " " in run:
            raise InputError(
                f"llama.cpp aborts on the spaces {quoted(run)}: pre-tokenizer whitespace needs that model.\n"
                "Run `ggufvocab edit --set model=whitespace` on the file."
            )
    return [(0, len(data), None)]


def _replace(pattern: Pattern, content: str) -> Stage:
    return Replace(matcher_for(pattern, "15.1"), content.encode())


REWRITE_STAGES: dict[str, Callable[[], list[Stage]]] = {
    "soprano": lambda: [_replace(Pattern(_WHITESPACE_RUN), " "), MapCharacters(maps.lowercase("15.1", keep_dot=True))],
    "drop-zwnj": lambda: [_replace(Pattern(f"{mark}\u200c", is_regex=False), mark) for mark in "[<"],
    "refuse-spaces": lambda: [ScriptedSplitter(_refuse_spaces)],
}
