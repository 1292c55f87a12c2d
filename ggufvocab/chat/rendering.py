"""From a request to its prompt and ids, with the errors and warnings that a user gets."""

from __future__ import annotations

import unicodedata
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import first_few, printable, quoted
from ggufvocab.chat.jobs import Rendering
from ggufvocab.chat.renderer import Renderer
from ggufvocab.chat.requests import Request
from ggufvocab.chat.server import Server
from ggufvocab.chat.transformers import Sanitizer, Transformers
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.errors import GGUFVocabWarning, InputError, VocabError
from ggufvocab.formats.hf.config import CONTROL_TOKENS, SANITIZES, options_of
from ggufvocab.strings import as_bytes
from ggufvocab.vocab import Vocab

_USUAL_ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass(frozen=True, eq=False)
class Prompt:
    """A conversation as the model gets it."""

    text: str  # in the llama.cpp dialect, without a BOS or EOS that encoding adds
    ids: NDArray[np.int32]


class Prompter:
    """Turns requests into prompts, as the runtime of one tokenizer's dialect does.

    `encode` is `Tokenizer.encode`. `plain_encoder` makes a function that encodes a text with no added token matched.
    """

    def __init__(
        self,
        vocab: Vocab,
        loaded: Loaded,
        encode: Callable[..., NDArray[np.int32]],
        plain_encoder: Callable[[], Callable[[str], list[int]]],
    ) -> None:
        self.renderer = Server(vocab, loaded) if loaded.runtime.serves_chat else Transformers(vocab, loaded)
        self._encode, self._plain_encoder = encode, plain_encoder

    def options(self, add_special: bool | None, parse_special: bool | None) -> dict[str, bool]:
        """Returns these two options of `encode`, with the runtime's default in place of None."""
        if add_special is None:
            add_special = self.renderer.add_special
        if parse_special is None:
            parse_special = isinstance(self.renderer, Server) or not self.renderer.vocab.facts.split_special_tokens
        return {"add_special": add_special, "parse_special": parse_special}

    def prompt(self, request: Request, *, add_special: bool, parse_special: bool) -> Prompt:
        """Returns the request's prompt with its ids, and warns of what is probably a slip."""
        prompt, notes = self.prompt_and_warnings(request, add_special=add_special, parse_special=parse_special)
        for note in notes:
            warnings.warn(note, GGUFVocabWarning, stacklevel=3)
        return prompt

    def prompt_and_warnings(self, request: Request, **options: bool) -> tuple[Prompt, list[str]]:
        """As `prompt`, but returns the warnings."""
        maker = self.renderer.vocab.ollama.prompt_maker
        if maker and isinstance(self.renderer, Server) and request.template is None:
            raise VocabError(
                f"Ollama makes this model's prompts with {maker}, which ggufvocab cannot run.\n"
                "To render the GGUF's own template, which Ollama ignores, name it: --template default, or "
                'template="default".'
            )
        rendering = _checked_rendering(self.renderer, request)
        notes = [*rendering.warnings, *_request_warnings(self.renderer, request)]
        return self._encoded(request, rendering, **options), notes

    def _encoded(self, request: Request, rendering: Rendering, *, add_special: bool, parse_special: bool) -> Prompt:
        text = self._to_encode(rendering, add_special)
        if self._sanitizer is None:
            return Prompt(text, self._encode(as_bytes(text), add_special=add_special, parse_special=parse_special))
        marked = self._sanitizer.marked(request, self.renderer.source(self.renderer.template_name(request)))
        if marked != request:
            rendering = _checked_rendering(self.renderer, marked)
        ids = self._sanitizer.ids(
            self._to_encode(rendering, add_special),
            lambda piece: self._encode(as_bytes(piece), add_special=False, parse_special=parse_special).tolist(),
        )
        added = self._encode(b"", add_special=add_special).tolist()
        before = len(self.renderer.loaded.recipe.post.sides[0])
        return Prompt(text, np.array([*added[:before], *ids, *added[before:]], np.int32))

    def _to_encode(self, rendering: Rendering, add_special: bool) -> str:
        return self.renderer.without_added_tokens(rendering.text) if add_special else rendering.text

    @cached_property
    def _sanitizer(self) -> Sanitizer | None:
        options = options_of(self.renderer.vocab)
        if isinstance(self.renderer, Server) or not options.get(SANITIZES):
            return None
        return Sanitizer(self.renderer.loaded.specials, options.get(CONTROL_TOKENS), self._plain_encoder())


def _checked_rendering(renderer: Renderer, request: Request) -> Rendering:
    """Returns a rendering that has a prompt, or raises the error that says why there is none."""
    rendering = renderer.render(request)
    if isinstance(renderer, Server):
        rendering = _with_warnings(renderer, request, rendering)
    if rendering.outcome == "declined":
        raise InputError(
            f"The chat template turns the conversation down: {printable(rendering.text)}\nChange the messages."
        )
    if rendering.prompt is None:
        raise VocabError(
            f"The chat template of {renderer.vocab.source} cannot be rendered: {printable(rendering.text)}.\n"
            "Check the messages, or replace it with `ggufvocab edit --chat-template FILE`."
        )
    return rendering


def _with_warnings(server: Server, request: Request, rendering: Rendering) -> Rendering:
    """Adds warnings on what llama-server would do. Where only its engine fails, returns Jinja2's prompt."""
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


def _request_warnings(renderer: Renderer, request: Request) -> Iterator[str]:
    """Yields what is probably a slip in the request, though the runtime takes it without a word."""
    for role in dict.fromkeys(message["role"] for message in request.messages):
        meant = unicodedata.normalize("NFKC", role).lower().strip(" \t\r\n.:")
        if meant != role and meant in _USUAL_ROLES:
            yield f'The role {quoted(role)} reaches the template as it is written, and is not "{meant}" there.'
    if request.tools and "tools" not in renderer.outline(renderer.source(renderer.template_name(request))).names:
        yield "The chat template has no place for tools, so the prompt leaves them out."
