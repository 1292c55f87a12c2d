"""The `fix` commands that `verify` prints. Each is tried in memory first, so it is known what it will leave."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count

from ggufvocab.audit.compare.vocabs import foreign_tokens
from ggufvocab.audit.verify.beyond_text import STOP
from ggufvocab.audit.verify.gate import Gate, Group, Repair
from ggufvocab.audit.verify.grouping import Member
from ggufvocab.audit.verify.verification import Verification
from ggufvocab.audit.verify.verifier import verify
from ggufvocab.authoring.fix import fix
from ggufvocab.container.locations import scheme_of
from ggufvocab.container.writer import own_path
from ggufvocab.errors import OutputError, VocabError
from ggufvocab.formats.reading import read


def repairs(gate: Gate, allow: Collection[str] = ()) -> Iterator[Repair]:
    """A lone file is repaired as a copy. Among several, a copy would leave the broken one to be shipped too."""
    alone = len(gate.names) == 1
    outputs = _free_names()
    for group in gate.groups:
        faults = _faults(group.report)
        if not faults or foreign_tokens(group.report.differences, group.report.tokens):
            continue
        files = tuple(member.name for member in group.members)
        try:
            unsafe, left = _tried(group, allow)
        except VocabError:  # the source does not fit the weights
            unsafe, left = False, faults
        if left >= faults:
            yield Repair(files, left, unsafe, ())
            continue
        options = ["--from", _word(str(group.source.against), group.report.against), *["--unsafe"] * unsafe]
        options += (word for kind in allow for word in ("--allow", kind))
        commands = (
            ("ggufvocab", "fix", _word(*member), *options, *_target(member, outputs, alone=alone))
            for member in group.members
        )
        yield Repair(files, left, unsafe, tuple(commands))


def _faults(report: Verification) -> set[str]:
    """Kinds of difference, and codes of `check`."""
    kinds = {one.kind for one in report.differences if one.blame == "file" or one.kind == STOP}
    return (kinds | {finding.code for finding in report.findings}) - {*report.allowed}


def _tried(group: Group, allow: Collection[str]) -> tuple[bool, set[str]]:
    """Whether the repair needs --unsafe, and the faults that it leaves."""
    repair = partial(fix, group.vocab, reference=group.reference, seen_to_matter=group.report.differences, allow=allow)
    fixed, unsafe = repair(), False
    if fixed.withheld or any(one.fix == "unsafe" and one.severity == "error" for one in fixed.remaining):
        bolder = repair(unsafe=True)
        fixed, unsafe = bolder, bolder.changes != fixed.changes
    return unsafe, _faults(verify(fixed.vocab, against=group.source, allow=allow) if fixed.changes else group.report)


def _word(location: str, name: str) -> str:
    """A URL may hold a password, which its name leaves out."""
    return name if scheme_of(location) else f"./{location}" if location.startswith("-") else location


def _target(member: Member, outputs: Iterator[str], *, alone: bool) -> tuple[str, ...]:
    if not alone and not scheme_of(member.location):
        with suppress(OutputError):
            own_path(read(member.location))
            return ("--in-place",)
    return "-o", next(outputs)


def _free_names() -> Iterator[str]:
    names = chain(["fixed.gguf"], (f"fixed-{number}.gguf" for number in count(2)))
    return (name for name in names if not os.path.lexists(name))
