"""What transformers' `apply_chat_template` does with a conversation."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.renderer import Renderer
from ggufvocab.chat.requests import Message, Request
from ggufvocab.strings import as_text
from ggufvocab.tokens import HF_ROLES

_CUT = "CONTINUE_FINAL_MESSAGE_TAG"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class Transformers(Renderer):
    name = "transformers"
    add_special = False

    def render(self, request: Request) -> Rendering:
        if request.continue_final_message:
            return self._render_unfinished(request)
        return self.sandbox.render(self.job(request))

    def job(self, request: Request) -> Job:
        variables = {
            **self._tokens,
            "documents": None,
            **({"reasoning_effort": request.reasoning_effort} if request.reasoning_effort else {}),
            **request.variables,
            "messages": [*map(_prepared, request.messages)],
            "tools": request.tools,
            "add_generation_prompt": request.add_generation_prompt,
        }
        return Job("hf", self.source(self.template_name(request)), variables, request.now)

    def template_name(self, request: Request) -> str:
        if request.template is not None:
            return request.template
        return "tool_use" if request.tools is not None and "tool_use" in self.vocab.chat_templates else "default"

    @cached_property
    def _tokens(self) -> dict[str, str]:
        """The special tokens by variable: the usual roles, and any other that a source names, as `image_token`."""
        ids = self.loaded.all_special_ids(self.vocab)
        roles = [*HF_ROLES, *self.vocab.special_ids] if self.vocab.facts.dialect == "hf" else HF_ROLES
        return {f"{role}_token": as_text(self.loaded.tokens[ids[role]]) for role in roles if role in ids}

    def _render_unfinished(self, request: Request) -> Rendering:
        """The prompt up to the end of the last message's text, for the model to carry on."""
        *earlier, last = request.messages
        tagged = _with_cut(last.get("content"))
        if tagged is None:
            return Rendering("declined", "the last message has no text to continue")
        messages = [*earlier, {**last, "content": tagged}]
        whole = self.sandbox.render(self.job(replace(request, messages=messages, add_generation_prompt=False)))
        if whole.prompt is None:
            return whole
        start, found, rest = whole.text.rpartition(_CUT)
        if not found:
            return Rendering("declined", "the template leaves out the message that is to be continued")
        # The space after the tag shows whether the template trims the text.
        return Rendering("ok", start if rest.startswith(" ") else start.rstrip())


def _prepared(message: Message) -> Message:
    """Keys that hold null are dropped, and reasoning goes under both of the names that templates look for."""
    kept = {key: value for key, value in message.items() if value is not None}
    for key in _REASONING_KEYS:
        if key in kept:
            return {"thinking": kept[key], **kept, "reasoning_content": kept[key]}
    return kept


def _with_cut(content: Any) -> Any:
    if not isinstance(content, list):
        return f"{content}{_CUT} " if isinstance(content, str) else None
    for at, part in reversed(list(enumerate(content))):
        if isinstance(part, Mapping) and "text" in part:
            return [*content[:at], {**part, "text": f"{part['text']}{_CUT} "}, *content[at + 1 :]]
    return None
