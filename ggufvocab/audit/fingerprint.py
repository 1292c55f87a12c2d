"""A short hash that two files share when llama.cpp turns every text into the same ids for both."""

import dataclasses
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ggufvocab.dialects.runtime import Loaded
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Model
from ggufvocab.recipe.normalize import Shield
from ggufvocab.recipe.simplify import canonical
from ggufvocab.recipe.step import Step
from ggufvocab.strings import Strings
from ggufvocab.vocab import Vocab, padding_ids


def fingerprint(vocab: Vocab, loaded: Loaded) -> str:
    """The hash of a vocabulary as it was `loaded`. Padding, tensors, templates, stops and decoding play no part."""
    recipe = _without_padding(canonical(loaded.recipe), set(padding_ids(vocab)))
    steps = (recipe.read, recipe.specials, *recipe.normalize, *recipe.split, recipe.model)
    rest = recipe.post.single, loaded.missing_role, sorted({refusal.kind.name for refusal in loaded.refusals})
    digest = hashlib.sha256(ascii(rest).encode())
    for part in (part for step in steps for part in _parts(step)):
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()[:16]


def _without_padding(recipe: Recipe, padding: set[int]) -> Recipe:
    model = recipe.model
    texts = {model.tokens[token] for token in padding}
    shields = (
        dataclasses.replace(step, texts=kept) if isinstance(step, Shield) else step
        for step in recipe.normalize
        if not isinstance(step, Shield) or (kept := tuple(text for text in step.texts if text not in texts))
    )
    specials = tuple(special for special in recipe.specials.tokens if special.id not in padding)
    return dataclasses.replace(
        recipe,
        specials=dataclasses.replace(recipe.specials, tokens=specials),
        normalize=tuple(shields),
        model=_trimmed(model, padding),
    )


def _trimmed(model: Model, padding: set[int]) -> Model:
    size = len(model.tokens)
    while size - 1 in padding:
        size -= 1
    inner = [token for token in padding if token < size]
    tokens = Strings(model.tokens.data[: model.tokens.offsets[size]], model.tokens.offsets[: size + 1])
    pieces = model.pieces[:size].copy()
    pieces[inner] = False
    # Adding zero makes -0.0 and 0.0 one value.
    scores: dict[str, Any] = (
        {"scores": np.where(pieces, model.scores[:size], 0) + 0} if hasattr(model, "scores") else {}
    )
    return dataclasses.replace(model, tokens=tokens.with_items(dict.fromkeys(inner, b"")), pieces=pieces, **scores)


def _parts(step: Step) -> Iterator[bytes]:
    yield type(step).__name__.encode()
    for field in dataclasses.fields(step):
        value = getattr(step, field.name)
        if isinstance(value, Strings):
            yield from (value.data, value.offsets.astype("<u8").tobytes())
        elif isinstance(value, np.ndarray):
            yield value.astype(value.dtype.newbyteorder("<")).tobytes()
        else:
            yield value if isinstance(value, bytes) else ascii(value).encode()
