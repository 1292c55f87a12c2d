"""Added tokens that normalize to one text. Which of them Hugging Face gives follows the order of a hash map."""

from collections import defaultdict
from collections.abc import Sequence

from ggufvocab.base.messages import first_few, quoted
from ggufvocab.engine.build import normalizer
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.specials import Special


def ambiguous_tokens(recipe: Recipe) -> list[list[Special]]:
    """Returns each group of tokens that normalize to one text, in the order of their ids. ggufvocab gives the last."""
    tokens = sorted(token for token in recipe.specials.tokens if token.options.normalized)
    if len(tokens) < 2 or not recipe.normalize or recipe.specials.searches_anew:  # tokenizers 1.0 takes the lowest id
        return []
    normalize = normalizer(recipe.normalize)
    by_text = defaultdict(list)
    for token in tokens:
        by_text[normalize(token.text)].append(token)
    return [group for group in by_text.values() if len(group) > 1]


def ambiguity_warnings(groups: Sequence[Sequence[Special]]) -> list[str]:
    """Returns one warning about all the groups, or none if there is no group."""
    if not groups:
        return []
    shown = first_few(groups, lambda group: " and ".join(f"{token.id} ({quoted(token.text)})" for token in group[-2:]))
    return [
        f"Added tokens {shown} normalize to the same text, and Hugging Face picks one at random each time it loads. "
        "ggufvocab takes the highest id. Remove the others, or turn their `normalized` option off."
    ]
