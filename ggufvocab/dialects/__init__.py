"""Each dialect is one pure function from a `Vocab` to its recipe and report. None raises: see `Loaded.refusals`."""

import importlib

from ggufvocab.dialects.loaded import Loaded
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.vocab import Vocab

# The module of each, which is imported when it is first used. A bare name follows upstream from release to release;
# one with a version stays as it is.
DIALECTS = {
    "llama.cpp": "llama_cpp",
    "sentencepiece": "sentencepiece",
    "hf": "hf",
    "llama.cpp@f5e6915": "llama_cpp",
    "sentencepiece@0.2.3": "sentencepiece",
}
LIBRARY_NAMES = {"llama.cpp": "llama.cpp", "sentencepiece": "SentencePiece", "hf": "Hugging Face"}


def load(vocab: Vocab, dialect: str = "llama.cpp") -> Loaded:
    if dialect not in DIALECTS:
        raise InputError(f"{quoted(str(dialect))} is not a dialect.\nUse one of: {', '.join(DIALECTS)}.")
    loaded: Loaded = importlib.import_module(f"{__name__}.{DIALECTS[dialect]}").load(vocab)
    return loaded
