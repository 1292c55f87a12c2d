"""From a recipe to a running engine: the stages of `front`, then those of the model."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ggufvocab.bpe import Bpe
from ggufvocab.engine.cache import WordModel
from ggufvocab.engine.front import Front, front
from ggufvocab.engine.models.scripted import Divert, ScriptedModel
from ggufvocab.engine.runner import Engine
from ggufvocab.engine.stage import Scripted, Stage, link
from ggufvocab.engine.ugm_parts import UnigramParts
from ggufvocab.recipe import Recipe, model
from ggufvocab.spelling import BYTE_TOKEN_START, byte_of
from ggufvocab.spm import Spm
from ggufvocab.ugm import Unigram
from ggufvocab.wpm import WordPiece


def engine_for(recipe: Recipe, never_split: Sequence[str] = (), cache_bytes: int | None = None) -> Engine:
    stages = front(recipe, never_split)
    last = model_stages(recipe.model, stages)
    for stage in last:
        if isinstance(stage, WordModel) and cache_bytes is not None:
            stage.limit_cache(cache_bytes)
    rest = link(last)
    first = link([*stages.special_tokens, *stages.normalize, *stages.pre_tokenize], rest)
    return Engine(first, template=[item.id for item in recipe.post.single], fused_id=fused_id(recipe.model), model=rest)


def model_stages(step: model.Model, stages: Front) -> list[Stage]:
    match step:
        case model.Unigram():
            return _unigram(step, restarts=stages.restarts)
        case model.Spm():
            return [Spm(step)]
        case model.Bpe() if not _is_rare(step, byte_level=stages.byte_level):
            return [Bpe(step, byte_level=stages.byte_level)]
        case model.WordPiece():
            return [WordPiece(step, kept=stages.kept)]
    return [_rare_model(step, stages)]


def fused_id(step: model.Model) -> int | None:
    """The token that the engine must put for each run of unknown characters, if the model leaves any."""
    if isinstance(step, model.Merging):
        return step.unknown_id if min(step.byte_ids or [-1]) < 0 and step.on_unknown == "fuse" else None
    return step.unknown_id if isinstance(step, model.Unigram) else None


def _unigram(step: model.Unigram, *, restarts: bool) -> list[Stage]:
    viterbi = Unigram(step)
    stages: list[Stage] = [
        UnigramParts(viterbi, step.tokens, step.scores, pieces=step.pieces, restarts=restarts),
        viterbi,
    ]
    if not (step.bytes_by_run and step.byte_ids):
        return stages
    from ggufvocab.engine.models.hugging_face import UnigramByRuns

    by_runs = UnigramByRuns(step, restarts=restarts)
    if min(step.byte_ids) < 0:
        return [ScriptedModel(by_runs)]
    # With every byte at hand, a run differs from its characters only where the unknown token's spelling is in it.
    spelling = b"" if step.unknown_id is None else step.tokens[step.unknown_id]
    return [Divert(spelling, by_runs), *stages] if spelling else stages


def _is_rare(step: model.Bpe, *, byte_level: bool) -> bool:
    """Whether a BPE has an option that the compiled one lacks."""
    if step.continuation or step.word_end:
        return True
    if step.unknown_merges:
        return False
    if step.byte_ids and (max(step.byte_ids[0x80:]) >= 0 if byte_level else min(step.byte_ids) < 0):
        return True
    gives_unknown = step.unknown_id is not None and step.on_unknown in ("fuse", "each")
    unknown = step.tokens[step.unknown_id or 0] if gives_unknown else None
    starts = [text for text in (unknown, BYTE_TOKEN_START if step.byte_ids else None) if text]
    return any(part == unknown or (step.byte_ids and byte_of(part) is not None) for part in _parts(step, starts))


def _parts(step: model.Bpe, starts: Sequence[bytes]) -> Iterator[bytes]:
    """The parts of each merge that holds one of `starts`."""
    for start in starts:
        search, at = re.compile(re.escape(start)).search, -1  # several times as fast as bytes.find
        while found := search(step.merges.data, at + 1):
            at = found.start()
            yield from step.merges[int(np.searchsorted(step.merges.offsets, at, "right")) - 1].split(step.separator)


def _rare_model(step: model.Model, stages: Front) -> Stage:
    from ggufvocab.engine.models.hugging_face import AffixedBpe, WordLookup
    from ggufvocab.engine.models.plamo import Plamo
    from ggufvocab.engine.models.rwkv import Rwkv

    match step:
        case model.Bpe():
            return ScriptedModel(AffixedBpe(step, byte_level=stages.byte_level))
        case model.WordLevel():
            return ScriptedModel(WordLookup(step))
        case model.Rwkv():
            return Scripted(Rwkv(step.tokens, step.unknown_id))
        case model.Plamo():
            byte_ids = step.byte_ids or ()
            return Scripted(
                Plamo(step.tokens, step.scores, pieces=step.pieces, byte_ids=byte_ids, segment=step.segment)
            )
    return Scripted(partial(_hashed_chunks, len(step.tokens)))


def _hashed_chunks(size: int, text: bytes) -> Iterator[int]:
    for start in range(0, len(text), 5):
        yield sum(byte * 31**power for power, byte in enumerate(reversed(text[start : start + 5]))) % size
