"""What llama-server concludes that a template supports, by rendering samples and watching what is done with them."""

import re
from datetime import datetime
from functools import cached_property
from typing import Any

from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.requests import Message
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.upstream.release import NO_TAGS, ChatServer, ReasoningTags, TemplateFamily

_WATCHED = "WATCHED_TEXT"
_USER = {"role": "user", "content": "Question"}
_ANSWER = {"role": "assistant", "content": "Answer"}
_RESULT = {"role": "tool", "content": "Result", "tool_call_id": "call00001"}
_PARAMETERS = {"type": "object", "properties": {"arg": {"type": "string", "description": "Text"}}, "required": ["arg"]}
_TOOL = {"name": "f", "type": "function", "function": {"name": "f", "description": "Does", "parameters": _PARAMETERS}}
_TAG = r"(?:<[^<>]*>|\[[^][]*\])"
_TAIL_CHARACTERS = 64


def _call(value: str) -> Message:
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
        messages = [_USER, _call(_WATCHED), _RESULT, _ANSWER, _USER]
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
        for message, tools in (_ANSWER, []), (_call("value"), [_TOOL]):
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
