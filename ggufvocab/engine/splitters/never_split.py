"""Words that WordPiece must keep whole, sorted by the earliest stage that would break them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ggufvocab.engine.normalizers import bert_rules, maps
from ggufvocab.engine.splitters.kept import KeptWords
from ggufvocab.engine.stage import Stage
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import WordPiece
from ggufvocab.recipe.normalize import BertNormalizer
from ggufvocab.recipe.split import BertPreTokenizer
from ggufvocab.spelling import CONTINUATION
from ggufvocab.unicode.normal_forms import nfd


class KeptGroup(NamedTuple):
    ids: dict[bytes, int]
    trigger_bytes: set[int]  # each word has one of these bytes


class NeverSplit(NamedTuple):
    before_normalizing: KeptGroup
    before_splitting: KeptGroup
    in_model: dict[bytes, int]


class Kept(NamedTuple):
    before_normalizing: Sequence[Stage]
    before_splitting: Sequence[Stage]
    in_model: dict[bytes, int]


def kept_words(recipe: Recipe, words: Sequence[str]) -> Kept:
    if not words:
        return Kept([], [], {})
    match recipe.normalize, recipe.split, recipe.model:
        case (BertNormalizer() as step,), (BertPreTokenizer(),), WordPiece() as model:
            rules = bert_rules.rules_of(replace(step, pad_ideographs=False))
            early, late, in_model = sort_words(words, rules, partial(_id_of, recipe, model))
            kinds = bert_rules.kinds(step.unicode, ideographs=step.pad_ideographs)
            first, second = ([KeptWords(kinds, *group)] if group.ids else [] for group in (early, late))
            return Kept(first, second, in_model)
    needed = "BERT's normalizer and pre-tokenizer" if isinstance(recipe.model, WordPiece) else "WordPiece"
    raise InputError(
        f"never_split works with {needed} only.\n"
        "Add the words as tokens: `ggufvocab edit --add-token`, or in Python add_tokens(words, single_word=True)."
    )


def _id_of(recipe: Recipe, model: WordPiece, word: bytes) -> int:
    continues = word.startswith(CONTINUATION)
    token = model.tokens.find((model.continuation if continues else model.word_start) + word.removeprefix(CONTINUATION))
    if token is None:
        token = next((one.id for one in recipe.specials.tokens if one.text == word), model.unknown_id)
    if token is None:
        raise InputError(f"{quoted(word)} is not a token, and there is no unknown token.\nAdd it with add_tokens.")
    return token


def sort_words(words: Iterable[str], rules: bert_rules.BertRules, id_of: Callable[[bytes], int]) -> NeverSplit:
    actions, kinds = bert_rules.actions(rules)[0], bert_rules.kinds(rules.unicode)
    groups = NeverSplit(KeptGroup({}, set()), KeptGroup({}, set()), {})
    for word in words:
        token = id_of(word.encode())
        # BertTokenizerLegacy composes the text before it looks, so the decomposed spelling counts too.
        for spelling in {word} if word.isascii() else {word, "".join(map(chr, nfd(map(ord, word), "16.0")))}:
            changed = [char for char in spelling if actions[ord(char)] not in (maps.KEEP, maps.PAD)]
            breaking = changed or [char for char in spelling if kinds[ord(char)] == bert_rules.PUNCTUATION]
            if not changed:
                groups.in_model[spelling.encode()] = token
            if breaking:
                group = groups.before_normalizing if changed else groups.before_splitting
                group.ids[spelling.encode()] = token
                group.trigger_bytes.add(breaking[0].encode()[0])
    return groups
