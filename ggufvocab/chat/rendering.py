"""From a request to its prompt, with the errors and warnings that a user gets."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ggufvocab.chat.hf import Transformers
from ggufvocab.chat.jobs import Rendering
from ggufvocab.chat.requests import Request
from ggufvocab.chat.runtime import Runtime
from ggufvocab.chat.server import Server
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.errors import GGUFVocabWarning, InputError, VocabError
from ggufvocab.escape import printable, quoted
from ggufvocab.phrases import first_few
from ggufvocab.vocab import Vocab


@dataclass(frozen=True, eq=False)
class Prompt:
    """A conversation as the model gets it."""

    text: str  # in the llama.cpp dialect, without a BOS or EOS that encoding adds
    ids: NDArray[np.int32]


def runtime_for(vocab: Vocab, loaded: Loaded) -> Runtime:
    """SentencePiece has no templates, so its models chat through transformers."""
    return (Server if loaded.dialect == "llama.cpp" else Transformers)(vocab, loaded)


def prompt_text(runtime: Runtime, request: Request, add_special: bool) -> str:
    """The text to encode. `add_special` says whether BOS and EOS will be added."""
    rendering = runtime.render(request)
    if isinstance(runtime, Server):
        rendering = _with_warnings(runtime, request, rendering)
    if rendering.outcome == "declined":
        raise InputError(
            f"The chat template turns the conversation down: {printable(rendering.text)}\nChange the messages."
        )
    if rendering.prompt is None:
        raise VocabError(
            f"The chat template of {runtime.vocab.source} cannot be rendered: {printable(rendering.text)}.\n"
            "Check the messages, or replace it with `ggufvocab edit --chat-template FILE`."
        )
    for warning in (*rendering.warnings, *_unread(runtime, request)):
        warnings.warn(warning, GGUFVocabWarning, stacklevel=3)
    return runtime.without_added_tokens(rendering.text) if add_special else rendering.text


def _with_warnings(server: Server, request: Request, rendering: Rendering) -> Rendering:
    """Where only llama.cpp's engine fails, Jinja2's prompt and a warning are of more use than an error."""
    name = server.template_name(request)
    if rendering.outcome in ("syntax", "failed"):
        fallback = server.sandbox.render(server.job(request)._replace(engine="hf"))
        note = f"llama-server cannot render this ({printable(rendering.text)}), so the prompt is Jinja2's."
        return rendering if fallback.prompt is None else fallback._replace(warnings=[note])
    if rendering.prompt is None:
        return rendering
    notes = list(rendering.warnings)
    if server.is_built_in(name):
        notes.append(
            f"The chat template is only the name {quoted(server.source(name))}, and llama-server sends that word as "
            "the prompt. With `--no-jinja` it uses its built-in template of that name, which ggufvocab lacks."
        )
    if gaps := server.outline(server.source(name)).gaps:
        lacking = first_few(gaps, lambda gap: printable(gap.shown))
        notes.append(f"The chat template uses {lacking}, which llama.cpp's engine lacks, so other requests may fail.")
    if request.template is None and server.refusal:
        notes.append(f"llama-server does not start on this chat template: {printable(server.refusal.text)}.")
    if keys := server.dropped_keys(request):
        notes.append(f"llama-server drops {first_few(keys, quoted)} from messages, so the template does not see it.")
    return rendering._replace(warnings=notes)


def _unread(runtime: Runtime, request: Request) -> Iterator[str]:
    if request.tools and "tools" not in runtime.outline(runtime.source(runtime.template_name(request))).names:
        yield "The chat template has no place for tools, so the prompt leaves them out."
