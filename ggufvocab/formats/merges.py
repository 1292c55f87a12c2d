"""SPM's scores as the list of merges that a tokenizer.json needs."""

from ggufvocab.dialects.recipe import Recipe
from ggufvocab.spm import merges_by_score


def merge_pairs(recipe: Recipe) -> list[list[str]]:
    merges = merges_by_score(recipe.tokens, recipe.scores, recipe.pieces)
    return [merge.decode(errors="replace").split(" ") for merge in merges]
