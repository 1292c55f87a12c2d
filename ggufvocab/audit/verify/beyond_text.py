"""Differences that no text shows: the source's stop tokens, and where it can be read in two ways."""

from collections.abc import Collection, Iterator, Sequence

from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.keys import token_label
from ggufvocab.audit.compare.stops import MissingStop, missing_stops
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.verify.experiments import Blame
from ggufvocab.audit.verify.verification import Difference
from ggufvocab.formats.hub_sources import unread_cause
from ggufvocab.vocab import Vocab

# The kinds of a stop token that the model may write, and of one that it should never get to.
STOP, IDLE_STOP = "stop-ids", "idle-stop"
UNREAD = "source-unread"


def stop_differences(file: Vocab, data: Sequence[DataDifference], reference: Vocab) -> Iterator[Difference]:
    """The file's other faults are mended first, so that a wrong EOS is not reported twice."""
    repaired = file
    for difference in data if reference.facts.stop_ids else ():
        repaired = difference.apply(repaired) if difference.storable and not difference.conventional else repaired
    for stop in missing_stops(repaired, reference.facts.stop_ids):
        blame, reason = _blamed(stop, has_template=bool(repaired.chat_templates))
        cause = f"The source stops generating at token {token_label(repaired, stop.token)}, and llama.cpp does not."
        kind = STOP if stop.reach in ("reached", "unknown") else IDLE_STOP
        yield Difference(blame=blame, cause=f"{cause} {reason}", kind=kind, ids=(stop.token,), stage="stop")


def disputes(reference: Vocab, explained: Collection[str]) -> Iterator[Difference]:
    """`explained` has the causes that are listed already."""
    for name, _, cause in reference.facts.disputed:
        if cause not in explained:
            yield Difference(blame="reference", cause=cause, kind=name)
    for warning in reference.facts.warnings:
        yield Difference(blame="reference", cause=warning, kind="source-warning")


def left_out(reference: Reference) -> Iterator[Difference]:
    """What the comparison could not cover."""
    if reference.vocab.facts.split_special_tokens:
        cause = (
            "GGUF cannot store that the source takes the spelling of a special token as plain text "
            "(split_special_tokens). llama.cpp does so only where its caller turns parse_special off."
        )
        compared = "" if reference.parse_special else " That is how texts were compared."
        yield Difference(blame="format", cause=cause + compared, kind="split-special-tokens")
    if reference.unread:
        yield Difference(blame="reference", cause=unread_cause(reference.unread), kind=UNREAD)


def _blamed(stop: MissingStop, *, has_template: bool) -> tuple[Blame, str]:
    if stop.reach == "ordinary":
        return "reference", "It is an ordinary token, so the source's eos_token_id is likely a slip."
    if stop.reach == "preceded":
        return "runtime", "The chat template never has the model write it before another stop token."
    if stop.reach == "reserved":
        return "runtime", "It is a placeholder that no chat template mentions."
    if not stop.role:
        return "format", "GGUF has keys for EOS, EOT and EOM alone, and all are taken. Pass it as a stop string."
    if stop.reach == "unknown":
        return "runtime", "The chat template does not mention it. `ggufvocab fix --from` stores it all the same."
    use = "The chat template can have the model write it, and the" if has_template else "The"
    return "file", f"{use} file should name it as {stop.role.upper()}."
