"""The layout of `precompiled_charsmap`: a byte count, that many bytes of trie, then NUL-terminated replacements."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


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
    children = np.arange(len(units), dtype=np.uint32) ^ (units >> 10 << (units >> 6 & 8))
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
