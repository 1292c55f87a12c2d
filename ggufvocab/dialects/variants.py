"""Older releases of the references, as changes to a recipe. `verify` tries them before it blames anything else."""

from dataclasses import replace

import numpy as np

from ggufvocab.dialects.recipe import Recipe
from ggufvocab.tokens import TokenType


def older_references(recipe: Recipe) -> dict[str, Recipe]:
    if recipe.dialect == "sentencepiece" and recipe.algorithm == "ugm":
        scores, user_defined = recipe.scores.copy(), list(recipe.shielded)
        # Its highest score starts from the least positive float, not from the lowest.
        highest = scores[recipe.types == TokenType.NORMAL].max(initial=np.finfo(np.float32).tiny)
        scores[user_defined] = recipe.tokens.lengths[user_defined] * highest - 0.1
        return {"sentencepiece 0.2.1": replace(recipe, sums="mixed", scores=scores)}
    if recipe.dialect == "llama.cpp":
        older = replace(recipe, rewrites=tuple(name for name in recipe.rewrites if not name.startswith("nfc")))
        if recipe.algorithm == "wpm":
            older = replace(older, lowercase=True, decompose="first", drop_marks="none", clean_spaces=True)
        elif recipe.algorithm in ("ugm", "spm"):
            older = replace(older, clean_spaces=False)
        elif recipe.origins.get("clean_spaces") == "file":  # it ignores the key, so the default may be the other value
            older = replace(older, clean_spaces=not recipe.clean_spaces)
        return {"llama.cpp b9222": older}
    return {}
