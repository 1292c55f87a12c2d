"""Mistral's tekken.json: tiktoken's ranks and pattern, after a block of special tokens."""

import base64
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from ggufvocab.base.messages import printable, quoted
from ggufvocab.errors import DamagedFileError, LimitError
from ggufvocab.formats import tiktoken
from ggufvocab.formats.files import parse_object, read_bytes
from ggufvocab.formats.hf.config import Config, config_in
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json
from ggufvocab.formats.hf.writer import post_processor
from ggufvocab.locations import Source
from ggufvocab.recipe.specials import around
from ggufvocab.vocab import Vocab

# Files up to version 7 may list no special tokens. mistral-common then takes these.
_EARLY_VERSIONS = ("v1", "v2", "v3", "v7")
_EARLY_SPECIALS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]", "[TOOL_RESULTS]"),
    *("[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]", "[PREFIX]", "[MIDDLE]"),
    *("[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"),
)
_ROLES = {"unk": "<unk>", "bos": "<s>", "eos": "</s>", "pad": "<pad>"}
_MOST_SPECIALS = 65_536


def from_tekken(location: Source) -> Vocab:
    """Reads a tekken.json. If it has that name, the files beside it give chat templates and the embedding's size."""
    path = Path(location)
    source = printable(str(path))
    document = parse_object(read_bytes(path), source)
    try:
        specials = _specials(document, source)
        count, pattern = document["config"]["default_vocab_size"] - len(specials), document["config"]["pattern"]
        entries = document["vocab"][:count]  # the file holds more than the model uses
        if [entry["rank"] for entry in entries] != list(range(min(count, len(entries) + 1))):
            raise ValueError(f"its ranks do not run from 0 to {count - 1}")
        if not pattern or not isinstance(pattern, str):
            raise ValueError("it has no pattern")
        table = {base64.b64decode(entry["token_bytes"], validate=True): entry["rank"] for entry in entries}
        bos = specials.index(_ROLES["bos"])
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DamagedFileError(
            f"{source} is not laid out as a tekken.json ({type(error).__name__}: {quoted(str(error))}).\n"
            "Fetch the file again."
        ) from None
    tiktoken.validate(table, count, source)
    tiktoken.require_distinct(table, specials, source)
    added = [{"id": token, "content": text} for token, text in enumerate(specials)]
    pipeline = tiktoken.tokenizer_json(table, pattern, added, first_id=len(specials))
    # mistral-common starts every request with BOS.
    pipeline["post_processor"] = post_processor(around([bos], [], [bos], 1), specials)
    config = config_in(path.parent) if path.name == "tekken.json" else Config()
    return from_tokenizer_json(json.dumps(pipeline), source=source, config=replace(config, roles=_ROLES))


def _specials(document: dict[str, Any], source: str) -> list[str]:
    count, listed = document["config"]["default_num_special_tokens"], document.get("special_tokens")
    if count > _MOST_SPECIALS:
        raise LimitError(f"{source} asks for {count:,} special tokens.\nThe limit is {_MOST_SPECIALS:,}.")
    if listed is None and document["config"]["version"] not in _EARLY_VERSIONS:
        raise ValueError("it lists no special tokens")
    if listed and [entry["rank"] for entry in listed] != list(range(len(listed))):
        raise ValueError("its special tokens are not in the order of their ranks")
    texts = list(_EARLY_SPECIALS) if listed is None else [entry["token_str"] for entry in listed]
    texts += (f"<SPECIAL_{token}>" for token in range(len(texts), count))
    if not len({text.encode() for text in texts if text}) == len(texts) == count:
        raise ValueError(f"it does not have {count} different special tokens")
    return texts
