"""One verdict on all the files of a release. Those that hold the same tokenizer are verified once."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from ggufvocab.audit.compare.arrays import unequal_keys
from ggufvocab.audit.references.sharing import SharedReference
from ggufvocab.audit.verify.grouping import Files, Member, Unreadable
from ggufvocab.audit.verify.verification import UNDECIDED, Verification
from ggufvocab.audit.verify.verifier import verify
from ggufvocab.escape import printable
from ggufvocab.fields import PREFIX
from ggufvocab.phrases import all_of, first_few
from ggufvocab.vocab import Vocab

FailOn = Literal["blame", "unsafe", "any"]


@dataclass(frozen=True)
class Group:
    """Files that tokenize and chat alike, and in which `check` finds the same."""

    members: tuple[Member, ...]
    vocab: Vocab  # the first one's
    source: SharedReference
    reference: Vocab  # its data
    report: Verification


class Repair(NamedTuple):
    files: tuple[str, ...]
    left: set[str]  # the faults that it does not repair
    unsafe: bool
    commands: tuple[tuple[str, ...], ...]  # the words of each; none if it repairs nothing


@dataclass(frozen=True)
class Gate:
    groups: tuple[Group, ...]  # those that are not safe come first
    unreadable: tuple[Unreadable, ...]
    skipped: tuple[tuple[str, str], ...]  # the name of each projector, adapter and the like, and what it is
    names: tuple[str, ...]  # of all files that were not skipped, in the order given

    @property
    def ok(self) -> bool:
        return not self.unreadable and all(group.report.ok for group in self.groups)

    @property
    def safe(self) -> bool | None:
        verdicts = {group.report.safe for group in self.groups}
        return False if self.unreadable or False in verdicts else None if None in verdicts else True

    def summary(self, name: Callable[[str], str] = str) -> str:
        """The verdict. `name` says how to write a file's name."""
        total, every = len(self.names), all_of(len(self.names), "file")
        if len(self.groups) == 1 and not self.unreadable:
            summary = self.groups[0].report.summary
            return summary if total == 1 else f"{summary} That holds for {every}, which have one tokenizer."
        if self.safe is None:
            failed = sum(len(group.members) for group in self.groups if _departs(group.report))
            verb, files = ("departs from", f"{failed} of {total} files") if failed else ("agrees with", every)
            advice = "To learn whether they are safe to ship, give their source."
            return f"llama.cpp {verb} its dialect on {files}. {advice}"
        if self.safe:
            return f"Safe to ship: {every}, though they hold {len(self.groups)} different tokenizers."
        failing = [group for group in self.groups if group.report.safe is False]
        doubtful = [one.name for group in failing if group.report.undecided for one in group.members]
        bad = [one.name for group in failing if not group.report.undecided for one in group.members]
        bad += [one.name for one in self.unreadable]
        doubt = f"{'is' if len(doubtful) == 1 else 'are'} in doubt ({first_few(doubtful, name)})"
        if not bad:
            return f"{UNDECIDED} to ship: {len(doubtful)} of {total} files {doubt}."
        if len(bad) == total:
            return f"Not safe to ship: {'neither' if total == 2 else 'none'} of the {total} files is safe."
        verb = "fails" if len(bad) == 1 else "fail"
        others = f", and {len(doubtful)} more {doubt}" if doubtful else ""
        return f"Not safe to ship: {len(bad)} of {total} files {verb} ({first_few(bad, name)}){others}."

    def oddness(self, group: Group) -> str | None:
        """How a group departs from the tokenizer that most files have, if there is one."""
        most, *others = sorted(self.groups, key=lambda one: -len(one.members))
        if group is most or not others or len(others[0].members) == len(most.members):
            return None
        unequal = unequal_keys(group.vocab, most.vocab)
        keys = [key.removeprefix(PREFIX) for key in unequal if key.startswith("tokenizer.")]
        if not keys or group.source is not most.source:
            return None
        subject = (
            "It is the odd one out, and differs" if len(group.members) == 1 else "They are the odd ones out, and differ"
        )
        return f"{subject} from {len(most.members)} other files in {first_few(keys, printable)}."


def run_gate(
    models: Sequence[str],
    against: str | None,
    *,
    corpus: Iterable[bytes] = (),
    fail_on: FailOn = "blame",
    **options: Any,
) -> Gate:
    """`models` are files and folders. `options` are those of `verify`. A lone file that cannot be read raises."""
    files = Files(against)
    for model in models:
        files.add(model)
    if len(files.names) == 1 and files.unreadable:
        raise files.unreadable[0].error
    groups = []
    with ExitStack() as stack:
        replay = _replayed(corpus, stack) if len(files.alike) > 1 else None
        sources = {alike.against: SharedReference(alike.against) for alike in files.alike}
        for alike in files.alike:
            source = sources[alike.against]
            report = verify(alike.vocab, against=source, corpus=replay() if replay else corpus, **options)
            report = replace(report, ok=report.ok and _passes(report, fail_on))
            groups.append(Group(tuple(alike.members), alike.vocab, source, source.vocab, report))
    groups.sort(key=lambda group: (group.report.safe is not False, -len(group.members)))
    return Gate(tuple(groups), tuple(files.unreadable), tuple(files.skipped), tuple(files.names))


def _departs(report: Verification) -> bool:
    """Unlike `ok`, this does not depend on what the user asked to fail on."""
    return any(one.blame == "unexplained" and one.kind not in report.allowed for one in report.differences)


def _passes(report: Verification, fail_on: FailOn) -> bool:
    if fail_on == "any":
        return report.safe is not False and all(one.kind in report.allowed for one in report.differences)
    return fail_on == "blame" or bool(report.safe)


def _replayed(lines: Iterable[bytes], stack: ExitStack) -> Callable[[], Iterable[bytes]]:
    """A corpus may come from a pipe, which can be read only once."""
    spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    spool.writelines(line + b"\n" for line in lines)

    def replay() -> Iterator[bytes]:
        spool.seek(0)
        return (line.removesuffix(b"\n") for line in spool)

    return replay
