"""The last stage of a chain: the algorithm itself."""

from collections.abc import Iterable, Iterator
from functools import partial

from ggufvocab.bpe import Bpe
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.engine.models.plamo import Plamo
from ggufvocab.engine.models.rwkv import Rwkv
from ggufvocab.engine.splitters.never_split import NeverSplit
from ggufvocab.engine.stage import Scripted, Stage
from ggufvocab.engine.ugm_parts import UnigramParts
from ggufvocab.spelling import SPACE_MARK
from ggufvocab.spm import Spm, merges_by_score
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenType
from ggufvocab.ugm import Unigram
from ggufvocab.wpm import WordPiece

# Starts a word where a literal U+2581 must not. Valid UTF-8 never holds it.
_PRIVATE_MARK = b"\xff"


def model_stages(recipe: Recipe, kept: NeverSplit) -> list[Stage]:
    model = _model(recipe, kept)
    if recipe.algorithm != "ugm":
        return [model]
    restarts = recipe.sums == "per-word"
    return [UnigramParts(model, recipe.tokens, recipe.scores, pieces=recipe.pieces, restarts=restarts), model]


def _model(recipe: Recipe, kept: NeverSplit) -> Stage:
    tokens, unknown_id = recipe.tokens, recipe.unknown_id
    on_unknown = "fail" if unknown_id is None and recipe.on_unknown != "drop" else recipe.on_unknown
    if recipe.algorithm == "ugm":
        return Unigram(
            tokens,
            recipe.scores,
            pieces=recipe.pieces,
            sums=recipe.sums,
            unknown_id=unknown_id,
            unknown_score=recipe.unknown_score,
            byte_ids=recipe.byte_ids,
        )
    if recipe.algorithm == "spm" and not recipe.merge_by_list:
        unused = (recipe.types == TokenType.UNUSED) & recipe.split_unused
        return Spm(
            tokens,
            recipe.scores,
            pieces=recipe.pieces,
            frozen=recipe.frozen,
            unused=unused,
            byte_ids=recipe.byte_ids,
            on_unknown=on_unknown,
            unknown_id=unknown_id,
        )
    if recipe.algorithm in ("spm", "bpe", "hybriddna"):
        return Bpe(
            tokens,
            merges_by_score(tokens, recipe.scores, recipe.pieces) if recipe.merges is None else recipe.merges,
            byte_level=recipe.byte_level,
            whole_words=recipe.whole_words,
            last_merge_wins=recipe.last_merge_wins,
            unknown_merges=recipe.unknown_merges,
            byte_ids=recipe.byte_ids,
            on_unknown=on_unknown,
            unknown_id=unknown_id,
        )
    if recipe.algorithm == "wpm":
        return WordPiece(
            tokens if recipe.mark_starts_word else Strings.of(_privately_marked(recipe)),
            pieces=recipe.pieces,
            mark=SPACE_MARK if recipe.mark_starts_word else _PRIVATE_MARK,
            unknown_id=unknown_id,
            max_chars=recipe.max_word_chars,
            kept=kept.in_model,
        )
    if recipe.algorithm == "rwkv":
        return Scripted(Rwkv(tokens, unknown_id))
    if recipe.algorithm == "test":
        return Scripted(partial(_hashed_chunks, len(tokens)))
    segment = recipe.algorithm == "plamo3"
    return Scripted(Plamo(tokens, recipe.scores, pieces=recipe.pieces, byte_ids=recipe.byte_ids or (), segment=segment))


def fused_id(recipe: Recipe) -> int | None:
    """The token that the engine must put for each run of unknown characters, if the model leaves any."""
    if recipe.algorithm == "ugm":
        return recipe.unknown_id
    may_be_unknown = recipe.algorithm in ("spm", "bpe") and min(recipe.byte_ids or [-1]) < 0
    return recipe.unknown_id if may_be_unknown and recipe.on_unknown == "fuse" else None


def _privately_marked(recipe: Recipe) -> Iterable[bytes]:
    for text, kind in zip(recipe.tokens, recipe.types.tolist(), strict=True):
        starts_word = kind != TokenType.NORMAL or text[:-1].startswith(SPACE_MARK)
        yield _PRIVATE_MARK + text.removeprefix(SPACE_MARK) if starts_word else text


def _hashed_chunks(size: int, text: bytes) -> Iterator[int]:
    """The stand-in tokenizer of llama.cpp's own test models."""
    for start in range(0, len(text), 5):
        yield sum(byte * 31**power for power, byte in enumerate(reversed(text[start : start + 5]))) % size
