"""The BPE fixture's Hugging Face folder, changed for one test."""

import json
import shutil

from support import FIXTURES, fixture

CHATML = fixture("bpe").get("chat_template")
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)


def source(tmp_path, *, added=(), special=True, steps=None, settings=None, **files):
    """The bpe fixture's folder with more tokens, other steps and settings, and more JSON files."""
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "source")
    document, config = (
        json.loads((folder / f"{name}.json").read_bytes()) for name in ("tokenizer", "tokenizer_config")
    )
    document["added_tokens"] += [
        {"id": token, "content": text, "special": special, **FLAGS} for token, text in enumerate(added, 600)
    ]
    files |= {"tokenizer": document | (steps or {}), "tokenizer_config": config | (settings or {})}
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
