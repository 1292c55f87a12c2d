"""Turns a survey's findings into differences that a person can read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import get_args

from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.settings import TOPICS, unequal_settings, with_settings
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.verify.experiments import NOTHING, Answer, Blame, Change, Changes, Experiments, ask, runnable
from ggufvocab.audit.verify.survey import Example, Survey, Tally
from ggufvocab.audit.verify.verification import Difference, Output
from ggufvocab.dialects import recipe_for
from ggufvocab.escape import json_text
from ggufvocab.vocab import Vocab

LIBRARY_NAMES = {"llama.cpp": "llama.cpp", "sentencepiece": "SentencePiece", "hf": "Hugging Face"}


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
            Difference(blame="file", cause=difference.cause, kind=difference.kind, ids=difference.ids)
            for at, difference in enumerate(self._data)
            if difference.storable and not difference.conventional
            if Change("file", data=at) not in self._survey.examples
        ]
        for changes, example in self._groups():
            in_corpus = corpus.count(changes)
            shown = self._with_example(self._described(changes, example), example)
            found.append(replace(shown, count=probes.count(changes) + in_corpus, corpus_count=in_corpus))
        blames = get_args(Blame)
        return sorted(
            found, key=lambda one: (blames.index(one.blame), one.stage != "encode", -one.corpus_count, -one.count)
        )

    def _groups(self) -> Iterator[tuple[Changes, Example]]:
        """Settings whose least examples need the very same changes are one cause."""
        groups: dict[object, list[tuple[Change, Example]]] = defaultdict(list)
        for change in sorted(self._survey.examples):
            example = self._survey.shrunk(change)
            groups[change if change.blame == "file" else (change.blame, example.changes)].append((change, example))
        for members in groups.values():
            changes, examples = zip(*members, strict=True)
            yield frozenset(changes), min(examples, key=lambda example: example.rank)

    def _described(self, changes: Changes, example: Example) -> Difference:
        first = min(changes)
        if first.blame == "file":
            data = self._data[first.data]
            return Difference(blame=data.blame, cause=data.cause, kind=data.kind, ids=data.ids)
        if first.blame == "unexplained":
            return Difference(blame="unexplained", cause=self._unexplained(example), kind=first.setting)
        if first.alteration >= 0:
            alteration = self._reference.alterations()[first.alteration]
            return Difference(blame=alteration.blame, cause=alteration.cause, kind=alteration.kind)
        settings = [setting for setting in TOPICS if any(change.setting == setting for change in changes)]
        topics, kind = "; and in ".join(TOPICS[setting] for setting in settings), "+".join(settings).replace("_", "-")
        library = LIBRARY_NAMES[self._reference.dialect]
        if first.blame == "runtime":
            cause = f"llama.cpp and {library} differ in {topics}."
        elif first.blame == "reference":
            cause = f"This reference acts as {first.release}, which differs from later releases in {topics}."
        else:
            options = next((data for data in self._data if data.kind == "token-options" and data.ids), None)
            if options and settings == ["specials"]:
                return Difference(blame="format", cause=options.cause, kind=options.kind, ids=options.ids)
            # The space before the text goes only because one is put after it.
            named = [TOPICS[one] for one in settings if one != "space_prefix" or "space_as_suffix" not in settings]
            cause = f"GGUF cannot store {', nor '.join(named)}."
        return Difference(blame=first.blame, cause=cause, kind=kind)

    def _unexplained(self, example: Example) -> str:
        expected, _ = self._survey.observe(example)
        if expected is None:
            return f"The reference fails on this text ({self._reference.last_failure.rstrip('.')})."
        cause = "The reference's answer follows from no change of data or setting."
        if example.stage == "decode":
            return cause
        # A lead for whoever looks into it: one option of `encode`, or one borrowed setting, that fits this text.
        recipe = self._experiments.recipe(self._reference.dialect, self._experiments.complete)
        tokenizer = runnable(recipe)
        for flag in ("add_special", "parse_special"):
            flipped = copy(self._reference)
            setattr(flipped, flag, not getattr(flipped, flag))
            if ask(tokenizer, example.text, flipped) == expected:
                return f"The reference acts as with {flag}={getattr(flipped, flag)}."
        for dialect, name in LIBRARY_NAMES.items():
            lender = recipe_for(self._reference.vocab, dialect)
            for setting in () if lender.refusals else unequal_settings(recipe, lender):
                if ask(runnable(with_settings(recipe, lender, [setting])), example.text, self._reference) == expected:
                    return f"The reference departs from its dialect, and follows {name} in {TOPICS[setting]}."
        return cause

    def _with_example(self, difference: Difference, example: Example) -> Difference:
        expected, actual = self._survey.observe(example, NOTHING)
        if difference.blame != "file" and (repairs := example.changes & self._faults):
            fixed = self._survey.observe(example, repairs)[1]
            spelt = pieces(self._reference.vocab, fixed)
            difference = replace(difference, needs_fix=True, once_fixed=_output(fixed), once_fixed_pieces=spelt)
        return replace(
            difference,
            stage=example.stage,
            dialect=example.dialect,
            text=example.text,
            expected=_output(expected),
            actual=_output(actual),
            expected_pieces=pieces(self._reference.vocab, expected),
            actual_pieces=pieces(self._file, actual),
        )


def pieces(vocab: Vocab, ids: Answer) -> tuple[str, ...]:
    if not isinstance(ids, tuple):
        return ()
    return tuple(json_text(vocab.tokens[token]) if 0 <= token < len(vocab) else "(no such id)" for token in ids)


def _output(answer: Answer) -> Output:
    return json_text(answer) if isinstance(answer, bytes) else answer
