"""Added tokens that normalize to one text. Which of them Hugging Face gives follows the order of a hash map."""

from collections import defaultdict
from collections.abc import Sequence

from ggufvocab.base.messages import first_few, quoted
from ggufvocab.engine.build import normalizer
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.specials import Special


def ambiguous_tokens(recipe: Recipe) -> list[list[Special]]:
    """Each group in the order of its ids. ggufvocab gives the last."""
    tokens = sorted(one for one in recipe.specials.tokens if one.options.normalized)
    if len(tokens) < 2 or not recipe.normalize or recipe.specials.searches_anew:  # tokenizers 1.0 takes the lowest id
        return []
    normalize = normalizer(recipe.normalize)
    by_text = defaultdict(list)
    for one in tokens:
        by_text[normalize(one.text)].append(one)
    return [group for group in by_text.values() if len(group) > 1]


def ambiguity_warnings(groups: Sequence[Sequence[Special]]) -> list[str]:
    shown = first_few(groups, lambda group: " and ".join(f"{one.id} ({quoted(one.text)})" for one in group[-2:]))
    return [
        f"Added tokens {shown} normalize to the same text, and Hugging Face picks one at random each time it loads. "
        "ggufvocab takes the highest id. Remove the others, or turn their `normalized` option off."
    ] * bool(groups)
