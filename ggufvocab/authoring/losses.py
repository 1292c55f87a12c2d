"""What a conversion loses. It is found by reading the output back and comparing recipes, so no list is kept by hand."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from ggufvocab.authoring.export import convertible
from ggufvocab.base.messages import first_few, printable, quoted
from ggufvocab.dialects import HF, LLAMA_CPP, RUNTIMES, source_runtime
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.formats.hf.config import CLEANS_BPE, INPUT_NAMES, OPTIONS, options_of, usual_input_names
from ggufvocab.formats.hf.settings import patterns_of, same_patterns
from ggufvocab.formats.hf.version_2 import in_version_1, is_version_2
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.compare import StepDifference, differences, swapped
from ggufvocab.recipe.decode import Pieces
from ggufvocab.recipe.model import Bpe, Model
from ggufvocab.recipe.normalize import CollapseSpaces
from ggufvocab.recipe.simplify import canonical, simplified
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.split import PATTERNS, WhitespaceSplit
from ggufvocab.recipe.step import UNICODE
from ggufvocab.showing import quoted_token
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenOptions
from ggufvocab.vocab import Vocab, context_length_key

_WORDS = {
    "on-unknown": {
        "fuse": "gives one unknown token for a run of them",
        "each": "gives the unknown token",
        "drop": "drops it",
        "fail": "aborts",
    }
}


def losses(source: Vocab, written: Vocab, runtime: Runtime) -> list[str]:
    """A sentence for each thing that `runtime` will not do with `written`, the output as it reads back.

    First the source's own library runs both, which shows what the format dropped. Then `runtime` and that library
    both run the output, which shows what is stored and never used.
    """
    own = source_runtime(source)
    loaded, kept, target = own.load(source), own.load(written).recipe, runtime.load(written)
    meant, run = simplified(loaded.recipe), simplified(target.recipe)
    found = [*_dropped(meant, simplified(kept), source)]
    for one in _effective(kept, run):
        # A step that only the runtime has stands in for one of the library's, as does splitting for collapsing.
        is_replaced = not one.first or (isinstance(one.first, CollapseSpaces) and run.find(WhitespaceSplit))
        if not (one.kind.by_runtime or is_replaced):
            found.append(_sentence(one, runtime.library, source))
    found += _options(meant.specials.tokens, run, normalizes=bool(meant.normalize) and runtime is not HF)
    if source.shards:  # llama.cpp sets some options by the model's name
        guessed = _options(LLAMA_CPP.load(source).specials, run, normalizes=False)
        found += (f"{sentence[:-1]}, which llama.cpp infers from the model's name." for sentence in guessed)
    if loaded.add_special and not target.add_special and (added := [*loaded.prefix, *loaded.suffix]):
        found.append(f"Adding {' and '.join(added).upper()} to each text: SentencePiece leaves that to its caller.")
    return list(dict.fromkeys([*found, *_settings(source, written), *_data(source, written)]))


def as_version_1(source: Vocab, *, for_hugging_face: bool) -> tuple[Vocab, list[str]]:
    """Returns the source with its tokenizer.json in the version that is written, and a sentence for what that loses.

    Tables of Unicode count only `for_hugging_face`, since the other runtimes have their own in any case.
    """
    content = source.facts.huggingface_json or source.get("huggingface_json")
    if not content or not is_version_2(content):
        return source, []
    meant = convertible(source, HF).recipe
    older = source.replace(facts=replace(source.facts, huggingface_json=in_version_1(content, source.source)))
    topics = {
        UNICODE.topic if difference.setting == "unicode" else difference.topic: None
        for difference in differences(meant, HF.load(older).recipe)
        if for_hugging_face or difference.setting != "unicode"
    }
    lost = [f"The way of tokenizers 1.0 in {topic}: the hf dialect runs the output as 0.23 does." for topic in topics]
    if re.search(r'"control"\s*:\s*true', content):
        lost.append("The control flag of added tokens, which changes no id.")
    return older, lost


def dropped(source: Vocab, other: Vocab) -> list[str]:
    """A sentence for each step or setting that Hugging Face runs for `source` and not for `other`."""
    meant, kept = (simplified(HF.load(vocab).recipe) for vocab in (source, other))
    return list(_dropped(meant, kept, source))


def needs_json(source: Vocab, stored: Vocab) -> bool:
    """Whether the `hf` dialect would act otherwise on GGUF's keys alone."""
    return bool(differences(*(canonical(HF.load(vocab).recipe) for vocab in (source, stored))))


def _effective(first: Recipe, second: Recipe) -> Iterator[StepDifference]:
    """The differences, less those in a setting that has no effect on one side or the other."""
    counting = {(one.name, one.setting) for one in differences(canonical(first), canonical(second))}
    found = differences(simplified(first), simplified(second))
    return (one for one in found if (one.name, one.setting) in counting and not one.is_new)


def _dropped(meant: Recipe, kept: Recipe, source: Vocab) -> Iterator[str]:
    ours, theirs = patterns_of(meant), patterns_of(kept)
    if ours is not None and theirs is not None and same_patterns(ours, theirs):
        kept = swapped(kept, meant, [PATTERNS.name])
    yield from _added_tokens(meant.specials.tokens, kept.specials.tokens)
    added = [one.id for recipe in (meant, kept) for one in recipe.specials.tokens]
    for one in _effective(_apart_from(meant, added), _apart_from(kept, added)):
        is_by_token = one.stage == "specials" or (type(one.first) is Pieces and one.setting)
        # No GGUF runtime has offsets, and the score of an unknown character follows from the others.
        if one.setting == "merges" and _made(meant) == _made(kept):
            yield "The order among merges that make the same token, which counts only where two of them overlap."
        elif not is_by_token and one.setting not in ("trim_offsets", "unknown_score"):
            yield _sentence(one, "the output", source)


def _made(recipe: Recipe) -> list[bytes]:
    """The ordinary tokens in the order in which a BPE's merges make them."""
    model = recipe.model
    assert isinstance(model, Bpe)
    whole = {one.text for one in recipe.specials.tokens}
    return [text for text, _ in groupby(left + right for left, right in model.pairs()) if text not in whole]


def _apart_from(recipe: Recipe, added: list[int]) -> Recipe:
    """An added token is cut out before the model sees it, so what else the model knows of it hardly counts."""
    model = recipe.model
    added = [token for token in added if token < len(model.pieces)]
    pieces = model.pieces.copy()
    pieces[added] = False
    scores = {"scores": model.scores * pieces + 0} if hasattr(model, "scores") else {}
    tokens = model.tokens.with_items(dict.fromkeys(added, b""))
    return replace(recipe, model=replace(model, tokens=tokens, pieces=pieces, **scores))


def _sentence(difference: StepDifference, target: str, source: Vocab) -> str:
    first, second, words = difference.first, difference.second, _WORDS.get(difference.kind.name)
    if first is None:
        return f"The source has no {second.describe() if second else ''}, and {target} has one."
    if difference.setting is None:
        if second is not None:
            return f"The {first.describe()}: {target} has the {second.describe()}."
        unused = (
            f": it is stored, but {target} does not apply it"
            if any(target == known.library for known in RUNTIMES)
            else ""
        )
        return f"The {first.describe()}{unused}."
    topic, (ours, theirs) = difference.topic[0].upper() + difference.topic[1:], difference.values
    if words:
        return f"{topic}: the source {words[ours]}, and {target} {words[theirs]}."
    if not difference.has_own_kind and difference.stage in ("normalize", "split", "decode"):
        return f"The {first.describe()}: {target} has it with another {difference.setting}."
    if all(value is None or isinstance(value, int | str | bytes) for value in (ours, theirs)):
        return f"{topic}: {_shown(ours)} in the source, {_shown(theirs)} in {target}."
    if isinstance(first, Model) and isinstance(ours, np.ndarray | Strings) and len(ours) == len(theirs):
        at = int(np.argmin(ours.same_as(theirs) if isinstance(ours, Strings) else ours == theirs))
        where = f"merge {at:,}" if difference.setting == "merges" else f"token {at}, {quoted_token(source, at)}"
        return f"{topic}: {target} first departs from the source at {where}."
    return f"{topic}: {target} {'lacks it' if theirs is None else 'departs from the source'}."


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return quoted(value) if isinstance(value, str | bytes) else str(value).lower()


def _added_tokens(meant: Iterable[Special], kept: Iterable[Special]) -> Iterator[str]:
    ours, theirs = ({one.id: one for one in specials} for specials in (meant, kept))
    changes = {
        "Matching {} as written": [one for one in ours.values() if one.text != theirs.get(one.id, (0, None))[1]],
        "Leaving {} to the model: the output matches it whole": [theirs[at] for at in theirs.keys() - ours.keys()],
        "Showing {} in text that is decoded without special tokens: the output counts such a token as special": [
            one for one in ours.values() if one.id in theirs and theirs[one.id].control > one.control
        ],
    }
    yield from (f"{sentence.format(_some(sorted(tokens)))}." for sentence, tokens in changes.items() if tokens)


def _options(specials: Iterable[Special], run: Recipe, *, normalizes: bool) -> Iterator[str]:
    held = {one.id: one.options for one in run.specials.tokens}
    for at, name in enumerate(TokenOptions._fields):
        lost = [one for one in specials if one.options[at] > held.get(one.id, TokenOptions())[at]]
        if lost and (name != "normalized" or normalizes):
            yield f"The {name} option of {_some(lost)}."


def _settings(source: Vocab, written: Vocab) -> Iterator[str]:
    """Those of tokenizer_config.json that are no step."""
    if source.facts.split_special_tokens > written.facts.split_special_tokens:
        yield "Taking the spelling of a special token as plain text (split_special_tokens)."
    kept = {INPUT_NAMES: usual_input_names(written)} | options_of(written)
    for name, value in options_of(source).items():
        # Only the first input's place has a meaning.
        is_kept = value == kept.get(name) or (name == INPUT_NAMES and _unordered(value) == _unordered(kept[name]))
        if not is_kept and name != CLEANS_BPE:  # which shows in the recipe
            yield f"{OPTIONS[name][1]} ({name})."
    ours, theirs = (vocab.metadata.get(context_length_key(vocab).name) for vocab in (source, written))
    if source.facts.dialect and ours not in (None, theirs):  # in a GGUF, the length is the model's
        yield f"The length at which a text is truncated, {ours:,} tokens (model_max_length)."


def _unordered(names: object) -> object:
    return (names[:1], sorted(map(str, names))) if isinstance(names, list) else names


def _data(source: Vocab, written: Vocab) -> Iterator[str]:
    if roles := [role for role, token in source.special_ids.items() if written.special_ids.get(role) != token]:
        yield f"Which tokens have these roles: {', '.join(map(printable, roles))}."
    if source.chat_templates.items() - written.chat_templates.items():
        yield "The chat template."
    ours, theirs = (vocab.get("suppress_tokens") for vocab in (source, written))
    if ours is not None and len(ours) and theirs is None:
        yield "The list of tokens that the model must not write (suppress_tokens)."


def _some(tokens: list[Special]) -> str:
    return first_few(tokens, lambda one: quoted(one.text))
