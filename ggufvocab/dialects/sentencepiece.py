"""The `sentencepiece` dialect, as of version 0.2.3."""

import numpy as np

from ggufvocab.dialects.loading import flag_settings
from ggufvocab.dialects.recipe import Recipe, Special
from ggufvocab.dialects.source_loading import SourceLoader
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab


def recipe(vocab: Vocab) -> Recipe:
    loader = SourceLoader(vocab, "sentencepiece", ("ugm", "spm"))
    tokens, scores, is_unigram = loader.tokens, loader.scores, loader.model.algorithm == "ugm"
    user_defined = loader.ids_of_type(TokenType.USER_DEFINED)
    pieces = np.isin(
        loader.types, (TokenType.NORMAL, TokenType.USER_DEFINED, *(() if is_unigram else [TokenType.UNUSED]))
    )
    loader.require_ordered_scores(pieces)
    if is_unigram:
        scores[user_defined] = 0.1 * (tokens.lengths[user_defined] - 1)
    else:  # merges are ranked by the scores' bits, which puts -0.0 below 0.0
        scores[(scores == 0) & np.signbit(scores)] = -np.finfo(np.float32).smallest_subnormal
    add_space, collapse = loader.space_flags()
    as_suffix = bool(vocab.extras.get("whitespace_as_suffix"))
    add_bos, add_eos = loader.setting("add_bos", loader.model.add_bos), loader.setting("add_eos", loader.model.add_eos)
    return loader.recipe(
        **flag_settings(vocab, add_bos, add_eos),
        add_special=False,
        parse_special=False,
        skip_special=True,
        specials=tuple(
            Special(token, tokens[token], True) for token in loader.ids_of_type(TokenType.CONTROL, TokenType.UNKNOWN)
        ),
        charsmap=loader.charsmap() if vocab.charsmap else None,
        shielded=tuple(user_defined),
        escape_spaces=True,
        collapse_spaces=collapse,
        collapse_by_piece=True,
        space_prefix=add_space and not as_suffix,
        space_as_suffix=add_space and as_suffix,
        pieces=pieces,
        frozen=() if is_unigram else tuple(user_defined),
        split_unused=not is_unigram,
        sums="float32" if is_unigram else "float64",
        unknown_id=loader.special_ids.get("unk"),
        unknown_score=loader.unknown_score() if is_unigram else 0.0,
        byte_ids=loader.byte_fallback(),
        on_unknown="fuse" if "unk" in loader.special_ids else "fail",
        decoding="sentencepiece",
        strip_first_space=add_space or collapse,
        unk_surface=as_bytes(vocab.extras.get("unk_surface", " ⁇ ")),
    )
