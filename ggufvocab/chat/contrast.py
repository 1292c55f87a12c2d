"""Why llama-server's prompt is not transformers'. Each of its ways is undone in turn, to see which ones count."""

from collections.abc import Iterator, Mapping
from typing import Any

from ggufvocab.base.messages import printable
from ggufvocab.chat.jobs import Job
from ggufvocab.chat.requests import Request
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.chat.server import KEEPING_REASONING, Server, parsed, text_of
from ggufvocab.diagnostics import Diagnostic, Kind, new_kind

ROLE_TOKENS = new_kind("chat-role-tokens", "which special tokens a template is given", "chat")
ENGINE = new_kind("chat-engine", "how the template engine writes values", "chat")
MESSAGES = new_kind("chat-messages", "how messages are prepared for the template", "chat")
TOOLS = new_kind("chat-tools", "how tools are prepared for the template", "chat")
REASONING = new_kind("chat-reasoning", "whether earlier reasoning is kept by default", "chat")
THINKING = new_kind("chat-thinking", "whether thinking is on by default", "chat")
VARIABLES = new_kind("chat-variables", "the default of another variable of the template", "chat")

_Way = tuple[Kind, str]  # something that llama-server does, with a sentence on it
_OWN_ENGINE = ENGINE, "llama.cpp's template engine writes the same values differently from Jinja2."


def causes(sandbox: Sandbox, source: Job, server: Job) -> list[Diagnostic]:
    """Why two jobs with one template, the source's and the server's, give different prompts."""
    prompt, names_by_way = sandbox.render(server).prompt, dict[_Way, list[str]]()
    for name in {**server.variables, **source.variables}:
        if (
            name not in source.variables
            or name not in server.variables
            or source.variables[name] != server.variables[name]
        ):
            names_by_way.setdefault(_way_of(name, server.variables), []).append(name)
    undone = {way: _with(server, names, source.variables) for way, names in names_by_way.items()}
    undone[_OWN_ENGINE] = server._replace(engine=source.engine)
    ways = [way for way, job in undone.items() if sandbox.render(job).prompt not in (None, prompt)] or [_OWN_ENGINE]
    return [Diagnostic(cause, kind=way, blame="runtime") for way, cause in ways]


def older_jobs(server: Server, request: Request) -> Iterator[Job]:
    """What builds such as b9222 give the template. They keep no reasoning, and join parts always or never."""
    job = _with(server.job(request), list(KEEPING_REASONING), request.variables)
    yield job
    given = [*map(parsed, request.messages)]
    yield _with(job, ["messages"], {"messages": given})
    yield _with(job, ["messages"], {"messages": [{**said, "content": text_of(said["content"])} for said in given]})


def _way_of(name: str, variables: Mapping[str, Any]) -> _Way:
    """What llama-server does that gives this variable another value than the source's."""
    if name == "enable_thinking":
        state = "on" if variables[name] else "off"
        return THINKING, f"llama-server turns thinking {state} by default; the source does not."
    if name.endswith("_token"):
        return ROLE_TOKENS, "llama-server gives the template only bos_token and eos_token, as it reads them."
    if name == "messages":
        return MESSAGES, (
            "llama-server prepares messages differently: it merges a system prompt away, joins parts, drops keys or "
            "rewrites tool calls, as it judges the template to need."
        )
    if name == "tools":
        return TOOLS, "llama-server rebuilds the tools, and leaves them undefined where there are none."
    if name in KEEPING_REASONING:
        return REASONING, "llama-server keeps earlier reasoning by default; the source does not."
    return VARIABLES, f"llama-server sets {printable(name)} differently."


def _with(job: Job, names: list[str], values: Mapping[str, Any]) -> Job:
    """`job` with these variables as `values` has them, or without them."""
    kept = {name: value for name, value in job.variables.items() if name not in names}
    return job._replace(variables=kept | {name: values[name] for name in names if name in values})
