"""The stages before the model: special tokens, normalizing and splitting."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ggufvocab.assembly.observing import observer
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.engine.models.dna import DnaSplitter
from ggufvocab.engine.normalizers import rewrites
from ggufvocab.engine.normalizers.bert import BertNormalizer, BertWords, KeptWords
from ggufvocab.engine.normalizers.bert_rules import BertRules
from ggufvocab.engine.normalizers.charsmap import ByGrapheme, ByPrefix
from ggufvocab.engine.normalizers.nfc import Nfc
from ggufvocab.engine.normalizers.repair import Repair
from ggufvocab.engine.normalizers.spaces import Spaces
from ggufvocab.engine.splitters.never_split import KeptGroup, NeverSplit, sort_words
from ggufvocab.engine.splitters.specials import LeftmostFirst, LongestFirst
from ggufvocab.engine.splitters.splitting import splitters
from ggufvocab.engine.stage import Scripted, Stage
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.recipe.specials import Special
from ggufvocab.spelling import SPACE_MARK
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenType


class Front(NamedTuple):
    """The stages before the model, under the names that a trace shows."""

    special_tokens: list[Stage]
    normalize: list[Stage]
    pre_tokenize: list[Stage]


def front_stages(recipe: Recipe, kept: NeverSplit) -> Front:
    raw = [one for one in recipe.specials if not one.options.normalized]
    late = [one for one in recipe.specials if one.options.normalized]
    if late and (normalizers := _normalizers(recipe, trusting=True)):
        normalize = observer(normalizers)
        late = [
            one._replace(text=b"".join(part for part in normalize(one.text, False) if isinstance(part, bytes)))
            for one in late
        ]
    return Front(
        _special_matcher(recipe, raw),
        [
            *_whole_words(recipe, kept.before_normalizing),
            *_normalizers(recipe),
            *_special_matcher(recipe, late),
            *_spacers(recipe),
        ],
        [*_whole_words(recipe, kept.before_splitting), *_splitters(recipe)],
    )


def _special_matcher(recipe: Recipe, specials: Sequence[Special]) -> list[Stage]:
    return [(LongestFirst if recipe.longest_special_first else LeftmostFirst)(specials)] if specials else []


def _whole_words(recipe: Recipe, group: KeptGroup) -> list[Stage]:
    return [KeptWords(recipe.unicode, group.ids, group.trigger_bytes)] if group.ids else []


def _normalizers(recipe: Recipe, *, trusting: bool = False) -> list[Stage]:
    """What runs before normalized added tokens are matched. With `trusting`, nothing that only repairs UTF-8."""
    stages: list[Stage] = []
    allow_surrogates = recipe.invalid_utf8 == "allow-surrogates"
    by_grapheme = recipe.charsmap is not None and recipe.charsmap_by_grapheme
    by_prefix = recipe.algorithm in ("ugm", "spm") and not recipe.charsmap_by_grapheme
    by_prefix = by_prefix and bool(recipe.charsmap or recipe.shielded or recipe.collapse_by_piece)
    stages += [_rewriter(name) for name in recipe.rewrites if name not in rewrites.AFTER_SPACES]
    if recipe.algorithm == "wpm":
        stages.append(BertNormalizer(_bert_rules(recipe)))
    if by_grapheme and recipe.charsmap:
        stages.append(ByGrapheme(recipe.charsmap))
    # The charsmap by prefix repairs as it goes, and does not normalize the U+FFFD that it writes.
    if stages or not (by_prefix or trusting or recipe.invalid_utf8 == "keep"):
        stages.insert(0, Repair(allow_surrogates=allow_surrogates))
    if by_prefix:
        stages.append(
            ByPrefix(
                recipe.charsmap,
                shielded=Strings.of(recipe.tokens[token] for token in recipe.shielded),
                shield_prefixes=recipe.shield_prefixes,
                squeeze=recipe.collapse_spaces and recipe.collapse_by_piece,
                allow_surrogates=allow_surrogates,
            )
        )
    return stages


def _rewriter(name: str) -> Stage:
    return Nfc(name.removeprefix("nfc-")) if name.startswith("nfc-") else Scripted(partial(rewrites.rewrite, name))


def _spacers(recipe: Recipe) -> list[Stage]:
    stages: list[Stage] = []
    if recipe.escape_spaces or recipe.space_prefix:
        stages.append(
            Spaces(
                escape=recipe.escape_spaces,
                collapse=recipe.collapse_spaces,
                by_piece=recipe.collapse_by_piece,
                any_whitespace=recipe.any_whitespace,
                prefix=recipe.space_prefix,
                suffix=recipe.space_as_suffix,
                after_special=recipe.prefix_after_special,
                before_space=recipe.prefix_before_space,
                on_blank=recipe.prefix_blank,
            )
        )
    if recipe.byte_level_prefix:
        stages.append(Scripted(lambda text: [text if text.startswith(b" ") else b" " + text]))
    if late := [_rewriter(name) for name in recipe.rewrites if name in rewrites.AFTER_SPACES]:
        stages += [Repair(allow_surrogates=True), *late]
    return stages


def _splitters(recipe: Recipe) -> list[Stage]:
    stages: list[Stage] = []
    if recipe.algorithm == "wpm":
        return [BertWords(recipe.unicode)]
    if recipe.algorithm == "hybriddna":
        stages.append(Scripted(DnaSplitter(recipe.tokens, auto_tags=recipe.dna_auto_tags)))
    if recipe.spaced_words:
        stages.append(Scripted(rewrites.spaced_words))
    if recipe.merge_by_list and recipe.frozen:
        stages.append(LeftmostFirst([Special(token, recipe.tokens[token], False) for token in recipe.frozen]))
    return stages + splitters(recipe.patterns, recipe.unicode)


def _bert_rules(recipe: Recipe) -> BertRules:
    pad = any(special.options.normalized for special in recipe.specials)
    return BertRules(
        recipe.unicode, recipe.lowercase, recipe.decompose, recipe.drop_marks, recipe.drop_control_spaces, pad
    )


def kept_words(recipe: Recipe, words: Sequence[str]) -> NeverSplit:
    def id_of(word: bytes) -> int:
        token = recipe.tokens.find(word[2:] if word.startswith(b"##") else SPACE_MARK + word)
        if token is None and (bare := recipe.tokens.find(word)) is not None and recipe.types[bare] != TokenType.NORMAL:
            return bare
        if (token := recipe.unknown_id if token is None else token) is None:
            raise InputError(f"{quoted(word)} is not a token, and there is no unknown token.\nAdd it with add_tokens.")
        return token

    if not words:
        return NeverSplit(KeptGroup({}, set()), KeptGroup({}, set()), {})
    if recipe.algorithm != "wpm":
        raise InputError(
            "never_split works with WordPiece only.\n"
            "Add the words as tokens: `ggufvocab edit --add-token`, or in Python add_tokens(words, single_word=True)."
        )
    return sort_words(words, _bert_rules(recipe), id_of)
