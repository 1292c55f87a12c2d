"""Rules on other builds of llama.cpp than the newest: older ones, and ones that are newer than ggufvocab."""

from collections.abc import Iterable, Iterator

from ggufvocab.audit.builds import needs_of, unknown_keys, what_differs
from ggufvocab.audit.check.rule import rule, setting
from ggufvocab.audit.check.subject import Subject
from ggufvocab.base.messages import quoted
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.fields import role_key
from ggufvocab.tokens import TokenType
from ggufvocab.upstream import first_builds

# A warning under one of these codes names something that we do not know, so we cannot tell what the file does.
MAYBE_NEWER = frozenset({"K004", "P002", "F005", "F010", "V001"})
_MOST_KEYS = 20


def too_new(cause: str, key: str | None, name: object, in_newest: Iterable[object]) -> Diagnostic:
    """The finding for a name that the runtime refuses, and that is no misspelling. It has no repair.

    It is an error if `in_newest`, the newest release's table, has the name. Otherwise we cannot tell.
    """
    if name in in_newest:
        return Diagnostic(cause, f"Use a newer build: {LLAMA_CPP.title} knows it.", key=key, severity="error")
    advice = "Check the file with a newer ggufvocab, or with the build of llama.cpp that it was made for."
    return Diagnostic(f"{cause} It may be newer than this version of ggufvocab.", advice, key=key, severity="warning")


@rule("V001", "warning", always=True)
def unknown_key(subject: Subject) -> Iterator[Diagnostic]:
    """The file has a key under `tokenizer.` that ggufvocab does not know.

    It may come from a newer converter. A llama.cpp that knows the key may give other ids than ggufvocab does, and
    every other build silently ignores it. There is no repair, since removing the key could change the ids.
    """
    for key in unknown_keys(subject.vocab)[:_MOST_KEYS]:
        cause = (
            f"The key {quoted(key)} may change the ids in a newer llama.cpp. {subject.loaded.runtime.title} ignores "
            "it, and ggufvocab does not know it."
        )
        yield Diagnostic(cause, "Check the key's spelling, or check the file with a newer ggufvocab.", key=key)


@rule("V002", "warning")
def runtime_too_old(subject: Subject) -> Iterator[Diagnostic]:
    """The release that `--runtime` names loads the file, but silently gives other ids or stops than the newest.

    It ignores a key, lacks the spelling of a stop token, or has older code for the algorithm. An example is a cased
    BERT, which b9222 lower-cases.
    """
    runtime = subject.loaded.runtime
    if runtime is LLAMA_CPP or subject.loaded.refusals:
        return
    newest = subject.session.load(subject.vocab, LLAMA_CPP)
    needs = [need for need in needs_of(newest) if need.first.number > runtime.upstream.build]
    if needs and not newest.refusals and what_differs(newest, subject.loaded):
        reasons = " ".join(need.sentence for need in needs)
        cause = f"{runtime.title} gives other ids or stops for this file than {LLAMA_CPP.title}. {reasons}"
        yield Diagnostic(cause, "Use a newer build.")


@rule("V003", "info")
def stop_only_in_newer_builds(subject: Subject) -> Iterator[Diagnostic]:
    """A control token stops generation only because newer builds know its spelling.

    Older builds run on past it. Stored as EOT or EOM, it stops generation in every build. The repair takes a role that
    no other token has, and is safe when the ids and stops of the newest release stay as they are.
    """
    vocab, newest = subject.vocab, subject.session.load(subject.vocab, LLAMA_CPP)
    stopping = newest.runtime.upstream.stop_roles
    by_role = {
        token for role, token in newest.special_ids.items() if role in stopping and newest.origins[role] != "spelling"
    }
    candidates = [
        (text, token, first)
        for text, first in first_builds.STOP_SPELLINGS.items()
        if (token := vocab.id_of(text)) is not None
        and token in set(newest.stop_ids) - by_role
        and subject.types[token] == TokenType.CONTROL
    ]
    if not candidates or subject.is_encoder or newest.refusals:
        return
    eos = newest.special_ids.get("eos")
    if eos is None or subject.types[eos] != TokenType.CONTROL:
        return  # the token is then more likely the lost EOS, which other rules restore
    loads_from = max((need.first.number for need in needs_of(newest) if need.failure == "refuse"), default=0)
    # Two roles at most are free, so a token that the chat template writes comes first.
    candidates.sort(key=lambda candidate: candidate[0] not in vocab.chat_templates.get("default", ""))
    for _, token, first in candidates:
        free = (role for role in ("eot", "eom") if newest.special_ids.get(role, token) == token)
        role = next((role for role in free if role_key(role).name not in vocab.fields), None)
        if role and first.number > loads_from:
            repair = setting(special_ids={role: token})
            is_same = not what_differs(newest, subject.session.load(repair(vocab), LLAMA_CPP))
            cause = f"{first.builds_before} do not stop generating at {subject.name([token])}."
            advice = f"Store it as {role.upper()}, which every build stops at."
            yield Diagnostic(cause, advice, repair, is_same, [token], role_key(role).name)
            return  # the next token's role depends on this repair
