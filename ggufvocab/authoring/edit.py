"""`edit`: changes by hand, given as the text that a command line has, and refused where they add an error."""

import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from ggufvocab.audit.allow import Allow
from ggufvocab.audit.check.checker import Finding, report_on
from ggufvocab.audit.check.rule import respelling, retyping, with_declared_size
from ggufvocab.audit.check.rules import RULES
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.purpose import POOLINGS, pooling_key
from ggufvocab.audit.session import Session
from ggufvocab.base.limits import MAX_TOKEN_BYTES
from ggufvocab.base.messages import first_few, printable, quoted
from ggufvocab.base.spelling import as_word, with_gaps
from ggufvocab.errors import InputError, VocabError
from ggufvocab.fields import KEYS, PREFIX, TEMPLATE_PREFIX, Field, Key, ValueType, role_key, role_of
from ggufvocab.formats.files import TextFile, read_text
from ggufvocab.formats.hf.config import config_of
from ggufvocab.showing import shown_token
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TYPES_BY_NAME
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab, template_key, with_templates

ROLES = (*newest().roles, "cls")
# The architecture says how to read the tensors, so it is no setting of the tokenizer.
SETTINGS = {name: key for name, key in KEYS.items() if key.type is not ValueType.ARRAY and name != "architecture"}
_FLAGS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_NUMBER = re.compile("-?[0-9]{1,20}")


def set_value(vocab: Vocab, name: str, value: str) -> Vocab:
    key = _key(vocab, name)
    parsed: str | int = value
    if role_of(key.name):
        parsed = find_token(vocab, value)
    elif key == pooling_key(vocab):
        parsed = _pooling_number(value)
    elif key.type is ValueType.BOOL:
        if value.lower() not in _FLAGS:
            raise InputError(f"{printable(name)} cannot be {quoted(value)}.\nGive true or false.")
        parsed = _FLAGS[value.lower()]
    elif key.type.is_integer:
        if not _NUMBER.fullmatch(value) or not 0 <= int(value) < 1 << 32:
            raise InputError(f"{printable(name)} cannot be {quoted(value)}.\nGive a whole number, 0 or more.")
        parsed = int(value)
    return _store(vocab, key.name, key.field(parsed))


def _pooling_number(value: str) -> int:
    """The number that a file stores for a pooling type, which is given by its name or by that number."""
    for number, name in enumerate(POOLINGS):
        if value.lower() in (name, str(number)):
            return number
    raise InputError(f"The pooling type cannot be {quoted(value)}.\nGive one of: {', '.join(POOLINGS)}.")


def template_settings(file: TextFile) -> dict[str, str]:
    """Reads a Jinja file, a chat_template.json or a tokenizer_config.json. Returns each template by its setting."""
    name, text = printable(os.fspath(file)), read_text(file).decode()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        if os.fspath(file).lower().endswith(".json") or re.match(r'(?s)\s*\{\s*".*?chat_template"\s*:', text):
            raise InputError(f"{name} is not valid JSON: {error}.\nMend it, or give a file of Jinja alone.") from None
        # Line endings become LF, as they do when transformers reads such a file.
        templates: Mapping[str, str] = {"default": io.StringIO(text, newline=None).read()}
    else:
        templates = _templates_in_json(document, name)
    settings = {}
    for label, template in templates.items():
        if not template.strip():
            raise InputError("The chat template is empty.\nTo remove the model's own, give --unset chat_template.")
        # llama.cpp's converter spells a template's name so.
        setting = "chat_template" if label == "default" else "chat_template." + re.sub("[^A-Za-z0-9]", "_", label)
        if setting in settings:
            raise InputError(f"{name} has two templates that would both be {setting}.\nRename one of them.")
        settings[setting] = template
    return settings


def _templates_in_json(document: object, name: str) -> Mapping[str, str]:
    """Returns the templates by name. `document` is a whole config, or just the value of its "chat_template"."""
    found = document.get("chat_template") if isinstance(document, dict) else document
    templates = config_of({"chat_template": found}).templates
    if not templates:
        raise InputError(
            f'{name} is JSON, and holds no "chat_template".\n'
            "Give the model's chat_template.jinja or chat_template.json, if it has one."
        )
    if isinstance(found, list | dict) and len(found) != len(templates):
        raise InputError(f'{name} has a damaged list of templates.\nGive each its own "name" and a "template".')
    if any(re.search("[\ud800-\udfff]", template) for template in templates.values()):
        raise InputError(f"A template in {name} holds half of a character.\nFetch or save the file again.")
    return templates


def unset(vocab: Vocab, name: str) -> Vocab:
    key = KEYS["charsmap"] if name == "charsmap" else _key(vocab, name)
    return _store(vocab, key.name, None)


def set_text(vocab: Vocab, token: str, text: str) -> Vocab:
    data = as_bytes(text)
    if not 0 < len(data) <= MAX_TOKEN_BYTES:
        raise InputError(f"{quoted(text)} cannot be a token.\nGive 1 to {MAX_TOKEN_BYTES:,} bytes.")
    return respelling({find_token(vocab, token): data})(vocab)


def set_type(vocab: Vocab, token: str, name: str) -> Vocab:
    kind, found = TYPES_BY_NAME.get(name.lower().replace("_", "-")), find_token(vocab, token)
    if kind is None:
        raise InputError(f"{quoted(name)} is not a token type.\nUse one of: {', '.join(TYPES_BY_NAME)}.")
    if vocab.types is not None and found >= len(vocab.types):
        raise VocabError(f"{vocab.source} has fewer types than tokens.\nRun `ggufvocab fix --unsafe` on it first.")
    return retyping([found], kind)(vocab)


def add_tokens(vocab: Vocab, texts: Sequence[str], *, special: bool, fill_padding: bool, outgrow: bool) -> Vocab:
    grown, rows = vocab.add_tokens(texts, special=special, fill_padding=fill_padding), vocab.embedding_rows
    if rows is not None and len(grown) > max(rows, len(vocab)) and not outgrow:
        advice = "There is too little padding to fill" if fill_padding else "Use padding slots with --fill-padding"
        raise VocabError(
            f"That makes {len(grown):,} tokens for {rows:,} embedding rows, so llama.cpp could not load the model.\n"
            f"{advice}; add --allow F001 only if you will resize the embedding yourself."
        )
    return with_declared_size(grown, len(vocab))


def find_token(vocab: Vocab, value: str) -> int:
    """Returns the id of the token that `value` names: a number is an id, and anything else a token's text."""
    if _NUMBER.fullmatch(value):
        if not 0 <= int(value) < len(vocab):
            raise InputError(f"{vocab.source} has no token {value}.\nGive an id from 0 to {len(vocab) - 1}.")
        return int(value)
    token = vocab.id_of(value)
    if token is None and vocab.model == "bert":
        token = vocab.id_of(as_word(as_bytes(value)))
    if token is None:
        token = _shown_as(vocab, value)
    if token is None:
        raise InputError(
            f"{vocab.source} has no token {quoted(value)}.\n"
            "Look for it with `ggufvocab tokens --search`, or add it with --add-token."
        )
    return token


def _shown_as(vocab: Vocab, value: str) -> int | None:
    """Returns the id of the token that the commands show as `value`, or None. Raises if there are several."""
    text = with_gaps(as_bytes(value))
    found = [token for token in range(len(vocab)) if shown_token(vocab, token) == text]
    if len(found) > 1:
        raise InputError(f"{quoted(value)} could be token {first_few(found, str)} of {vocab.source}.\nGive its id.")
    return found[0] if found else None


def added_findings(session: Session, before: Vocab, after: Vocab) -> list[Finding]:
    """Returns the errors and warnings of `check` that `after` has and `before` does not."""
    old, new = Subject(session, before), Subject(session, after)
    # What a wrong label hid is not the doing of the edit that corrects the label.
    rules = [rule for rule in RULES if rule.applies(old)]
    findings = [finding for finding in report_on(new, rules).findings if finding.severity != "info"]
    codes = {finding.code for finding in findings}
    known = report_on(old, [rule for rule in rules if rule.code in codes]).findings
    return [finding for finding in findings if not any(_covers(earlier, finding, before, after) for earlier in known)]


def refuse_findings(added: Iterable[Finding], allowed: Allow, *, action: str, advice: str) -> None:
    """Raises VocabError for the first finding in `added` whose code is not `allowed`."""
    for finding in added:
        if finding.code not in allowed:
            what = "an error" if finding.severity == "error" else "a warning"
            raise VocabError(
                f"The {action} adds {what}, {finding.code} {finding.name}: {finding.message.splitlines()[0]}\n"
                f"Nothing was written. {advice}, or accept the {finding.severity} with --allow {finding.code}."
            )


def _covers(earlier: Finding, later: Finding, before: Vocab, after: Vocab) -> bool:
    """Whether a fault was there already. One wrong value in place of another is a new fault."""
    same = (earlier.code, earlier.key, earlier.severity) == (later.code, later.key, later.severity)
    stored = after.fields.get(later.key or "")
    rewritten = stored and stored.type is not ValueType.ARRAY and stored != before.fields.get(later.key or "")
    return same and not rewritten and set(later.ids) <= set(earlier.ids)


def _key(vocab: Vocab, name: str) -> Key:
    keys = SETTINGS | {role: role_key(role) for role in (*ROLES, *vocab.special_ids)}
    if vocab.get("architecture"):  # which is part of the key's name
        keys |= dict.fromkeys(("pooling", "pooling_type"), pooling_key(vocab))
    for spelling in (name, name.replace("-", "_")):
        if spelling in keys:
            return keys[spelling]
        # A key's own name serves too, with or without its prefix, and so any role can be named.
        for key in keys.values():
            if key.name in (spelling, PREFIX + spelling):
                return key
    if re.fullmatch(r"\w+_token_id", bare := name.removeprefix(PREFIX), re.ASCII):
        return role_key(role_of(PREFIX + bare) or bare.removesuffix("_token_id"))
    if found := re.fullmatch(r"(?:tokenizer\.)?chat_template\.(\w+)", name, re.ASCII):
        return Key(template_key(found[1]), ValueType.STRING)
    near = [word for word in keys if sorted(word) == sorted(name)] or get_close_matches(name.lower()[:100], keys, n=1)
    hint = f"Did you mean {printable(near[0])}? " if near else ""
    raise InputError(f"{quoted(name)} is not a setting or a role.\n{hint}`ggufvocab edit --help` lists them.")


def _store(vocab: Vocab, key: str, field: Field | None) -> Vocab:
    if key.startswith(TEMPLATE_PREFIX):
        return with_templates(vocab, {key.removeprefix(TEMPLATE_PREFIX): field.value if field else None})
    return vocab.replace_fields({key: field})
