"""tiktoken's kind of BPE, which has no list of merges: the two neighbours that join into the lowest rank go first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ggufvocab.errors import DamagedFileError, LimitError, VocabError
from ggufvocab.escape import quoted
from ggufvocab.spelling import LETTERS, from_letters, to_letters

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
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = (
        [{"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}] if pattern else []
    )
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    ids = {_spelt(token): first_id + rank for token, rank in ranks.items()}
    return {
        "version": "1.0",
        "added_tokens": [flags | token for token in added],
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*split, byte_level]},
        "post_processor": None,
        "decoder": byte_level,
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
