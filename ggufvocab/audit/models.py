"""What `verify` and `diff` take for a model."""

from ggufvocab.container import Source
from ggufvocab.formats.reading import as_vocab
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab


def read_model(source: Vocab | Source) -> Vocab:
    """A vocabulary that llama.cpp would refuse is still compared, but one with no tokens is an error."""
    vocab = as_vocab(source)
    if not len(vocab):
        Tokenizer(vocab)  # raises the error that says what the file is instead
    return vocab
