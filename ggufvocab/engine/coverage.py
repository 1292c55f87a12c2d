"""How much of a word each of a model's tokens covers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ggufvocab.engine.models.scripted import Divert, ScriptedModel
from ggufvocab.engine.stage import Stage
from ggufvocab.recipe.model import Bpe, HashedChunks, Model, Rwkv, Unigram, WordLevel, WordPiece
from ggufvocab.spelling import rwkv_bytes
from ggufvocab.strings import Strings


class Coverage(NamedTuple):
    texts: Strings
    unknown_id: int | None
    byte_ids: tuple[int, ...]
    affixes: tuple[int, int] = (0, 0)  # the bytes of a first and of a later token that are not in the word
    fixed_size: int = 0  # if every token covers as much
    lone_is_word: bool = False  # a word's only token covers all of it, even if it is the unknown token
    bytes_by_run: bool = False  # each byte token covers the whole run of unknown text
    # The next token is looked for past text that the model drops. Hugging Face's BPE does not, and so drifts.
    skips: bool = False
    keeps_unknown: bool = False  # the spaces of an unknown token are those of the text that it covers
    # Where lengths cannot tell: a word's ids, each with its start and end, or None if they can for this word.
    measure: Callable[[bytes], Sequence[tuple[int, int, int]] | None] | None = None


def coverage_of(model: Model, stage: Stage) -> Coverage:
    """`stage` is the first of those that run the model."""
    plain = Coverage(model.tokens, model.unknown_id, model.byte_ids or ())
    if isinstance(stage, ScriptedModel | Divert) and not isinstance(model, WordLevel):
        plain = plain._replace(measure=lambda word: stage.function.tokens(word) if stage.takes(word) else None)
    match model:
        case Unigram():
            return plain._replace(bytes_by_run=model.bytes_by_run, keeps_unknown=True)
        case Bpe():
            return plain._replace(skips=model.unknown_merges)
        case WordPiece():
            return plain._replace(affixes=(len(model.word_start), len(model.continuation)), lone_is_word=True)
        case WordLevel():
            return plain._replace(lone_is_word=True)
        case Rwkv():
            return plain._replace(texts=Strings.of(map(rwkv_bytes, model.tokens)), skips=True)
        case HashedChunks():
            return plain._replace(fixed_size=5)
    return plain._replace(skips=True)
