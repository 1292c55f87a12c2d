"""The conversations that `check` and `verify` put through a template. No two texts in them are alike."""

from datetime import datetime
from typing import Any, NamedTuple

from ggufvocab.chat.requests import Message, Request

QUESTION, ANSWER, NEXT_QUESTION = "What is the capital of France?", "It is Paris.", "And of Peru?"
SYSTEM = "Answer in one short sentence."
REASONING = "They ask about a seat of government."
TOOL_NAME, ARGUMENT, RESULT = "look_up_country", "French Republic", "Paris, on the Seine"
# Any fixed day would do: it keeps the clock out of comparisons.
_NOW = datetime(2025, 3, 14, 15, 9, 26)

_PROPERTIES = {
    "limit": {"type": "integer", "description": "How many facts to give."},
    "topic": {"type": "string", "description": "What to find.", "enum": ["cities", "rivers"]},
    "country": {"type": "string", "description": "Its name in English."},
}
_LIST = {"languages": {"type": "array", "description": "Where to look.", "items": {"type": "string"}}}


def _tools(properties: dict[str, Any]) -> list[dict[str, Any]]:
    parameters = {"type": "object", "properties": properties, "required": ["country"]}
    function = {"name": TOOL_NAME, "description": "Finds facts about a country.", "parameters": parameters}
    return [{"type": "function", "function": function}]


def _said(role: str, content: Any, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


_TOOLS = _tools(_PROPERTIES)
_ID = "a1b2c3d4e"  # Mistral's templates want nine letters and digits
_CALL = {"id": _ID, "type": "function", "function": {"name": TOOL_NAME, "arguments": {"country": ARGUMENT}}}
_ASKS, _ANSWERS, _ASKS_AGAIN = _said("user", QUESTION), _said("assistant", ANSWER), _said("user", NEXT_QUESTION)
_CALLS = _said("assistant", "", tool_calls=[_CALL])
_RETURNS = _said("tool", RESULT, name=TOOL_NAME, tool_call_id=_ID)


class Sample(NamedTuple):
    about: str  # words that can follow "on"
    request: Request


def _sample(about: str, *messages: Message, **options: Any) -> Sample:
    return Sample(about, Request(list(messages), now=_NOW, **options))


PLAIN = _sample("a plain conversation", _ASKS, _ANSWERS, _ASKS_AGAIN)
FIRST = _sample("a first message", _ASKS)
WITH_SYSTEM = _sample("a system prompt", _said("system", SYSTEM), _ASKS)
WITH_TOOLS = _sample("a request with tools", _ASKS, tools=_TOOLS)
WITH_RESULT = _sample("a tool call and its result", _ASKS, _CALLS, _RETURNS, tools=_TOOLS)
WITH_PARTS = _sample("a list of parts", _said("user", [{"type": "text", "text": QUESTION}]))
WITH_LIST_PARAMETER = _sample("a tool that takes a list", _ASKS, tools=_tools(_LIST | _PROPERTIES))
WITH_REASONING = _sample(
    "earlier reasoning", _ASKS, _said("assistant", ANSWER, reasoning_content=REASONING), _ASKS_AGAIN
)
SAMPLES = (
    PLAIN,
    FIRST,
    WITH_SYSTEM,
    WITH_TOOLS,
    WITH_RESULT,
    _sample(
        "a conversation that goes on after a tool call",
        *(_said("system", SYSTEM), _ASKS, _CALLS, _RETURNS, _ANSWERS, _ASKS_AGAIN),
        tools=_TOOLS,
    ),
    _sample("a request with thinking on", _ASKS, variables={"enable_thinking": True}),
    _sample("a request with thinking off", _ASKS, variables={"enable_thinking": False}),
    WITH_REASONING,
    WITH_PARTS,
    WITH_LIST_PARAMETER,
)
