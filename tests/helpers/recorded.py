"""The answers that scripts/record_answers.py took from the real tokenizers, and the vocabularies that they are for."""

import json
import lzma

from support import FIXTURES

import ggufvocab

RECORDED = json.loads(lzma.decompress((FIXTURES.parent / "stored/recorded-answers.json.xz").read_bytes()))


def vocab_of(fixture, changes, added=None):
    """The named fixture, or an empty vocabulary for None, with tokens added and fields replaced."""
    vocab = ggufvocab.read(FIXTURES / f"{fixture}.gguf") if fixture else ggufvocab.Vocab()
    return (vocab.add_tokens(**added) if added else vocab).replace(**changes)
