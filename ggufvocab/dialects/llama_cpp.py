"""The `llama.cpp` dialect: the recipe for each algorithm, and the rules for roles, stop tokens and stripping."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import SPACE_MARK, byte_of, byte_token, kmer_text
from ggufvocab.dialects import llama_names
from ggufvocab.dialects import llama_names as names
from ggufvocab.dialects.loading import CONVERT_AGAIN, Loader
from ggufvocab.dialects.runtime import (
    BAD_BYTE_TOKENS,
    BAD_PREPEND_SCHEME,
    NAME_NEEDS_TOKENS,
    WRONG_TYPE,
    Loaded,
    Runtime,
)
from ggufvocab.fields import KEYS, ValueType, role_key
from ggufvocab.formats.pretokenizers import PRETOKENIZERS, Pretokenizer
from ggufvocab.recipe import Recipe, model, normalize, split
from ggufvocab.recipe.decode import CleanSpaces, LlamaPieces
from ggufvocab.recipe.specials import MatchSpecials, ReadUtf8, Special
from ggufvocab.recipe.step import Pattern
from ggufvocab.showing import quoted_token
from ggufvocab.strings import Strings, as_bytes
from ggufvocab.tokens import TokenOptions, TokenType
from ggufvocab.vocab import Vocab

_UNICODE = "15.1"
_UNREAD = ("chat_template", "huggingface_json")
_ALSO_ACCEPTED = {KEYS["scores"].name: ValueType.INT32, KEYS["charsmap"].name: ValueType.INT8}


def load(vocab: Vocab, runtime: Runtime) -> Loaded:
    loader = Loader(vocab, runtime, _as_loaded(vocab.tokens))
    _check_types(loader)
    kind, stored_types = loader.model, loader.types.copy()
    row = loader.pretokenizer() if kind.has_merges else Pretokenizer((), (), clean_spaces=kind.clean_spaces)
    # Unigram's tables are built before any token is retyped.
    unigram = _unigram(loader) if kind.algorithm == "ugm" else None
    assign_roles(loader, default_bos=row.default_bos)
    stops = stop_ids(loader, row.stop_names)
    _check_byte_tokens(loader)

    loader.add_bos = loader.setting("add_bos", kind.add_bos or row.add_bos, "pre" if row.add_bos else "default")
    if row.force_bos and not loader.add_bos:
        loader.add_bos, loader.origins["add_bos"] = True, "pre"
    loader.add_eos = loader.setting("add_eos", kind.add_eos)
    texts = _shown_texts(loader)
    specials, scheme = _specials(loader, texts), _prepend_scheme(loader)
    recipe = unigram or _by_algorithm(loader, row, scheme, stored_types)
    roles = ("bos",) * loader.add_bos, ("eos",) * loader.add_eos
    fixed = {"wpm": (("bos",), ("sep",)), "rwkv": ((), ()), "test": ((), ()), "none": ((), ())}
    cleans = loader.setting("clean_spaces", row.clean_spaces, "pre" if kind.has_merges else "default")
    recipe = replace(
        recipe,
        read=ReadUtf8("keep" if kind.algorithm in ("spm", "rwkv", "test", "none") else "allow-surrogates"),
        specials=MatchSpecials(specials, "longest"),
        model=replace(recipe.model, unknown_id=loader.special_ids.get("unk")),
        post=loader.template(*fixed.get(kind.algorithm, roles)),
        decode=(_pieces(loader, row, texts, scheme), CleanSpaces("llama.cpp", cleans)),
    )
    return loader.loaded(recipe, stop_ids=stops)


def older_releases(loaded: Loaded) -> dict[str, Recipe]:
    """What build 9222 runs. It ignores the keys on case, accents, NFC and cleaning spaces."""
    recipe = loaded.recipe
    steps = tuple(
        replace(step, lowercase=True, decompose="first", drop_marks="none")
        if isinstance(step, normalize.BertNormalizer)
        else step
        for step in recipe.normalize
        if not isinstance(step, normalize.Nfc)
    )
    cleans = loaded.clean_spaces
    if loaded.algorithm in ("wpm", "ugm", "spm"):
        cleans = loaded.algorithm == "wpm"
    elif loaded.origins.get("clean_spaces") == "file":  # it ignores the key, so the default may be the other value
        cleans = not cleans
    decode = (*recipe.decode[:-1], CleanSpaces("llama.cpp", cleans))
    return {"llama.cpp b9222": replace(recipe, normalize=steps, decode=decode)}


def _by_algorithm(loader: Loader, row: Pretokenizer, scheme: str, stored_types: NDArray[np.int32]) -> Recipe:
    algorithm, tokens, every = loader.model.algorithm, loader.tokens, np.ones(len(loader.tokens), bool)
    if loader.model.has_merges:
        return _bpe(loader, row, scheme, every)
    if algorithm == "spm":
        return _spm(loader, every)
    if algorithm == "wpm":
        return _wordpiece(loader, every)
    if algorithm in ("plamo2", "plamo3"):
        pieces, byte_ids = stored_types != TokenType.BYTE, _plamo_bytes(loader)
        return Recipe(model=model.Plamo(tokens, pieces, loader.scores, algorithm == "plamo3", byte_ids=byte_ids))
    return Recipe(model=(model.Rwkv if algorithm == "rwkv" else model.HashedChunks)(tokens, every))


def _pieces(loader: Loader, row: Pretokenizer, texts: Strings, scheme: str) -> LlamaPieces:
    spellings: dict[str, Any] = {"rwkv": "rwkv", "test": "test", "plamo2": "plamo", "plamo3": "plamo"}
    spelling = spellings.get(loader.model.algorithm, "marks")
    if loader.model.has_merges and not row.escape_spaces:
        spelling = "plain" if row.rewrite == "soprano" else "letters"
    strips = loader.setting("add_space_prefix", loader.model.space_prefix)
    is_marked = loader.model.has_merges and scheme == "first"
    return LlamaPieces(texts, loader.types, spelling, "shown" if is_marked else "first" if strips else "no")


def _shown_texts(loader: Loader) -> Strings:
    """The k-mers of a DNA model come after its token for unknown ones."""
    tokens = loader.tokens
    if loader.model.algorithm != "hybriddna" or (last := tokens.find(b"<oov>")) is None:
        return tokens
    return tokens.with_items({token: kmer_text(tokens[token]) for token in range(last + 1, len(tokens))})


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
            loader.refuse(WRONG_TYPE, cause, "Run `ggufvocab fix` on it.", key=key.name)
            wrong.append(key.name)
    # A key of the wrong type reads as absent, which is not a second fault.
    loader.refusals[:] = [found for found in loader.refusals if found.kind is WRONG_TYPE or found.key not in wrong]


def _check_byte_tokens(loader: Loader) -> None:
    """llama.cpp renders every token while it loads."""
    if loader.model.algorithm in ("spm", "ugm", "wpm") or loader.model.has_merges:
        typed = loader.ids_of_type(TokenType.BYTE)
        if ids := [token for token in typed if loader.model.algorithm == "wpm" or len(loader.tokens[token]) < 3]:
            cause = f"token {ids[0]} {quoted_token(loader.vocab, ids[0])} cannot be a byte token here"
            loader.refuse(BAD_BYTE_TOKENS, cause, "Change its type with `ggufvocab edit`.", ids=ids)


def _specials(loader: Loader, texts: Strings) -> tuple[Special, ...]:
    ids = loader.ids_of_type(TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
    options = stripping(loader, ids)
    are_control = (loader.types[ids] != TokenType.USER_DEFINED).tolist()
    plain = TokenOptions()
    return tuple(
        Special(token, texts[token], control, options.get(token, plain))
        for token, control in zip(ids, are_control, strict=True)
    )


def _prepend_scheme(loader: Loader) -> str:
    scheme: str | None = loader.vocab.get("prepend_scheme")
    allowed = ("never", "first") if loader.model.has_merges else ("never", "first", "always")
    if scheme is not None and scheme not in allowed:
        cause = f"its prepend scheme {quoted(scheme)} is not one that llama.cpp takes for this model"
        step = f"Set prepend_scheme to {' or '.join(allowed)} with `ggufvocab edit`."
        loader.refuse(BAD_PREPEND_SCHEME, cause, step, key=KEYS["prepend_scheme"].name)
    return scheme or "never"


def _unigram(loader: Loader) -> Recipe:
    pieces = np.isin(loader.types, (TokenType.NORMAL, TokenType.USER_DEFINED, TokenType.UNUSED))
    user_defined = loader.ids_of_type(TokenType.USER_DEFINED)
    unknown_score = loader.unknown_score()
    loader.scores[user_defined] = 0
    loader.require_ordered_scores(pieces)
    steps: list[normalize.Normalizer] = [normalize.Nfc("16.0")] if loader.vocab.get("nfc") else []
    if user_defined:
        steps.append(normalize.Shield(tuple(loader.tokens[token] for token in user_defined), prefixes=True))
    if blob := loader.charsmap():
        steps.append(normalize.Charsmap(blob))
    if collapse := loader.setting("remove_extra_whitespaces", False):
        steps.append(normalize.CollapseSpaces())
    prefix = collapse or bool(loader.vocab.get("add_space_prefix"))
    return Recipe(
        normalize=tuple(steps),
        split=(split.Metaspace(prefix, before_space=True, on_blank=False),),
        model=model.Unigram(loader.tokens, pieces, loader.scores, unknown_score),
    )


def _spm(loader: Loader, pieces: NDArray[np.bool_]) -> Recipe:
    loader.require_ordered_scores(pieces)
    found = (token if token >= 0 else loader.tokens.find(bytes([byte])) for byte, token in enumerate(loader.byte_ids()))
    byte_ids = tuple(-1 if token is None else token for token in found)
    return Recipe(
        split=(split.Metaspace(loader.setting("add_space_prefix", True), before_space=True),),
        model=model.Spm(loader.tokens, pieces, loader.scores, byte_ids=byte_ids, on_unknown="fail"),
    )


def _wordpiece(loader: Loader, pieces: NDArray[np.bool_]) -> Recipe:
    lowercase = loader.setting("lowercase", True)
    strip_accents = loader.setting("strip_accents", lowercase)
    normalizer = normalize.BertNormalizer(
        lowercase=lowercase,
        decompose="first" if strip_accents else "no",
        drop_marks="all" if strip_accents else "none",
        drop_control_spaces=False,
        unicode=_UNICODE,
    )
    return Recipe(
        normalize=(normalizer,),
        split=(split.BertPreTokenizer(_UNICODE),),
        model=model.WordPiece(loader.tokens, pieces, word_start=SPACE_MARK),
    )


def _bpe(loader: Loader, row: Pretokenizer, scheme: str, pieces: NDArray[np.bool_]) -> Recipe:
    by_whitespace = loader.vocab.model == "whitespace"
    normalizers: list[normalize.Normalizer] = []
    if by_whitespace and loader.setting("lowercase", row.lowercase):
        normalizers.append(normalize.Lowercase(_UNICODE))
    if row is PRETOKENIZERS["whitespace"] and not by_whitespace:
        normalizers.append(normalize.Rewrite("refuse-spaces"))
    elif row.rewrite and row.rewrite != "mark-lines":
        normalizers.append(normalize.Rewrite(row.rewrite))
    splitters: list[split.Splitter] = []
    if row.escape_spaces or scheme == "first":
        splitters.append(split.Metaspace(scheme == "first", after_special=False, marks_spaces=row.escape_spaces))
    if row.rewrite == "mark-lines":
        splitters.append(split.MarkLines())
    if loader.model.algorithm == "hybriddna":
        splitters.append(split.Dna(loader.tokens, bool(loader.vocab.get("dna_auto_tags"))))
    if by_whitespace:
        splitters.append(split.WhitespaceSplit())
    splitters += (split.Split(Pattern(pattern), unicode=_UNICODE) for pattern in row.patterns)
    return Recipe(
        normalize=tuple(normalizers),
        split=(*splitters, *[split.ByteLevel()] * row.byte_level),
        model=model.Bpe(
            loader.tokens,
            pieces,
            loader.merges(required=loader.vocab.pre != "kimi-k2"),
            whole_words="all" if row.ignore_merges else "newlines" if row.whole_newlines else "no",
            last_merge_wins=False,
            unknown_merges=True,
            byte_ids=None if row.unknown_token else _ascii_ids(loader) if row.byte_level else loader.byte_ids(),
            on_unknown="drop" if not row.unknown_token else "each" if "unk" in loader.special_ids else "fail",
        ),
    )


def _ascii_ids(loader: Loader) -> tuple[int, ...]:
    """The fallback looks up single bytes of the alphabet's spelling, and only visible ASCII is spelt with one."""
    found = (loader.tokens.find(bytes([byte])) if 0x20 < byte < 0x7F else None for byte in range(256))
    return tuple(-1 if token is None else token for token in found)


def _plamo_bytes(loader: Loader) -> tuple[int, ...]:
    ids: NDArray[np.int32] = np.zeros(256, np.int32)
    for token in loader.ids_of_type(TokenType.BYTE):
        if (byte := byte_of(loader.tokens[token])) is not None:
            ids[byte] = token
    if not ids.all():  # llama.cpp takes id 0 for "absent"
        loader.refuse(
            BAD_BYTE_TOKENS, f"it has no byte token for {byte_token(int(ids.argmin())).decode()}", CONVERT_AGAIN
        )
    return tuple(ids.tolist())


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
