"""A conversation with everything else that decides its prompt, checked once."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from ggufvocab.base.messages import quoted
from ggufvocab.errors import InputError

Message = dict[str, Any]

_EXAMPLE = 'Write it as [{"role": "user", "content": "Hi"}].'
_MOST_LEVELS = 100
# A template gets these from the request's own fields.
_NO_VARIABLES = ("messages", "tools", "add_generation_prompt")


@dataclass(frozen=True)
class Request:
    """Plain data that nobody changes. `checked_request` makes one from what a user gives."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    add_generation_prompt: bool = True
    template: str | None = None  # by name
    variables: Mapping[str, Any] = field(default_factory=dict)
    continue_final_message: bool = False
    reasoning_effort: str | None = None
    now: datetime | None = None  # the date in the prompt, if not today's

    def as_json(self) -> dict[str, Any]:
        """The body of an OpenAI-style request."""
        optional = {
            "tools": self.tools,
            "chat_template_kwargs": dict(self.variables),
            "continue_final_message": self.continue_final_message,
            "reasoning_effort": self.reasoning_effort,
        }
        given = {name: value for name, value in optional.items() if value}
        return {"messages": self.messages, "add_generation_prompt": self.add_generation_prompt, **given}


def checked_request(
    messages: object,
    *,
    tools: object = None,
    add_generation_prompt: object = True,
    template: str | None = None,
    variables: object = None,
) -> Request:
    listed = _plain(messages, "messages")
    if not isinstance(listed, list) or not listed:
        raise InputError(f"The conversation is not a list of messages, with at least one.\n{_EXAMPLE}")
    for number, message in enumerate(listed, 1):
        if fault := _fault_of(message):
            raise InputError(f"The conversation is not a list of messages: item {number} {fault}.\n{_EXAMPLE}")
    schemas, named = _plain(tools, "tools"), _plain({} if variables is None else variables, "variables")
    if schemas is not None and not _is_list_of_objects(schemas):
        raise InputError(
            "The tools are not a list of objects.\n"
            'Write them as [{"type": "function", "function": {"name": "f", "parameters": {}}}].'
        )
    if not isinstance(named, dict) or not all(isinstance(name, str) for name in named):
        raise InputError('The variables are not values by name.\nWrite them as {"enable_thinking": false}.')
    for name in _NO_VARIABLES:
        if name in named:
            raise InputError(f"{name} cannot be given as a variable of the template.\nGive it beside the variables.")
    if not isinstance(add_generation_prompt, bool | int | np.bool_):
        raise InputError(f"add_generation_prompt is {quoted(repr(add_generation_prompt))}.\nGive true or false.")
    if not isinstance(template, str | None):
        raise InputError(f"The template is {quoted(repr(template))}.\nGive the name of one of the file's templates.")
    return Request(listed, schemas, bool(add_generation_prompt), template, named)


def parsed_json(text: str, what: str) -> Any:
    """JSON that a request holds inside a string."""
    try:
        return _plain(json.loads(text), what)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"The {what} are not valid JSON: {error}.\nGive an object, or its JSON.") from None


def _fault_of(message: object) -> str | None:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return "has no role"
    for key in message:
        if "content" not in message and isinstance(key, str) and key.strip().lower() == "content":
            return f'has {quoted(key)} in place of "content"'
    if not isinstance(message.get("content"), str | list | dict | None):
        return "has content that is neither text nor a list of parts"
    if message.get("tool_calls") is not None and not _is_list_of_objects(message["tool_calls"]):
        return "has tool_calls that are not a list of objects"
    return None


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _plain(value: Any, what: str, level: int = 0) -> Any:
    """A copy in JSON's types alone, so that a template gets no object with methods of its own."""
    if level > _MOST_LEVELS:
        raise InputError(f"The {what} are nested more than {_MOST_LEVELS} levels deep.\nFlatten them.")
    if isinstance(value, str):
        try:
            return value.encode().decode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"The {what} hold U+{ord(value[error.start]):04X}, half of a surrogate pair, which is not text.\n"
                "A string was probably cut inside an emoji; restore the character or remove it."
            ) from None
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping):
        return {_plain(key, what, level + 1): _plain(item, what, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, what, level + 1) for item in value]
    if isinstance(value, np.generic):
        return _plain(value.item(), what, level + 1)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value), what, level + 1)
    if hasattr(value, "model_dump"):  # OpenAI's client returns pydantic models
        return _plain(value.model_dump(), what, level + 1)
    raise InputError(f"The {what} are not plain data: they hold {type(value).__name__}.\nUse only JSON's types.")
