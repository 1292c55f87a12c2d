"""The layout of `precompiled_charsmap`: a byte count, that many bytes of trie, then NUL-terminated replacements."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Real rules are a few characters long. The bound keeps a trie with a cycle from taking quadratic time.
LONGEST_RULE = 256
# What a character has to do with the rules: nothing, it is one alone, or it may go on with one that started earlier.
UNTOUCHED, REPLACED, CONTINUES = range(3)
_MOST_PATHS = 1 << 16


class CharsmapTables(NamedTuple):
    units: NDArray[np.uint32]
    replacements: bytes


def parse_charsmap(blob: bytes) -> CharsmapTables:
    """Raises ValueError, with a clause that names the damage, unless every walk of the trie stays inside `blob`."""
    trie_size = int.from_bytes(blob[:4], "little")  # even in a big-endian GGUF
    if len(blob) <= 4 + trie_size:
        raise ValueError(f"is cut short: it has {len(blob):,} bytes, and its trie alone needs {4 + trie_size:,}")
    if not trie_size or trie_size % 1024:
        raise ValueError(f"has a trie of {trie_size:,} bytes, which is not a whole number of blocks")
    units = np.frombuffer(blob, "<u4", trie_size // 4, 4).astype(np.uint32)
    replacements = blob[4 + trie_size :]

    is_value = units >> 31 != 0
    children = _children(units)
    if is_value[0] or children[~is_value].max() >= len(units):
        raise ValueError("has a trie that points outside itself")
    if not is_value[children[~is_value & (units & 0x100 != 0)]].all():
        raise ValueError("has a rule with no replacement")
    needed = int((units[is_value] & 0x7FFFFFFF).max(initial=0)) + 1
    if needed > len(replacements) or replacements[-1]:
        raise ValueError(
            f"is cut short: its rules need over {needed:,} bytes of replacements, and {len(replacements):,} are left"
        )
    return CharsmapTables(units, replacements)


@lru_cache(maxsize=4)
def character_roles(blob: bytes) -> NDArray[np.uint8]:
    """The role of each character below U+10000. It may overstate one, which costs only time."""
    units = parse_charsmap(blob).units
    children, labels = _children(units), units & 0x800000FF
    edges = np.flatnonzero((labels > 0) & (labels < 0x100))
    parents = edges ^ labels[edges]
    is_inner, newest = np.zeros(len(units), bool), parents == children[0]
    for _ in range(LONGEST_RULE):
        reached = np.zeros(len(units), bool)
        reached[children[edges[newest]]] = True
        newest = (reached & ~is_inner)[parents]
        is_inner |= reached
        if not newest.any():
            break

    roles = np.zeros(1 << 16, np.uint8)
    for role, firsts in (REPLACED, edges[parents == children[0]]), (CONTINUES, edges[is_inner[parents]]):
        for size, (lowest, end) in enumerate(((0, 0x80), (0xC0, 0xE0), (0xE0, 0xF0)), 1):
            at = firsts[(labels[firsts] >= lowest) & (labels[firsts] < end)]
            codes = labels[at] - lowest
            for _ in range(size - 1):
                if len(at) > _MOST_PATHS or (units[at] & 0x100).any():  # a rule that ends inside a character
                    return np.full_like(roles, CONTINUES)
                following = children[at, None] ^ np.arange(0x80, 0xC0, dtype=np.uint32)
                paths, low_bits = np.nonzero(labels[following] == np.arange(0x80, 0xC0))
                at, codes = following[paths, low_bits], codes[paths] << 6 | low_bits
            roles[codes if role == CONTINUES else codes[units[at] & 0x100 != 0]] = role
    return roles


def _children(units: NDArray[np.uint32]) -> NDArray[np.integer[Any]]:
    """For each unit, where its children lie once their label is XORed in."""
    return np.arange(len(units), dtype=np.uint32) ^ (units >> 10 << (units >> 6 & 8))
