"""What llama-server does with a request, when it is started with no options.

It picks a template, rebuilds the messages and tools to suit it, and renders them with variables of its own. What a
template supports it concludes by rendering samples, and watching what is done with them.
"""

import json
import re
import string
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import dropwhile, groupby
from os.path import commonprefix
from typing import Any, NoReturn

from ggufvocab.base.messages import quoted
from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.renderer import Renderer, role_text
from ggufvocab.chat.requests import Message, Request, parsed_json
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.errors import InputError
from ggufvocab.upstream.release import NO_TAGS, Adjustment, ChatServer, ReasoningTags, TemplateFamily

_WATCHED = "WATCHED_TEXT"
_USER = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": "Answer"}
_RESULT = {"role": "tool", "content": "Result", "tool_call_id": "call00001"}
_PARAMETERS = {"type": "object", "properties": {"arg": {"type": "string", "description": "Text"}}, "required": ["arg"]}
_TOOL = {"name": "f", "type": "function", "function": {"name": "f", "description": "Does", "parameters": _PARAMETERS}}
_TAG = r"(?:<[^<>]*>|\[[^][]*\])"
_TAIL_CHARACTERS = 64
_CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_TEXT_KEYS = ("reasoning_content", "name", "tool_call_id")
_MESSAGE_KEYS = frozenset({"role", "content", "tool_calls", *_TEXT_KEYS})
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


def _sample_call(value: str) -> Message:
    call = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": {"arg": value}}}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def _family_of(source: str, server: ChatServer) -> TemplateFamily:
    for family in server.families.values():
        if all(text in source for text in family.has) and not (family.lacks and family.lacks in source):
            return family
    return TemplateFamily(())


class TemplateSupport:
    """What one release of the server makes of the template whose text is `source`."""

    def __init__(self, source: str, server: ChatServer, sandbox: Sandbox) -> None:
        self.source, self.server, self.family, self._sandbox = source, server, _family_of(source, server), sandbox

    def job(self, variables: dict[str, Any], now: datetime | None = None) -> Job:
        """The template with these variables, in this release's engine."""
        return Job("llama.cpp", self.source, variables, now, missing_functions=self.server.missing_functions)

    @cached_property
    def content_type(self) -> type | None:
        """The type that every message's content is turned into, if the template takes only one."""
        on_text = self._try([{"role": "user", "content": _WATCHED}], tools=list(self.server.tools_in_probe))
        takes_parts = "indexed" in on_text.uses
        takes_text = on_text.prompt is not None
        if self.server.probes_twice and takes_parts:
            takes_text = takes_text and _WATCHED in on_text.text
        elif self.server.probes_twice and "is string" in on_text.uses:
            parts = [{"type": "text", "text": _WATCHED}]
            on_parts = self._try([{"role": "user", "content": parts}], watch=parts)
            takes_parts = on_parts.prompt is not None and "indexed" in on_parts.uses
        if takes_text == takes_parts:
            return None
        return str if takes_text else list

    @cached_property
    def system_role(self) -> bool:
        """Whether the template reads a system message."""
        return bool(self._try([{"role": "system", "content": _WATCHED}, _USER]).uses)

    @cached_property
    def object_arguments(self) -> bool:
        """Whether the template reads the arguments of a tool call as an object, and not as a string of JSON."""
        messages = [_USER, _sample_call(_WATCHED), _RESULT, _ANSWER, _USER]
        rendering = self._try(messages, tools=[_TOOL])
        if rendering.prompt is None and self.server.probes_twice:
            padded = [{**said, "reasoning_content": ""} if said["role"] == "assistant" else said for said in messages]
            rendering = self._try(padded, tools=[_TOOL])
        return rendering.prompt is not None and bool(rendering.uses)

    @cached_property
    def tags(self) -> ReasoningTags:
        """The tags that the template puts round reasoning.

        The server turns thinking on by default for a template that has them.
        """
        if self.family.tags is not None:
            return self.family.tags
        for message, tools in (_ANSWER, []), (_sample_call("value"), [_TOOL]):
            messages = [_USER, {**message, "reasoning_content": _WATCHED}]
            written = self._written(messages, tools=tools, enable_thinking=True, add_generation_prompt=False)
            before, _, after = written.partition(_WATCHED)
            if end := re.match(rf"\s*{_TAG}\s*", after):
                start = re.search(rf"{_TAG}\s*$", before[-_TAIL_CHARACTERS:])
                return ReasoningTags(start[0] if start else "", end[0])
        return self._tags_in_generation_prompt()

    @property
    def thinking(self) -> bool:
        return bool(self.tags.start) if self.family.tags else self.tags != NO_TAGS

    def _tags_in_generation_prompt(self) -> ReasoningTags:
        off, on = (self._written([_USER], enable_thinking=value) for value in (False, True))
        if not off or not on or off.rstrip() == on.rstrip():
            return NO_TAGS
        if on.startswith(off):
            return ReasoningTags(on[len(off) :], "")
        for short, long in (on, off), (off, on):
            _, found, rest = long.rpartition(short[-_TAIL_CHARACTERS:])
            if found and (pair := re.fullmatch(rf"\s*({_TAG})\s*({_TAG})\s*", rest)):
                return ReasoningTags(pair[1], pair[2])
        opened = re.search(rf"({_TAG})\s*$", on[-_TAIL_CHARACTERS:])
        return ReasoningTags(opened[1] if opened else "", off[len(on) :]) if off.startswith(on) else NO_TAGS

    def effort(self, level: str | None) -> dict[str, Any]:
        """The variables that a request's reasoning_effort stands for."""
        if not self.server.controls_reasoning:
            return {}
        if level != "none":
            return {"reasoning_effort": level} if level else {}
        return {"enable_thinking": False, **({"reasoning_effort": level} if self._knows_no_effort else {})}

    @cached_property
    def _knows_no_effort(self) -> bool:
        """Whether the level "none" gives a prompt that no other level gives."""
        none, *others = (
            self._try([_USER], enable_thinking=True, reasoning_effort=level, reasoning_strength=level).prompt
            for level in ("none", "unheard of", "minimal", "low", "medium", "high", "xhigh", "max")
        )
        return none is not None and none not in others

    def _written(self, messages: list[Message], **variables: Any) -> str:
        if self.content_type is list:
            messages = [{**said, "content": [{"type": "text", "text": said["content"]}]} for said in messages]
        return self._try(messages, **variables).prompt or ""

    def _try(self, messages: list[Message], *, watch: Any = _WATCHED, **variables: Any) -> Rendering:
        given = {"messages": messages, "tools": [], "bos_token": "", "eos_token": "", "add_generation_prompt": True}
        return self._sandbox.render(self.job(given | variables)._replace(watch=watch))


def dates(now: datetime) -> dict[str, str]:
    """The variables in which the server gives a template the date."""
    month = _MONTHS[now.month - 1]  # in any locale
    return {"datetime": f"{month} {now:%d %Y}", "date_string": f"{now:%d} {month} {now:%Y}"}


class Server(Renderer):
    """Our model of llama-server, in the release of the runtime that loaded the vocabulary."""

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
        except UnmergeableError:
            return Rendering("failed", "the template has no system role, and a list of parts cannot be merged")
        if rendering.prompt is not None and request.add_generation_prompt:
            closing, opening = self._support(source).family.opens_turn or ("", "")
            if rendering.text.endswith(closing):
                return rendering._replace(text=rendering.text + opening)
        return rendering

    def job(self, request: Request) -> Job:
        source = self.source(self.template_name(request))
        support = self._support(source)
        variables: dict[str, Any] = {
            "enable_thinking": self._thinks,
            **({"preserve_reasoning": True} if support.server.controls_reasoning else {}),
            **dates(request.now or datetime.now()),
            **({"tools": _tools(request.tools)} if request.tools else {}),
            **({"add_generation_prompt": True} if request.add_generation_prompt else {}),
            **support.effort(request.reasoning_effort),
            **request.variables,
            **{f"{role}_token": role_text(self.loaded, role) for role in ("bos", "eos")},
        }
        if isinstance(variables["enable_thinking"], str):
            raise InputError("llama-server refuses a string for enable_thinking.\nGive true or false.")
        if support.server.controls_reasoning:
            variables = _other_names(variables) | variables
        variables["messages"] = _prepared(request.messages, support, variables)
        return support.job(variables, request.now)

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
        if source in ("", "chatml"):
            return _CHATML
        for old, new in self.loaded.runtime.upstream.server.patches:
            source = source.replace(old, new)
        return source

    def is_built_in(self, name: str) -> bool:
        """Whether a template only names one that llama.cpp has in C++, and uses under `--no-jinja`."""
        return self.source(name) in self.loaded.runtime.upstream.server.built_in_templates

    @cached_property
    def refusal(self) -> Rendering | None:
        """Why the server does not start on this file's template, if it does not."""
        thinking = {"enable_thinking": True}
        renderings = (self.render(replace(request, variables=thinking)) for request in _FIRST_REQUESTS)
        return next((rendering for rendering in renderings if rendering.prompt is None), None)

    def dropped_keys(self, request: Request) -> list[str]:
        """Keys of the messages that the template knows, but that the server does not hand on."""
        source = self.source(self.template_name(request))
        if self._support(source).family.keeps_other_keys:
            return []
        given = {str(key) for message in request.messages for key, value in message.items() if value}
        return sorted(key for key in given - _MESSAGE_KEYS if key in source)

    @cached_property
    def _thinks(self) -> bool:
        name = self.template_name(_FIRST_REQUESTS[0])
        return name in self.vocab.chat_templates and self._support(self.source(name)).thinking

    @cached_property
    def _supports(self) -> dict[str, TemplateSupport]:
        return {}

    def _support(self, source: str) -> TemplateSupport:
        if source not in self._supports:
            self._supports[source] = TemplateSupport(source, self.loaded.runtime.upstream.server, self.sandbox)
        return self._supports[source]

    def _render_prefill(self, request: Request, support: TemplateSupport) -> Rendering:
        """Renders a request that ends with the assistant's message, as the start of a reply for the model to finish."""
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
        message, (start, end, without_reasoning) = parsed(last), support.tags
        reasoning, answer = message.get("reasoning_content", ""), text_of(message["content"])
        thought = ""
        if start:
            is_still_reasoning = reasoning and not answer
            thought = start + reasoning + ("" if is_still_reasoning else end)
        if without_reasoning is not None and not (start and reasoning):
            thought = without_reasoning
        opening = opening.partition(start.strip())[0] if start else opening
        return Rendering("ok", closed.text + opening + thought + answer)


def _other_names(variables: dict[str, Any]) -> dict[str, Any]:
    """The same settings for reasoning, under the names that other families of templates give them."""
    names: dict[str, Any] = {}
    if isinstance(keep := variables["preserve_reasoning"], bool):
        names = {name: value == keep for name, value in KEEPING_REASONING.items()}
    if (effort := variables.get("reasoning_effort")) and isinstance(effort, str):
        names["reasoning_strength"] = effort
    return names


class UnmergeableError(InputError):
    """The request is sound, but not with this template."""


def _prepared(given: list[Message], support: TemplateSupport, variables: Mapping[str, Any]) -> list[Message]:
    """The messages as the template gets them, rebuilt to suit what the server found that it supports."""
    messages = [*map(parsed, given)]
    for message, original in zip(messages, given, strict=True):
        if support.family.keeps_other_keys:
            message |= {key: value for key, value in original.items() if key not in _MESSAGE_KEYS}
        if any(text in support.source for text in support.server.trims_messages_for):
            _trim(message)
        if support.content_type is str:
            message["content"] = text_of(message["content"])
        elif support.content_type is list and isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        if message["role"] == "developer" and "<|channel|>" not in support.source:
            message["role"] = "system"
        for call in message.get("tool_calls", ()):
            if support.object_arguments:
                call["function"]["arguments"] = parsed_json(call["function"]["arguments"], "arguments of a tool call")
    if messages and messages[0]["role"] == "system" and not support.system_role:
        system = messages.pop(0)
        if messages:
            following = messages[0]
            if not isinstance(system["content"], str) or not isinstance(following["content"], str):
                raise UnmergeableError(
                    "llama-server cannot merge a system prompt into a list of parts, as this template needs.\n"
                    "Leave the system prompt out."
                )
            following["content"] = f"{system['content']}\n{following['content']}"
    adjustment = support.family.adjustment
    return _ADJUSTMENTS[adjustment](messages, variables) if adjustment else messages


def parsed(message: Message) -> Message:
    """A message with only the keys that the server knows, less the empty ones. Its content is never null."""
    if "content" not in message and (message["role"] != "assistant" or "tool_calls" not in message):
        _refuse(f"a message of the role {quoted(message['role'])} that has no content", "Give it content.")
    content = message.get("content") or ""
    if isinstance(content, dict):
        _refuse("content that is an object", "Give text, or a list of parts.")
    kept = {"role": message["role"], "content": content if isinstance(content, str) else [*map(_part, content)]}
    kept |= {key: _text(message, key) for key in _TEXT_KEYS if message.get(key)}
    return kept | ({"tool_calls": [*map(_call, message["tool_calls"])]} if message.get("tool_calls") else {})


def text_of(content: str | list[dict[str, str]]) -> str:
    """A message's content as one text: its parts of text, from the first that is not empty, each on a line."""
    if isinstance(content, str):
        return content
    texts = (part["text"] for part in content if part["type"] == "text")
    return "\n".join(dropwhile(lambda text: not text, texts))


def _tools(given: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rebuilt = []
    for tool in given:
        function = _function_of(tool, "tool")
        description, parameters = function.get("description", ""), function.get("parameters", {})
        kept = {"name": _text(function, "name"), "description": description, "parameters": parameters}
        deferred = function.get("defer_loading", tool.get("defer_loading"))
        rebuilt.append({"type": "function", "function": kept | ({"defer_loading": True} if deferred else {})})
    return rebuilt


def _part(part: Any) -> dict[str, str]:
    kind = part.get("type") if isinstance(part, dict) else None
    if not isinstance(kind, str):
        _refuse("a part that has no type", 'Write it as {"type": "text", "text": "Hi"}.')
    if kind not in ("text", "tool_reference"):
        raise InputError(
            f"A message has a part of the type {quoted(kind)}, which llama-server does not take as text.\n"
            "Leave it out, or use the hf dialect, which writes the template's placeholder."
        )
    key = "text" if kind == "text" else "name"
    return {"type": kind, key: _text(part, key)}


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = _function_of(call, "tool call")
    if "arguments" not in function:
        _refuse("a tool call that has no arguments", "Give {} for none.")
    arguments = function["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    kept = {"type": "function", "function": {"name": _text(function, "name"), "arguments": text}}
    return kept | ({"id": _text(call, "id")} if call.get("id") else {})


def _function_of(item: dict[str, Any], what: str) -> dict[str, Any]:
    function = item.get("function")
    if item.get("type") != "function" or not isinstance(function, dict):
        _refuse(f"a {what} that is not in OpenAI's form", 'Write it as {"type": "function", "function": {"name": …}}.')
    return function


def _text(item: dict[str, Any], key: str) -> str:
    text = item.get(key)
    if not isinstance(text, str):
        _refuse(f"a {quoted(key)} that is missing or is not a string", "Give it as a string.")
    return text


def _trim(message: Message) -> None:
    parts = message["content"] if isinstance(message["content"], list) else []
    for item, key in (message, "content"), (message, "reasoning_content"), *((part, "text") for part in parts):
        if isinstance(item.get(key), str):
            item[key] = item[key].strip(string.whitespace)


def _refuse(what: str, step: str) -> NoReturn:
    raise InputError(f"llama-server refuses {what}.\n{step}")


def _reasoning_as_part(message: Message) -> Message:
    if message["role"] not in ("system", "assistant"):
        return message
    rest = dict(message)
    parts = [{"type": "thinking", "thinking": rest.pop("reasoning_content")}] if "reasoning_content" in rest else []
    content = rest["content"]
    return {**rest, "content": parts + (content if isinstance(content, list) else [{"type": "text", "text": content}])}


def _reasoning_as_thinking(message: Message) -> Message:
    return {**message, "thinking": message["reasoning_content"]} if "reasoning_content" in message else message


def _thinking_in_place_of_content(message: Message) -> Message:
    calls_after_thinking = "reasoning_content" in message and "tool_calls" in message
    pairs = _reasoning_as_thinking(message).items()
    return {key: value for key, value in pairs if key != "content" or not calls_after_thinking}


def _always_reasoning(message: Message) -> Message:
    return {"reasoning_content": "", **message} if message["role"] == "assistant" else message


def _results_in_order_of_calls(messages: list[Message], _: Mapping[str, Any]) -> list[Message]:
    ordered: list[Message] = []
    place: dict[Any, int] = {}
    for _is_input, group in groupby(messages, lambda message: message["role"] in ("user", "tool")):
        run = list(group)
        results = [message for message in run if message["role"] == "tool"]
        in_order = iter(sorted(results, key=lambda message: place.get(message.get("tool_call_id", ""), 0)))
        for message in run:
            ordered.append(next(in_order) if message["role"] == "tool" else message)
            if "tool_calls" in message:
                place = {call.get("id"): at for at, call in enumerate(message["tool_calls"])}
    return ordered


def _with_languages(messages: list[Message], variables: Mapping[str, Any]) -> list[Message]:
    languages = {key: variables.get(key, "en-GB") for key in ("source_lang_code", "target_lang_code")}

    def parts(content: Any) -> list[dict[str, Any]]:
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        return [{"type": "text", "text": text, **languages}]

    return [{**said, "content": parts(said["content"])} if said["role"] == "user" else said for said in messages]


def _each(change: Callable[[Message], Message]) -> Callable[[list[Message], Mapping[str, Any]], list[Message]]:
    return lambda messages, _: [*map(change, messages)]


# Each takes the messages and the template's variables.
_ADJUSTMENTS: dict[Adjustment, Callable[[list[Message], Mapping[str, Any]], list[Message]]] = {
    "reasoning-as-part": _each(_reasoning_as_part),
    "reasoning-as-thinking": _each(_reasoning_as_thinking),
    "thinking-in-place-of-content": _each(_thinking_in_place_of_content),
    "always-reasoning": _each(_always_reasoning),
    "results-in-order-of-calls": _results_in_order_of_calls,
    "with-languages": _with_languages,
}
