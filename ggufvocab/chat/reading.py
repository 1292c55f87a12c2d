"""Conversations as people write them down: an OpenAI-style request, a list of messages, or one user's message."""

import json
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ggufvocab.base.messages import first_few, quoted
from ggufvocab.chat.requests import Request, checked_request
from ggufvocab.errors import GGUFVocabWarning, InputError

CODE_FENCE = re.compile(r"^[ \t]*(?:`{3,}|~{3,})[\w-]*[ \t\r]*$", re.MULTILINE)
# Broken JSON starts so, and prose such as "[1] See above" or "{name} says" does not.
_LIKE_JSON = re.compile(r"""\s*(\{\s*(["'}]|\w+\s*:|$)|\[\s*(["{\[\]]|$))""")
# Where a conversation may start in a text that is not JSON: after a comment or a fence, or on a line of its own.
_DATA_START = re.compile(r"\A\s*(?:```|//|/\*|#)|^[^\w\n]*[\[{]", re.MULTILINE)
_CONVERSATION_KEY = re.compile(r"""["'“”](?:messages|role)\\?["'“”]+\s*:""")
_YAML_MESSAGE = re.compile(r"^[ \t]*- role: ", re.MULTILINE)
_EXAMPLE = '{"messages": [{"role": "user", "content": "Hi"}]}'
_USED = "messages tools add_generation_prompt chat_template_kwargs continue_final_message reasoning_effort"
# These steer sampling, parsing or billing, and never the prompt.
_NOT_FOR_THE_PROMPT = """
    cache_prompt echo frequency_penalty grammar id id_slot ignore_eos logit_bias logprobs max_completion_tokens
    max_tokens metadata min_p min_tokens model n n_predict n_probs parallel_tool_calls presence_penalty prompt_cache_key
    reasoning_format repeat_last_n repeat_penalty repetition_penalty safety_identifier samplers seed service_tier stop
    store stream stream_options temperature timings_per_token top_k top_logprobs top_p typical_p user
"""
_KNOWN = frozenset(f"{_USED} {_NOT_FOR_THE_PROMPT}".split())
_DEFAULTS = {"tool_choice": "auto", "response_format": {"type": "text"}}


class RequestReader:
    """Reads requests from a whole text, or from the lines of one file in order. llama-server takes no documents."""

    def __init__(self, *, takes_documents: bool = False) -> None:
        self._takes_documents = takes_documents
        self._lines_are_json: bool | None = None  # the first line decides

    def whole(self, text: str) -> Request:
        """Returns the request that all of `text` is."""
        if _is_blank(text):
            raise InputError(f"The input is empty, so there is no conversation.\nGive a message, or {_EXAMPLE}.")
        body = _json_in(_without_fence(text))
        return _user_message(text) if body is None else self.parsed(body)

    def line(self, line: str) -> Request | None:
        """Returns the request on the next line, or None for a blank one or a code fence round JSON Lines."""
        if _is_blank(line):
            return None
        if self._lines_are_json is not False and CODE_FENCE.match(line):
            self._lines_are_json = True
            return None
        body = _json_in(line)
        is_json = body is not None
        if self._lines_are_json not in (None, is_json):
            raise InputError(
                "The lines mix JSON and plain text, so the text may be a title or a comment, and no message.\n"
                f"Take such lines out, or write every line as {_EXAMPLE}."
            )
        self._lines_are_json = is_json
        return _user_message(line) if body is None else self.parsed(body)

    def parsed(self, body: list[Any] | dict[str, Any]) -> Request:
        """Returns the request for JSON that has been parsed already."""
        if isinstance(body, list):
            return checked_request(body)
        if "messages" not in body:
            raise InputError(f'The JSON is no conversation: it has no "messages".\nWrite it as {_EXAMPLE}.')
        return self._from_body({key: value for key, value in body.items() if value is not None})

    def _from_body(self, body: dict[str, Any]) -> Request:
        unfinished, effort = body.get("continue_final_message", False), body.get("reasoning_effort")
        if not isinstance(unfinished, bool):
            raise InputError(f"continue_final_message is {quoted(repr(unfinished))}.\nGive true or false.")
        if not isinstance(effort, str | None):
            raise InputError(f'reasoning_effort is {quoted(repr(effort))}.\nGive a level, such as "low".')
        variables = body.get("chat_template_kwargs", {})
        if "documents" in body and isinstance(variables, dict) and self._takes_documents:
            variables = {"documents": body.pop("documents"), **variables}
        request = checked_request(
            body.get("messages"),
            tools=body.get("tools"),
            add_generation_prompt=body.get("add_generation_prompt", not unfinished),
            variables=variables,
        )
        if unfinished and request.add_generation_prompt:
            raise InputError("continue_final_message and add_generation_prompt exclude each other.\nSet one to false.")
        if unused := [key for key, value in body.items() if key not in _KNOWN and value != _DEFAULTS.get(key)]:
            warnings.warn(
                f"The prompt is made without {first_few(unused, quoted, most=8)}, which may change it on a server.\n"
                'If the template reads such a value, put it in "chat_template_kwargs".',
                GGUFVocabWarning,
                stacklevel=1,
            )
        return replace(request, continue_final_message=unfinished, reasoning_effort=effort)


def _is_blank(text: str) -> bool:
    return not text.removeprefix("\ufeff").strip()


def _without_fence(text: str) -> str:
    """Returns what is inside a code fence that is round a conversation. Any other text stays as it is."""
    before, *blocks = CODE_FENCE.split(text)
    if len(blocks) == 2 and _is_blank(before + blocks[1]) and _CONVERSATION_KEY.search(blocks[0]):
        return blocks[0]
    return text


def _user_message(text: str) -> Request:
    """Returns the request in which a user says `text`. Refuses a text that looks like a conversation of its own."""
    start = _DATA_START.search(text)
    if (start and _CONVERSATION_KEY.search(text, start.end())) or _YAML_MESSAGE.search(text):
        raise InputError(
            "The input seems to hold a conversation, but is not plain JSON.\n"
            f'Give the JSON alone. If all of it is one message, make it the "content" in {_EXAMPLE}.'
        )
    return Request([{"role": "user", "content": text}])


def _object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a key that is given twice, as when two messages have run together. JSON readers keep only the last."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if members.setdefault(key, value) != value:
            raise InputError(f"An object in the conversation has the key {quoted(key)} twice.\nKeep one of them.")
    return members


def _json_in(given: str) -> list[Any] | dict[str, Any] | None:
    """Returns the JSON list or object that `given` is, or None for prose. Refuses broken JSON."""
    given = given.removeprefix("\ufeff")
    if not given.lstrip().startswith(("{", "[")):
        return None
    try:
        body: list[Any] | dict[str, Any] = json.loads(given, object_pairs_hook=_object_of)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        if not _LIKE_JSON.match(given):
            return None
        step = f"Write it as {_EXAMPLE}."
        with suppress(ValueError, RecursionError):
            json.loads(given.strip().partition("\n")[0])
            step = "For a conversation on each line, give --lines."
        raise InputError(f"The conversation is not valid JSON: {error}.\n{step}") from None
    return body
