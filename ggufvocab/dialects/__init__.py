"""Each dialect is one pure function from a `Vocab` to a `Recipe`. None of them raises: see `Recipe.refusals`."""

from collections.abc import Callable

from ggufvocab.dialects import hf, llama_cpp, sentencepiece
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.vocab import Vocab

# A bare name follows upstream from release to release; one with a version stays as it is.
DIALECTS: dict[str, Callable[[Vocab], Recipe]] = {
    "llama.cpp": llama_cpp.recipe,
    "sentencepiece": sentencepiece.recipe,
    "hf": hf.recipe,
    "llama.cpp@f5e6915": llama_cpp.recipe,
    "sentencepiece@0.2.3": sentencepiece.recipe,
}


def recipe_for(vocab: Vocab, dialect: str = "llama.cpp") -> Recipe:
    if dialect not in DIALECTS:
        raise InputError(f"{quoted(str(dialect))} is not a dialect.\nUse one of: {', '.join(DIALECTS)}.")
    return DIALECTS[dialect](vocab)


load = recipe_for
