"""SPM's scores as merges, against the definition."""

import random

import numpy as np
import pytest

from ggufvocab.formats.merges import merges_by_score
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
