"""Turns a survey's findings into differences that a person can read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import fields, replace
from typing import get_args

from ggufvocab.audit.alignment import offsets_of
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.verify.beyond_text import doubts, stop_differences
from ggufvocab.audit.verify.experiments import NOTHING, Answer, Blame, Experiments, Swap, Swaps, ask, runnable
from ggufvocab.audit.verify.survey import Example, Survey, Tally
from ggufvocab.audit.verify.verification import Difference, Offsets, Output
from ggufvocab.audit.verify.ways import contrast
from ggufvocab.dialects import LIBRARY_NAMES, load
from ggufvocab.escape import json_text
from ggufvocab.recipe.compare import StepDifference, differences, swapped
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.step import Step, kind_order
from ggufvocab.vocab import Vocab

_STEP_LISTS = ("normalize", "split", "decode")


class Causes:
    def __init__(
        self,
        file: Vocab,
        data: Sequence[DataDifference],
        reference: Reference,
        experiments: Experiments,
        survey: Survey,
    ) -> None:
        self._file, self._data, self._reference = file, data, reference
        self._experiments, self._survey = experiments, survey
        self._faults = {change for change in experiments.repairs if data[change.data].blame == "file"}

    def differences(self, probes: Tally, corpus: Tally) -> list[Difference]:
        """The gravest first, and among equals the one that touches most text."""
        found = [
            Difference(blame=difference.blame, cause=difference.cause, kind=difference.kind, ids=difference.ids)
            for at, difference in enumerate(self._data)
            if difference.storable and not difference.conventional
            if Swap("file", data=at) not in self._survey.examples
        ]
        for changes, example in self._groups():
            in_corpus = corpus.count(changes)
            shown = self._with_example(self._described(changes, example), example)
            found.append(replace(shown, count=probes.count(changes) + in_corpus, corpus_count=in_corpus))
        if self._reference.vocab is not self._file:
            found += doubts(self._reference.vocab, [one.cause for one in found])
            found += stop_differences(self._file, self._data, self._reference.vocab)
        blames = get_args(Blame)
        return sorted(
            found, key=lambda one: (blames.index(one.blame), one.stage != "encode", -one.corpus_count, -one.count)
        )

    def _groups(self) -> Iterator[tuple[Swaps, Example]]:
        """Settings whose least examples need the very same changes are one cause."""
        groups: dict[object, list[tuple[Swap, Example]]] = defaultdict(list)
        for change in sorted(self._survey.examples):
            example = self._survey.shrunk(change)
            groups[change if change.blame == "file" else (change.blame, example.changes)].append((change, example))
        for members in groups.values():
            changes, examples = zip(*members, strict=True)
            yield frozenset(changes), min(examples, key=lambda example: example.rank)

    def _described(self, changes: Swaps, example: Example) -> Difference:
        first = min(changes)
        if first.blame == "file":
            data = self._data[first.data]
            return Difference(blame=data.blame, cause=data.cause, kind=data.kind, ids=data.ids)
        if first.blame == "unexplained":
            return Difference(blame="unexplained", cause=self._unexplained(example), kind=first.setting)
        steps = [one for swap in changes for one in self._experiments.steps[swap]]
        by_name = {one.name: one for one in steps}
        kinds = sorted({one.aspect.kind for one in steps}, key=kind_order)
        named = sorted(by_name.values(), key=lambda one: kind_order(one.aspect.kind))
        topics, kind = "; and in ".join(one.topic for one in named), "+".join(kinds)
        if first.blame == "runtime":
            cause = contrast(named, "llama.cpp", LIBRARY_NAMES[self._reference.dialect])
        elif first.blame == "reference" and kinds == ["scores"] and self._reference.dialect == "hf":
            kind, cause = "score-parsing", first.release
        elif first.blame == "reference":
            cause = f"This reference acts as {first.release}, which differs from later releases in {topics}."
        else:
            options = next((data for data in self._data if data.kind == "token-options" and data.ids), None)
            if options and kinds == ["specials"]:
                return Difference(blame="format", cause=options.cause, kind=options.kind, ids=options.ids)
            # The space before the text goes only because one is put after it.
            lost = [one for one in steps if one.aspect.kind != "space-prefix" or "space-as-suffix" not in kinds]
            cause = f"GGUF cannot store {', nor '.join(_unstored(lost))}."
        return Difference(blame=first.blame, cause=cause, kind=kind)

    def _unexplained(self, example: Example) -> str:
        expected, _ = self._survey.observe(example)
        if expected is None:
            return f"The reference fails on this text ({self._reference.last_failure.rstrip('.')})."
        cause = "The reference's answer follows from no change of data or setting."
        if example.stage == "decode":
            return cause
        # A lead for whoever looks into it: one option of `encode`, or one borrowed setting, that fits this text.
        truth = self._experiments.loaded(self._reference.dialect, self._experiments.complete)
        tokenizer = runnable(truth)
        for flag in ("add_special", "parse_special"):
            flipped = copy(self._reference)
            setattr(flipped, flag, not getattr(flipped, flag))
            if ask(tokenizer, example.text, flipped) == expected:
                return f"The reference acts as with {flag}={getattr(flipped, flag)}."
        for dialect, name in LIBRARY_NAMES.items():
            lender = load(self._reference.vocab, dialect)
            theirs = simplified(lender.recipe)
            found = [] if lender.refusals else differences(truth.recipe, theirs)
            for setting, one in {one.name: one for one in found}.items():
                mixed = replace(truth, recipe=swapped(truth.recipe, theirs, [setting]))
                if ask(runnable(mixed), example.text, self._reference) == expected:
                    return f"The reference departs from its dialect, and follows {name} in {one.topic}."
        return cause

    def _with_example(self, difference: Difference, example: Example) -> Difference:
        def offsets(dialect: str, swaps: Swaps, answer: Answer) -> Offsets:
            tokenizer = self._experiments.tokenizer(dialect, swaps) if isinstance(answer, tuple) else None
            add, parse = self._reference.add_special, self._reference.parse_special
            return offsets_of(tokenizer, example.text, answer, add_special=add, parse_special=parse)

        expected, actual = self._survey.observe(example, NOTHING)
        if difference.blame != "file" and (repairs := example.changes & self._faults):
            fixed = self._survey.observe(example, repairs)[1]
            spelt = pieces(self._reference.vocab, fixed)
            difference = replace(
                difference,
                needs_fix=True,
                once_fixed=_output(fixed),
                once_fixed_pieces=spelt,
                once_fixed_offsets=offsets(example.dialect, repairs, fixed),
            )
        if example.step == "skip":
            difference = replace(difference, cause=f"{difference.cause} It shows when special tokens are skipped.")
        return replace(
            difference,
            stage=example.stage,
            dialect=example.dialect,
            text=example.text,
            expected=_output(expected),
            actual=_output(actual),
            expected_pieces=pieces(self._reference.vocab, expected),
            actual_pieces=pieces(self._file, actual),
            expected_offsets=offsets(self._reference.dialect, self._experiments.complete, expected),
            actual_offsets=offsets(example.dialect, NOTHING, actual),
        )


def _unstored(steps: Sequence[StepDifference]) -> list[str]:
    """Each of the source's own steps by its name, and each setting by what it governs."""
    is_whole = [one for one in steps if one.second and (one.setting is None or one.setting not in _own_settings(one))]
    named = [f"the {one.second.describe()}" for one in is_whole if one.second and one.stage in _STEP_LISTS]
    covered = {one.name for one in is_whole if one.stage in _STEP_LISTS}
    lacking = [one for one in steps if one.name not in covered]
    return list(dict.fromkeys([*named, *(_doing_without(one) or one.topic for one in lacking)]))


def _own_settings(difference: StepDifference) -> set[str]:
    return {one.name for one in fields(difference.second or Step) if "aspect" in one.metadata}


def _doing_without(difference: StepDifference) -> str | None:
    return f"that there is no {difference.first.describe()}" if difference.first and not difference.second else None


def pieces(vocab: Vocab, ids: Answer) -> tuple[str, ...]:
    if not isinstance(ids, tuple):
        return ()
    return tuple(json_text(vocab.tokens[token]) if 0 <= token < len(vocab) else "(no such id)" for token in ids)


def _output(answer: Answer) -> Output:
    return json_text(answer) if isinstance(answer, bytes) else answer
