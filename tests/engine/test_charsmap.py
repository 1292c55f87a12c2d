"""Random rules, as the real libraries read them. Most text skips the trie, and must come out the same."""

import random

import pytest
from parity import assert_same
from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2
from tokenizers import normalizers

from ggufvocab.engine.build import observer
from ggufvocab.engine.normalizers.charsmap import GraphemeCharsmap, PrefixCharsmap
from ggufvocab.strings import Strings

# Neighbours in UTF-8, marks, and characters that cluster with what follows or precedes them.
CHARACTERS = "abc \r\néè\u0301\u0600かがき\u3099\u1112\u1161한😀\u200d"


@pytest.mark.parametrize("seed", range(150))
def test_random_rules(seed):
    rng = random.Random(seed)

    def text(longest):
        return "".join(rng.choices(CHARACTERS, k=rng.randint(1, longest)))

    rules = {text(3): text(2) + rng.choice("xж") for _ in range(rng.randint(1, 6))}
    real = SentencePieceNormalizer(
        norm_map=list(rules.items()), add_dummy_prefix=False, escape_whitespaces=False, remove_extra_whitespaces=False
    )
    blob = sentencepiece_model_pb2.NormalizerSpec.FromString(real.serialized_normalizer_spec()).precompiled_charsmap
    texts = [text(8) + rng.choice(list(rules)) + text(8) for _ in range(100)]
    by_prefix = PrefixCharsmap(
        blob, shielded=Strings.of([]), shield_prefixes=False, squeeze=False, allow_surrogates=False
    )
    for stage, normalize in (
        (by_prefix, real.normalize),
        (GraphemeCharsmap(blob), normalizers.Precompiled(blob).normalize_str),
    ):
        observe = observer([stage])
        assert_same(texts, [b"".join(observe(sample, False)).decode() for sample in texts], map(normalize, texts))
