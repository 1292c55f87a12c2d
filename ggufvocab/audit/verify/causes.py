"""Turns the swaps that texts needed into diagnostics that a person can read, each with its shortest example."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ggufvocab.audit import kinds
from ggufvocab.audit.alignment import offsets_of, shown_text, stored_pieces
from ggufvocab.audit.session import runnable
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, Reply, Swap, Swaps, encoded
from ggufvocab.audit.verify.texts import ProbeRun, Tally, Witness
from ggufvocab.base.messages import counted, first_few, json_text, told_apart
from ggufvocab.base.spelling import with_spaces
from ggufvocab.diagnostics import Answer, Diagnostic, Example, joined
from ggufvocab.dialects import RUNTIMES
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import GGUFVocabError
from ggufvocab.recipe.compare import StepDifference, contrast, differences, sentence, swapped
from ggufvocab.recipe.decode import Decoder, Pieces
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.split import PATTERNS
from ggufvocab.recipe.step import kind_order
from ggufvocab.showing import quoted_token
from ggufvocab.strings import as_text
from ggufvocab.vocab import Vocab

_STEP_LISTS = ("normalize", "split", "decode")


class Causes:
    """Words the findings of a `ProbeRun`, once all of its texts have been run."""

    def __init__(self, experiments: Experiments, run: ProbeRun) -> None:
        self._experiments, self._run = experiments, run
        self._file, self._data, self._reference = experiments.file, experiments.data, experiments.reference
        self._mode = experiments.mode
        self.labels: dict[Swap, str] = {}  # of the diagnostic that each swap has gone into
        self._faults = {swap for swap in experiments.repairs if self._data[swap.data].blame == "file"}

    def diagnostics(self, probes: Tally, corpus: Tally, sample: Sequence[Tally] = ()) -> list[Diagnostic]:
        """The differences in data that no text shows, and then a diagnostic for each cause that some text has."""
        found = [
            difference
            for at, difference in enumerate(self._data)
            if difference.needs_repair and Swap("file", data=at) not in self._run.witnesses
        ]
        for swaps, witness in self._groups():
            diagnostic, in_corpus = self._described(swaps, witness), corpus.count(swaps)
            example = self._example(witness, needs_fix=diagnostic.blame != "file")
            cases = probes.count(swaps) + in_corpus or sum(tally.count(swaps) for tally in sample)
            example = example._replace(cases=cases, corpus_cases=in_corpus)
            self.labels |= dict.fromkeys(swaps, diagnostic.label)
            found.append(replace(diagnostic, stage=witness.direction, example=example))
        return found

    def _groups(self) -> Iterator[tuple[Swaps, Witness]]:
        """Each cause, with its clearest witness. Settings whose witnesses need the very same swaps are one cause."""
        groups: dict[object, list[tuple[Swap, Witness]]] = defaultdict(list)
        for swap in sorted(self._run.witnesses):
            witness = self._run.shrunk(swap)
            groups[swap if swap.blame == "file" else (swap.blame, witness.swaps)].append((swap, witness))
        for members in groups.values():
            swaps, witnesses = zip(*members, strict=True)
            yield frozenset(swaps), min(witnesses, key=self._run.rank)

    def _described(self, swaps: Swaps, witness: Witness) -> Diagnostic:
        first = min(swaps)
        when = " It shows when special tokens are skipped." if witness.action == "skip" else ""
        if first.blame == "file":
            return replace(self._data[first.data], cause=self._data[first.data].cause + when)
        if first.blame == "unexplained":
            kind = kinds.UNEXPLAINED[first.setting]
            return Diagnostic(self._unexplained(witness) + when, kind=kind, blame="unexplained")
        steps = [step for swap in sorted(swaps) for step in self._experiments.steps[swap]]
        steps.sort(key=lambda step: kind_order(step.kind))
        kind = joined(step.kind for step in steps)
        if first.blame == "runtime":
            sides = self._experiments.target.library, self._reference.library
            cause = self._contrast(steps, sides, swaps, witness)
        elif first.blame == "reference" and first.release in self._known_bugs():
            kind, cause = kinds.SCORE_PARSING, first.release
        elif first.blame == "reference":
            ways = self._contrast(steps, ("the current release", "that release"), swaps, witness)
            cause = f"This reference acts as {first.release}. {ways}"
        else:
            options = next((data for data in self._data if data.kind is kinds.TOKEN_OPTIONS and data.ids), None)
            if options and kind.name == "specials":
                return replace(options, blame="format")
            if "space-as-suffix" in kind.name:  # the space before the text goes only because one is put after it
                steps = [step for step in steps if step.kind.name != "space-prefix"]
            ways = self._contrast(steps, ("the file", "the source"), swaps, witness)
            cause = f"{ways} GGUF cannot store {_unstored(steps)}."
        return Diagnostic(cause, kind=kind, blame=first.blame)

    def _known_bugs(self) -> list[str]:
        return list(self._reference.known_bugs(self._experiments.prediction.recipe))

    def _contrast(self, steps: Sequence[StepDifference], sides: tuple[str, str], swaps: Swaps, witness: Witness) -> str:
        """Sentences on which side does what. The first side is the runtime without `swaps`, and the second has them."""
        needed = witness.swaps | (self._experiments.all_swaps if min(swaps).blame == "reference" else NOTHING)
        before, after = (self._run.observe(witness, applied)[1] for applied in (needed - swaps, needed))
        # Patterns and decoders come in chains that are swapped whole, so their effect says more than they do.
        seen, text = [], shown_text(witness.text)
        if isinstance(before, bytes) and isinstance(after, bytes):
            steps = [step for step in steps if step.kind != Decoder.kind]
            decoded = told_apart(before, after)
            ways = f"decodes the tokens of {text} as {decoded[0]}", f"as {decoded[1]}"
            subjects = (f"So {sides[0]}", sides[1]) if steps else sides
            seen = [sentence(subjects, ways, ", when special tokens are skipped" if witness.action == "skip" else "")]
        elif any(step.kind == PATTERNS for step in steps):
            words = [self._words(witness, applied) for applied in (needed - swaps, needed)]
            if all(words) and words[0] != words[1]:
                steps = [step for step in steps if step.kind != PATTERNS]
                seen = [sentence(sides, (f"splits {text} into {words[0]}", f"into {words[1]}"))]
        ours, theirs = (Counter(reply if isinstance(reply, tuple) else ()) for reply in (before, after))
        ids = sorted(theirs | ours, key=lambda token: ours[token] == theirs[token])
        return " ".join([*contrast(steps, sides, self._token, ids), *seen])

    def _words(self, witness: Witness, swaps: Swaps) -> str:
        """What the pre-tokenizer makes of the witness, or nothing if the tokenizer fails on it."""
        with suppress(GGUFVocabError):
            if tokenizer := self._experiments.tokenizer(witness.runtime, swaps):
                words = dict(tokenizer.trace(witness.text, parse_special=self._mode.parse_special))["pre-tokenize"]
                listed = first_few(words, lambda word: shown_text(as_text(with_spaces(word))), most=5)
                return f"{counted(len(words), 'word')} ({listed})"
        return ""

    def _token(self, token: int) -> str:
        return quoted_token(self._reference.vocab if token < len(self._reference.vocab) else self._file, token)

    def _unexplained(self, witness: Witness) -> str:
        """A lead for whoever looks into it: one option of `encode`, or one borrowed setting, that fits the text."""
        expected, _ = self._run.observe(witness)
        who, mode, prediction = self._reference.called, self._mode, self._experiments.prediction
        if expected is None:
            return f"The {who} fails on this text ({self._reference.failure(witness.text).rstrip('.')})."
        cause = f"The {who}'s answer follows from no change of data or setting."
        if witness.direction == "decode":
            return cause
        tokenizer = runnable(prediction)
        if encoded(tokenizer, witness.text, mode._replace(add_special=not mode.add_special)) == expected:
            return f"The {who} acts as with add_special={not mode.add_special}."
        if encoded(tokenizer, witness.text, mode._replace(parse_special=not mode.parse_special)) == expected:
            return f"The {who} acts as with parse_special={not mode.parse_special}."
        for runtime in RUNTIMES:
            other = self._experiments.session.load(self._reference.vocab, runtime)
            theirs = simplified(other.recipe)
            found = [] if other.refusals else differences(prediction.recipe, theirs)
            for setting in dict.fromkeys(step.name for step in found):
                mixed = replace(prediction, recipe=swapped(prediction.recipe, theirs, [setting]))
                if encoded(runnable(mixed), witness.text, mode) == expected:
                    steps = [step for step in found if step.name == setting]
                    sides = mode.runtime.library, runtime.library
                    (ways,) = contrast(steps, sides, self._token, expected if isinstance(expected, tuple) else ())
                    return f"The {who} departs from {sides[0]}, and follows {sides[1]} here. {ways}"
        return cause

    def _example(self, witness: Witness, *, needs_fix: bool) -> Example:
        """Both replies to the witness. With `needs_fix`, also the reply once the faults that it meets are repaired."""

        def answer(reply: Reply, vocab: Vocab, runtime: Runtime, swaps: Swaps) -> Answer:
            if not isinstance(reply, tuple):
                return Answer(None if reply is None else json_text(reply))
            tokenizer, mode = self._experiments.tokenizer(runtime, swaps), self._mode
            flags = {"add_special": mode.add_special, "parse_special": mode.parse_special}
            return Answer(reply, stored_pieces(vocab, reply), offsets_of(tokenizer, witness.text, reply, **flags))

        original, once_fixed = self._reference.vocab, None
        expected, actual = self._run.observe(witness)
        if needs_fix and (repairs := witness.swaps & self._faults):
            once_fixed = answer(self._run.observe(witness, repairs)[1], original, witness.runtime, repairs)
        return Example(
            witness.text,
            witness.runtime.dialect,
            answer(expected, original, self._mode.runtime, self._experiments.all_swaps),
            answer(actual, self._file, witness.runtime, NOTHING),
            once_fixed,
        )


def _unstored(steps: Sequence[StepDifference]) -> str:
    """The names of the source's own steps among the differences. A mere setting has been named already."""
    whole = (step.second for step in steps if step.stage in _STEP_LISTS and not step.has_own_kind)
    names = dict.fromkeys(f"the {step.describe()}" for step in whole if step and not isinstance(step, Pieces))
    return ", nor ".join(names) or "that"
