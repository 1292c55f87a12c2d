"""The `fix` commands that `verify` prints. Each is tried in memory first, so it is known what it will leave."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count

from ggufvocab.audit import kinds
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.compare.data import foreign_tokens
from ggufvocab.audit.report.outline import Remedy
from ggufvocab.audit.verify.release import FileGroup, Member, ReleaseReport
from ggufvocab.audit.verify.verifier import Options, Outcome, verify_file
from ggufvocab.authoring.fix import fix
from ggufvocab.container.writer import own_path
from ggufvocab.errors import OutputError, VocabError
from ggufvocab.formats.reading import read
from ggufvocab.locations.opening import scheme_of


def remedies(release: ReleaseReport, allow: Allow) -> Iterator[Remedy]:
    """How to repair each group of files that has a fault.

    A lone file is repaired as a copy. Among several, a copy would leave the broken one to be shipped too.
    """
    alone = len(release.names) == 1
    outputs = _free_names()
    for group in release.groups:
        outcome, faults = group.outcome, _faults(group.outcome)
        if not faults or foreign_tokens(outcome.diagnostics, len(outcome.file)):
            continue
        files = tuple(member.name for member in group.members)
        try:
            unsafe, left = _tried(group, allow)
        except VocabError:  # the source does not fit the weights
            unsafe, left = False, faults
        if left >= faults:
            yield Remedy(files, left, unsafe, ())
            continue
        options = ["--from", _word(str(group.references.against), outcome.report.against)]
        if unsafe:
            options.append("--unsafe")
        for word in allow.words:
            options += ["--allow", word]
        commands = (
            ("ggufvocab", "fix", _word(*member), *options, *_target(member, outputs, alone=alone))
            for member in group.members
        )
        yield Remedy(files, left, unsafe, tuple(commands))


def _faults(outcome: Outcome) -> set[str]:
    """The labels of the differences and findings that `fix` is there to repair."""
    faults = (found for found in outcome.diagnostics if found.blame == "file" or found.kind is kinds.STOP_IDS)
    return {found.label for found in faults if not found.allowed}


def _tried(group: FileGroup, allow: Allow) -> tuple[bool, set[str]]:
    """Whether the repair needs --unsafe, and the faults that it leaves."""
    outcome = group.outcome
    repair = partial(
        fix,
        group.vocab,
        original=outcome.original,
        seen_to_matter=outcome.diagnostics,
        allow=allow,
        session=group.session,
    )
    fixed, unsafe = repair(), False
    if fixed.withheld or any(found.fix == "unsafe" and found.severity == "error" for found in fixed.remaining):
        bolder = repair(unsafe=True)
        fixed, unsafe = bolder, bolder.changes != fixed.changes
    if fixed.changes:
        outcome = verify_file(group.session, fixed.vocab, group.references, Options(allow=allow))
    return unsafe, _faults(outcome)


def _word(location: str, name: str) -> str:
    """A location as a word of a command. A URL may hold a password, which its `name` leaves out."""
    if scheme_of(location):
        return name
    return f"./{location}" if location.startswith("-") else location


def _target(member: Member, outputs: Iterator[str], *, alone: bool) -> tuple[str, ...]:
    """The options that say where the repaired file goes."""
    if not alone and not scheme_of(member.location):
        with suppress(OutputError):
            own_path(read(member.location))
            return ("--in-place",)
    return "-o", next(outputs)


def _free_names() -> Iterator[str]:
    names = chain(["fixed.gguf"], (f"fixed-{number}.gguf" for number in count(2)))
    return (name for name in names if not os.path.lexists(name))
