"""Older releases of the references, as changes to a recipe. `verify` tries them before it blames anything else."""

from dataclasses import replace

import numpy as np

from ggufvocab.dialects.loaded import Loaded
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.decode import CleanSpaces
from ggufvocab.recipe.model import Unigram
from ggufvocab.recipe.normalize import BertNormalizer, Nfc
from ggufvocab.tokens import TokenType


def older_references(loaded: Loaded) -> dict[str, Recipe]:
    recipe, model = loaded.recipe, loaded.recipe.model
    if loaded.dialect == "sentencepiece" and isinstance(model, Unigram):
        scores, user_defined = model.scores.copy(), loaded.types == TokenType.USER_DEFINED
        # Its highest score starts from the least positive float, not from the lowest.
        highest = scores[loaded.types == TokenType.NORMAL].max(initial=np.finfo(np.float32).tiny)
        scores[user_defined] = model.tokens.lengths[user_defined] * highest - 0.1
        return {"sentencepiece 0.2.1": replace(recipe, model=replace(model, sums="mixed", scores=scores))}
    if loaded.dialect != "llama.cpp":
        return {}
    normalize = tuple(
        replace(step, lowercase=True, decompose="first", drop_marks="none")
        if isinstance(step, BertNormalizer)
        else step
        for step in recipe.normalize
        if not isinstance(step, Nfc)
    )
    cleans = loaded.clean_spaces
    if loaded.algorithm in ("wpm", "ugm", "spm"):
        cleans = loaded.algorithm == "wpm"
    elif loaded.origins.get("clean_spaces") == "file":  # it ignores the key, so the default may be the other value
        cleans = not cleans
    decode = (*recipe.decode[:-1], CleanSpaces("llama.cpp", cleans))
    return {"llama.cpp b9222": replace(recipe, normalize=normalize, decode=decode)}
