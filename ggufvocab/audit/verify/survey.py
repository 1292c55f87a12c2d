"""Runs texts through the reference and the dialects, and keeps a tally of what explains each mismatch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args

from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.shrink import shrink
from ggufvocab.audit.verify.experiments import NOTHING, Answer, Experiments, Goal, Question, Skipping, Swap, Swaps

Stage = Literal["encode", "decode"]
Action = Literal["encode", "decode", "skip"]  # the last is decoding with special tokens skipped

_BATCH_CHARACTERS = 1 << 21
_BATCH_TEXTS = 1 << 15
_CHARACTERS_TRIED = 1 << 21  # in shrinking one example
# An abort costs llama.cpp a restart, so after this many the dialect's word is taken for it.
_ABORTS_CONFIRMED = 20


class Example(NamedTuple):
    text: str
    action: Action
    dialect: str
    changes: Swaps  # all that it needs

    @property
    def stage(self) -> Stage:
        return _stage(self.action)

    @property
    def rank(self) -> tuple[int, bool, int, int]:
        """Lower is better: ids before text, llama.cpp before another dialect, one cause before many, plain first."""
        order = get_args(Action).index(self.action)
        return order, self.dialect != "llama.cpp", len(self.changes), _awkwardness(self.text)


class Tally:
    def __init__(self) -> None:
        self.cases = 0
        self.mismatches: Counter[tuple[str, Stage]] = Counter()  # by dialect
        self.aborts: Counter[str] = Counter()
        self.causes: Counter[Swaps] = Counter()  # cases, by everything that is wrong with them

    def count(self, changes: Swaps) -> int:
        return sum(number for causes, number in self.causes.items() if causes & changes)


class Survey:
    def __init__(self, experiments: Experiments, reference: Reference, *, unloadable: bool) -> None:
        """`unloadable` says that llama.cpp refuses even the repaired file, so that nothing can explain its answers."""
        self._experiments, self._reference, self._unloadable = experiments, reference, unloadable
        self.dialects = tuple(dict.fromkeys((reference.dialect, "llama.cpp")))
        self.examples: dict[Swap, Example] = {}
        self._aborts = 0

    def run(self, texts: Iterable[str]) -> Tally:
        tally = Tally()
        for batch in _batches(texts):
            causes: dict[int, set[Swap]] = defaultdict(set)
            truths = self._experiments.truths(batch)
            expected = [self._encode(text, truth) for text, truth in zip(batch, truths, strict=True)]
            goals = [Goal(case, batch[case], ids) for case, ids in enumerate(expected)]
            wrong = set(self._compare("encode", batch, goals, truths, tally, causes))
            actions: list[Action] = ["decode", "skip"] if self._reference.skips else ["decode"]
            for action in actions if self._reference.decodes else ():
                goals = [Goal(case, *self._decoding(ids, action)) for case, ids in enumerate(expected) if ids]
                truths = self._experiments.truths([goal.question for goal in goals])
                wrong.update(self._compare(action, batch, goals, truths, tally, causes))
            tally.mismatches.update((dialect, stage) for dialect, stage, _ in wrong)
            tally.cases += len(batch)
            tally.causes.update(map(frozenset, causes.values()))
        return tally

    def observe(self, example: Example, changes: Swaps = NOTHING) -> tuple[Answer, Answer]:
        """The reference's answer for the example's text, and its dialect's under `changes`."""
        question, expected = self._question(example.text, example.action)
        return expected, self._experiments.answers(example.dialect, changes, [question])[0]

    def shrunk(self, change: Swap) -> Example:
        """The change's example, cut down while it still needs that change."""
        example = self.examples[change]
        experiments = self._experiments
        about_reference = change.blame in ("reference", "unexplained")
        base = experiments.complete if about_reference else NOTHING

        def holds(text: str) -> bool:
            question, expected = self._question(text, example.action)

            def agrees(changes: Swaps) -> bool:
                return experiments.answers(example.dialect, base | changes, [question]) == [expected]

            if agrees(NOTHING):
                return False
            if change.blame == "unexplained":
                return change in self._causes(example._replace(text=text), question, expected)
            return agrees(example.changes) and not agrees(example.changes - {change})

        if not holds(example.text):  # a second cause lies in the reference
            return example
        budget = 40 if self._reference.slow else min(2000, 100 + _CHARACTERS_TRIED // (len(example.text) + 1))
        example = example._replace(text=shrink(example.text, holds, budget=budget))
        causes = self._causes(example, *self._question(example.text, example.action))
        return example._replace(changes=causes) if change in causes else example

    def _causes(self, example: Example, question: Question, expected: Answer) -> Swaps:
        (truth,) = self._experiments.truths([question])
        if truth != expected:
            return next(self._blame_reference(example.stage, [Goal(0, question, expected)]))[0]
        return next(self._blame_dialect(example.stage, example.dialect, [Goal(0, question, truth)]))[0]

    def _compare(
        self,
        action: Action,
        texts: list[str],
        goals: list[Goal],
        truths: list[Answer],
        tally: Tally,
        causes: dict[int, set[Swap]],
    ) -> Iterator[tuple[str, Stage, int]]:
        """Records the causes, and gives each dialect with each case that it gets wrong."""
        stage = _stage(action)

        def record(dialect: str, groups: Iterator[tuple[Swaps, list[Goal]]]) -> None:
            for changes, group in groups:
                example = Example(min((texts[goal.case] for goal in group), key=_awkwardness), action, dialect, changes)
                for change in changes:
                    self.examples[change] = min(self.examples.get(change, example), example, key=lambda one: one.rank)
                for goal in group:
                    causes[goal.case] |= changes

        odd = [goal for goal, truth in zip(goals, truths, strict=True) if truth != goal.wanted]
        record(self._reference.dialect, self._blame_reference(stage, odd))
        questions = [goal.question for goal in goals]
        for dialect in self.dialects:
            as_it_is = dialect == self._reference.dialect and not self._experiments.complete
            answers = truths if as_it_is else self._experiments.answers(dialect, NOTHING, questions)
            rows = zip(goals, truths, answers, strict=True)
            wrong = [(goal, truth, answer) for goal, truth, answer in rows if answer != goal.wanted]
            yield from ((dialect, stage, goal.case) for goal, _, _ in wrong)
            tally.aborts[dialect] += answers.count(None) if stage == "encode" else 0
            if dialect != "llama.cpp" or not self._unloadable:
                # Where the reference is the odd one, what is left to explain is the distance to its dialect.
                ours = [goal._replace(wanted=truth) for goal, truth, answer in wrong if answer != truth]
                record(dialect, self._blame_dialect(stage, dialect, ours))

    def _blame_dialect(self, stage: Stage, dialect: str, goals: list[Goal]) -> Iterator[tuple[Swaps, list[Goal]]]:
        for changes, group in self._experiments.explain(dialect, goals):
            yield changes or frozenset({Swap("unexplained", stage)}), group

    def _blame_reference(self, stage: Stage, goals: list[Goal]) -> Iterator[tuple[Swaps, list[Goal]]]:
        for changes, group in self._experiments.explain_reference(goals):
            yield changes or frozenset({Swap("unexplained", stage)}), group

    def _question(self, text: str, action: Action) -> tuple[Question, Answer]:
        ids = self._reference.encode(text)
        return (text, ids) if action == "encode" else self._decoding(ids or (), action)

    def _decoding(self, ids: Ids, action: Action) -> tuple[Question, Answer]:
        skips = action == "skip"
        return Skipping(ids) if skips else ids, self._reference.decode(ids, skip_special=skips)

    def _encode(self, text: str, truth: Answer) -> Ids | None:
        if truth is None and self._aborts >= _ABORTS_CONFIRMED and self._reference.restarts:
            return None
        ids = self._reference.encode(text)
        self._aborts += ids is None and truth is None
        return ids


def _stage(action: Action) -> Stage:
    return "encode" if action == "encode" else "decode"


def _awkwardness(text: str) -> int:
    """Length, with a charge for what people seldom type: little for an accent, much for a control character."""
    charges = (0 if " " <= char <= "~" else 100 if char.isprintable() or char in "\t\n" else 400 for char in set(text))
    return len(ascii(text)) + max(charges, default=0)


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in texts:
        batch.append(text)
        size += len(text)
        if size >= _BATCH_CHARACTERS or len(batch) >= _BATCH_TEXTS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
