"""A tokenizer.json can say one thing in several ways. These rewrites pick one, and change no id and no offset."""

import re
from dataclasses import replace

from ggufvocab.base.spelling import MARK, SPACE_MARK
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Bpe, Merging, Model, Spm
from ggufvocab.recipe.normalize import CollapseSpaces, Prepend, Replace
from ggufvocab.recipe.split import KeepWhole, Metaspace, Split, Splitter
from ggufvocab.recipe.step import Pattern

_SPACE = Pattern(" ", is_regex=False)
MARK_SPACES = Replace(_SPACE, MARK)
# How a tokenizer.json spells `CollapseSpaces`.
COLLAPSING = (Replace(Pattern(" {2,}"), " "), Replace(Pattern(r"\A | \z"), ""))


def simplified(recipe: Recipe) -> Recipe:
    """Returns `recipe` in the form that the engine runs and that comparisons see."""
    for rewrite in (_collapsing, _marking, _splits):
        recipe = rewrite(recipe)
    return recipe


def canonical(recipe: Recipe) -> Recipe:
    """`simplified`, with each setting that can have no effect at its default. It is for comparing, not for swapping."""
    recipe = simplified(recipe)
    specials = recipe.specials.tokens
    if not recipe.normalize and all(special.options.normalized for special in specials):
        specials = tuple(special._replace(options=special.options._replace(normalized=False)) for special in specials)
    return replace(
        recipe,
        specials=replace(recipe.specials, tokens=specials),
        split=tuple(map(_canonical_splitter, recipe.split)),
        model=_canonical_model(recipe),
    )


def _canonical_splitter(step: Splitter) -> Splitter:
    if isinstance(step, Metaspace) and not step.prefix:
        return replace(step, after_special=True, before_space=False, on_blank=True, on_deleted=False)
    return step


def _canonical_model(recipe: Recipe) -> Model:
    model = recipe.model
    has_all_bytes = min(model.byte_ids or [-1]) >= 0
    if isinstance(model, Merging) and (has_all_bytes or model.on_unknown in ("drop", "fail")):
        model = replace(model, unknown_id=None, on_unknown="fail" if has_all_bytes else model.on_unknown)
    if isinstance(model, Bpe) and model.whole_words == "no":
        # Merging starts from single characters, so only the list of merges can lead to a longer token.
        pieces = model.pieces.copy()
        affixes = len(model.continuation + model.word_end)
        pieces[[special.id for special in recipe.specials.tokens if len(special.text) > 4 + affixes]] = False
        model = replace(model, pieces=pieces)
    return model


def _collapsing(recipe: Recipe) -> Recipe:
    """Turns the two replacements that collapse spaces into `CollapseSpaces`."""
    steps = recipe.normalize
    for at in range(len(steps)):
        if steps[at : at + 2] == COLLAPSING:
            return replace(recipe, normalize=(*steps[:at], CollapseSpaces(), *steps[at + 2 :]))
    return recipe


def _marking(recipe: Recipe) -> Recipe:
    """Turns normalizers that mark spaces (Llama, Gemma) into `Metaspace`, unless that could affect an added token."""
    steps, split = recipe.normalize, recipe.split
    late = [special for special in recipe.specials.tokens if special.options.normalized]
    own = split[0] if split and isinstance(split[0], Metaspace) and split[0].replacement == MARK else None
    rest = split[1:] if own else split
    if steps[-2:] in ((Prepend(MARK), MARK_SPACES), (MARK_SPACES, Prepend(MARK))) and not late:
        marking = Metaspace(before_space=True, split=bool(own and own.split))
        return replace(recipe, normalize=steps[:-2], split=(marking, *rest))
    # An earlier normalizer could put a space into a token.
    can_tell = len(steps) > 1 or any(
        b" " in special.text or SPACE_MARK in special.text or any(special.options[:2]) for special in late
    )
    if steps[-1:] == (MARK_SPACES,) and not (late and can_tell):
        return replace(recipe, normalize=steps[:-1], split=(own or Metaspace(prefix=False), *rest))
    return recipe


def _splits(recipe: Recipe) -> Recipe:
    """After `Metaspace`, drops a split at spaces, and turns a split at a list of tokens into `KeepWhole`."""
    steps: list[Splitter] = []
    for step in recipe.split:
        if isinstance(step, Split) and steps and isinstance(steps[-1], Metaspace) and not step.invert:
            if step.pattern == _SPACE and steps[-1].marks_spaces and steps[-1].replacement != " ":  # no space is left
                continue
            texts = _alternatives(step.pattern) if step.keep == "isolated" and isinstance(recipe.model, Bpe) else ()
            if texts and all(text in recipe.model.tokens for text in texts):
                step = KeepWhole(tuple(sorted(set(texts))))
        steps.append(step)
    model = recipe.model
    if isinstance(model, Spm) and steps and isinstance(last := steps[-1], KeepWhole):  # SPM has its own way to do that
        ids = {token for token in map(model.tokens.find, last.texts) if token is not None}
        return replace(
            recipe, split=tuple(steps[:-1]), model=replace(model, frozen=tuple(sorted({*model.frozen, *ids})))
        )
    return replace(recipe, split=tuple(steps))


def _alternatives(pattern: Pattern) -> list[bytes]:
    """Returns the texts of a pattern such as `a|bc`, or none if it is more than that or one hides a later one."""
    parts = re.findall(r"(?:\\.|[^\\|])+", pattern.text, re.DOTALL)
    texts = [re.sub(r"\\(.)", r"\1", part, flags=re.DOTALL) for part in parts]
    if not pattern.is_regex or "|".join(map(re.escape, texts)) != pattern.text:
        return []
    earlier: set[str] = set()
    lengths: set[int] = set()
    for text in texts:
        if any(text[:length] in earlier for length in lengths if length < len(text)):
            return []
        earlier.add(text)
        lengths.add(len(text))
    return [text.encode() for text in texts]
