"""What `verify` does in place of comparing conversations, where Ollama makes the prompt and llama.cpp does not."""

from collections.abc import Sequence
from dataclasses import replace

from ggufvocab.audit import kinds
from ggufvocab.audit.check.rules.ollama import go_template_of_another_model
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.session import Session
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.vocab import Vocab, with_templates


def without_conversations(
    session: Session, file: Vocab, original: Vocab, known: Sequence[Diagnostic], *, was_asked: bool
) -> tuple[list[Diagnostic], list[str]]:
    """Returns the `known` differences with those of Ollama's prompts, and the sentences on what was not checked.

    `was_asked` says that the user gave conversations or a server.
    """
    maker = file.ollama.prompt_maker
    unused = f"It does not matter in Ollama, which makes the prompt with {maker}."
    found = [
        replace(fault, severity="info", advice=unused) if fault.kind is kinds.CHAT_TEMPLATE else fault
        for fault in known
    ]
    subject = Subject(session, with_templates(file, original.chat_templates))
    if subject.is_encoder and not was_asked:
        return found, []
    for fault in go_template_of_another_model.diagnostics(subject):
        # The source's template is proof of how the model was trained. The file's own is only a sign.
        found.append(replace(fault, severity="error") if "default" in original.chat_templates else fault)
    cause = f"Conversations were not compared, since Ollama makes the prompt with {maker}, which ggufvocab cannot run."
    if original.chat_templates or was_asked:
        advice = f"Check the prompt in Ollama, and then give --allow {kinds.CHAT_UNCOMPARED.name}."
        found.append(Diagnostic(cause, advice, severity="warning", kind=kinds.CHAT_UNCOMPARED, blame="runtime"))
    return found, [cause]
