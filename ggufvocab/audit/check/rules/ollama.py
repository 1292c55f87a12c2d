"""Rules on files that were made for Ollama."""

from collections.abc import Iterator

from ggufvocab.audit.check.rule import rule
from ggufvocab.audit.check.subject import Subject
from ggufvocab.base.messages import quoted
from ggufvocab.container.ollama_changes import ARCHITECTURES, as_ollama_loads, changes_for
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.fields import KEYS
from ggufvocab.locations.opening import is_in_ollama

_ELSEWHERE = "Read it as ollama:NAME. For llama.cpp, fetch a GGUF that llama.cpp's converter made."


@rule("O001", "error", always=True)
def needs_ollama(subject: Subject) -> Iterator[Diagnostic]:
    """The file works only with the changes that Ollama makes as it loads it.

    Plain llama.cpp refuses it or gives wrong ids. [Where a model can be](locations.md#ollama) lists the changes. The
    repair makes those that concern the tokenizer, and is safe. Ollama's own names for architectures, and vision
    tensors in the model's file, cannot be repaired. Under `ollama:` there is nothing to report.
    """
    vocab, architecture = subject.vocab, subject.architecture
    if is_in_ollama(vocab.source):
        return
    changes = list(changes_for(vocab))
    if any(change.own for change in changes):
        actions = " and ".join(change.action for change in changes)
        cause = f"The file needs Ollama, which {actions} as it loads it. Plain llama.cpp does not."
        yield Diagnostic(cause, "Store the tokenizer as Ollama loads it.", repair=as_ollama_loads, safe=True)
    if architecture in ARCHITECTURES:
        cause = (
            f"The file needs Ollama: llama.cpp knows the architecture {quoted(architecture)} only as "
            f"{quoted(ARCHITECTURES[architecture])}, so it refuses the file."
        )
        yield Diagnostic(cause, _ELSEWHERE, key=KEYS["architecture"].name)
    elif any(name.startswith("v.blk.") for name in vocab.tensors):
        cause = "The file needs Ollama: it holds vision tensors too, and llama.cpp wants those in a file of their own."
        yield Diagnostic(cause, _ELSEWHERE)
