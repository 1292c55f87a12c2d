"""The settings in which two recipes differ, in groups that can be swapped as one."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from ggufvocab.dialects.recipe import Recipe

_DESCRIPTIVE = {
    "dialect",
    "stop_ids",
    "origins",
    "refusals",
    "warnings",
    "add_special",
    "parse_special",
    "skip_special",
}
# Fields that have no topic of their own go with the setting that gives them meaning.
_COMPANIONS = {
    "merges": "merge_by_list",
    "strip_first_space": "decoding",
    "suffix": "prefix",
    "between": "prefix",
    "second_type_id": "prefix",
    "add_bos": "prefix",
    "add_eos": "prefix",
    "special_ids": "prefix",
    "byte_level": "escape_spaces",
}
_OWN_TOPICS = {
    "prefix": "which special tokens are added",
    "escape_spaces": "how text is spelt before it is looked up",
    "algorithm": "the algorithm",
    "tokens": "the text that a token has once loaded",
    "types": "the type that a token has once loaded",
    "unk_surface": "the text that an unknown token decodes to",
}
_FIELDS = [field for field in dataclasses.fields(Recipe) if field.name not in _DESCRIPTIVE]
_GROUP_OF = {field.name: _COMPANIONS.get(field.name, field.name) for field in _FIELDS}
TOPICS: dict[str, str] = {
    field.name: field.metadata.get("topic") or _OWN_TOPICS.get(field.name, field.name.replace("_", " "))
    for field in _FIELDS
    if field.name not in _COMPANIONS
}


def unequal_settings(first: Recipe, second: Recipe) -> list[str]:
    """Names from `TOPICS`, in the order of the stages."""
    groups = {group for name, group in _GROUP_OF.items() if not _equal(getattr(first, name), getattr(second, name))}
    return [setting for setting in TOPICS if setting in groups]


def with_settings(recipe: Recipe, source: Recipe, settings: Iterable[str]) -> Recipe:
    wanted = set(settings)
    values = {name: getattr(source, name) for name, group in _GROUP_OF.items() if group in wanted}
    return dataclasses.replace(recipe, **values)


def _equal(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.tobytes() == second.tobytes()
    return first == second
