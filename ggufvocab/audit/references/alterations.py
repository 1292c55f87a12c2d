"""Altered copies of a `tokenizers.Tokenizer`. Each is built only if a mismatch calls for it."""

import json
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from ggufvocab.audit.references.base import Alteration, Ids
from ggufvocab.dialects import recipe_for
from ggufvocab.dialects.embedded import Step, steps
from ggufvocab.formats.files import read_bytes
from ggufvocab.formats.merges import merge_pairs
from ggufvocab.formats.pipeline import step_name
from ggufvocab.vocab import Vocab

# The key in a tokenizer.json, the key of a sequence's parts, and the name that `formats` gives the stage.
_STAGES = (("normalizer", "normalizers", "normalizer"), ("pre_tokenizer", "pretokenizers", "pre-tokenizer"))


def for_pipeline(tokenizer: Any, vocab: Vocab) -> list[Alteration]:
    merges = [_with_merges_by_score(tokenizer, vocab)] if vocab.model == "llama" else []
    return [*_without_lost_steps(tokenizer, vocab), *merges]


def _without_lost_steps(tokenizer: Any, vocab: Vocab) -> Iterator[Alteration]:
    """The pipeline without each step that no GGUF key describes, and then without them all."""
    document, sentences = json.loads(vocab.extras["huggingface_json"]), vocab.extras.get("unsupported", ())
    lost: dict[str, Step] = {}
    for key, _, stage in _STAGES:
        for step in steps(document.get(key)):
            if f"The {(name := step_name(stage, step))}." in sentences:
                lost[name] = step
    for names in [[name] for name in lost] + ([list(lost)] if len(lost) > 1 else []):
        build = partial(_without, tokenizer, [lost[name] for name in names])
        cause = f"GGUF cannot store the {', nor the '.join(names)}."
        yield Alteration("format", "pipeline-step", cause, _encoder(build))


def _with_merges_by_score(tokenizer: Any, vocab: Vocab) -> Alteration:
    """For SPM, where a GGUF has only scores to stand for the list of merges."""

    def build() -> Any:
        from tokenizers import Tokenizer

        document = json.loads(_without(tokenizer, []).to_str())
        document["model"]["merges"] = merge_pairs(recipe_for(vocab, "hf"))
        return Tokenizer.from_str(json.dumps(document))

    cause = "GGUF cannot store the reference's list of merges, which is not in the order of the scores."
    return Alteration("format", "merge-order", cause, _encoder(build))


def with_exact_scores(tokenizer: Any, path: Path) -> Alteration:
    def build() -> Any:
        from tokenizers.models import Unigram

        model, exact = json.loads(read_bytes(path))["model"], _without(tokenizer, [])
        pieces = [(text, float(score)) for text, score in model["vocab"]]
        exact.model = Unigram(pieces, model.get("unk_id"), model.get("byte_fallback", False))
        return exact

    cause = "The tokenizers library reads some scores of a tokenizer.json slightly off, which breaks ties."
    return Alteration("reference", "score-parsing", cause, _encoder(build))


def _without(tokenizer: Any, unwanted: list[Step]) -> Any:
    from tokenizers import Tokenizer

    document = json.loads(tokenizer.to_str()) | {"padding": None, "truncation": None}
    for key, parts, _ in _STAGES:
        kept = [step for step in steps(document.get(key)) if step not in unwanted]
        document[key] = {"type": "Sequence", parts: kept} if kept else None
    return Tokenizer.from_str(json.dumps(document))


def _encoder(build: Callable[[], Any]) -> Callable[[str], Ids | None]:
    built = cache(build)

    def encode(text: str) -> Ids | None:
        try:
            return tuple(built().encode(text).ids)
        except Exception:  # the library raises the bare kind
            return None

    return encode
