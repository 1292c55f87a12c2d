"""The report that `verify` returns. Its attributes are the fields of `verify --json`."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from ggufvocab.audit.check.checker import Finding
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.verify.experiments import Blame
from ggufvocab.escape import quoted
from ggufvocab.phrases import counted

Output = tuple[int, ...] | str | None  # ids, or decoded text; None where there is no example, or the tokenizer aborts
Offsets = tuple[tuple[int, int], ...]  # each id's start and end in the example's text; empty where they are not known


@dataclass(frozen=True, kw_only=True)
class Difference:
    blame: Blame
    cause: str
    kind: str  # the piece of data or the setting
    ids: tuple[int, ...] = ()  # the tokens whose data differs
    count: int = 0  # cases affected; data can differ where no case shows it
    corpus_count: int = 0  # how many of those are corpus lines
    stage: Literal["data", "encode", "decode", "chat", "stop"] = "data"
    dialect: str | None = None  # whose answer `actual` is
    text: str | None = None
    expected: Output = None
    actual: Output = None
    expected_pieces: tuple[str, ...] = ()
    actual_pieces: tuple[str, ...] = ()
    expected_offsets: Offsets = ()
    actual_offsets: Offsets = ()
    # Where the example also trips over a fault of the file: the dialect's answer with that fault repaired.
    needs_fix: bool = False
    once_fixed: Output = None
    once_fixed_pieces: tuple[str, ...] = ()
    once_fixed_offsets: Offsets = ()


@dataclass(frozen=True, kw_only=True)
class Result:
    """How many cases one dialect, run on the file as it is, answers unlike the reference."""

    dialect: str
    probes: int
    corpus: int
    decoding: int | None  # None if the reference cannot decode
    aborts: int


@dataclass(frozen=True, kw_only=True)
class Verification:
    ok: bool
    safe: bool | None  # to ship; None if the reference has no data of its own
    summary: str
    file: str
    against: str
    reference: str  # the library and its version
    tokens: int
    data_differences: int | None  # None if the reference has no data of its own
    uncompared: tuple[str, ...]  # settings of the file that the reference does not have
    cases: int
    corpus_cases: int
    results: tuple[Result, ...]
    differences: tuple[Difference, ...]
    findings: tuple[Finding, ...]  # the errors of `check` that no difference accounts for
    allowed: tuple[str, ...]  # the kinds and codes among those two that were accepted
    proof: Proof


class Side(NamedTuple):
    """One row of an example."""

    label: str
    output: Output
    pieces: tuple[str, ...]
    offsets: Offsets = ()

    @property
    def ids(self) -> tuple[int, ...]:
        return self.output if isinstance(self.output, tuple) else ()


def sides(difference: Difference) -> tuple[Side, Side]:
    """The two answers that show a difference's own effect."""
    expected = Side("reference", difference.expected, difference.expected_pieces, difference.expected_offsets)
    if difference.needs_fix:
        return expected, Side(
            f"{difference.dialect}, file fixed",
            difference.once_fixed,
            difference.once_fixed_pieces,
            difference.once_fixed_offsets,
        )
    return expected, Side(
        difference.dialect or "", difference.actual, difference.actual_pieces, difference.actual_offsets
    )


def reach(difference: Difference) -> str:
    """How many cases a difference touches, in words."""
    if difference.stage == "chat":
        return counted(difference.count, "conversation")
    counts = (difference.count - difference.corpus_count, "probe"), (difference.corpus_count, "corpus line")
    cases = ", ".join(counted(number, noun) for number, noun in counts if number)
    return f"encoded, then decoded; {cases}" if difference.stage == "decode" else cases


def overview(report: Verification) -> list[tuple[str, str]]:
    """A label and a finding for the data, for each dialect and for the proof."""
    rows = []
    if report.data_differences is not None:
        found = counted(report.data_differences, "difference") if report.data_differences else "equal"
        save = f", save {_listed(report.uncompared)}, which the reference lacks" if report.uncompared else ""
        rows.append(("data", f"{found} ({counted(report.tokens, 'token')} and all settings compared{save})"))
    for result in report.results:
        totals = [(result.probes, report.cases - report.corpus_cases, "probe")]
        totals += [(result.corpus, report.corpus_cases, "corpus line")] if report.corpus_cases else []
        ids = " and ".join(_share(wrong, total, noun) for wrong, total, noun in totals)
        decoding = (
            f"; {counted(result.decoding, 'decoded text')} differ" if result.decoding else ", and the same decoding"
        )
        decoding += "s" if result.decoding == 1 else ""
        label = "in llama.cpp" if result.dialect == "llama.cpp" else f"read as {result.dialect}"
        rows.append((label, f"the same ids on {ids}{'' if result.decoding is None else decoding}"))
    if report.data_differences is not None:
        # Under "Safe to ship", a bare "The ids differ" would read as a contradiction.
        harmless = report.safe and report.proof.status == "differs"
        example = f"None, since a difference that needs no action shows on {quoted(report.proof.text or '')}."
        rows.append(("proof", example if harmless else report.proof.statement))
    return rows


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def _share(wrong: int, total: int, noun: str) -> str:
    return f"{total - wrong:,} of {counted(total, noun)}" if wrong else f"all {counted(total, noun)}"
