"""llama-server rebuilds a request's messages and tools before the template sees them."""

import json
import string
from collections.abc import Mapping
from typing import Any, NoReturn

from ggufvocab.base.messages import quoted
from ggufvocab.chat.requests import Message, parsed_json
from ggufvocab.chat.server.support import Support
from ggufvocab.errors import InputError

_TEXT_KEYS = ("reasoning_content", "name", "tool_call_id")
KEYS = frozenset({"role", "content", "tool_calls", *_TEXT_KEYS})
# StepFun's models loop when messages have spaces round them.
_TRIMMING = "You have access to the following functions in JSONSchema format"


class UnmergeableError(InputError):
    """The request is sound, but not with this template."""


def prepared(given: list[Message], support: Support, variables: Mapping[str, Any]) -> list[Message]:
    messages = [*map(parsed, given)]
    for message, original in zip(messages, given, strict=True):
        if support.family.keeps_other_keys:
            message |= {key: value for key, value in original.items() if key not in KEYS}
        if _TRIMMING in support.source:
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
        for following in messages[:1]:
            if not isinstance(system["content"], str) or not isinstance(following["content"], str):
                raise UnmergeableError(
                    "llama-server cannot merge a system prompt into a list of parts, as this template needs.\n"
                    "Leave the system prompt out."
                )
            following["content"] = f"{system['content']}\n{following['content']}"
    return support.family.adjust(messages, variables)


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
    if isinstance(content, str):
        return content
    texts = [part["text"] for part in content if part["type"] == "text"]
    return "\n".join(texts[next((at for at, text in enumerate(texts) if text), 0) :]) if any(texts) else ""


def tools(given: list[dict[str, Any]]) -> list[dict[str, Any]]:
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
