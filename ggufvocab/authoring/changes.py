"""What a repair or an edit changed, read from the data before and after."""

from collections.abc import Iterator
from dataclasses import dataclass

from ggufvocab.audit.compare.arrays import unequal_entries, unequal_keys
from ggufvocab.escape import json_text, printable, quoted
from ggufvocab.fields import KEYS, Field, ValueType, role_of
from ggufvocab.showing import quoted_token, told_apart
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
            token = f" {quoted_token(after, ids[0])}" if kind != "tokens" and ids[0] < len(after) else ""
            what = f"{count}id {ids[0]}{token}: {' -> '.join(_entries(before, after, kind, ids[0]))}"
        elif old and new and old.type_name != new.type_name:
            what = f"{old.type_name} {_value(before, key, old)} -> {new.type_name} {_value(after, key, new)}"
        else:
            what = f"{_value(before, key, old)} -> {_value(after, key, new)}"
        if role and after.special_ids.get(role, -1) in range(len(after)):
            ids = (after.special_ids[role],)
        yield Change(json_text(kind), json_text(key), ids, f"{printable(key)}: {what}", reason)


def _entries(before: Vocab, after: Vocab, kind: str, token: int) -> Iterator[str]:
    for side, values in enumerate((before.get(kind), after.get(kind))):
        if values is None or token >= len(values):
            yield "absent"
        elif kind == "tokens":
            yield told_apart(before, after, token)[side]
        else:
            yield type_name(int(values[token])) if kind == "types" else f"{values[token]:g}"


def _value(vocab: Vocab, key: str, stored: Field | None) -> str:
    if stored is None:
        return "absent"
    value = stored.value
    if stored.type is ValueType.ARRAY:
        return f"{len(value):,} entries"
    if isinstance(value, str):
        return quoted(value, limit=40) + (f" ({len(value):,} characters)" if value[40:] else "")
    if role_of(key) and stored.type.is_integer and 0 <= value < len(vocab):
        return f"{value} {quoted_token(vocab, value)}"
    return str(value).lower()
