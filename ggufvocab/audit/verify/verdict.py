"""Decides whether a file is safe to ship and whether the command fails, and says so in a sentence or two."""

from collections.abc import Sequence
from enum import Enum
from typing import Literal

from ggufvocab.audit import kinds
from ggufvocab.audit.verify.verification import Result
from ggufvocab.base.messages import counted
from ggufvocab.diagnostics import Diagnostic

FailOn = Literal["blame", "unsafe", "any"]


class Verdict(Enum):
    SAFE = "Safe"
    UNDECIDED = "Not known to be safe"
    UNSAFE = "Not safe"


def decide(
    diagnostics: Sequence[Diagnostic],
    result: Result | None,
    *,
    foreign: tuple[int, int] | None,
    lines: int,
    plain_text_agrees: bool,
    refusals: Sequence[str],
) -> tuple[Verdict, str]:
    """The verdict on a file against its source, and the summary. `result` is llama.cpp's, if it loads the file."""
    if foreign:
        return Verdict.UNSAFE, (
            f"Not safe to ship, if this is the model's own tokenizer: {foreign[0]:,} of {counted(foreign[1], 'token')} "
            "differ. It looks like another model's, so only plain English was compared."
        )
    findings = [found for found in diagnostics if not found.allowed and found.kind.group == "rule"]
    differences = [found for found in diagnostics if not found.allowed and found.kind.group != "rule"]
    blames = [difference.blame for difference in differences]
    faithful = "the file holds the reference's data"
    verdict, unread = Verdict.UNSAFE, [found.cause for found in differences if found.kind is kinds.SOURCE_UNREAD]
    if "file" in blames:
        why = f"the file has {counted(blames.count('file'), 'fault')}."
        why += f" llama.cpp refuses it: {refusals[0]}." if refusals else ""
    elif refused := [found for found in differences if found.kind is kinds.CHAT_REFUSED]:
        why = f"{faithful}, but {refused[0].cause}"
    elif findings:
        verdict = Verdict.UNSAFE if findings[0].severity == "error" else Verdict.UNDECIDED
        why = f"{faithful}, but `ggufvocab check` finds {findings[0].kind.name}. {findings[0].cause}"
    elif stops := [found for found in differences if found.kind is kinds.STOP_IDS]:
        verdict = Verdict.UNDECIDED
        why = f"{faithful}, but llama.cpp generates past {counted(len(stops), 'token')} at which the source stops."
    elif "unexplained" in blames:
        verdict, why = Verdict.UNDECIDED, "a difference has no explanation."
    elif result is None:
        why = f"{faithful}, but llama.cpp refuses it."
    elif result.aborts:
        why = f"{faithful}, but llama.cpp aborts on {counted(result.aborts, 'case')}."
    elif not plain_text_agrees:
        why = f"{faithful}, but llama.cpp gives other ids even for plain English."
    elif 2 * result.corpus > lines:
        why = f"{faithful}, but llama.cpp does not follow the reference on text like yours."
    elif unread:
        verdict, why = Verdict.UNDECIDED, "the source may not have been read whole."
    else:
        verdict = Verdict.SAFE
        others = "that difference" if len(blames) == 1 else f"the {len(blames)} differences"
        why = f"{faithful}, and is not to blame for {others}." if blames else f"{faithful}."
        if any(found.stage == "chat" for found in differences):
            why += " llama-server does not give the source's ids on every conversation."
        elif blames and not result.probes and not lines:
            why += " llama.cpp gives the reference's ids on every probe."
    sentences = [f"{verdict.value} to ship: {why}", *unread]
    if lines and result:
        sentences.append(_share(result.corpus, lines))
    if allowed := dict.fromkeys(found.label for found in diagnostics if found.allowed):
        sentences.append(f"That leaves aside {' and '.join(allowed)}, as allowed.")
    return verdict, " ".join(sentences)


def agreement(diagnostics: Sequence[Diagnostic], result: Result | None, engine: str, dialect: str) -> str:
    """The summary for an engine, which reads the file itself and so cannot tell whether the file is right."""
    blames = {found.blame for found in diagnostics if not found.allowed}
    verb = "departs from" if "unexplained" in blames else "agrees with"
    save = ", save where its release is known to differ" if blames == {"reference"} else ""
    aborts = f" llama.cpp aborts on {counted(result.aborts, 'case')}." if result and result.aborts else ""
    return (
        f"{engine} {verb} the {dialect} dialect on this file{save}.{aborts} "
        "To learn whether the file is safe to ship, verify it against its source."
    )


def passes(verdict: Verdict | None, diagnostics: Sequence[Diagnostic], fail_on: FailOn | None, *, strict: bool) -> bool:
    """Whether the command exits 0. An engine gives no verdict, so without `fail_on` it is judged by blame."""
    differences = [found for found in diagnostics if not found.allowed and found.kind.group != "rule"]
    if (strict or fail_on == "any") and differences:
        return False
    if fail_on == "unsafe" or (fail_on != "blame" and verdict is not None):
        return verdict is Verdict.SAFE
    return not any(found.blame in ("file", "unexplained") for found in differences)


def _share(wrong: int, lines: int) -> str:
    if not wrong:
        return "llama.cpp gives the reference's ids on all of the corpus."
    share = f"{wrong / lines:.2%}" if wrong * 10_000 >= lines else "under 0.01%"
    return f"llama.cpp gives other ids on {share} of the corpus ({wrong:,} of {counted(lines, 'line')})."
