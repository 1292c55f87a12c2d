"""What llama-server f5e6915 does with a request, when it is started with no options."""

from dataclasses import replace
from datetime import datetime
from functools import cached_property
from os.path import commonprefix
from typing import Any

from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.renderer import Renderer, role_text
from ggufvocab.chat.requests import Request
from ggufvocab.chat.server import messages as preparation
from ggufvocab.chat.server.families import CHATML, NAMES, patched
from ggufvocab.chat.server.support import Support
from ggufvocab.errors import InputError

# The server renders these when it starts, and exits if it cannot.
_FIRST_REQUESTS = [
    Request([{"role": role, "content": "Hello"} for role in roles])
    for roles in (("system", "user", "assistant", "user"), ("user",))
]
# Each family of templates has its own name for this setting. These are the values that keep earlier reasoning.
KEEPING_REASONING = {
    "preserve_reasoning": True,
    "preserve_thinking": True,
    "clear_thinking": False,
    "truncate_history_thinking": False,
    "drop_thinking": False,
}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


def dates(now: datetime) -> dict[str, str]:
    month = _MONTHS[now.month - 1]  # in any locale
    return {"datetime": f"{month} {now:%d %Y}", "date_string": f"{now:%d} {month} {now:%Y}"}


class Server(Renderer):
    name = "llama-server"
    add_special = True

    def render(self, request: Request) -> Rendering:
        source = self.source(self.template_name(request))
        for gap in self.outline(source).gaps:
            if gap.is_syntax:
                return Rendering("syntax", f"line {gap.line}: llama.cpp's engine lacks {gap.what}")
        if request.continue_final_message or request.messages[-1]["role"] == "assistant":
            return self._render_prefill(request, self._support(source))
        try:
            rendering = self.sandbox.render(self.job(request))
        except preparation.UnmergeableError:
            return Rendering("failed", "the template has no system role, and a list of parts cannot be merged")
        if rendering.prompt is None or not request.add_generation_prompt:
            return rendering
        return rendering._replace(text=self._support(source).family.finish(rendering.text))

    def job(self, request: Request) -> Job:
        source = self.source(self.template_name(request))
        support = self._support(source)
        variables: dict[str, Any] = {
            "enable_thinking": self._thinks,
            "preserve_reasoning": True,
            **dates(request.now or datetime.now()),
            **({"tools": preparation.tools(request.tools)} if request.tools else {}),
            **({"add_generation_prompt": True} if request.add_generation_prompt else {}),
            **support.effort(request.reasoning_effort),
            **request.variables,
            **{f"{role}_token": role_text(self.loaded, role) for role in ("bos", "eos")},
        }
        if isinstance(variables["enable_thinking"], str):
            raise InputError("llama-server refuses a string for enable_thinking.\nGive true or false.")
        variables = _other_names(variables) | variables
        variables["messages"] = preparation.prepared(request.messages, support, variables)
        return Job("llama.cpp", source, variables, request.now)

    def template_name(self, request: Request) -> str:
        templates = self.vocab.chat_templates
        if request.template is not None:
            return request.template
        if templates.get("tool_use") and (request.tools or templates.get("default", "") in ("", "chatml")):
            # One that does not parse is passed over.
            gaps = self.outline(templates["tool_use"]).gaps
            return "default" if "default" in templates and any(gap.is_syntax for gap in gaps) else "tool_use"
        return "default"

    def source(self, name: str) -> str:
        source = super().source(name)
        return CHATML if source in ("", "chatml") else patched(source)

    def is_built_in(self, name: str) -> bool:
        """Whether a template only names one that llama.cpp has in C++, and uses under `--no-jinja`."""
        return self.source(name) in NAMES

    @cached_property
    def refusal(self) -> Rendering | None:
        """Why the server does not start on this file's template, if it does not."""
        thinking = {"enable_thinking": True}
        renderings = (self.render(replace(request, variables=thinking)) for request in _FIRST_REQUESTS)
        return next((one for one in renderings if one.prompt is None), None)

    def dropped_keys(self, request: Request) -> list[str]:
        """Keys of the messages that the template knows, but that the server does not hand on."""
        source = self.source(self.template_name(request))
        if self._support(source).family.keeps_other_keys:
            return []
        given = {str(key) for message in request.messages for key, value in message.items() if value}
        return sorted(key for key in given - preparation.KEYS if key in source)

    @cached_property
    def _thinks(self) -> bool:
        name = self.template_name(_FIRST_REQUESTS[0])
        return name in self.vocab.chat_templates and self._support(self.source(name)).thinking

    @cached_property
    def _supports(self) -> dict[str, Support]:
        return {}

    def _support(self, source: str) -> Support:
        if source not in self._supports:
            self._supports[source] = Support(source, self.sandbox)
        return self._supports[source]

    def _render_prefill(self, request: Request, support: Support) -> Rendering:
        """An assistant's message at the end is the start of the reply, which the model is to carry on."""
        *earlier, last = request.messages
        if last.get("tool_calls") or [message["role"] for message in earlier[-1:]] == [last["role"]] == ["assistant"]:
            what = "a tool call" if last.get("tool_calls") else "two messages of the assistant"
            raise InputError(
                f"llama-server refuses a conversation that ends with {what}.\n"
                "Add the next message, or render it in the hf dialect."
            )
        history = replace(request, messages=earlier, add_generation_prompt=False)
        closed, opened = (
            self.sandbox.render(self.job(replace(history, add_generation_prompt=flag))) for flag in (False, True)
        )
        if closed.prompt is None or opened.prompt is None:
            return opened if opened.prompt is None else closed
        opening = opened.text[len(commonprefix([closed.text, opened.text])) :]  # noqa: RUF071 (these are texts)
        message, (start, end, without_reasoning) = preparation.parsed(last), support.tags
        reasoning, answer = message.get("reasoning_content", ""), preparation.text_of(message["content"])
        thought = start + reasoning + end * bool(answer or not reasoning) if start else ""
        if without_reasoning is not None and not (start and reasoning):
            thought = without_reasoning
        opening = opening.partition(start.strip())[0] if start else opening
        return Rendering("ok", closed.text + opening + thought + answer)


def _other_names(variables: dict[str, Any]) -> dict[str, Any]:
    names: dict[str, Any] = {}
    if isinstance(keep := variables["preserve_reasoning"], bool):
        names = {name: value == keep for name, value in KEEPING_REASONING.items()}
    if (effort := variables.get("reasoning_effort")) and isinstance(effort, str):
        names["reasoning_strength"] = effort
    return names
