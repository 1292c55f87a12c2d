"""The `hf` dialect: AutoTokenizer in transformers 5. docs/dialects.md lists what it assumes of each family."""

import re
from typing import Any

import numpy as np

from ggufvocab.dialects import embedded
from ggufvocab.dialects.loading import UNKNOWN_PENALTY, flag_settings, pair_settings
from ggufvocab.dialects.recipe import Recipe, Special
from ggufvocab.dialects.source_loading import ABSENT, SourceLoader
from ggufvocab.spelling import SPACE_MARK
from ggufvocab.tokens import ADDED_SCORE, PADDING_SCORE, TokenOptions, TokenType
from ggufvocab.vocab import Vocab

_SENTINEL = re.compile(rb"<extra_id_\d+>")


def recipe(vocab: Vocab) -> Recipe:
    loader = SourceLoader(vocab, "hf", ("ugm", "spm", "wpm", "bpe"))
    pipeline = embedded.read(loader)
    options = {**pipeline.token_options, **vocab.token_options}
    algorithm = loader.model.algorithm
    # A .model's own user-defined pieces stay inside the SPM model; all others are added tokens.
    frozen = {
        token
        for token in (loader.ids_of_type(TokenType.USER_DEFINED) if algorithm == "spm" else ())
        if token not in options and loader.scores[token] != ADDED_SCORE
    }
    settings = {
        "specials": _added_tokens(loader, options, frozen),
        "pieces": loader.types != ABSENT,
        "unknown_id": loader.special_ids.get("unk"),
        "decoding": "hf",
        "clean_spaces": loader.setting("clean_spaces", False) and algorithm in ("ugm", "wpm"),
    }
    if algorithm == "wpm":
        settings |= _wordpiece(loader)
        # A bare added token would otherwise pass for a continuation.
        settings["pieces"][[one.id for one in settings["specials"] if one.text == loader.tokens[one.id]]] = False
    elif algorithm == "ugm":
        settings |= _unigram(loader, options)
    elif algorithm == "spm":
        settings |= _spm(loader, frozen, options)
    elif algorithm == "bpe":
        settings |= _bpe(loader, has_patterns="patterns" in pipeline.settings)
    loader.special_ids |= pipeline.special_ids
    return loader.recipe(**settings | pipeline.settings)


def _added_tokens(loader: SourceLoader, options: dict[int, TokenOptions], frozen: set[int]) -> tuple[Special, ...]:
    specials = []
    for token in loader.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED):
        text, control = loader.tokens[token], bool(loader.types[token] != TokenType.USER_DEFINED)
        if token not in frozen:
            content = text.removeprefix(SPACE_MARK) if loader.model.algorithm == "wpm" else text
            specials.append(Special(token, content, control, options.get(token, TokenOptions(normalized=not control))))
    return tuple(specials)


def _flags(loader: SourceLoader, default_bos: bool) -> dict[str, Any]:
    return flag_settings(
        loader.vocab, loader.setting("add_bos", default_bos), loader.setting("add_eos", loader.model.add_eos)
    )


def _metaspace(loader: SourceLoader, default_scheme: str) -> dict[str, Any]:
    add_space, collapse = loader.space_flags()
    scheme = loader.setting("prepend_scheme", default_scheme)
    add_space = add_space and scheme != "never"
    return _flags(loader, loader.model.add_bos) | {
        "rewrites": ("nfc-9.0",) if loader.vocab.get("nfc") else (),
        "charsmap": loader.charsmap() if loader.vocab.charsmap else None,
        "charsmap_by_grapheme": True,
        "escape_spaces": True,
        "collapse_spaces": collapse,
        "space_prefix": add_space,
        "prefix_after_special": scheme == "always",
        "prefix_before_space": False,
        "strip_first_space": add_space,
        "byte_ids": loader.byte_fallback(),
    }


def _unigram(loader: SourceLoader, options: dict[int, TokenOptions]) -> dict[str, Any]:
    pieces = loader.types != ABSENT
    # The converter's placeholder score marks a token that the .model lacks. T5's sentinels and XLM-R's mask are
    # in Hugging Face's model all the same, with the score 0.
    for token in loader.ids_of_type(TokenType.CONTROL, TokenType.USER_DEFINED):
        if loader.scores[token] in (ADDED_SCORE, PADDING_SCORE):
            loader.scores[token] = 0
            assumed = loader.types[token] == TokenType.CONTROL and token not in options
            pieces[token] = assumed or bool(_SENTINEL.fullmatch(loader.tokens[token]))
    loader.require_ordered_scores(pieces)
    settings = _metaspace(loader, "always")
    return settings | {
        "any_whitespace": settings["collapse_spaces"] and settings["space_prefix"] and settings["prefix_after_special"],
        "pieces": pieces,
        "sums": "per-word",
        "unknown_score": float(loader.scores[pieces].min(initial=np.finfo(np.float32).max)) - UNKNOWN_PENALTY,
    }


def _spm(loader: SourceLoader, frozen: set[int], options: dict[int, TokenOptions]) -> dict[str, Any]:
    pieces = loader.types == TokenType.NORMAL
    # A piece that became a whole-word token still forms by merging inside other words.
    for token in (token for token, chosen in options.items() if chosen.single_word and 0 <= token < len(pieces)):
        pieces[token] = loader.scores[token] != ADDED_SCORE
    loader.require_ordered_scores(pieces)
    return _metaspace(loader, "first") | {
        "pieces": pieces,
        "merge_by_list": True,
        "unknown_merges": False,
        "frozen": tuple(sorted(frozen)),
        "whole_words": "all" if frozen else "no",
        "on_unknown": "fuse" if "unk" in loader.special_ids else "drop",
    }


def _wordpiece(loader: SourceLoader) -> dict[str, Any]:
    for role, spelling in ("bos", "[CLS]"), ("sep", "[SEP]"), ("mask", "[MASK]"), ("pad", "[PAD]"):
        if loader.origins.get(role) == "default" and spelling.encode() in loader.tokens:
            del loader.special_ids[role]
        loader.find_role(role, spelling)
    if "sep" not in loader.special_ids:
        loader.set_role("sep", loader.special_ids.get("eos"), "file")
    lowercase = loader.setting("lowercase", True)
    strip_accents = loader.setting("strip_accents", lowercase)
    return pair_settings(loader.vocab, ("bos",), ("sep",)) | {
        "add_bos": True,
        "add_eos": True,
        "unicode": "8.0",
        "lowercase": lowercase,
        "decompose": "full" if strip_accents else "no",
        "drop_marks": "nonspacing" if strip_accents else "none",
        "drop_control_spaces": True,
        "max_word_chars": 100,
        "mark_starts_word": False,
    }


def _bpe(loader: SourceLoader, *, has_patterns: bool) -> dict[str, Any]:
    row = loader.pretokenizer(warn=not has_patterns)
    spaced_words = loader.vocab.model == "whitespace"
    rewrites = {
        "nfc-9.0": loader.setting("nfc", row.nfc, "pre"),
        "lowercase": spaced_words and loader.setting("lowercase", row.lowercase),
    }
    scheme = loader.setting("prepend_scheme", "never")
    has_unknown = "unk" in loader.special_ids and not row.byte_level
    return _flags(loader, row.add_bos or row.force_bos) | {
        "merges": loader.merges(),
        "last_merge_wins": True,
        "unknown_merges": False,
        "unicode": "16.0",
        "patterns": row.published,
        "byte_level": row.byte_level,
        "byte_level_prefix": row.byte_level and loader.setting("add_space_prefix", False),
        "spaced_words": spaced_words,
        "rewrites": (*(name for name, wanted in rewrites.items() if wanted), *([row.rewrite] if row.rewrite else ())),
        "escape_spaces": row.escape_spaces,
        "space_prefix": row.escape_spaces and scheme != "never",
        "strip_first_space": row.escape_spaces and scheme != "never",
        "prefix_after_special": scheme == "always",
        "prefix_before_space": False,
        "whole_words": "all" if row.ignore_merges else "no",
        "byte_ids": None if row.byte_level else loader.byte_fallback(),
        "on_unknown": "drop" if not has_unknown else "each" if row.unknown_token else "fuse",
    }
