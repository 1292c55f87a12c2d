"""Runs texts through the reference and the dialects, and keeps a tally of what explains each mismatch."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple, get_args

from ggufvocab.audit.probes import shrink
from ggufvocab.audit.references.base import Ids
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, Query, Question, Reply, Skipping, Swap, Swaps
from ggufvocab.dialects.runtime import Runtime

Direction = Literal["encode", "decode"]
Action = Literal["encode", "decode", "skip"]  # the last is decoding with special tokens skipped

_BATCH_CHARACTERS = 1 << 21
_BATCH_TEXTS = 1 << 15
_CHARACTERS_TRIED = 1 << 21  # in shrinking one witness
_TEXTS_PER_PROCESS = 200  # for a reference that starts a process for each text
# An abort costs llama.cpp a restart, so after this many our model of it is trusted to know where it aborts.
_ABORTS_CONFIRMED = 20


class Witness(NamedTuple):
    """A text on which a runtime departs from the reference."""

    text: str
    action: Action
    runtime: Runtime
    swaps: Swaps  # all that it takes to make them agree

    @property
    def direction(self) -> Direction:
        return _direction(self.action)


class Tally:
    """What came of one set of texts."""

    def __init__(self) -> None:
        self.cases = 0
        self.mismatches: Counter[tuple[Runtime, Direction]] = Counter()
        self.aborts: Counter[Runtime] = Counter()
        self.causes: Counter[Swaps] = Counter()  # texts, by everything that is wrong with them
        self.harmed: Counter[Swaps] = Counter()  # the texts to which llama.cpp gives other ids, by why

    def count(self, swaps: Swaps) -> int:
        """How many texts need one of these swaps."""
        return sum(number for causes, number in self.causes.items() if causes & swaps)


class _Findings:
    """What is found in one batch of texts. Each text is known by its number."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self.wrong: dict[tuple[Runtime, Direction], set[int]] = defaultdict(set)
        self.aborts: Counter[Runtime] = Counter()
        self.causes: dict[int, set[Swap]] = defaultdict(set)  # of any mismatch
        self.harms: dict[int, set[Swap]] = defaultdict(set)  # of other ids in llama.cpp


class ProbeRun:
    """Compares the file with the reference, in the reference's dialect and in the runtime that it is judged for."""

    def __init__(self, experiments: Experiments) -> None:
        self._experiments, self._reference = experiments, experiments.reference
        self._own, self._target = experiments.mode.runtime, experiments.target
        self.runtimes = tuple(dict.fromkeys((self._own, self._target)))
        # If the runtime refuses even the repaired file, no swap can explain its replies.
        self.refusals = experiments.loaded(self._target, experiments.repairs).refusals
        self.witnesses: dict[Swap, Witness] = {}  # the clearest so far, for each swap that some text needs
        self._aborts = 0

    def run(self, texts: Iterable[str], *, ids_only: bool = False) -> Tally:
        """Encodes the texts, and decodes the reference's ids. With `ids_only`, only llama.cpp's ids are compared."""
        tally, reference = Tally(), self._reference
        runtimes = (self._target,) if ids_only else self.runtimes
        decodings: list[Action] = ["decode", "skip"] if reference.skips else ["decode"]
        for batch in _batches(_packed(texts) if reference.slow else texts):
            found = _Findings(batch)
            predicted = self._experiments.predicted(batch)
            expected = [self._encode(text, ids) for text, ids in zip(batch, predicted, strict=True)]
            cases = [Query(number, batch[number], ids) for number, ids in enumerate(expected)]
            self._compare("encode", runtimes, cases, predicted, found)
            if reference.decodes and not ids_only:
                for action in decodings:
                    cases = [Query(number, *self._decoding(ids, action)) for number, ids in enumerate(expected) if ids]
                    predicted = self._experiments.predicted([case.question for case in cases])
                    self._compare(action, runtimes, cases, predicted, found)
            tally.cases += len(batch)
            tally.aborts += found.aborts
            tally.mismatches.update({key: len(numbers) for key, numbers in found.wrong.items()})
            tally.causes.update(map(frozenset, found.causes.values()))
            tally.harmed.update(frozenset(found.harms[number]) for number in found.wrong[self._target, "encode"])
        return tally

    def observe(self, witness: Witness, swaps: Swaps = NOTHING) -> tuple[Reply, Reply]:
        """The reference's reply to the witness's text, and that of the witness's runtime after the swaps."""
        question, expected = self._question(witness.text, witness.action)
        return expected, self._experiments.replies(witness.runtime, swaps, [question])[0]

    def rank(self, witness: Witness) -> tuple[int, bool, int, int]:
        """Lower is clearer: ids before text, llama.cpp before another dialect, one cause before many, plain first."""
        order = get_args(Action).index(witness.action)
        return order, witness.runtime is not self._target, len(witness.swaps), _awkwardness(witness.text)

    def shrunk(self, swap: Swap) -> Witness:
        """The swap's witness, cut down for as long as it still needs that swap."""
        witness, experiments = self.witnesses[swap], self._experiments
        base = experiments.all_swaps if swap.blame in ("reference", "unexplained") else NOTHING

        def holds(text: str) -> bool:
            question, expected = self._question(text, witness.action)

            def agrees(swaps: Swaps) -> bool:
                return experiments.replies(witness.runtime, base | swaps, [question]) == [expected]

            if agrees(NOTHING):
                return False
            if swap.blame == "unexplained":
                return swap in self._causes(witness, question, expected)
            return agrees(witness.swaps) and not agrees(witness.swaps - {swap})

        if not holds(witness.text):  # a second cause lies in the reference
            return witness
        budget = 40 if self._reference.slow else min(2000, 100 + _CHARACTERS_TRIED // (len(witness.text) + 1))
        witness = witness._replace(text=shrink(witness.text, holds, budget=budget))
        causes = self._causes(witness, *self._question(witness.text, witness.action))
        return witness._replace(swaps=causes) if swap in causes else witness

    def _causes(self, witness: Witness, question: Question, expected: Reply) -> Swaps:
        (predicted,) = self._experiments.predicted([question])
        if predicted != expected:
            groups = self._experiments.explain_reference([Query(0, question, expected)])
        else:
            groups = self._experiments.explain(witness.runtime, [Query(0, question, predicted)])
        return _or_unexplained(next(groups)[0], witness.action)

    def _compare(
        self,
        action: Action,
        runtimes: Iterable[Runtime],
        cases: list[Query],
        predicted: list[Reply],
        found: _Findings,
    ) -> None:
        """Adds to `found` which texts each runtime gets wrong, and why."""

        def record(runtime: Runtime, groups: Iterator[tuple[Swaps, list[Query]]], *, harms: bool) -> None:
            for needed, group in groups:
                swaps = _or_unexplained(needed, action)
                text = min((found.texts[case.number] for case in group), key=_awkwardness)
                witness = Witness(text, action, runtime, swaps)
                for swap in swaps:
                    self.witnesses[swap] = min(self.witnesses.get(swap, witness), witness, key=self.rank)
                for case in group:
                    found.causes[case.number] |= swaps
                    if harms and action == "encode":
                        found.harms[case.number] |= swaps

        experiments = self._experiments
        odd = [case for case, prediction in zip(cases, predicted, strict=True) if prediction != case.wanted]
        record(self._own, experiments.explain_reference(odd), harms=True)
        questions = [case.question for case in cases]
        for runtime in runtimes:
            is_prediction = runtime is self._own and not experiments.all_swaps
            replies = predicted if is_prediction else experiments.replies(runtime, NOTHING, questions)
            rows = zip(cases, predicted, replies, strict=True)
            wrong = [(case, prediction, reply) for case, prediction, reply in rows if reply != case.wanted]
            found.wrong[runtime, _direction(action)].update(case.number for case, _, _ in wrong)
            if action == "encode":
                found.aborts[runtime] += replies.count(None)
            if runtime is not self._target or not self.refusals:
                # If the real library disagrees with our model of it, compare with the model. The library's quirk was
                # recorded above.
                ours = [case._replace(wanted=prediction) for case, prediction, reply in wrong if reply != prediction]
                record(runtime, experiments.explain(runtime, ours), harms=runtime is self._target)

    def _question(self, text: str, action: Action) -> tuple[Question, Reply]:
        ids = self._reference.encode(text)
        return (text, ids) if action == "encode" else self._decoding(ids or (), action)

    def _decoding(self, ids: Ids, action: Action) -> tuple[Question, Reply]:
        skips = action == "skip"
        return Skipping(ids) if skips else ids, self._reference.decode(ids, skip_special=skips)

    def _encode(self, text: str, predicted: Reply) -> Ids | None:
        if predicted is None and self._aborts >= _ABORTS_CONFIRMED and self._reference.restarts:
            return None
        ids = self._reference.encode(text)
        if ids is None and predicted is None:
            self._aborts += 1
        return ids


def _direction(action: Action) -> Direction:
    return "encode" if action == "encode" else "decode"


def _or_unexplained(swaps: Swaps, action: Action) -> Swaps:
    return swaps or frozenset({Swap("unexplained", _direction(action))})


def _awkwardness(text: str) -> int:
    """Length, with a charge for what people seldom type: little for an accent, much for a control character."""
    rare = [char for char in set(text) if not " " <= char <= "~"]
    charges = (100 if char.isprintable() or char in "\t\n" else 400 for char in rare)
    return len(ascii(text)) + max(charges, default=0)


def _packed(texts: Iterable[str]) -> Iterator[str]:
    rest = iter(texts)
    while chunk := list(islice(rest, _TEXTS_PER_PROCESS)):
        yield "\n".join(chunk)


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
