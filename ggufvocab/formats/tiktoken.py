"""tiktoken's rank file, and its kind of BPE: the two neighbours that join into the token of lowest rank merge."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from ggufvocab.base.messages import printable, quoted
from ggufvocab.base.spelling import LETTERS, from_letters, to_letters
from ggufvocab.errors import DamagedFileError, LimitError, VocabError
from ggufvocab.formats.files import optional_object, read_lines
from ggufvocab.formats.hf.config import config_in
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json
from ggufvocab.formats.hf.writer import byte_level, split_entry
from ggufvocab.locations import Source
from ggufvocab.vocab import Vocab

Ranks = Mapping[bytes, int]
# Finding a token's merges takes time that is quadratic in its length.
_LONGEST_TOKEN = 1024


def validate(ranks: Ranks, count: int, source: str) -> None:
    """`count` is how many entries the file has. tiktoken panics on what is refused here."""
    step = "Fetch or save the file again."
    if len(ranks) != count or len(set(ranks.values())) != count or b"" in ranks:
        raise DamagedFileError(f"{source} has an empty token, or the same token or rank twice.\n{step}")
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise DamagedFileError(f"{source} has no rank for the byte 0x{missing[0]:02X}, so it is not whole.\n{step}")
    if max(map(len, ranks)) > _LONGEST_TOKEN:
        raise LimitError(f"{source} has a token of over {_LONGEST_TOKEN:,} bytes.\n{step}")


def require_distinct(ranks: Ranks, specials: Iterable[str], source: str) -> None:
    for text in specials:
        if from_letters(text.encode(errors="replace")) in ranks:
            raise VocabError(
                f"{source} has {quoted(text)} both as a special token and as an ordinary one, and a GGUF cannot hold "
                "one text twice.\nRename the special token."
            )


def _spelt(token: bytes) -> str:
    return token.decode("latin-1").translate(LETTERS)


def _merges(ranks: Ranks) -> Iterator[list[str]]:
    """Every way to join two tokens into a third, in the order that transformers and llama.cpp's converter write."""
    for token in sorted(ranks, key=ranks.__getitem__):
        cuts = [at for at in range(1, len(token)) if token[:at] in ranks and token[at:] in ranks]
        spelt = _spelt(token)
        yield from ([spelt[:at], spelt[at:]] for at in sorted(cuts, key=lambda at: ranks[token[:at]]))


def tokenizer_json(
    ranks: Ranks, pattern: str | None, added: Sequence[dict[str, Any]], *, first_id: int = 0
) -> dict[str, Any]:
    """A tokenizer.json that gives tiktoken's ids. `first_id` is the id of rank 0."""
    level = byte_level(add_prefix_space=False, trim_offsets=False, use_regex=False)
    split = [split_entry({"Regex": pattern}, "Isolated")] if pattern else []
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    ids = {_spelt(token): first_id + rank for token, rank in ranks.items()}
    return {
        "version": "1.0",
        "added_tokens": [flags | token for token in added],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*split, level]},
        "post_processor": None,
        "decoder": level,
        "model": {
            "type": "BPE",
            "ignore_merges": True,  # a word that is a token is taken whole
            "vocab": {token["content"]: token["id"] for token in added} | ids,
            "merges": list(_merges(ranks)),
        },
    }


def merges_agree(merges: Sequence[bytes], ranks: Ranks) -> bool:
    """Whether a list of merges splits every word as the ranks do.

    Of the ways to join two tokens into a third, only one can ever come about. So a list must hold these in the order of
    their ranks, and may hold any of the others.
    """
    needed = (_last_merge(token, ranks) for token in sorted(ranks, key=ranks.__getitem__))
    wanted = dict.fromkeys(b" ".join(map(to_letters, halves)) for halves in needed if len(halves) == 2)
    if any(from_letters(merge.replace(b" ", b"")) not in ranks for merge in merges):
        return False
    return [merge for merge in dict.fromkeys(merges) if merge in wanted] == list(wanted)


def _last_merge(token: bytes, ranks: Ranks) -> list[bytes]:
    """The two halves that a token's own bytes reach, or more pieces if no merge leads to it."""
    parts = [token[at : at + 1] for at in range(len(token))]
    while len(parts) > 2:
        pairs = enumerate(map(b"".join, pairwise(parts)))
        _, at = min(((ranks[joined], at) for at, joined in pairs if joined in ranks), default=(0, -1))
        if at < 0:
            break
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


_OPTIONS = ("special", "lstrip", "rstrip", "single_word")


def unnamed_token(token: int) -> str:
    """What we call a special token of which a config gives only the id."""
    return f"<|special_{token}|>"


def read_ranks(path: Path) -> dict[bytes, int]:
    """Returns each token's rank. tiktoken's own reader caches a path for good, and would miss a change to the file."""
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
    validate(table, count, source)
    return table


def from_rank_file(location: Source, table: Ranks | None = None) -> Vocab:
    """Reads a rank file, and the special tokens that the files beside it name. The pre-tokenizer is left unset."""
    path = Path(location)
    table, folder = table or read_ranks(path), path.parent
    config, ranked = config_in(folder), set(table.values())
    added = _named_tokens(folder)
    stated = config.generation, config.model, config.text_model
    roles = {role: [at for file in stated for at in _ids(file.get(f"{role}_token_id"))] for role in ("bos", "eos")}
    for token in sorted({*roles["bos"], *roles["eos"]} - ranked - added.keys()):
        added[token] = {"id": token, "content": unnamed_token(token)}
    if clashes := ranked & added.keys():
        raise DamagedFileError(
            f"The tokenizer_config.json beside {printable(str(path))} adds a token with the id {min(clashes):,}, which "
            "is a rank.\nPut the rank file in a folder of its own, or fetch both files again."
        )
    require_distinct(table, (str(token["content"]) for token in added.values()), printable(str(path)))
    pipeline = tokenizer_json(table, None, [added[token] for token in sorted(added)])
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
    if not isinstance(listed, Mapping):
        return {}
    named = {}
    for token, entry in listed.items():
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
