"""Rules on `tokenizer.ggml.pre`, which names the way that BPE splits text into words."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from ggufvocab.audit.check.rules.base import Problem, Severity, rule
from ggufvocab.audit.check.rules.guess_model import word_starts
from ggufvocab.audit.check.rules.guess_pre import Evidence, cuts
from ggufvocab.audit.check.rules.repairs import setting
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.container.ollama_changes import as_ollama_loads
from ggufvocab.escape import quoted
from ggufvocab.fields import KEYS, Key, ValueType
from ggufvocab.formats.pretokenizers import PRETOKENIZERS
from ggufvocab.phrases import counted

_KEY = KEYS["pre"].name
# Files that an earlier release repaired have the source's name here, in place of an entry under `CONFIRMED`.
_CONFIRMED_PRE = Key("ggufvocab.confirmed_pre", ValueType.STRING)
_FROM_SOURCE = "Take it from the model's source with `ggufvocab fix --from REF`."
# Any real corpus gives a vocabulary of this size tokens for numbers, if the pre-tokenizer lets it.
_LARGE = 20_000


def _proposing(name: str | None, cause: str, *, ids: Sequence[int] = (), severity: Severity | None = None) -> Problem:
    step = f"Set it to {quoted(name)}, which fits the tokens." if name else _FROM_SOURCE
    return Problem(cause, step, setting(pre=name) if name else None, ids=ids, key=_KEY, severity=severity)


def _unreachable(subject: Subject, ids: list[int]) -> str:
    return f"{counted(len(ids), 'token')} unreachable, such as {subject.show(ids[:3])}"


def _in_ollama(subject: Subject) -> str:
    pre = as_ollama_loads(subject.vocab).pre or ""
    return "" if pre == (subject.vocab.pre or "") else f" As it is, the file needs Ollama, which uses {quoted(pre)}."


@rule("P001", "error")
def pre_missing(subject: Subject) -> Iterator[Problem]:
    """A BPE vocabulary does not name its pre-tokenizer.

    llama.cpp falls back to patterns that hardly any model was trained with, and silently gives wrong ids. It is a
    warning if those leave every token reachable. The repair is a guess: of the names whose patterns cut no learnt
    token, the one that the special tokens or the architecture suggest, or else the finest usual one.
    """
    if subject.vocab.model != "gpt2" or (subject.vocab.pre != "" and _KEY in subject.vocab.fields):
        return
    evidence = Evidence(subject)
    cause = f"{_KEY} is missing, so llama.cpp splits text by its default patterns"
    if not subject.spells_bytes:
        yield _proposing(None, f"{cause}, which are for byte-level tokens.")
    elif ids := evidence.cut_by("default"):
        yield _proposing(
            evidence.likely(), f"{cause}, which make {_unreachable(subject, ids)}.{_in_ollama(subject)}", ids=ids
        )
    else:
        yield _proposing(evidence.likely(), f"{cause}, which few models were trained with.", severity="warning")


@rule("P002", "error")
def pre_unknown(subject: Subject) -> Iterator[Problem]:
    """The pre-tokenizer's name is not one that llama.cpp knows.

    llama.cpp refuses the file. A newer build may know the name. The repair is a guess: the nearest name that fits the
    tokens.
    """
    if not any(subject.refusals("unknown-pre")):
        return
    pre, evidence = subject.vocab.pre or "", Evidence(subject)
    near = get_close_matches(pre.lower()[:100], PRETOKENIZERS)
    cause = f"{_KEY} is {quoted(pre)}, which llama.cpp does not know, so it refuses the file."
    cause += f" The nearest known name is {quoted(near[0])}." if near else ""
    likely = None
    if subject.spells_bytes:
        close = get_close_matches(pre.lower()[:100], near, cutoff=0.85)
        likely = next(filter(evidence.fits, close), None) or evidence.likely()
    yield _proposing(likely, cause)


@rule("P003", "error", presumes=True)
def pre_wrong(subject: Subject) -> Iterator[Problem]:
    """The pre-tokenizer is not the one that the vocabulary was trained under.

    llama.cpp silently gives wrong ids. The evidence is learnt tokens that its patterns cut, such as three-digit numbers
    under `qwen2`. It is a warning if the patterns keep numbers whole, no token is one, and the family's own patterns
    differ in that. It is info if no known name fits, or if the family's own name cuts only a few tokens. The repair
    is a guess, made as for P001. It is info too once `fix --from` has found the same name in the source.
    """
    pre = subject.vocab.pre
    if subject.vocab.model != "gpt2" or pre not in PRETOKENIZERS or not pre or not subject.vocab.merges:
        return
    if subject.vocab.fields.get(_CONFIRMED_PRE.name) == _CONFIRMED_PRE.field(pre):
        return
    evidence, row, start = Evidence(subject), PRETOKENIZERS[pre], f"{_KEY} is {quoted(pre)}"
    if row.byte_level != subject.spells_bytes:
        if max(word_starts(subject.vocab)) > len(subject.vocab) // 50:
            cause = f"{start}, which spells a space otherwise than the tokens do, so llama.cpp gives wrong ids."
            yield _proposing(None if row.byte_level else evidence.likely(), cause)
    elif not row.byte_level:
        return
    elif not evidence.fits(pre):
        ids, likely = evidence.cut_by(pre), None if evidence.looks_extended(pre) else evidence.likely()
        cause = f"{start}, whose patterns make {_unreachable(subject, ids)}"
        if likely:
            yield _proposing(likely, f"{cause}, so llama.cpp silently gives wrong ids.{_in_ollama(subject)}", ids=ids)
        else:
            step = "The tokens may have been added after training."
            yield Problem(f"{cause}.", step, ids=ids, key=_KEY, severity="info")
    elif len(subject.vocab) > _LARGE and not evidence.has_numbers and not cuts(tuple(row.published), "10"):
        family = evidence.family()
        if family and cuts(tuple(PRETOKENIZERS[family].published), "10"):
            adds_bos = subject.loaded.add_bos and subject.loaded.origins.get("add_bos") == "pre"
            effect = "adds a BOS and splits text" if adds_bos else "splits text"
            cause = (
                f"{start}, which was made for vocabularies with tokens such as 10. This one has none, "
                f"so llama.cpp {effect} as for another family."
            )
            yield _proposing(family, cause, severity=None if adds_bos else "warning")
