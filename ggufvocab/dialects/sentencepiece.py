"""The `sentencepiece` dialect, as of version 0.2.3."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ggufvocab.base.spelling import MARK
from ggufvocab.dialects.loading import SourceLoader
from ggufvocab.dialects.runtime import Loaded, Runtime
from ggufvocab.recipe import Recipe, decode, normalize
from ggufvocab.recipe.model import Model, Spm, Unigram
from ggufvocab.recipe.specials import MatchSpecials, Special
from ggufvocab.recipe.split import Metaspace
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

_UNK_SURFACE = " ⁇ ".encode()


def load(vocab: Vocab, runtime: Runtime) -> Loaded:
    loader, facts = SourceLoader(vocab, runtime, ("ugm", "spm")), vocab.facts
    add_space, collapse = loader.space_flags()
    controls = loader.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN)
    marking = Metaspace(
        prefix=add_space and not facts.whitespace_as_suffix,
        suffix=add_space and facts.whitespace_as_suffix,
        before_space=True,
        on_deleted=True,
        replacement=MARK if facts.escape_whitespaces else " ",
    )
    surface = _UNK_SURFACE if facts.unk_surface is None else facts.unk_surface
    pieces = decode.SentencePieces(
        loader.tokens, loader.types, loader.special_ids.get("unk"), add_space or collapse, collapse, surface
    )
    denormalizers = [decode.Denormalize(facts.denormalizer)] if facts.denormalizer else []
    recipe = Recipe(
        specials=MatchSpecials(tuple(Special(token, loader.tokens[token], True) for token in controls)),
        normalize=tuple(_normalizers(loader, collapse=collapse)),
        split=(marking,),
        model=_model(loader),
        post=loader.usual_template(loader.model.add_bos),
        decode=(pieces, *denormalizers, decode.CleanSpaces("transformers")),
    )
    return loader.loaded(recipe, add_special=False, parse_special=False, skip_special=True)


def _normalizers(loader: SourceLoader, *, collapse: bool) -> Iterator[normalize.Normalizer]:
    if user_defined := loader.ids_of_type(TokenType.USER_DEFINED):
        yield normalize.Shield(tuple(loader.tokens[token] for token in user_defined))
    if loader.vocab.charsmap and (blob := loader.charsmap()):
        yield normalize.Charsmap(blob)
    if collapse:
        yield normalize.CollapseSpaces(by_piece=True)


def _model(loader: SourceLoader) -> Model:
    tokens, scores, user_defined = loader.tokens, loader.scores, loader.ids_of_type(TokenType.USER_DEFINED)
    unknown_id, byte_ids = loader.special_ids.get("unk"), loader.byte_fallback()
    pieces = np.isin(loader.types, (TokenType.NORMAL, TokenType.USER_DEFINED))
    if loader.model.algorithm == "ugm":
        loader.require_ordered_scores(pieces)
        scores[user_defined] = 0.1 * (tokens.lengths[user_defined] - 1)
        return Unigram(
            tokens, pieces, scores, loader.unknown_score(), "float32", unknown_id=unknown_id, byte_ids=byte_ids
        )
    unused = loader.ids_of_type(TokenType.UNUSED)
    pieces[unused] = True
    loader.require_ordered_scores(pieces)
    # Merges are ranked by the scores' bits, which puts -0.0 below 0.0.
    scores[(scores == 0) & np.signbit(scores)] = -np.finfo(np.float32).smallest_subnormal
    return Spm(
        tokens,
        pieces,
        scores,
        frozen=tuple(user_defined),
        unused=tuple(unused),
        unknown_id=unknown_id,
        byte_ids=byte_ids,
        on_unknown="fail" if unknown_id is None else "fuse",
    )


def older_releases(loaded: Loaded) -> dict[str, Recipe]:
    """What version 0.2.1 runs. Its Unigram sums scores, and scores user-defined pieces, in other ways."""
    recipe, model = loaded.recipe, loaded.recipe.model
    if not isinstance(model, Unigram):
        return {}
    scores, user_defined = model.scores.copy(), loaded.types == TokenType.USER_DEFINED
    # Its highest score starts from the least positive float, not from the lowest.
    highest = scores[loaded.types == TokenType.NORMAL].max(initial=np.finfo(np.float32).tiny)
    scores[user_defined] = model.tokens.lengths[user_defined] * highest - 0.1
    return {"sentencepiece 0.2.1": replace(recipe, model=replace(model, sums="mixed", scores=scores))}
