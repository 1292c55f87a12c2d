"""llama.cpp's load-time rules for special tokens: roles, the stop set and stripping."""

from ggufvocab.dialects import llama_names as names
from ggufvocab.dialects.loading import Loader
from ggufvocab.dialects.runtime import NAME_NEEDS_TOKENS
from ggufvocab.escape import quoted
from ggufvocab.fields import KEYS
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenOptions, TokenType


def assign_roles(loader: Loader, *, default_bos: bool) -> None:
    for role, token in loader.model.default_ids.items():
        if default_bos or role != "bos":
            loader.set_role(role, token, "default")
    for stored, role in ({role: role for role in names.ROLES} | names.OLD_ROLES).items():
        loader.set_role(role, loader.vocab.special_ids.get(stored), "file")
    for role, spellings in names.ROLE_SPELLINGS.items():
        if role not in loader.special_ids and (found := _ids(loader, spellings)):
            loader.set_role(role, found[0], "spelling")
            loader.types[found[0]] = TokenType.CONTROL


def stop_ids(loader: Loader, more_spellings: tuple[str, ...]) -> tuple[int, ...]:
    """Also retypes the tokens that the rules name."""
    spelt = _ids(loader, names.STOP_SPELLINGS + more_spellings)
    loader.types[spelt] = TokenType.CONTROL
    loader.types[_ids(loader, names.USER_DEFINED_SPELLINGS)] = TokenType.USER_DEFINED
    stops = {*spelt, *(token for role, token in loader.special_ids.items() if role in names.STOP_ROLES)}
    for rule in names.STOP_EXCEPTIONS:
        token = loader.tokens.find(rule.token)
        applies = all(stops.intersection(_ids(loader, group)) for group in rule.groups)
        if token in stops and applies and (rule.present is None or rule.present.encode() in loader.tokens):
            stops.remove(token)
            loader.types[token] = TokenType[rule.type]
    return tuple(sorted(stops))


def stripping(loader: Loader, specials: list[int]) -> dict[int, TokenOptions]:
    for rule in names.STRIPPING:
        if trigger := _trigger(loader, rule):
            if absent := [text for text in rule.needs if text.encode() not in loader.tokens]:
                cause = (
                    f"its name contains {quoted(trigger)}, so llama.cpp looks up {', '.join(absent)}, which it lacks"
                )
                step = "Give it another name with `ggufvocab edit --set name=NAME`."
                loader.refuse(NAME_NEEDS_TOKENS, cause, step, key=KEYS["name"].name)
            if rule.left:
                return dict.fromkeys(_ids(loader, (rule.left,)), TokenOptions(lstrip=True))
            return dict.fromkeys({*specials} - {*_ids(loader, rule.all_right_except)}, TokenOptions(rstrip=True))
    return {}


def _trigger(loader: Loader, rule: names.Stripping) -> str | None:
    for setting, triggers in rule.triggers.items():
        value = as_bytes(loader.vocab.get(setting) or "")
        for trigger in triggers:
            if trigger.encode() in (value.lower() if setting == "name" else value):
                loader.origins["strip"] = "pre" if setting == "pre" else "name"
                return trigger
    return None


def _ids(loader: Loader, spellings: tuple[str, ...]) -> list[int]:
    return [token for token in map(loader.tokens.find, spellings) if token is not None]
