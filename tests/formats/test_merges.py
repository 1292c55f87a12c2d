"""SPM's scores as merges, against the definition."""

import random

import numpy as np
import pytest

from ggufvocab.errors import LimitError
from ggufvocab.formats.hf.merges import merges_by_score
from ggufvocab.strings import Strings


@pytest.mark.parametrize("seed", range(60))
def test_every_cut_into_two_pieces_is_listed_in_order(seed):
    rng = random.Random(seed)
    tokens = [bytes(rng.choices(b"aab\0\xff ", k=rng.randrange(rng.choice([4, 12])))) for _ in range(seed**2 // 4)]
    scores = np.array([rng.randrange(5) for _ in tokens], np.float32)
    is_piece = np.array([rng.random() < 0.7 for _ in tokens], bool)
    ids = sorted(np.flatnonzero(is_piece), key=lambda token: -scores[token])
    pieces = {tokens[token] for token in ids}
    cuts = ((tokens[token][:at], tokens[token][at:]) for token in ids for at in range(1, len(tokens[token])))
    expected = [b" ".join(cut) for cut in cuts if pieces.issuperset(cut) and b" " not in b"".join(cut)]
    assert list(merges_by_score(Strings.of(tokens), scores, is_piece)) == expected


def test_the_limit_counts_a_merge_without_its_space():
    """A piece of n letters has n - 1 cuts: up to 369 letters that makes 16,747,680 bytes, and up to 370 over 2**24."""

    def derived(longest):
        tokens = Strings.of([b"q" * size for size in range(1, longest + 1)])
        return merges_by_score(tokens, np.zeros(longest, np.float32), np.ones(longest, bool))

    assert len(derived(369)) == 369 * 368 // 2
    with pytest.raises(LimitError, match="could take over 16,777,216 bytes"):
        derived(370)
