"""Goes through two recipes stage by stage, and comes to a proof, a counterexample or an open question."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from time import thread_time

import numpy as np

from ggufvocab.audit.proof.bpe import compare_bpe
from ggufvocab.audit.proof.findings import Characters, Finding, Obstacle, Spelling
from ggufvocab.audit.proof.normalizers import compare_normalizers
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.proof.specials import compare_specials
from ggufvocab.audit.proof.splitters import STEP as PATTERNS
from ggufvocab.audit.proof.splitters import compare_splitters
from ggufvocab.audit.proof.spm import compare_spm
from ggufvocab.audit.shrink import shrink
from ggufvocab.escape import quoted
from ggufvocab.phrases import counted
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.compare import differences
from ggufvocab.recipe.model import Bpe, Spm, Unigram
from ggufvocab.recipe.post import TEXT
from ggufvocab.recipe.simplify import canonical
from ggufvocab.recipe.split import Metaspace, Splitter
from ggufvocab.spelling import MARK
from ggufvocab.unicode import ranges

SECONDS_ALLOWED = 1.7  # of CPU time, after which no further part of the work is begun
MOST_EXCLUDED = 20_000  # characters that Unicode has assigned
MOST_EXCLUDED_TOKENS = 1_000
_MOST_SUSPECTS = 5_000  # for one obstacle
_STAGES = {"read", "specials", "normalize", "split", "model", "post", "decode"}
_PLAIN = ranges.of_codes((*b"\t\n\r", *range(0x20, 0x7F)))  # a proof that left out one of these would say too little
_ABOUT = "The proof is about ggufvocab's model of each runtime, which only testing holds to the real one."


class _OutOfTime(Exception):
    pass


def prove(
    first: Recipe, second: Recipe, *, add_special: bool, parse_special: bool, separates: Callable[[str], bool]
) -> Proof:
    """Whether the recipes give the same ids on every valid text. `separates` says if the ids really differ on one."""
    deadline = thread_time() + SECONDS_ALLOWED

    def tick() -> None:
        if thread_time() > deadline:
            raise _OutOfTime

    findings: list[Finding] = []
    try:
        for finding in _compare(_comparable(first), _comparable(second), add_special, parse_special, tick):
            findings.append(finding)
            # A counterexample settles the matter, whatever the other stages do.
            for text in islice(finding.suspects, _MOST_SUSPECTS) if isinstance(finding, Obstacle) else ():
                tick()
                if separates(text):
                    return differing(shrink(text, lambda part: bool(part) and separates(part), budget=200))
    except _OutOfTime:
        findings.append(Obstacle("tokenizer as a whole", "the comparison takes too long"))
    if obstacle := next((one for one in findings if isinstance(one, Obstacle)), None):
        return undecided(obstacle.step, obstacle.reason)
    groups = [one for one in dict.fromkeys(findings) if isinstance(one, Characters)]
    return _proved(groups, [one.text for one in findings if isinstance(one, Spelling)])


def differing(text: str) -> Proof:
    return Proof(status="differs", statement=f"The ids differ on {quoted(text)}.", text=text)


def undecided(step: str, reason: str) -> Proof:
    return Proof(status="open", statement=f"The proof stops at the {step}: {reason}.", step=step)


def _proved(groups: Sequence[Characters], spellings: Sequence[str]) -> Proof:
    parts = [
        f"U+{members[0]:04X}"
        if ranges.size(members) == 1
        else f"the {counted(ranges.size(members), 'character')} {which}"
        for members, which in groups
    ]
    if len(spellings) > 2:
        parts.append(f"the spellings of {counted(len(spellings), 'special token')}, such as {quoted(spellings[0])}")
    else:
        parts += map(quoted, spellings)
    listed = " or ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
    excluded = ranges.spans(ranges.union(*(group.members for group in groups)))
    return Proof(
        status="proved",
        statement=f"The ids are equal for every text{f' without {listed}' if listed else ''}. {_ABOUT}",
        excluded=tuple((start, stop - 1) for start, stop in excluded),
        excluded_tokens=tuple(spellings),
    )


def _comparable(recipe: Recipe) -> Recipe:
    """The models' own comparisons tell which pieces matter."""
    result = canonical(recipe)
    return replace(result, model=replace(result.model, pieces=recipe.model.pieces))


def _compare(
    first: Recipe, second: Recipe, add_special: bool, parse_special: bool, tick: Callable[[], None]
) -> Iterator[Finding]:
    """The characters and spellings that it yields are those of the input, not of what a normalizer makes of it."""
    if isinstance(first.model, Unigram) and isinstance(second.model, Unigram) and first != second:
        yield Obstacle(first.model.describe(), "how its scores are summed and rounded decides ties")
        return
    yield from _outer_steps(first, second, add_special)

    normalized = compare_normalizers(first.normalize, second.normalize)
    yield from _within_bounds("normalizers", normalized.findings)
    touched = ranges.union(*(one.members for one in normalized.findings if isinstance(one, Characters)))
    late = b"".join(one.text for recipe in (first, second) for one in recipe.specials.tokens if one.options.normalized)
    codes = np.array([*map(ord, late.decode(errors="replace"))], int)
    kept = normalized.changes == {} and not ranges.holds(touched, codes).any()
    if first.specials == second.specials and first.normalize == second.normalize:
        specials = []
    else:
        specials = [*compare_specials(first.specials, second.specials, parse_special=parse_special, text_is_kept=kept)]
    yield from _within_bounds("special tokens", specials)
    tick()

    excluded = {one.text.encode() for one in specials if isinstance(one, Spelling)}
    active = [one for recipe in (first, second) for one in recipe.specials.tokens if parse_special or not one.control]
    unbroken = all(one.text in excluded for one in active)
    splits = [_without_idle_settings(recipe, unbroken=unbroken) for recipe in (first, second)]
    words = compare_splitters(splits[0], splits[1], tick)
    yield from _within_bounds(PATTERNS, _before(normalized.changes, words.findings))

    ours, theirs = first.model, second.model
    if type(ours) is Bpe and type(theirs) is Bpe and (ours != theirs or words.disputes):
        found = [*compare_bpe((first, second), ours, theirs, words.disputes, tick)]
        yield from _within_bounds(ours.describe(), _before(normalized.changes, found))
        return
    if words.disputes:
        yield Obstacle(PATTERNS, "they cut some texts differently", words.disputes.examples())
    if type(ours) is Spm and type(theirs) is Spm:
        only_marks = kept and all(
            type(step) is Metaspace and step.marks_spaces and step.replacement == MARK for step in first.split
        )
        yield from compare_spm(ours, theirs, {text for text in excluded if only_marks and MARK.encode() not in text})
    elif ours != theirs:
        topic = next(one.topic for one in differences(first, second) if one.stage == "model")
        yield Obstacle(ours.describe(), f"the two differ in {topic}")


def _outer_steps(first: Recipe, second: Recipe, add_special: bool) -> Iterator[Obstacle]:
    if unknown := {stage.name for stage in dataclasses.fields(first)} - _STAGES:
        yield Obstacle(f"stage {quoted(min(unknown))}", "nothing is known of it")
    # How invalid UTF-8 is read has no bearing on valid text, nor have pairs and offsets on the ids of one text.
    if replace(first.read, on_invalid=second.read.on_invalid) != second.read:
        yield Obstacle(first.read.describe(), "the two have other settings")
    added = [[item.id for item in one.post.single if add_special or item.id <= TEXT] for one in (first, second)]
    alike = replace(first.post, single=second.post.single, pair=second.post.pair, trim_offsets=second.post.trim_offsets)
    if added[0] != added[1] or alike != second.post:
        yield Obstacle("post-processor", "the two add other tokens", ["a"])


def _without_idle_settings(recipe: Recipe, *, unbroken: bool) -> tuple[Splitter, ...]:
    """With no normalizer nothing is deleted, and in `unbroken` text nothing comes after a special token."""
    if recipe.normalize or not recipe.split or type(step := recipe.split[0]) is not Metaspace:
        return recipe.split
    return (replace(step, on_deleted=False, after_special=step.after_special or unbroken), *recipe.split[1:])


def _before(changes: dict[int, str] | None, findings: Sequence[Finding]) -> Iterator[Finding]:
    """Findings about normalized text, as findings about the input."""
    for one in findings:
        if not isinstance(one, Characters):
            yield one
        elif changes is None and one.members:
            yield Obstacle("normalizers", "they may bring in a character on which a later step differs")
        elif changes and one.members:
            sources = [code for code, text in changes.items() if text]
            found = [code for code in sources if ranges.holds(one.members, np.array([*map(ord, changes[code])])).any()]
            yield one
            yield Characters(ranges.without(ranges.of_codes(found), one.members), "that are normalized to those")
        else:
            yield one


def _within_bounds(step: str, findings: Iterable[Finding]) -> Iterator[Finding]:
    """The findings, with an obstacle in place of any exclusion that is too large to call an exception."""
    findings = list(findings)
    spellings = [one.text for one in findings if isinstance(one, Spelling)]
    if len(spellings) > MOST_EXCLUDED_TOKENS or any(len(text) < 3 or text.isspace() for text in spellings):
        yield Obstacle(step, f"the two do not match {quoted(min(spellings, key=len))} alike", _in_context(spellings))
    for one in findings:
        if not isinstance(one, Characters):
            yield one
            continue
        assigned = ranges.without(one.members, ranges.of_categories("16.0", "Cn"))
        plain = ranges.intersection(one.members, _PLAIN)
        if plain or ranges.size(assigned) > MOST_EXCLUDED:
            some = [chr(start) for start, _ in ranges.spans(plain or assigned)]
            yield Obstacle(step, f"too much text has characters {one.which}", _in_context(some))
        elif one.members:
            yield one


def _in_context(texts: Sequence[str]) -> Iterator[str]:
    return (sample for text in texts for sample in (text, f"a {text} b", f"t{text}he"))
