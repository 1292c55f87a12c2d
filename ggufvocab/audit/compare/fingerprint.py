"""A short hash that two files share when llama.cpp turns every text into the same ids for both."""

import dataclasses
import hashlib

import numpy as np

from ggufvocab.additions import padding_ids
from ggufvocab.dialects import recipe_for
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.vocab import Vocab

# These describe a recipe, govern decoding or pairs, or are hashed in a form of their own.
_NOT_PLAIN = {
    *("dialect", "stop_ids", "origins", "refusals", "warnings", "skip_special", "between", "second_type_id"),
    *("decoding", "strip_first_space", "unk_surface", "clean_spaces"),
    *("tokens", "types", "scores", "pieces", "merges", "charsmap", "specials", "shielded", "unknown_id"),
    *("special_ids", "add_bos", "add_eos", "prefix", "suffix"),
}


def fingerprint(vocab: Vocab) -> str:
    """Padding, tensors, templates, stop tokens and the way of decoding play no part."""
    recipe = recipe_for(vocab)
    digest = hashlib.sha256()
    for part in _parts(recipe, set(padding_ids(vocab))):
        digest.update(len(part).to_bytes(8, "little"))
        digest.update(part)
    return digest.hexdigest()[:16]


def _parts(recipe: Recipe, padding: set[int]) -> list[bytes]:
    size = len(recipe.tokens)
    while size - 1 in padding:
        size -= 1
    real = np.ones(size, bool)
    real[[token for token in padding if token < size]] = False
    lengths = recipe.tokens.lengths[:size]
    text = recipe.tokens.data[: recipe.tokens.offsets[size]]
    if not real.all():
        text = np.frombuffer(text, np.uint8)[np.repeat(real, lengths)].tobytes()
    pieces = real & recipe.pieces[:size] if len(recipe.pieces) else real
    parts = [text, (lengths * real).astype("<u4").tobytes(), pieces.tobytes(), recipe.charsmap or b""]
    if recipe.algorithm not in ("bpe", "wpm") and len(recipe.scores):
        # Adding zero makes -0.0 and 0.0 one value.
        parts.append((np.where(pieces, recipe.scores[:size], 0) + 0).astype("<f4").tobytes())
    if recipe.merges is not None:
        parts += [recipe.merges.data, recipe.merges.offsets.astype("<u8").tobytes()]

    settings = {
        field.name: getattr(recipe, field.name) for field in dataclasses.fields(recipe) if field.name not in _NOT_PLAIN
    }
    settings |= {
        "added": [[recipe.special_ids.get(role) for role in roles] for roles in (recipe.prefix, recipe.suffix)],
        "specials": sorted((one.id, one.control, *one.options) for one in recipe.specials if one.id not in padding),
        "shielded": sorted(set(recipe.shielded) - padding),
        "unknown_id": recipe.unknown_id if recipe.on_unknown in ("fuse", "each") and not recipe.byte_ids else None,
        "refusals": sorted({refusal.kind for refusal in recipe.refusals}),
    }
    return [*parts, ascii(sorted(settings.items())).encode()]
