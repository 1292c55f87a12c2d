"""Reading and running a model that may be broken, as one under audit is."""

from ggufvocab.container import Source
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.errors import GGUFVocabError
from ggufvocab.formats.reading import as_vocab
from ggufvocab.tokenizer import Tokenizer, tokenizer_for
from ggufvocab.vocab import Vocab


def read_model(source: Vocab | Source) -> Vocab:
    """A vocabulary that llama.cpp would refuse is still compared, but one with no tokens is an error."""
    vocab = as_vocab(source)
    if not len(vocab):
        Tokenizer(vocab)  # raises the error that says what the file is instead
    return vocab


def runnable(loaded: Loaded) -> Tokenizer | None:
    """None where the dialect refuses the vocabulary."""
    try:
        return tokenizer_for(loaded)
    except GGUFVocabError:
        return None
