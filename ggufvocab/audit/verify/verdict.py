"""Decides whether a file is safe to ship and whether the command fails, and says so in a sentence or two.

The verdict goes by what happens to the model's input and to its stopping. Who is to blame decides only the advice.
"""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from typing import Literal, NamedTuple

from ggufvocab.audit.allow import Allow
from ggufvocab.audit.verify.impact import CHAT, CODE, CORPUS, ENGLISH, LANGUAGES, Measure
from ggufvocab.base.messages import counted, first_few, listed, percent
from ggufvocab.diagnostics import Diagnostic, gravity

FailOn = Literal["blame", "unsafe", "any"]
DEFAULT_TOLERANCE = 5  # percent
WORTH_NAMING = 0.01  # the share from which the headline names a group that does not fail
_MOST_NAMED = 8
_NAMES = ("Hugging", "Jinja", "Ollama", "Unigram", *LANGUAGES.values())  # which keep their capital inside a sentence


class Verdict(Enum):
    SAFE = "Safe"
    UNDECIDED = "Not known to be safe"
    UNSAFE = "Not safe"


class Decision(NamedTuple):
    verdict: Verdict
    summary: str
    diagnostics: list[Diagnostic]  # each with its severity, and those with the greatest effect first


def decide(
    diagnostics: Sequence[Diagnostic], measures: Sequence[Measure], allow: Allow, tolerance: float, obstacle: str = ""
) -> Decision:
    """The verdict on a file against its source.

    It is not safe if llama.cpp aborts on ordinary input, if over `tolerance` percent of a group that counts gets other
    ids, or if a diagnostic is an error. Otherwise a warning leaves it undecided. What is allowed plays no part.
    An `obstacle` is the words, to follow "Not safe to ship", on something that outweighs all that.
    """
    failing = [group for group in measures if group.counts and round(100 * group.share(allow), 9) > tolerance]
    aborting = [group for group in measures if group.aborts]
    graded = [_graded(found, [*failing, *aborting]) for found in allow.marked(diagnostics)]
    graded.sort(key=lambda found: _effect(found, measures), reverse=True)
    errors = [found for found in graded if found.severity == "error" and not found.allowed]
    doubts = [found for found in graded if found.severity == "warning" and not found.allowed]
    if obstacle:
        verdict, words = Verdict.UNSAFE, [obstacle]
    elif aborting:
        count, names = sum(group.aborts for group in aborting), [group.name for group in aborting]
        verdict = Verdict.UNSAFE
        words = [f": llama.cpp aborts on {counted(count, 'case')} of ordinary input, in {first_few(names, str)}."]
        words += [found.cause for found in errors[:1]]
    elif failing:
        failing.sort(key=lambda group: group.group in LANGUAGES and group.group != ENGLISH)
        shares = listed([f"{_part(group.share(allow))} {group.name}" for group in failing], most=3)
        verdict, words = Verdict.UNSAFE, [f": {shares} get other ids than in training."]
        words += [found.cause for found in errors[:1]]
    elif errors:
        verdict, words = Verdict.UNSAFE, [f": {_reason(errors[0])}"]
    elif doubts:
        verdict, words = Verdict.UNDECIDED, [f": {_reason(doubts[0])}"]
    else:
        verdict, words = Verdict.SAFE, _reassurance(measures, allow)
    if len(errors) > 1 and not obstacle:
        words.append(f"The report lists {counted(len(errors), 'fault')} in all.")
    words += (_on_corpus(group) for group in measures if group.group == CORPUS and not obstacle)
    if accepted := list(dict.fromkeys(found.label for found in graded if found.allowed)):
        words.append(f"That leaves aside {listed(accepted)}, as allowed.")
    return Decision(verdict, f"{verdict.value} to ship" + " ".join(words), graded)


def _graded(found: Diagnostic, failing: Sequence[Measure]) -> Diagnostic:
    """A difference that a failing group meets is an error. Any other is a note, unless it has a severity already."""
    if any(group.share_of(found.label) for group in failing) and found.stage in ("encode", "chat"):
        return replace(found, severity="error")
    if found.severity is None:
        return replace(found, severity="warning" if found.blame == "unexplained" else "info")
    return found


def _effect(found: Diagnostic, measures: Sequence[Measure]) -> tuple[object, ...]:
    """A key by which to sort diagnostics: the more input one harms, the greater."""
    counting = sum(group.share_of(found.label) for group in measures if group.counts)
    anywhere = sum(group.share_of(found.label) for group in measures)
    shown = found.example.cases if found.example else 0
    return gravity(found), found.blame == "file", counting, anywhere, found.stage == "encode", shown


def _reason(found: Diagnostic) -> str:
    """What happens to the model and why, in words that can follow a colon."""
    if found.effect:
        return f"{found.effect}. {found.cause}"
    first = found.cause.partition(" ")[0]
    reason = first.lower() + found.cause[len(first) :] if first.istitle() and first not in _NAMES else found.cause
    return f"{reason} `ggufvocab check` calls that {found.kind.name}." if found.kind.group == "rule" else reason


def _part(share: float) -> str:
    return "all" if share == 1 else f"{percent(share)} of"


def _reassurance(measures: Sequence[Measure], allow: Allow) -> list[str]:
    """What follows "Safe to ship": the groups that differ all the same, and those that do not."""
    exceptions = [group for group in measures if group.share(allow) >= WORTH_NAMING]
    exceptions.sort(key=lambda group: group.share(allow), reverse=True)
    clean = [group for group in measures if not group.share()]
    places = [f"on all {group.name}" for group in clean if group.group == CHAT]
    places += ["on code" for group in clean if group.group == CODE]
    if languages := sum(group.group in LANGUAGES for group in clean):
        places.append(f"in {counted(languages, 'other language' if exceptions else 'language')}")
    agreement = [f"llama.cpp gives the source's ids {listed(places)}."] if places else []
    if not exceptions:
        return [".", *agreement]
    names = [f"{group.title} ({percent(group.share(allow))})" for group in exceptions]
    others = "those shares of the texts get" if len(names) > 1 else "that share of the texts gets"
    return [f", except for {listed(names, most=_MOST_NAMED)}: {others} other ids than in training.", *agreement]


def _on_corpus(corpus: Measure) -> str:
    if not (wrong := corpus.harmed.total()):
        return "llama.cpp gives the source's ids on all of the corpus."
    return f"llama.cpp gives other ids on {wrong:,} of the corpus's {counted(corpus.cases, 'line')}."


def passes(verdict: Verdict | None, diagnostics: Sequence[Diagnostic], fail_on: FailOn | None, *, strict: bool) -> bool:
    """Whether the command exits 0. An engine gives no verdict, so without `fail_on` it is judged by blame."""
    differences = [found for found in diagnostics if not found.allowed and found.kind.group != "rule"]
    if (strict or fail_on == "any") and differences:
        return False
    if fail_on == "unsafe" or (fail_on != "blame" and verdict is not None):
        return verdict is Verdict.SAFE
    return not any(found.blame in ("file", "unexplained") and found.severity != "info" for found in differences)
