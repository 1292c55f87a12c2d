"""The stages of a tokenizer.json, and its model without the vocabulary."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ggufvocab.dialects.embedded import MALFORMED
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.errors import GGUFVocabError, VocabError
from ggufvocab.formats.layout import MARK
from ggufvocab.formats.pipeline import Pipeline
from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.patterns.known import GPT2
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

Document = dict[str, Any]
Template = Sequence[tuple[str, int]]  # "$A", "$B" or a token's text, with its type id

_STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder", "model")


def stages(vocab: Vocab, recipe: Recipe, texts: Sequence[str]) -> Document:
    """Those of the source, if the vocabulary kept them and has not been edited since; else those of its family."""
    if kept := _kept_stages(vocab, recipe):
        return kept
    own_rules = recipe.spaced_words or not all(name.startswith("nfc") for name in recipe.rewrites)
    if own_rules or (recipe.algorithm == "bpe" and not (recipe.byte_level or recipe.escape_spaces)):
        raise VocabError(
            f"{vocab.source} depends on rules that are written into llama.cpp's code.\n"
            "Use the tokenizer.json of the model that it was converted from."
        )
    unknown = None if recipe.unknown_id is None else texts[recipe.unknown_id]
    if recipe.algorithm == "wpm":
        document = _word_piece(recipe, unknown)
    elif recipe.algorithm == "bpe" and recipe.byte_level:
        document = _byte_level(vocab, recipe)
    else:
        document = _sentencepiece(recipe, texts, unknown)
    single, pair = templates_of(recipe, texts)
    ids = {text: token for token, text in enumerate(texts)}
    return document | {"post_processor": post_processor(single, pair, ids)}


def templates_of(recipe: Recipe, texts: Sequence[str]) -> tuple[Template, Template]:
    def spelt(roles: Sequence[str]) -> list[str]:
        if absent := [role for role in roles if recipe.special_ids.get(role, len(texts)) >= len(texts)]:
            raise VocabError(
                f"The vocabulary adds a {absent[0]} token to each text, but names none.\n"
                f"Name it with `ggufvocab edit --set {absent[0]}=ID`."
            )
        return [texts[recipe.special_ids[role]] for role in roles]

    single = [(text, 0) for text in (*spelt(recipe.prefix), "$A", *spelt(recipe.suffix))]
    second = [(text, recipe.second_type_id) for text in (*spelt(recipe.between), "$B", *spelt(recipe.suffix))]
    return single, single + second


def post_processor(single: Template, pair: Template, ids: Mapping[str, int]) -> Document:
    def items(template: Template) -> list[Document]:
        return [
            {"Sequence": {"id": text[1], "type_id": type_id}}
            if text in ("$A", "$B")
            else {"SpecialToken": {"id": text, "type_id": type_id}}
            for text, type_id in template
        ]

    tokens = sorted({text for text, _ in (*single, *pair)} - {"$A", "$B"})
    return {
        "type": "TemplateProcessing",
        "single": items(single),
        "pair": items(pair),
        "special_tokens": {text: {"id": text, "ids": [ids[text]], "tokens": [text]} for text in tokens},
    }


def isolate(texts: Sequence[str]) -> Document:
    """A pre-tokenizer that sets each of `texts` apart."""
    return _split("|".join(map(re.escape, sorted(texts, key=len, reverse=True))))


def _kept_stages(vocab: Vocab, recipe: Recipe) -> Document | None:
    text = vocab.extras.get("huggingface_json") or vocab.get("huggingface_json")
    if not text:
        return None
    try:
        document = json.loads(text)
        pipeline = Pipeline(document, vocab.source)
    except (GGUFVocabError, *MALFORMED):
        return None
    same = pipeline.model == vocab.model and all(
        (vocab.charsmap if name == "charsmap" else vocab.get(name)) == value
        for name, value in pipeline.settings.items()
        if value is not None
    )
    for role, added in (("bos", pipeline.prefix), ("eos", pipeline.suffix)):
        same &= len(added) != 1 or added[0] == recipe.special_ids.get(role)
    return {stage: document.get(stage) for stage in _STAGES} if same else None


def _sequence(key: str, steps: Sequence[Document]) -> Document | None:
    return {"type": "Sequence", key: list(steps)} if len(steps) > 1 else next(iter(steps), None)


def _rewrites(recipe: Recipe) -> list[Document]:
    return [{"type": "NFC"} for name in recipe.rewrites if name.startswith("nfc")]


def _split(pattern: str) -> Document:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _word_piece(recipe: Recipe, unknown: str | None) -> Document:
    if unknown is None:
        raise VocabError("WordPiece needs an unknown token.\nName one with `ggufvocab edit --set unk=ID`.")
    return {
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": recipe.drop_marks != "none",
            "lowercase": recipe.lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": recipe.max_word_chars or 100,
        },
    }


def _byte_level(vocab: Vocab, recipe: Recipe) -> Document:
    patterns = list(PRETOKENIZERS[vocab.pre or "default"].published)
    own_pattern = patterns[-1:] == [GPT2]
    step = {
        "type": "ByteLevel",
        "add_prefix_space": recipe.byte_level_prefix,
        "trim_offsets": True,
        "use_regex": own_pattern,
    }
    return {
        "normalizer": _sequence("normalizers", _rewrites(recipe)),
        "pre_tokenizer": _sequence("pretokenizers", [*map(_split, patterns[: len(patterns) - own_pattern]), step]),
        "decoder": step,
        "model": {"type": "BPE", "ignore_merges": recipe.whole_words == "all"},
    }


def _sentencepiece(recipe: Recipe, texts: Sequence[str], unknown: str | None) -> Document:
    """Unigram, SPM, and the BPEs that mark spaces as SPM does."""
    scheme = "never" if not recipe.space_prefix else "always" if recipe.prefix_after_special else "first"
    unigram, byte_fallback = recipe.algorithm == "ugm", recipe.byte_ids is not None
    by_word = unigram and recipe.any_whitespace
    normalizers: list[Document] = _rewrites(recipe)
    if recipe.charsmap:
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": base64.b64encode(recipe.charsmap).decode()})
    if recipe.collapse_spaces and not by_word:
        normalizers.append({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "})
        normalizers.append({"type": "Replace", "pattern": {"Regex": r"\A | \z"}, "content": ""})
    metaspace: Document = {"type": "Metaspace", "replacement": MARK, "prepend_scheme": scheme, "split": unigram}
    splitters: list[Document] = [*([{"type": "WhitespaceSplit"}] if by_word else []), metaspace]
    added = {special.id for special in recipe.specials}
    if whole := [
        text for at, text in enumerate(texts) if recipe.types[at] == TokenType.USER_DEFINED and at not in added
    ]:
        splitters.append(isolate(whole))
    if recipe.patterns:
        splitters += map(_split, recipe.patterns)
    decoders: list[Document] = [
        {"type": "Replace", "pattern": {"String": MARK}, "content": " "},
        *([{"type": "ByteFallback"}] if byte_fallback else []),
        {"type": "Fuse"},
        *([{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if recipe.space_prefix else []),
    ]
    model: Document = {"type": "Unigram", "unk_id": recipe.unknown_id}
    if not unigram:
        model = {"type": "BPE", "unk_token": unknown, "fuse_unk": True, "ignore_merges": recipe.whole_words == "all"}
    return {
        "normalizer": _sequence("normalizers", normalizers),
        "pre_tokenizer": _sequence("pretokenizers", splitters),
        "decoder": metaspace if unigram and not byte_fallback else _sequence("decoders", decoders),
        "model": model | {"byte_fallback": byte_fallback},
    }
