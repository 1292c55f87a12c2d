"""Compares two recipes stage by stage, and returns a proof that their ids are equal, a counterexample, or neither.

If each stage gives the same output for the same input in both recipes, so does the whole. Take these two:

                      first               second
    special tokens    <s>                 <s>, </s>
    normalizers       none                delete U+200B
    split pattern     [a-z]+|[0-9]        [a-z]+|[0-9]+
    merges            a b, ab c           a b, ab c

1. Only one side has `</s>`, so text that contains it is excluded.
2. The normalizers are tried on every character. They differ on U+200B alone, which is excluded too.
3. The patterns' automata show that the cuts differ only between two digits.
4. The merges are equal and none joins two digits, so those cuts change no id.

The result is `proved`, for every text without U+200B or `</s>`. With a merge `1 2`, step 4 would instead report an
obstacle and suggest the text "12". If the ids really differ on it the result is `differs`, and otherwise `open`.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ggufvocab.audit.probes import shrink
from ggufvocab.audit.proof.bpe import compare_bpe
from ggufvocab.audit.proof.normalizers import (
    NormalizerComparison,
    compare_normalizers,
    compare_word_marking,
    mark_words_alike,
)
from ggufvocab.audit.proof.report import (
    Caveat,
    ExcludedCharacters,
    ExcludedSpelling,
    ExcludedTexts,
    Obstacle,
    OutOfSteps,
    Proof,
    ProofBudget,
)
from ggufvocab.audit.proof.specials import compare_specials
from ggufvocab.audit.proof.splitters import STEP as PATTERNS
from ggufvocab.audit.proof.splitters import compare_splitters, long_runs
from ggufvocab.audit.proof.spm import compare_spm
from ggufvocab.audit.proof.unigram import compare_unigram
from ggufvocab.audit.proof.wordpiece import compare_bert_steps, compare_wordpiece, has_bert_steps
from ggufvocab.base.messages import counted, quoted
from ggufvocab.base.spelling import MARK
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.compare import differences
from ggufvocab.recipe.model import Bpe, Spm, Unigram, WordPiece
from ggufvocab.recipe.simplify import canonical
from ggufvocab.recipe.specials import TEXT, Special
from ggufvocab.recipe.split import Metaspace, Splitter
from ggufvocab.unicode import ranges

STEPS_ALLOWED = 30_000  # see ProofBudget
MOST_EXCLUDED = 20_000  # characters that Unicode has assigned
MOST_EXCLUDED_TOKENS = 1_000
_MOST_SUSPECTS = 5_000  # for one obstacle
_STAGES = {"read", "specials", "normalize", "split", "model", "post", "decode"}
_PLAIN = ranges.of_codes((*b"\t\n\r", *range(0x20, 0x7F)))  # a proof that left out one of these would say too little
_ABOUT = "The proof is about ggufvocab's model of each runtime, which only testing holds to the real one."


def prove(
    first: Recipe, second: Recipe, *, add_special: bool, parse_special: bool, separates: Callable[[str], bool]
) -> Proof:
    """Decides whether two recipes give the same ids on every valid text, when encoding with these two options.

    `separates(text)` must say whether the two tokenizers really give different ids for `text`. It is asked only about
    candidates for a counterexample.
    """
    budget = ProofBudget(STEPS_ALLOWED)
    caveats: list[Caveat] = []
    try:
        for caveat in _compare(_comparable(first), _comparable(second), add_special, parse_special, budget):
            caveats.append(caveat)
            # A counterexample settles the matter, whatever the other stages do.
            if isinstance(caveat, Obstacle) and (text := _counterexample(caveat, separates, budget)) is not None:
                return differing(text)
    except OutOfSteps:
        caveats.append(Obstacle("tokenizer as a whole", "the comparison takes too long"))
    for caveat in caveats:
        if isinstance(caveat, Obstacle):
            return undecided(caveat.step, caveat.reason)
    return _proved(list(dict.fromkeys(caveats)))


def differing(text: str) -> Proof:
    """Returns the result for two tokenizers whose ids differ on `text`."""
    return Proof(status="differs", statement=f"The ids differ on {quoted(text)}.", text=text)


def undecided(step: str, reason: str) -> Proof:
    """Returns the result for a proof that stops at `step`, with a clause that gives the reason."""
    return Proof(status="open", statement=f"The proof stops at the {step}: {reason}.", step=step)


def _counterexample(obstacle: Obstacle, separates: Callable[[str], bool], budget: ProofBudget) -> str | None:
    """Returns the first of the obstacle's suspects on which the ids differ, shrunk, or None if there is none."""
    for text in islice(obstacle.suspects, _MOST_SUSPECTS):
        budget.spend(1 + len(text) // 100)
        if separates(text):
            return shrink(text, lambda part: bool(part) and separates(part), budget=200)
    return None


def _proved(caveats: Sequence[Caveat]) -> Proof:
    """Returns the result for ids that are equal on every text that none of these caveats excludes."""
    groups = [caveat for caveat in caveats if isinstance(caveat, ExcludedCharacters)]
    spellings = [caveat for caveat in caveats if isinstance(caveat, ExcludedSpelling)]
    others = [caveat for caveat in caveats if isinstance(caveat, ExcludedTexts)]
    parts = [_characters_in_words(group) for group in groups]
    tokens = [spelling.text for spelling in spellings if not spelling.is_overlap]
    if len(tokens) > 2:
        parts.append(f"the spellings of {counted(len(tokens), 'special token')}, such as {quoted(tokens[0])}")
    else:
        parts += map(quoted, tokens)
    if overlaps := [spelling.text for spelling in spellings if spelling.is_overlap]:
        parts.append(f"two special tokens of equal length that overlap, as in {quoted(overlaps[0])}")
    parts += (other.which for other in others)
    if len(parts) > 1:
        last = ", or " if any(", " in part for part in parts) else " or "
        parts = [", ".join(parts[:-1]) + last + parts[-1]]
    without = f" without {parts[0]}" if parts else ""
    excluded = ranges.spans(ranges.union(*(group.members for group in groups)))
    return Proof(
        status="proved",
        statement=f"The ids are equal for every text{without}. {_ABOUT}",
        excluded=tuple((start, stop - 1) for start, stop in excluded),
        excluded_tokens=tuple(spelling.text for spelling in spellings),
        exclusions=tuple(other.test for other in others),
    )


def _characters_in_words(group: ExcludedCharacters) -> str:
    size = ranges.size(group.members)
    if size == 1:
        return f"U+{group.members[0]:04X}"
    return f"the {counted(size, 'character')} {group.which}"


def _comparable(recipe: Recipe) -> Recipe:
    """Returns the recipe in canonical form, but with all its pieces: comparing the models shows which matter."""
    result = canonical(recipe)
    return replace(result, model=replace(result.model, pieces=recipe.model.pieces))


def _compare(
    first: Recipe, second: Recipe, add_special: bool, parse_special: bool, budget: ProofBudget
) -> Iterator[Caveat]:
    """Yields the caveats of all stages. What they exclude is text as it is given, before any normalizer."""
    yield from _outer_steps(first, second, add_special)

    if (caveats := _compare_with_own_steps(first, second, parse_special)) is not None:
        yield from caveats
        return

    normalized = compare_normalizers(first.normalize, second.normalize)
    yield from _within_bounds("normalizers", normalized.caveats)
    kept = _text_is_kept(normalized, [*first.specials.tokens, *second.specials.tokens])
    if first.specials == second.specials and first.normalize == second.normalize:
        specials = []
    else:
        specials = [*compare_specials(first.specials, second.specials, parse_special=parse_special, text_is_kept=kept)]
    yield from _within_bounds("special tokens", specials)

    excluded = {caveat.text.encode() for caveat in specials if isinstance(caveat, ExcludedSpelling)}
    active = [
        token for token in (*first.specials.tokens, *second.specials.tokens) if parse_special or not token.control
    ]
    unbroken = all(token.text in excluded for token in active)
    splits = [_without_idle_settings(recipe, unbroken=unbroken) for recipe in (first, second)]
    words = compare_splitters(splits[0], splits[1], budget)
    yield from _within_bounds(PATTERNS, _traced_to_input(normalized.changes, words.caveats))

    yield from long_runs(first, second, parse_special=parse_special)

    ours, theirs = first.model, second.model
    if type(ours) is Bpe and type(theirs) is Bpe and (ours != theirs or words.disputes):
        found = [*compare_bpe((first, second), ours, theirs, words.disputes, budget)]
        yield from _within_bounds(ours.describe(), _traced_to_input(normalized.changes, found))
        return
    if words.disputes:
        yield Obstacle(PATTERNS, "they cut some texts differently", words.disputes.examples())
    if type(ours) is Spm and type(theirs) is Spm:
        only_marks = kept and all(
            type(step) is Metaspace and step.marks_spaces and step.replacement == MARK for step in first.split
        )
        # An excluded spelling stays out of the words only if nothing but spaces is changed on the way.
        absent = {text for text in excluded if MARK.encode() not in text} if only_marks else set()
        yield from compare_spm(ours, theirs, absent)
    elif type(ours) is Unigram and type(theirs) is Unigram and ours != theirs:
        yield from compare_unigram(first, second, ours, theirs, parse_special=parse_special)
    elif ours != theirs:
        topic = next(difference.topic for difference in differences(first, second) if difference.stage == "model")
        yield Obstacle(ours.describe(), f"the two differ in {topic}")


def _compare_with_own_steps(first: Recipe, second: Recipe, parse_special: bool) -> list[Caveat] | None:
    """Returns the caveats of two BERT tokenizers, or of two Unigram tokenizers that mark words. Otherwise None.

    The programs divide that work between normalizers and splitters in different ways, so those are compared as one.
    """
    ours, theirs = first.model, second.model
    same_steps = (first.normalize, first.split) == (second.normalize, second.split)
    if same_steps and ours == theirs:
        return None
    if type(ours) is WordPiece and type(theirs) is WordPiece and has_bert_steps(first) and has_bert_steps(second):
        steps = compare_bert_steps(first, second)
        models = compare_wordpiece(first, ours, theirs, parse_special=parse_special)
    elif type(ours) is Unigram and type(theirs) is Unigram and not same_steps and mark_words_alike(first, second):
        steps = compare_word_marking(first, second, parse_special=parse_special)
        models = compare_unigram(first, second, ours, theirs, parse_special=parse_special)
    else:
        return None
    specials = compare_specials(first.specials, second.specials, parse_special=parse_special, text_is_kept=False)
    return [*_within_bounds("normalizers", steps), *_within_bounds("special tokens", specials), *models]


def _text_is_kept(normalized: NormalizerComparison, specials: Sequence[Special]) -> bool:
    """Whether the normalizers change neither covered text nor the special tokens that are matched after them."""
    touched = ranges.union(*(caveat.members for caveat in normalized.caveats if isinstance(caveat, ExcludedCharacters)))
    matched_late = b"".join(token.text for token in specials if token.options.normalized)
    codes = np.array([*map(ord, matched_late.decode(errors="replace"))], int)
    return normalized.changes == {} and not ranges.holds(touched, codes).any()


def _outer_steps(first: Recipe, second: Recipe, add_special: bool) -> Iterator[Obstacle]:
    """Yields an obstacle if the recipes read text differently, add other tokens, or have a stage that is unknown."""
    if unknown := {stage.name for stage in dataclasses.fields(first)} - _STAGES:
        yield Obstacle(f"stage {quoted(min(unknown))}", "nothing is known of it")
    # How invalid UTF-8 is read has no bearing on valid text, nor have pairs and offsets on the ids of one text.
    if replace(first.read, on_invalid=second.read.on_invalid) != second.read:
        yield Obstacle(first.read.describe(), "the two have other settings")
    added = [[item.id for item in recipe.post.single if add_special or item.id <= TEXT] for recipe in (first, second)]
    alike = replace(first.post, single=second.post.single, pair=second.post.pair, trim_offsets=second.post.trim_offsets)
    if added[0] != added[1] or alike != second.post:
        yield Obstacle("post-processor", "the two add other tokens", ["a"])


def _without_idle_settings(recipe: Recipe, *, unbroken: bool) -> tuple[Splitter, ...]:
    """Returns the recipe's splitters, with a fixed value for each setting of `Metaspace` that can have no effect.

    With no normalizer nothing is deleted. `unbroken` says that covered text has no special token to come after.
    """
    if recipe.normalize or not recipe.split or type(step := recipe.split[0]) is not Metaspace:
        return recipe.split
    return (replace(step, on_deleted=False, after_special=step.after_special or unbroken), *recipe.split[1:])


def _traced_to_input(changes: dict[int, str] | None, caveats: Sequence[Caveat]) -> Iterator[Caveat]:
    """Turns caveats about normalized text into caveats about the input, given what the normalizers change."""
    for caveat in caveats:
        if not isinstance(caveat, ExcludedCharacters) or not caveat.members:
            yield caveat
        elif changes is None:
            yield Obstacle("normalizers", "they may bring in a character on which a later step differs")
        else:
            yield caveat
            sources = [
                code
                for code, text in changes.items()
                if text and ranges.holds(caveat.members, np.array([*map(ord, text)])).any()
            ]
            yield ExcludedCharacters(
                ranges.without(ranges.of_codes(sources), caveat.members), "that are normalized to those"
            )


def _within_bounds(step: str, caveats: Iterable[Caveat]) -> Iterator[Caveat]:
    """Yields the caveats, with an obstacle in place of any exclusion that is too large to call an exception."""
    caveats = list(caveats)
    spellings = [caveat.text for caveat in caveats if isinstance(caveat, ExcludedSpelling)]
    if len(spellings) > MOST_EXCLUDED_TOKENS or any(len(text) < 3 or text.isspace() for text in spellings):
        yield Obstacle(step, f"the two do not match {quoted(min(spellings, key=len))} alike", _in_context(spellings))
    for caveat in caveats:
        if not isinstance(caveat, ExcludedCharacters):
            yield caveat
            continue
        assigned = ranges.without(caveat.members, ranges.of_categories("16.0", "Cn"))
        plain = ranges.intersection(caveat.members, _PLAIN)
        if plain or ranges.size(assigned) > MOST_EXCLUDED:
            examples = [chr(start) for start, _ in ranges.spans(plain or assigned)]
            yield Obstacle(step, f"too much text has characters {caveat.which}", _in_context(examples))
        elif caveat.members:
            yield caveat


def _in_context(texts: Sequence[str]) -> Iterator[str]:
    """Yields each text alone, between two words, and inside a word."""
    for text in texts:
        yield from (text, f"a {text} b", f"t{text}he")
