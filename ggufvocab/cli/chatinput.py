"""The input of `encode --chat`: an OpenAI-style request, a list of messages, or the text of one user's message."""

import codecs
import json
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ggufvocab.chat.rendering import prompt_text, runtime_for
from ggufvocab.chat.requests import Request, checked_request
from ggufvocab.chat.samples import PLAIN
from ggufvocab.chat.server import Server
from ggufvocab.errors import GGUFVocabWarning, InputError
from ggufvocab.escape import quoted
from ggufvocab.phrases import first_few
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.tokenizer import Tokenizer

# Broken JSON starts so, and prose such as "[1] See above" or "{name} says" does not.
_LIKE_JSON = re.compile(rb"""\s*(\{\s*(["'}]|\w+\s*:|$)|\[\s*(["{\[\]]|$))""")
_WRAPPED_REQUEST = re.compile(rb'\s*(?:```|//|/\*|#).*?"(?:messages|role)"\s*:', re.DOTALL)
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


class ChatInput:
    def __init__(self, tokenizer: Tokenizer, *, template: str | None, add_special: bool | None) -> None:
        self._runtime, self._template = runtime_for(tokenizer.vocab, tokenizer.loaded), template
        # llama.cpp adds BOS to a rendered prompt; elsewhere the template alone decides.
        self.add_special = self._runtime.add_special if add_special is None else add_special

    def prompt(self, given: bytes) -> bytes:
        """With no input, that of a sample conversation."""
        request = self._request(given) if given else Request(PLAIN.request.messages)
        return as_bytes(prompt_text(self._runtime, replace(request, template=self._template), self.add_special))

    def _request(self, given: bytes) -> Request:
        body = _json_in(given.removeprefix(codecs.BOM_UTF8))
        if body is None:
            if _WRAPPED_REQUEST.match(given):
                warnings.warn(
                    "The input starts with a code fence or a comment, so all of it is taken for one user's message.\n"
                    "If it is a conversation, give the JSON alone.",
                    GGUFVocabWarning,
                    stacklevel=1,
                )
            return Request([{"role": "user", "content": as_text(given)}])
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
        if "documents" in body and isinstance(variables, dict) and not isinstance(self._runtime, Server):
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


def _json_in(given: bytes) -> list[Any] | dict[str, Any] | None:
    """None for prose."""
    if not given.lstrip().startswith((b"{", b"[")):
        return None
    try:
        body: list[Any] | dict[str, Any] = json.loads(given)
    except (ValueError, RecursionError) as error:
        if not _LIKE_JSON.match(given):
            return None
        step = f"Write it as {_EXAMPLE}."
        with suppress(ValueError, RecursionError):
            json.loads(given.strip().partition(b"\n")[0])
            step = "For a conversation on each line, give --lines."
        raise InputError(f"The conversation is not valid JSON: {error}.\n{step}") from None
    return body
