"""The last words of `verify`."""

from collections.abc import Sequence
from enum import Enum

from ggufvocab.audit.check.checker import Finding
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.verify.beyond_text import STOP, UNREAD
from ggufvocab.audit.verify.conversations import REFUSED
from ggufvocab.audit.verify.verification import UNDECIDED, Difference, Result
from ggufvocab.phrases import counted


class Standing(Enum):
    SAFE = "Safe"
    UNSAFE = "Not safe"
    IN_DOUBT = UNDECIDED


def shipping_verdict(
    differences: list[Difference],
    results: list[Result],
    *,
    lines: int,
    plain_text_agrees: bool,
    refusals: Sequence[str],
    findings: Sequence[Finding],
) -> tuple[Standing, str]:
    """Whether the file is safe to ship, and the summary. llama.cpp's is the last of the results."""
    blames = [difference.blame for difference in differences]
    faithful = "the file holds the reference's data"
    standing, unread = Standing.UNSAFE, [one.cause for one in differences if one.kind == UNREAD]
    if "file" in blames:
        why = f"the file has {counted(blames.count('file'), 'fault')}."
        why += f" llama.cpp refuses it: {refusals[0]}." if refusals else ""
    elif refused := [one for one in differences if one.kind == REFUSED]:
        why = f"{faithful}, but {refused[0].cause}"
    elif findings:
        standing = Standing.UNSAFE if findings[0].severity == "error" else Standing.IN_DOUBT
        why = f"{faithful}, but `ggufvocab check` finds {findings[0].code}. " + findings[0].message.partition("\n")[0]
    elif stops := [one for one in differences if one.kind == STOP]:
        standing = Standing.IN_DOUBT
        why = f"{faithful}, but llama.cpp generates past {counted(len(stops), 'token')} at which the source stops."
    elif "unexplained" in blames:
        standing, why = Standing.IN_DOUBT, "a difference has no explanation."
    elif not results:
        why = f"{faithful}, but llama.cpp refuses it."
    elif results[-1].aborts:
        why = f"{faithful}, but llama.cpp aborts on {counted(results[-1].aborts, 'case')}."
    elif not plain_text_agrees:
        why = f"{faithful}, but llama.cpp gives other ids even for plain English."
    elif 2 * results[-1].corpus > lines:
        why = f"{faithful}, but llama.cpp does not follow the reference on text like yours."
    elif unread:
        standing, why = Standing.IN_DOUBT, "the source may not have been read whole."
    else:
        standing = Standing.SAFE
        others = "that difference" if len(blames) == 1 else f"the {len(blames)} differences"
        why = f"{faithful}, and is not to blame for {others}." if blames else f"{faithful}."
        if any(one.stage == "chat" for one in differences):
            why += " llama-server does not give the source's ids on every conversation."
        elif blames and not results[-1].probes and not lines:
            why += " llama.cpp gives the reference's ids on every probe."
    share = [_share(results[-1].corpus, lines)] if lines else []
    return standing, " ".join([f"{standing.value} to ship: {why}", *unread, *share])


def wrong_source(foreign: int, size: int) -> str:
    return (
        f"Not safe to ship, if this is the model's own tokenizer: {foreign:,} of {counted(size, 'token')} differ. "
        "It looks like another model's, so only plain English was compared."
    )


def agreement(differences: list[Difference], results: list[Result], reference: Reference) -> str:
    """For a reference that reads the file itself, and so cannot tell whether the file is right."""
    blames = {difference.blame for difference in differences}
    verb = "departs from" if "unexplained" in blames else "agrees with"
    save = ", save where its release is known to differ" if blames == {"reference"} else ""
    aborts = f" llama.cpp aborts on {counted(results[-1].aborts, 'case')}." if results[-1].aborts else ""
    return (
        f"{reference.name} {verb} the {reference.dialect} dialect on this file{save}.{aborts} "
        "To learn whether the file is safe to ship, verify it against its source."
    )


def _share(wrong: int, lines: int) -> str:
    if not wrong:
        return "llama.cpp gives the reference's ids on all of the corpus."
    share = f"{wrong / lines:.2%}" if wrong * 10_000 >= lines else "under 0.01%"
    return f"llama.cpp gives other ids on {share} of the corpus ({wrong:,} of {counted(lines, 'line')})."
