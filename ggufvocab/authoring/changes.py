"""What a repair or an edit changed, read from the data before and after."""

from collections.abc import Iterator
from dataclasses import dataclass

from ggufvocab.audit.compare.arrays import unequal_entries, unequal_keys
from ggufvocab.escape import json_text, printable, quoted
from ggufvocab.fields import KEYS, Field, ValueType, role_of
from ggufvocab.tokens import type_name
from ggufvocab.vocab import Vocab

_NAMES = {key.name: name for name, key in KEYS.items()}
_BY_ID = ("tokens", "types", "scores")


@dataclass(frozen=True)
class Change:
    kind: str  # a setting such as "pre" or "types", a role such as "eos", or else the key
    key: str
    ids: tuple[int, ...]
    message: str
    reason: str  # a rule's code, "reference" or "edit"


def changes_between(before: Vocab, after: Vocab, reason: str) -> Iterator[Change]:
    for key in unequal_keys(before, after):
        old, new = before.fields.get(key), after.fields.get(key)
        role = role_of(key)
        kind = role or _NAMES.get(key, key)
        ids = tuple(unequal_entries(before.get(kind), after.get(kind))) if kind in _BY_ID and not role else ()
        if ids:
            count = f"{len(ids):,} entries, first " if ids[1:] else ""
            token = f" {quoted(after.tokens[ids[0]])}" if kind != "tokens" and ids[0] < len(after) else ""
            what = f"{count}id {ids[0]}{token}: {_entry(before, kind, ids[0])} -> {_entry(after, kind, ids[0])}"
        elif old and new and old.type_name != new.type_name:
            what = f"{old.type_name} {_value(before, key, old)} -> {new.type_name} {_value(after, key, new)}"
        else:
            what = f"{_value(before, key, old)} -> {_value(after, key, new)}"
        if role and after.special_ids.get(role, -1) in range(len(after)):
            ids = (after.special_ids[role],)
        yield Change(json_text(kind), json_text(key), ids, f"{printable(key)}: {what}", reason)


def _entry(vocab: Vocab, kind: str, token: int) -> str:
    values = vocab.get(kind)
    if values is None or token >= len(values):
        return "absent"
    value = values[token]
    return quoted(value) if kind == "tokens" else type_name(int(value)) if kind == "types" else f"{value:g}"


def _value(vocab: Vocab, key: str, stored: Field | None) -> str:
    if stored is None:
        return "absent"
    value = stored.value
    if stored.type is ValueType.ARRAY:
        return f"{len(value):,} entries"
    if isinstance(value, str):
        return quoted(value, limit=40) + (f" ({len(value):,} characters)" if value[40:] else "")
    if role_of(key) and stored.type.is_integer and 0 <= value < len(vocab):
        return f"{value} {quoted(vocab.tokens[value])}"
    return str(value).lower()
