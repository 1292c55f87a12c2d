"""The `llama.cpp` dialect, as of commit f5e6915."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.dialects import llama_names, llama_tokens
from ggufvocab.dialects.loading import CONVERT_AGAIN, Loader, flag_settings, pair_settings
from ggufvocab.dialects.recipe import Recipe, Special
from ggufvocab.engine.models import dna
from ggufvocab.escape import quoted
from ggufvocab.fields import KEYS, ValueType, role_key
from ggufvocab.formats.pretokenizers import PRETOKENIZERS, Pretokenizer
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenOptions, TokenType
from ggufvocab.vocab import Vocab

_UNREAD = ("chat_template", "huggingface_json")
_ALSO_ACCEPTED = {KEYS["scores"].name: ValueType.INT32, KEYS["charsmap"].name: ValueType.INT8}


def recipe(vocab: Vocab) -> Recipe:
    loader = Loader(vocab, "llama.cpp", _as_loaded(vocab.tokens))
    _check_types(loader)
    model, stored_types = loader.model, loader.types.copy()
    row = loader.pretokenizer() if model.has_merges else Pretokenizer((), (), clean_spaces=model.clean_spaces)
    # Unigram's tables are built before any token is retyped.
    settings = _unigram(loader) if model.algorithm == "ugm" else {}
    llama_tokens.assign_roles(loader, default_bos=row.default_bos)
    stop_ids = llama_tokens.stop_ids(loader, row.stop_names)
    _check_byte_tokens(loader)

    add_bos = loader.setting("add_bos", model.add_bos or row.add_bos, "pre" if row.add_bos else "default")
    if row.force_bos and not add_bos:
        add_bos, loader.origins["add_bos"] = True, "pre"
    common = flag_settings(vocab, add_bos, loader.setting("add_eos", model.add_eos)) | {
        "stop_ids": stop_ids,
        "specials": _specials(loader),
        "longest_special_first": True,
        "invalid_utf8": "allow-surrogates",
        "pieces": np.ones(len(loader.tokens), bool),
        "unknown_id": loader.special_ids.get("unk"),
        "strip_first_space": loader.setting("add_space_prefix", model.space_prefix),
        "clean_spaces": loader.setting("clean_spaces", row.clean_spaces, "pre" if model.has_merges else "default"),
    }
    scheme = _prepend_scheme(loader)
    if model.has_merges:
        settings = _bpe(loader, row, scheme)
    elif model.algorithm == "spm":
        settings = _spm(loader)
    elif model.algorithm == "wpm":
        settings = _wordpiece(loader)
    elif model.algorithm in ("plamo2", "plamo3"):
        settings = {"pieces": stored_types != TokenType.BYTE, "byte_ids": _plamo_bytes(loader)}
    elif model.algorithm != "ugm":
        settings = pair_settings(vocab, (), ()) | {"invalid_utf8": "keep"}
    return loader.recipe(**common | settings)


def _as_loaded(tokens: Strings) -> Strings:
    if b"\0" not in tokens.data and tokens.lengths.all():
        return tokens
    return Strings.of(text.partition(b"\0")[0] or b"[EMPTY_%d]" % token for token, text in enumerate(tokens))


def _check_types(loader: Loader) -> None:
    unread = {
        *_UNREAD,
        *(() if loader.model.has_merges else ["merges"]),
        *(() if loader.vocab.model == "t5" else ["charsmap"]),
    }
    keys = [key for name, key in KEYS.items() if name not in unread]
    wrong = []
    for key in (*keys, *map(role_key, (*llama_names.ROLES, *llama_names.OLD_ROLES))):
        found = loader.vocab.fields.get(key.name)
        if found and (
            found.type is not key.type or found.item_type not in (key.item_type, _ALSO_ACCEPTED.get(key.name))
        ):
            wanted = f"{key.item_type.name}[]" if key.item_type is not None else key.type.name
            cause = f"{key.name} is stored as {found.type_name}, and llama.cpp takes only {wanted.lower()}"
            loader.refuse("wrong-type", cause, "Run `ggufvocab fix` on it.", key=key.name)
            wrong.append(key.name)
    # A key of the wrong type reads as absent, which is not a second fault.
    loader.refusals[:] = [one for one in loader.refusals if one.kind == "wrong-type" or one.key not in wrong]


def _check_byte_tokens(loader: Loader) -> None:
    """llama.cpp renders every token while it loads."""
    if loader.model.algorithm in ("spm", "ugm", "wpm") or loader.model.has_merges:
        typed = loader.ids_of_type(TokenType.BYTE)
        if ids := [token for token in typed if loader.model.algorithm == "wpm" or len(loader.tokens[token]) < 3]:
            cause = f"token {ids[0]} {quoted(loader.tokens[ids[0]])} cannot be a byte token here"
            loader.refuse("bad-byte-tokens", cause, "Change its type with `ggufvocab edit`.", ids=ids)


def _specials(loader: Loader) -> tuple[Special, ...]:
    ids = loader.ids_of_type(TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
    options = llama_tokens.stripping(loader, ids)
    text_of = dna.shown_texts(loader.tokens) if loader.model.algorithm == "hybriddna" else loader.tokens.__getitem__
    are_control = (loader.types[ids] != TokenType.USER_DEFINED).tolist()
    plain = TokenOptions()
    return tuple(
        Special(token, text_of(token), control, options.get(token, plain))
        for token, control in zip(ids, are_control, strict=True)
    )


def _prepend_scheme(loader: Loader) -> str:
    scheme: str | None = loader.vocab.get("prepend_scheme")
    allowed = ("never", "first") if loader.model.has_merges else ("never", "first", "always")
    if scheme is not None and scheme not in allowed:
        cause = f"its prepend scheme {quoted(scheme)} is not one that llama.cpp takes for this model"
        step = f"Set prepend_scheme to {' or '.join(allowed)} with `ggufvocab edit`."
        loader.refuse("bad-prepend-scheme", cause, step, key=KEYS["prepend_scheme"].name)
    return scheme or "never"


def _unigram(loader: Loader) -> dict[str, Any]:
    pieces = np.isin(loader.types, (TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.UNUSED))
    user_defined = loader.ids_of_type(TokenType.USER_DEFINED)
    unknown_score = loader.unknown_score()
    loader.scores[user_defined] = 0
    loader.require_ordered_scores(pieces)
    collapse = loader.setting("remove_extra_whitespaces", False)
    return {
        "pieces": pieces,
        "unknown_score": unknown_score,
        "rewrites": ("nfc-16.0",) if loader.vocab.get("nfc") else (),
        "charsmap": loader.charsmap(),
        "shielded": tuple(user_defined),
        "shield_prefixes": True,
        "escape_spaces": True,
        "collapse_spaces": collapse,
        "space_prefix": collapse or bool(loader.vocab.get("add_space_prefix")),
        "prefix_blank": False,
    }


def _spm(loader: Loader) -> dict[str, Any]:
    loader.require_ordered_scores(np.ones(len(loader.tokens), bool))
    byte_ids = [
        token if token >= 0 else loader.tokens.find(bytes([byte])) for byte, token in enumerate(loader.byte_ids())
    ]
    return {
        "invalid_utf8": "keep",
        "escape_spaces": True,
        "space_prefix": loader.setting("add_space_prefix", True),
        "byte_ids": tuple(-1 if token is None else token for token in byte_ids),
        "on_unknown": "fail",
    }


def _wordpiece(loader: Loader) -> dict[str, Any]:
    lowercase = loader.setting("lowercase", True)
    strip_accents = loader.setting("strip_accents", lowercase)
    return pair_settings(loader.vocab, ("bos",), ("sep",)) | {
        "lowercase": lowercase,
        "decompose": "first" if strip_accents else "no",
        "drop_marks": "all" if strip_accents else "none",
    }


def _bpe(loader: Loader, row: Pretokenizer, scheme: str) -> dict[str, Any]:
    spaced_words = loader.vocab.model == "whitespace"
    lowercase = spaced_words and loader.setting("lowercase", row.lowercase)
    rewrite = (
        "refuse-spaces" if loader.vocab.model != "whitespace" and row is PRETOKENIZERS["whitespace"] else row.rewrite
    )
    has_unknown = "unk" in loader.special_ids
    return {
        "merges": loader.merges(required=loader.vocab.pre != "kimi-k2"),
        "patterns": row.patterns,
        "byte_level": row.byte_level,
        "spaced_words": spaced_words,
        "rewrites": ("lowercase",) * lowercase + ((rewrite,) if rewrite else ()),
        "escape_spaces": row.escape_spaces,
        "space_prefix": scheme == "first",
        "prefix_after_special": False,
        "prefix_before_space": False,
        "whole_words": "all" if row.ignore_merges else "newlines" if row.whole_newlines else "no",
        "byte_ids": None if row.unknown_token else _ascii_ids(loader) if row.byte_level else loader.byte_ids(),
        "on_unknown": "drop" if not row.unknown_token else "each" if has_unknown else "fail",
        "dna_auto_tags": bool(loader.vocab.get("dna_auto_tags")),
    }


def _ascii_ids(loader: Loader) -> tuple[int, ...]:
    """The fallback looks up single bytes of the alphabet's spelling, and only visible ASCII is spelt with one."""
    found = (loader.tokens.find(bytes([byte])) if 0x20 < byte < 0x7F else None for byte in range(256))
    return tuple(-1 if token is None else token for token in found)


def _plamo_bytes(loader: Loader) -> tuple[int, ...]:
    ids: NDArray[np.int32] = np.zeros(256, np.int32)
    spellings = {b"<0x%02x>" % byte: byte for byte in range(256)}
    for token in loader.ids_of_type(TokenType.BYTE):
        if (text := loader.tokens[token]).startswith(b"<0x") and text.lower() in spellings:
            ids[spellings[text.lower()]] = token
    if not ids.all():  # llama.cpp takes id 0 for "absent"
        loader.refuse("bad-byte-tokens", f"it has no byte token for <0x{ids.argmin():02X}>", CONVERT_AGAIN)
    return tuple(ids.tolist())
