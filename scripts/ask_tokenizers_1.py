"""Puts questions to the real tokenizers 1.0.1, which runs in an environment of its own.

Each line of standard input is a JSON object with `file`, the text of a tokenizer.json, `texts`, and `rows` of ids.
Each line of standard output has `saved`, the file as the library saves it, and the answers, or else `refused`.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import tokenizers


def attempt(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """None where the library fails or panics, as it does on some texts."""
    try:
        found = function(*arguments, **options)
    except BaseException as error:
        if type(error).__name__ not in ("PanicException", "ValueError"):
            raise
        return None
    return found if isinstance(found, str) else list(found.ids)


def answers(file: str, texts: list[str], rows: list[list[int]]) -> dict[str, Any]:
    library: Any = tokenizers
    try:
        saved = library.Tokenizer.from_str(file).to_str()
        real = library.Tokenizer.from_str(saved).compile()
    except ValueError as error:
        return {"refused": str(error)}
    ids = [attempt(real.encode, text) for text in texts]
    rows = [row for row in (*ids, *rows) if row]
    pair = real.encode(texts[:2]) if len(texts) > 1 and None not in ids[:2] else None
    return {
        "saved": saved,
        "ids": ids,
        "plain": [attempt(real.encode, text, add_special_tokens=False, encode_special_tokens=True) for text in texts],
        "pair": None if pair is None else [list(pair.ids), list(pair.type_ids)],
        "rows": rows,
        "shown": [attempt(real.decode, row, skip_special_tokens=False) for row in rows],
        "skipped": [attempt(real.decode, row, skip_special_tokens=True) for row in rows],
    }


if __name__ == "__main__":
    if tokenizers.__version__ != "1.0.1":
        sys.exit(f"This needs tokenizers 1.0.1, and {tokenizers.__version__} is installed.")
    for line in sys.stdin:
        print(json.dumps(answers(**json.loads(line))), flush=True)
