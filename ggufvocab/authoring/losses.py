"""What a conversion loses.

Lost steps and settings are found by reading the output back and comparing recipes, so a new step needs nothing here.
What no recipe holds, such as roles, chat templates and the options of tokenizer_config.json, is compared by name.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from ggufvocab.base.messages import first_few, printable, quoted
from ggufvocab.dialects import HF, LLAMA_CPP, source_runtime
from ggufvocab.dialects.runtime import Loaded, Runtime
from ggufvocab.errors import VocabError
from ggufvocab.formats.hf.config import CLEANS_BPE, INPUT_NAMES, OPTIONS, options_of, usual_input_names
from ggufvocab.formats.hf.settings import patterns_of, same_patterns
from ggufvocab.formats.hf.version_2 import in_version_1, is_version_2
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.compare import StepDifference, clause, differences, swapped, ways_of
from ggufvocab.recipe.decode import Pieces
from ggufvocab.recipe.model import Bpe
from ggufvocab.recipe.normalize import CollapseSpaces
from ggufvocab.recipe.simplify import canonical, simplified
from ggufvocab.recipe.specials import Special
from ggufvocab.recipe.split import PATTERNS, WhitespaceSplit
from ggufvocab.recipe.step import UNICODE
from ggufvocab.showing import quoted_token
from ggufvocab.tokens import TokenOptions
from ggufvocab.vocab import Vocab, context_length_of

_OUTPUT = "the output"


def convertible(vocab: Vocab, runtime: Runtime) -> Loaded:
    """`vocab` as the runtime loads it. Raises VocabError if the runtime refuses it."""
    loaded = runtime.load(vocab)
    if loaded.refusals:
        raise VocabError(
            f"{vocab.source} cannot be converted: {loaded.refusals[0].cause}.\n{loaded.refusals[0].advice}"
        )
    return loaded


def losses(source: Vocab, written: Vocab, runtime: Runtime) -> list[str]:
    """A sentence for each thing that `runtime` will not do with `written`, the output as it reads back.

    First the source's own library runs both, which shows what the format dropped. Then `runtime` and that library
    both run the output, which shows what is stored and never used.
    """
    own = source_runtime(source)
    loaded, kept, target = own.load(source), own.load(written).recipe, runtime.load(written)
    meant, run = simplified(loaded.recipe), simplified(target.recipe)
    found = list(_dropped(meant, simplified(kept), source))
    for difference in _effective(kept, run):
        # A step that only the runtime has stands in for one of the library's, as does splitting for collapsing.
        step = difference.first
        is_replaced = not step or (isinstance(step, CollapseSpaces) and run.find(WhitespaceSplit))
        if not (difference.kind.by_runtime or is_replaced):
            found.append(_sentence(difference, runtime.library, source))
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
    """Whether the `hf` dialect would run `stored`, which has only GGUF's keys, otherwise than `source`."""
    return bool(differences(*(canonical(HF.load(vocab).recipe) for vocab in (source, stored))))


def _effective(first: Recipe, second: Recipe) -> Iterator[StepDifference]:
    """The differences, less those in a setting that has no effect on one side or the other."""
    counting = {(found.name, found.setting) for found in differences(canonical(first), canonical(second))}
    for difference in differences(simplified(first), simplified(second)):
        if (difference.name, difference.setting) in counting and not (difference.is_new or _is_rounding(difference)):
            yield difference


def _is_rounding(difference: StepDifference) -> bool:
    """Whether it is one of scores that are equal in 32 bits, which is how `verify` compares them."""
    if difference.setting != "scores":
        return False
    ours, theirs = (np.asarray(scores, np.float32) for scores in difference.values)
    return np.array_equal(ours, theirs)


def _dropped(meant: Recipe, kept: Recipe, source: Vocab) -> Iterator[str]:
    ours, theirs = patterns_of(meant), patterns_of(kept)
    if ours is not None and theirs is not None and same_patterns(ours, theirs):
        kept = swapped(kept, meant, [PATTERNS.name])
    yield from _added_tokens(meant.specials.tokens, kept.specials.tokens)
    added = [special.id for recipe in (meant, kept) for special in recipe.specials.tokens]
    for difference in _effective(_apart_from(meant, added), _apart_from(kept, added)):
        is_by_token = difference.stage == "specials" or (type(difference.first) is Pieces and difference.setting)
        if difference.setting == "merges" and _made(meant) == _made(kept):
            yield "The order among merges that make the same token, which counts only where two of them overlap."
        # No GGUF runtime has offsets, and the score of an unknown character follows from the others.
        elif not is_by_token and difference.setting not in ("trim_offsets", "unknown_score"):
            yield _sentence(difference, _OUTPUT, source)


def _made(recipe: Recipe) -> list[bytes]:
    """The ordinary tokens in the order in which a BPE's merges make them."""
    model = recipe.model
    assert isinstance(model, Bpe)
    whole = {special.text for special in recipe.specials.tokens}
    return [text for text, _ in groupby(left + right for left, right in model.pairs()) if text not in whole]


def _apart_from(recipe: Recipe, added: list[int]) -> Recipe:
    """Returns `recipe` with the `added` tokens blanked in its model, since they are cut out before that runs."""
    model = recipe.model
    added = [token for token in added if token < len(model.pieces)]
    pieces = model.pieces.copy()
    pieces[added] = False
    scores = {"scores": model.scores * pieces + 0} if hasattr(model, "scores") else {}
    tokens = model.tokens.with_items(dict.fromkeys(added, b""))
    return replace(recipe, model=replace(model, tokens=tokens, pieces=pieces, **scores))


def _sentence(difference: StepDifference, target: str, source: Vocab) -> str:
    """Names the step or setting that is lost, and says in the step's own words what `target` does instead."""
    first, second = difference.first, difference.second
    if first is None:
        return f"The source has no {second.describe() if second else ''}, and {target} has one."
    if second is None:
        if target == _OUTPUT:
            return f"The {first.describe()}."
        return f"The {first.describe()}: it is stored, but {target} does not apply it."
    if difference.setting is None:
        return f"The {first.describe()}: {target} has the {second.describe()}."
    if not difference.has_own_kind and difference.stage in ("normalize", "split", "decode"):
        topic = f"The {first.describe()}"
    else:
        topic, ours = difference.topic[0].upper() + difference.topic[1:], difference.values[0]
        if isinstance(ours, bool):  # the topic says what the flag does
            return f"{topic}: {'yes' if ours else 'no'} in the source, {'no' if ours else 'yes'} in {target}."
    if difference.setting == "byte_ids" and difference.values[1] is None:
        return f"{topic}: {target} lacks it."
    if ways := ways_of(difference, partial(quoted_token, source)):
        return f"{topic}: {clause(('the source', target), ways)}."
    return f"{topic}: {target} departs from the source."


def _added_tokens(meant: Iterable[Special], kept: Iterable[Special]) -> Iterator[str]:
    """Yields a sentence for each way in which the output matches added tokens otherwise."""
    ours, theirs = ({special.id: special for special in specials} for specials in (meant, kept))
    if unmatched := [ours[token] for token in ours if token not in theirs or theirs[token].text != ours[token].text]:
        yield f"Matching {_some(sorted(unmatched))} as written."
    if extra := [theirs[token] for token in theirs if token not in ours]:
        yield f"Leaving {_some(sorted(extra))} to the model: the output matches it whole."
    if hidden := [ours[token] for token in ours if token in theirs and theirs[token].control > ours[token].control]:
        yield (
            f"Showing {_some(sorted(hidden))} in text that is decoded without special tokens: "
            "the output counts such a token as special."
        )


def _options(specials: Iterable[Special], run: Recipe, *, normalizes: bool) -> Iterator[str]:
    held = {special.id: special.options for special in run.specials.tokens}
    for at, name in enumerate(TokenOptions._fields):
        lost = [special for special in specials if special.options[at] > held.get(special.id, TokenOptions())[at]]
        if lost and (name != "normalized" or normalizes):
            yield f"The {name} option of {_some(lost)}."


def _settings(source: Vocab, written: Vocab) -> Iterator[str]:
    """Yields a sentence for each lost setting of tokenizer_config.json that is no step."""
    if source.facts.split_special_tokens > written.facts.split_special_tokens:
        yield "Taking the spelling of a special token as plain text (split_special_tokens)."
    kept = {INPUT_NAMES: usual_input_names(written)} | options_of(written)
    for name, value in options_of(source).items():
        # Only the first input's place has a meaning.
        is_kept = value == kept.get(name) or (name == INPUT_NAMES and _unordered(value) == _unordered(kept[name]))
        if not is_kept and name != CLEANS_BPE:  # which shows in the recipe
            yield f"{OPTIONS[name][1]} ({name})."
    ours, theirs = context_length_of(source), context_length_of(written)
    if source.facts.dialect and ours not in (None, theirs):  # in a GGUF, the length is the model's
        yield f"The length at which a text is truncated, {ours:,} tokens (model_max_length)."


def _unordered(names: object) -> object:
    return (names[:1], sorted(map(str, names))) if isinstance(names, list) else names


def _data(source: Vocab, written: Vocab) -> Iterator[str]:
    """Yields a sentence each for lost roles, chat templates and suppressed tokens."""
    if roles := [role for role, token in source.special_ids.items() if written.special_ids.get(role) != token]:
        yield f"Which tokens have these roles: {', '.join(map(printable, roles))}."
    if source.chat_templates.items() - written.chat_templates.items():
        yield "The chat template."
    ours, theirs = (vocab.get("suppress_tokens") for vocab in (source, written))
    if ours is not None and len(ours) and theirs is None:
        yield "The list of tokens that the model must not write (suppress_tokens)."


def _some(tokens: list[Special]) -> str:
    return first_few(tokens, lambda special: quoted(special.text))
