"""Rules on files that were made for Ollama, and on the template and stop words that it keeps beside a file."""

from collections.abc import Iterator

from ggufvocab.audit.check.rule import rule, setting
from ggufvocab.audit.check.subject import MARKER, SURE_MARKER, Subject
from ggufvocab.base.messages import first_few, quoted
from ggufvocab.chat.renderer import role_text
from ggufvocab.container.go_template import GoTemplate
from ggufvocab.container.ollama import ARCHITECTURES, as_ollama_loads, changes_for
from ggufvocab.diagnostics import Diagnostic
from ggufvocab.fields import KEYS
from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType

_ELSEWHERE = "Read it as ollama:NAME. For llama.cpp, fetch a GGUF that llama.cpp's converter made."
_RECREATE = "Mend TEMPLATE in the Modelfile, and run `ollama create` again."


@rule("O001", "error", always=True)
def needs_ollama(subject: Subject) -> Iterator[Diagnostic]:
    """The file works only with the changes that Ollama makes as it loads it.

    Plain llama.cpp refuses it or gives wrong ids. [The manual](ollama.md#changes-at-loading) lists the changes. The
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


@rule("O002", "error", always=True)
def go_template_broken(subject: Subject) -> Iterator[Diagnostic]:
    """Ollama's Go template has an action or a block that is not closed.

    Ollama then does not load the model, whichever template it would use. Other faults of syntax are not looked for.
    """
    try:
        GoTemplate(subject.vocab.ollama.template or "")
    except ValueError as error:
        yield Diagnostic(f"Ollama cannot load the model: in its Go template, {error}.", _RECREATE)


@rule("O003", "warning")
def go_marker_not_a_token(subject: Subject) -> Iterator[Diagnostic]:
    """Ollama's Go template writes a marker, in any branch, that is not in the vocabulary.

    It is split into pieces. Usually the template is another model's. A few models, such as Zephyr, were trained with
    markers as plain text; ignore the rule for those.
    """
    written = subject.go_text
    wholes = b" ".join(subject.tokens[token] for token in set(subject.specials_in(written)))
    markers = dict.fromkeys(SURE_MARKER.findall(written))
    if absent := [text for text in markers if text not in subject.vocab.tokens and text not in wholes]:
        shown = first_few(absent, quoted, most=5)
        cause = f"Markers are split into pieces: Ollama's Go template writes {shown}, which the vocabulary lacks."
        yield Diagnostic(cause, _RECREATE)


@rule("O004", "warning")
def go_template_of_another_model(subject: Subject) -> Iterator[Diagnostic]:
    """Ollama's Go template writes none of the tokens with which the model's own chat template marks turns.

    The model then gets prompts in a form that it was not trained on. `check` takes the GGUF's template for the model's
    own. `verify` takes the source's, and it is then an error.
    """
    if subject.go_template is None or subject.is_encoder:
        return
    prompt = subject.with_vocab(subject.vocab.replace(ollama=None)).prompt or b""
    bos = subject.loaded.special_ids.get("bos")
    markers = [token for token in dict.fromkeys(_hidden_in(subject, prompt)) if token != bos]
    # Where the only marker is a stop token, as with Llama 2, many a sound Go template leaves it out.
    if set(markers) <= set(subject.loaded.stop_ids) or set(markers) & set(subject.specials_in(subject.go_text)):
        return
    cause = (
        f"Prompts are not in the form that the model was trained on: it marks turns with {subject.name(markers)}, "
        "and Ollama's Go template writes no such token."
    )
    yield Diagnostic(cause, _RECREATE, ids=markers)


@rule("O005", "error")
def go_turn_never_stops(subject: Subject) -> Iterator[Diagnostic]:
    """Ollama's Go template ends the assistant's turn with a token at which nothing stops.

    The model goes on to invent the user's next message. A stop word does not help with a control token: stop words are
    looked for in the answer's text, where such a token leaves nothing. The repair names the token as EOT, or as EOM if
    EOT is taken, which is a guess.
    """
    if subject.go_template is None or subject.is_encoder:
        return
    vocab, written = subject.vocab, subject.go_text
    ending = MARKER.match(as_bytes(subject.go_template.after_answer()))
    token = vocab.id_of(ending[0]) if ending else None
    if token is None or not _hidden_in(subject, subject.tokens[token]):
        return
    if set(subject.loaded.stop_ids) & set(subject.specials_in(written)):
        return
    words = [as_bytes(word) for word in vocab.ollama.stop_words if word]
    if any(word in written and not _hidden_in(subject, word) for word in words):
        return
    cause = f"Answers run on: Ollama's Go template ends a turn with {subject.name([token])}, which is no stop token."
    if subject.tokens[token] in words:
        cause += " It is a stop word, but those never match a control token."
    role = "eom" if "eot" in vocab.special_ids else "eot"
    yield Diagnostic(cause, f"Set it as {role.upper()}.", repair=setting(special_ids={role: token}), ids=[token])


@rule("O006", "warning")
def go_bos_twice(subject: Subject) -> Iterator[Diagnostic]:
    """Ollama's Go template starts with BOS, and the tokenizer adds another.

    That makes answers worse. Ollama drops the template's BOS only if it is spelt `<bos>`.
    """
    bos = as_bytes(role_text(subject.loaded, "bos"))
    if subject.loaded.add_bos and bos not in (b"", b"<bos>") and subject.go_template and subject.go_template.nodes:
        token = subject.loaded.special_ids["bos"]
        if token in subject.special and as_bytes(subject.go_template.nodes[0].text).startswith(bos):
            cause = f"Prompts start with BOS, {subject.name([token])}, twice: Ollama's Go template writes it too."
            yield Diagnostic(cause, _RECREATE, ids=[token])


@rule("O007", "info")
def stop_word_not_a_token(subject: Subject) -> Iterator[Diagnostic]:
    """One of Ollama's stop words is spelt like a special token that the vocabulary lacks.

    No template writes it either, so the model never will, and the stop words are likely another model's. That does no
    harm while a stop token ends each turn.
    """
    vocab = subject.vocab
    written = subject.go_text + as_bytes("\n".join(subject.templates.values()))
    markers = filter(SURE_MARKER.fullmatch, map(as_bytes, dict.fromkeys(vocab.ollama.stop_words)))
    if absent := [text for text in markers if text not in vocab.tokens and text not in written]:
        cause = f"Ollama's stop words include {first_few(absent, quoted, most=5)}, which the vocabulary lacks."
        yield Diagnostic(cause, "Check the `PARAMETER stop` lines of the Modelfile.")


def _hidden_in(subject: Subject, text: bytes) -> list[int]:
    """The special tokens of a text that an answer would not show, which is all but the user-defined ones."""
    return [token for token in subject.specials_in(text) if subject.loaded.types[token] != TokenType.USER_DEFINED]
