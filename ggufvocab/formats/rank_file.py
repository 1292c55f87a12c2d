"""tiktoken's rank file: a line for each token, in base64 and with its rank. It has no pattern and no special token."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ggufvocab.errors import DamagedFileError, VocabError
from ggufvocab.escape import printable, quoted
from ggufvocab.formats import ranks
from ggufvocab.formats.config_files import config_in
from ggufvocab.formats.files import optional_object
from ggufvocab.formats.pipeline import from_tokenizer_json
from ggufvocab.formats.text import read_lines
from ggufvocab.vocab import Vocab

_OPTIONS = ("special", "lstrip", "rstrip", "single_word")


def unnamed_token(token: int) -> str:
    """What we call a special token of which a config gives only the id."""
    return f"<|special_{token}|>"


def read_ranks(path: Path) -> dict[bytes, int]:
    """tiktoken's own reader keeps a copy of each path for good, and so would miss a change to the file."""
    source, table, count = printable(str(path)), {}, 0
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            token, rank = line.split()
            if not rank.isdigit():
                raise ValueError(rank)
            table[base64.b64decode(token, validate=True)], count = int(rank), count + 1
        except ValueError:
            raise DamagedFileError(
                f"Line {number:,} of {source}, {quoted(line)}, is not a token in base64 and its rank.\n"
                "Fetch or save the file again."
            ) from None
    ranks.validate(table, count, source)
    return table


def from_rank_file(path: Path, table: ranks.Ranks | None = None) -> Vocab:
    """The files beside it give the special tokens, by name or by id alone. The pre-tokenizer is left unset."""
    table, folder = table or read_ranks(path), path.parent
    config, ranked = config_in(folder), set(table.values())
    added = _named_tokens(folder)
    stated = config.generation, config.model, config.text_model
    roles = {role: [token for one in stated for token in _ids(one.get(f"{role}_token_id"))] for role in ("bos", "eos")}
    for token in sorted({*roles["bos"], *roles["eos"]} - ranked - added.keys()):
        added[token] = {"id": token, "content": unnamed_token(token)}
    if clashes := ranked & added.keys():
        raise DamagedFileError(
            f"The tokenizer_config.json beside {printable(str(path))} adds a token with the id {min(clashes):,}, which "
            "is a rank.\nPut the rank file in a folder of its own, or fetch both files again."
        )
    ranks.require_distinct(table, (str(token["content"]) for token in added.values()), printable(str(path)))
    pipeline = ranks.tokenizer_json(table, None, [added[token] for token in sorted(added)])
    vocab = from_tokenizer_json(json.dumps(pipeline), source=printable(str(path)), config=config)
    by_id = {role: ids[0] for role, ids in roles.items() if ids and role not in vocab.special_ids}
    facts = replace(vocab.facts, huggingface_json=None, ranks_only=True)
    return vocab.replace(pre=None, add_bos=None, add_eos=None, add_sep=None, special_ids=by_id, facts=facts)


def require_whole(vocab: Vocab) -> None:
    """Refuses to go on with a rank file's vocabulary until what the file lacks has been given."""
    lacks = {}
    if vocab.facts.ranks_only and vocab.pre is None:
        lacks["the pattern that splits text"] = "Name the pre-tokenizer with --pre, such as llama-bpe for Llama 3."
    if vocab.facts.ranks_only and "eos" not in vocab.special_ids:
        lacks["the token that ends a text"] = (
            'Put the model\'s tokenizer_config.json beside it, or a config.json such as {"eos_token_id": '
            f"{len(vocab)}}}."
        )
    if lacks:
        raise VocabError(
            f"{vocab.source} is a tiktoken rank file, which lacks {' and '.join(lacks)}.\n{' '.join(lacks.values())}"
        )


def unnamed_ids(vocab: Vocab) -> list[int]:
    options = vocab.token_options if vocab.facts.ranks_only else ()
    return sorted(token for token in options if vocab.tokens[token] == unnamed_token(token).encode())


def _named_tokens(folder: Path) -> dict[int, dict[str, Any]]:
    listed = optional_object(folder / "tokenizer_config.json").get("added_tokens_decoder")
    named = {}
    for token, entry in listed.items() if isinstance(listed, Mapping) else ():
        if not (token.isdecimal() and isinstance(entry, Mapping) and isinstance(entry.get("content"), str)):
            raise DamagedFileError(
                f"An added token in {printable(str(folder / 'tokenizer_config.json'))} has no id, or no text as its "
                "content.\nFetch or save the file again."
            )
        options = {name: bool(entry.get(name)) for name in _OPTIONS}
        named[int(token)] = {"id": int(token), "content": entry["content"], **options}
    return named


def _ids(value: object) -> list[int]:
    return [token for token in (value if isinstance(value, list) else [value]) if type(token) is int and token >= 0]
