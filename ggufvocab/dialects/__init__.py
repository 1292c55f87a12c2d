"""Each dialect is one pure function from a `Vocab` to its recipe and report. None raises: see `Loaded.refusals`."""

from collections.abc import Callable

from ggufvocab.dialects import hf, llama_cpp, sentencepiece
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.vocab import Vocab

# A bare name follows upstream from release to release; one with a version stays as it is.
DIALECTS: dict[str, Callable[[Vocab], Loaded]] = {
    "llama.cpp": llama_cpp.load,
    "sentencepiece": sentencepiece.load,
    "hf": hf.load,
    "llama.cpp@f5e6915": llama_cpp.load,
    "sentencepiece@0.2.3": sentencepiece.load,
}
LIBRARY_NAMES = {"llama.cpp": "llama.cpp", "sentencepiece": "SentencePiece", "hf": "Hugging Face"}


def load(vocab: Vocab, dialect: str = "llama.cpp") -> Loaded:
    if dialect not in DIALECTS:
        raise InputError(f"{quoted(str(dialect))} is not a dialect.\nUse one of: {', '.join(DIALECTS)}.")
    return DIALECTS[dialect](vocab)
