"""Builds the chain of stages that a recipe describes."""

from collections.abc import Sequence

from ggufvocab.assembly.front import Front, front_stages, kept_words
from ggufvocab.assembly.models import fused_id, model_stages
from ggufvocab.assembly.observing import observer
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.engine.stage import Stage, link

__all__ = ["chain", "fused_id", "observer", "stages_before_model"]


def chain(recipe: Recipe, never_split: Sequence[str]) -> Stage:
    kept = kept_words(recipe, never_split)
    return link([*(stage for stages in front_stages(recipe, kept) for stage in stages), *model_stages(recipe, kept)])


def stages_before_model(recipe: Recipe, never_split: Sequence[str]) -> Front:
    return front_stages(recipe, kept_words(recipe, never_split))
