"""Turns a survey's findings into differences that a person can read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import get_args

from ggufvocab.audit.alignment import Offsets, Output, offsets_of, shown_text, stored_pieces
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.models import runnable
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.verify.beyond_text import disputes, left_out, stop_differences
from ggufvocab.audit.verify.experiments import NOTHING, Answer, Blame, Experiments, Swap, Swaps, ask
from ggufvocab.audit.verify.survey import Example, Survey, Tally
from ggufvocab.audit.verify.verification import Difference
from ggufvocab.audit.verify.ways import Ways, contrast, sentence
from ggufvocab.dialects import LIBRARY_NAMES, load
from ggufvocab.errors import GGUFVocabError
from ggufvocab.escape import json_text
from ggufvocab.phrases import counted, first_few
from ggufvocab.recipe.compare import StepDifference, differences, swapped
from ggufvocab.recipe.decode import Decoder, Pieces
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.split import PATTERNS
from ggufvocab.recipe.step import kind_order
from ggufvocab.showing import quoted_token
from ggufvocab.spelling import with_spaces
from ggufvocab.strings import as_text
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
            told = {self._data[swap.data].cause for swap in self._survey.examples if swap.blame == "file"}
            found += disputes(self._reference.vocab, told)
            found += left_out(self._reference)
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
        first, when = min(changes), " It shows when special tokens are skipped." * (example.action == "skip")
        if first.blame == "file":
            data = self._data[first.data]
            return Difference(blame=data.blame, cause=data.cause + when, kind=data.kind, ids=data.ids)
        if first.blame == "unexplained":
            return Difference(blame="unexplained", cause=self._unexplained(example) + when, kind=first.setting)
        steps = [one for swap in sorted(changes) for one in self._experiments.steps[swap]]
        steps.sort(key=lambda one: kind_order(one.aspect.kind))
        kinds = list(dict.fromkeys(one.aspect.kind for one in steps))
        kind = "+".join(kinds)
        if first.blame == "runtime":
            cause = self._contrast(steps, ("llama.cpp", self._reference.library), changes, example)
        elif first.blame == "reference" and kinds == ["scores"] and self._reference.dialect == "hf":
            kind, cause = "score-parsing", first.release
        elif first.blame == "reference":
            ways = self._contrast(steps, ("the current release", "that release"), changes, example)
            cause = f"This reference acts as {first.release}. {ways}"
        else:
            options = next((data for data in self._data if data.kind == "token-options" and data.ids), None)
            if options and kinds == ["specials"]:
                return Difference(blame="format", cause=options.cause, kind=options.kind, ids=options.ids)
            # The space before the text goes only because one is put after it.
            lost = [one for one in steps if one.aspect.kind != "space-prefix" or "space-as-suffix" not in kinds]
            ways = self._contrast(lost, ("the file", "the source"), changes, example)
            cause = f"{ways} GGUF cannot store {_unstored(lost)}."
        return Difference(blame=first.blame, cause=cause, kind=kind)

    def _contrast(self, steps: Sequence[StepDifference], sides: Ways, changes: Swaps, example: Example) -> str:
        """Which side does what. The first side is the dialect without `changes`, and the second has them."""
        needed = example.changes | (self._experiments.complete if min(changes).blame == "reference" else NOTHING)
        before, after = (self._survey.observe(example, one)[1] for one in (needed - changes, needed))
        # Patterns and decoders come in chains that are swapped whole, so their effect says more than they do.
        seen, text = [], shown_text(example.text)
        if isinstance(before, bytes) and isinstance(after, bytes):
            steps = [one for one in steps if one.aspect.kind != Decoder.aspect.kind]
            ways = f"decodes the tokens of {text} as {shown_text(as_text(before))}", f"as {shown_text(as_text(after))}"
            subjects = (f"So {sides[0]}", sides[1]) if steps else sides
            seen = [sentence(subjects, ways, ", when special tokens are skipped" if example.action == "skip" else "")]
        elif any(one.aspect == PATTERNS for one in steps):
            words = [self._words(example, one) for one in (needed - changes, needed)]
            if all(words) and words[0] != words[1]:
                steps = [one for one in steps if one.aspect != PATTERNS]
                seen = [sentence(sides, (f"splits {text} into {words[0]}", f"into {words[1]}"))]
        ours, theirs = (Counter(answer if isinstance(answer, tuple) else ()) for answer in (before, after))
        ids = sorted(theirs | ours, key=lambda token: ours[token] == theirs[token])
        return " ".join([*contrast(steps, sides, self._token, ids), *seen])

    def _words(self, example: Example, changes: Swaps) -> str:
        """What the pre-tokenizer makes of the example, or nothing if the tokenizer fails on it."""
        with suppress(GGUFVocabError):
            if tokenizer := self._experiments.tokenizer(example.dialect, changes):
                words = dict(tokenizer.trace(example.text, parse_special=self._reference.parse_special))["pre-tokenize"]
                listed = first_few(words, lambda word: shown_text(as_text(with_spaces(word))), most=5)
                return f"{counted(len(words), 'word')} ({listed})"
        return ""

    def _token(self, token: int) -> str:
        return quoted_token(self._reference.vocab if token < len(self._reference.vocab) else self._file, token)

    def _unexplained(self, example: Example) -> str:
        expected, _ = self._survey.observe(example)
        who = self._reference.called
        if expected is None:
            return f"The {who} fails on this text ({self._reference.last_failure.rstrip('.')})."
        cause = f"The {who}'s answer follows from no change of data or setting."
        if example.stage == "decode":
            return cause
        # A lead for whoever looks into it: one option of `encode`, or one borrowed setting, that fits this text.
        truth = self._experiments.loaded(self._reference.dialect, self._experiments.complete)
        tokenizer = runnable(truth)
        for flag in ("add_special", "parse_special"):
            flipped = copy(self._reference)
            setattr(flipped, flag, not getattr(flipped, flag))
            if ask(tokenizer, example.text, flipped) == expected:
                return f"The {who} acts as with {flag}={getattr(flipped, flag)}."
        for dialect, name in LIBRARY_NAMES.items():
            other = load(self._reference.vocab, dialect)
            theirs = simplified(other.recipe)
            found = [] if other.refusals else differences(truth.recipe, theirs)
            for setting in dict.fromkeys(one.name for one in found):
                mixed = replace(truth, recipe=swapped(truth.recipe, theirs, [setting]))
                if ask(runnable(mixed), example.text, self._reference) == expected:
                    steps, sides = [one for one in found if one.name == setting], (self._reference.library, name)
                    (ways,) = contrast(steps, sides, self._token, expected if isinstance(expected, tuple) else ())
                    return f"The {who} departs from its dialect, and follows {name} here. {ways}"
        return cause

    def _with_example(self, difference: Difference, example: Example) -> Difference:
        def offsets(dialect: str, swaps: Swaps, answer: Answer) -> Offsets:
            tokenizer = self._experiments.tokenizer(dialect, swaps) if isinstance(answer, tuple) else None
            add, parse = self._reference.add_special, self._reference.parse_special
            return offsets_of(tokenizer, example.text, answer, add_special=add, parse_special=parse)

        expected, actual = self._survey.observe(example, NOTHING)
        if difference.blame != "file" and (repairs := example.changes & self._faults):
            fixed = self._survey.observe(example, repairs)[1]
            spelt = stored_pieces(self._reference.vocab, fixed)
            difference = replace(
                difference,
                needs_fix=True,
                once_fixed=_output(fixed),
                once_fixed_pieces=spelt,
                once_fixed_offsets=offsets(example.dialect, repairs, fixed),
            )
        return replace(
            difference,
            stage=example.stage,
            dialect=example.dialect,
            text=example.text,
            expected=_output(expected),
            actual=_output(actual),
            expected_pieces=stored_pieces(self._reference.vocab, expected),
            actual_pieces=stored_pieces(self._file, actual),
            expected_offsets=offsets(self._reference.dialect, self._experiments.complete, expected),
            actual_offsets=offsets(example.dialect, NOTHING, actual),
        )


def _unstored(steps: Sequence[StepDifference]) -> str:
    """The source's own steps by their names. A mere setting has been named already."""
    whole = (one.second for one in steps if one.stage in _STEP_LISTS and not one.has_own_aspect)
    names = dict.fromkeys(f"the {step.describe()}" for step in whole if step and not isinstance(step, Pieces))
    return ", nor ".join(names) or "that"


def _output(answer: Answer) -> Output:
    return json_text(answer) if isinstance(answer, bytes) else answer
