"""Why llama-server's prompt is not transformers'. Each of its ways is undone in turn, to see which ones count."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ggufvocab.chat.jobs import Job
from ggufvocab.chat.requests import Request
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.chat.server import KEEPING_REASONING, Server
from ggufvocab.chat.server.messages import parsed, text_of
from ggufvocab.escape import printable


class Cause(NamedTuple):
    kind: str
    words: str  # a sentence


ROLE_TOKENS = Cause(
    "chat-role-tokens", "llama-server gives the template only bos_token and eos_token, as it reads them."
)
_ENGINE = Cause("chat-engine", "llama.cpp's template engine writes the same values differently from Jinja2.")
_MESSAGES = Cause(
    "chat-messages",
    "llama-server prepares messages differently: it merges a system prompt away, joins parts, drops keys or rewrites "
    "tool calls, as it judges the template to need.",
)
_KEEPS_REASONING = Cause("chat-reasoning", "llama-server keeps earlier reasoning by default; the source does not.")
_BY_VARIABLE = {
    "messages": _MESSAGES,
    "tools": Cause("chat-tools", "llama-server rebuilds the tools, and leaves them undefined where there are none."),
    **dict.fromkeys(KEEPING_REASONING, _KEEPS_REASONING),
}


def causes(sandbox: Sandbox, source: Job, server: Job) -> list[Cause]:
    """For two jobs with one template and unlike prompts."""
    prompt, names_by_cause = sandbox.render(server).prompt, dict[Cause, list[str]]()
    for name in {**server.variables, **source.variables}:
        if (
            name not in source.variables
            or name not in server.variables
            or source.variables[name] != server.variables[name]
        ):
            names_by_cause.setdefault(_cause_of(name, server.variables), []).append(name)
    undone = {cause: _with(server, names, source.variables) for cause, names in names_by_cause.items()}
    undone[_ENGINE] = server._replace(engine=source.engine)
    return [cause for cause, job in undone.items() if sandbox.render(job).prompt not in (None, prompt)] or [_ENGINE]


def older_jobs(server: Server, request: Request) -> Iterator[Job]:
    """What builds such as b9222 give the template. They keep no reasoning, and join parts always or never."""
    job = _with(server.job(request), list(KEEPING_REASONING), request.variables)
    yield job
    given = [*map(parsed, request.messages)]
    yield _with(job, ["messages"], {"messages": given})
    yield _with(job, ["messages"], {"messages": [{**one, "content": text_of(one["content"])} for one in given]})


def _cause_of(name: str, variables: Mapping[str, Any]) -> Cause:
    if name == "enable_thinking":
        state = "on" if variables[name] else "off"
        return Cause("chat-thinking", f"llama-server turns thinking {state} by default; the source does not.")
    if name.endswith("_token"):
        return ROLE_TOKENS
    return _BY_VARIABLE.get(name) or Cause("chat-variables", f"llama-server sets {printable(name)} differently.")


def _with(job: Job, names: list[str], values: Mapping[str, Any]) -> Job:
    """`job` with these variables as `values` has them, or without them."""
    kept = {name: value for name, value in job.variables.items() if name not in names}
    return job._replace(variables=kept | {name: values[name] for name in names if name in values})
