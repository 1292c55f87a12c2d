"""The GGUF model and keys that come nearest to a recipe. What they miss is found by reading them back."""

from typing import Any

from ggufvocab.formats.splitting import patterns_of, recognise
from ggufvocab.formats.tokenizer_json.rows import scheme_of
from ggufvocab.recipe import Recipe, normalize, split
from ggufvocab.recipe.model import Bpe, Unigram
from ggufvocab.recipe.simplify import MARK_SPACES
from ggufvocab.recipe.step import Pattern
from ggufvocab.spelling import MARK


def model_of(recipe: Recipe) -> str:
    """A value for tokenizer.ggml.model."""
    if not isinstance(recipe.model, Bpe):
        return "t5" if isinstance(recipe.model, Unigram) else "bert"
    if recipe.find(split.ByteLevel) or recipe.find(normalize.ByteLetters):
        return "gpt2"
    return "llama" if _metaspace(recipe) or MARK_SPACES in recipe.normalize else "whitespace"


def settings_of(recipe: Recipe) -> dict[str, Any]:
    """As `Vocab.replace` takes them, for a simplified recipe."""
    model, (before, after) = model_of(recipe), recipe.post.sides
    settings: dict[str, Any] = {"pre": "whitespace" if model == "whitespace" else "default"}
    settings |= {"add_bos": len(before) == 1, "add_eos": len(after) == 1, "add_sep": len(separator(recipe)) == 1}
    if model != "bert" and recipe.find(normalize.Nfc):
        settings["nfc"] = True
    if model in ("bert", "whitespace"):
        settings |= _casing(recipe, accents=model == "bert")
    elif model == "gpt2":
        settings |= {"add_space_prefix": True} if recipe.find(split.AddSpace) else {}
        patterns, whole_words = patterns_of(recipe), getattr(recipe.model, "whole_words", "no") == "all"
        flags = {name: bool(settings.get(name)) for name in ("nfc", "add_bos", "add_sep")}
        settings["pre"] = None if patterns is None else recognise(patterns, ignore_merges=whole_words, **flags)
    else:
        settings |= _spaces(recipe)
    return settings


def separator(recipe: Recipe) -> list[int]:
    """What goes between the texts of a pair. Llama's template repeats BOS there, which is no separator."""
    (before, after), between = recipe.post.sides, recipe.post.between
    return [] if between == before and not after else between


def _metaspace(recipe: Recipe) -> split.Metaspace | None:
    return next((one for one in recipe.split if isinstance(one, split.Metaspace) and one.replacement == MARK), None)


def _casing(recipe: Recipe, *, accents: bool) -> dict[str, bool]:
    bert = recipe.find(normalize.BertNormalizer)
    settings = {"lowercase": bool(recipe.find(normalize.Lowercase) or (bert and bert.lowercase))}
    if accents:
        settings["strip_accents"] = bool(recipe.find(normalize.StripAccents) or (bert and bert.drop_marks != "none"))
    return settings


def _spaces(recipe: Recipe) -> dict[str, Any]:
    metaspace, charsmap = _metaspace(recipe), recipe.find(normalize.Charsmap)
    collapses = any(getattr(step, "pattern", None) == Pattern(" {2,}") for step in recipe.normalize)
    settings: dict[str, Any] = {
        "add_space_prefix": bool(metaspace and metaspace.prefix) or normalize.Prepend(MARK) in recipe.normalize,
        "remove_extra_whitespaces": collapses
        or bool(recipe.find(normalize.CollapseSpaces) or recipe.find(split.WhitespaceSplit)),
        "charsmap": charsmap and charsmap.blob,
    }
    if metaspace and metaspace.prefix == settings["add_space_prefix"]:
        settings["prepend_scheme"] = scheme_of(metaspace)
    return settings
