"""Renders a file's chat template, within limits, because templates come from strangers."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ggufvocab.dialects import load
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.errors import InputError, VocabError
from ggufvocab.escape import printable, quoted
from ggufvocab.strings import as_text
from ggufvocab.vocab import Vocab

MAX_CPU_SECONDS = 2  # for one rendering
MAX_WAIT_SECONDS = 20
MAX_MEMORY_BYTES = 512 << 20
MAX_CHARACTERS = 1 << 20  # beyond the conversation's own

Messages = Sequence[Mapping[str, Any]]
SAMPLE: Messages = (
    {"role": "user", "content": "What is the capital of France?"},
    {"role": "assistant", "content": "It is Paris."},
    {"role": "user", "content": "And of Peru?"},
)
# llama.cpp takes this word in place of a template.
_BUILT_IN = {
    "chatml": "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
}


class Job(NamedTuple):
    source: str
    messages: Messages
    add_generation_prompt: bool


class Rendering(NamedTuple):
    outcome: Literal["ok", "syntax", "unsafe", "limit", "declined", "failed", "skipped"]
    text: str  # the prompt, or what went wrong


def render_chat(
    vocab: Vocab, messages: Messages | None = None, *, template: str = "default", add_generation_prompt: bool = True
) -> str:
    """A conversation as the template writes it. Without `messages`, a short sample."""
    if template not in vocab.chat_templates:
        names = ", ".join(map(quoted, vocab.chat_templates))
        raise VocabError(
            f"{vocab.source} has no chat template named {quoted(template)}.\nUse one of: {names}."
            if names
            else f"{vocab.source} has no chat template.\nAdd one with `ggufvocab edit --chat-template FILE`."
        )
    job = Job(vocab.chat_templates[template], SAMPLE if messages is None else _checked(messages), add_generation_prompt)
    [(outcome, text)] = render_all(load(vocab), [job])
    if outcome == "declined":
        raise InputError(f"The chat template turns the conversation down: {printable(text)}\nChange the messages.")
    if outcome != "ok":
        raise VocabError(
            f"The chat template of {vocab.source} cannot be rendered: {printable(text)}.\n"
            "Check the messages, or replace it with `ggufvocab edit --chat-template FILE`."
        )
    return text


def without_added_tokens(prompt: str, loaded: Loaded) -> str:
    """`prompt` less a BOS or EOS that encoding will add again, as llama.cpp's chat code passes it on."""
    if loaded.add_bos:
        prompt = prompt.removeprefix(role_text(loaded, "bos"))
    return prompt.removesuffix(role_text(loaded, "eos")) if loaded.add_eos else prompt


def role_text(loaded: Loaded, role: str) -> str:
    return as_text(loaded.tokens[loaded.special_ids[role]]) if role in loaded.special_ids else ""


def render_all(loaded: Loaded, jobs: Sequence[Job]) -> tuple[Rendering, ...]:
    """Renders in one child process. The jobs after one that ends it are skipped."""
    tokens = {f"{role}_token": role_text(loaded, role) for role in ("bos", "eos")}
    work = [
        (_BUILT_IN.get(source, source), {"messages": [*map(dict, messages)], "add_generation_prompt": prompt, **tokens})
        for source, messages, prompt in jobs
    ]
    try:
        size = max((len(json.dumps(variables)) for _, variables in work), default=0)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"The messages are not plain data: {error}.\nUse only what JSON can hold.") from None
    limits = {"seconds": MAX_CPU_SECONDS, "memory": MAX_MEMORY_BYTES, "characters": MAX_CHARACTERS + size}
    return _run(json.dumps({"jobs": work, **limits}), len(jobs)) if jobs else ()


@lru_cache(maxsize=16)  # `fix` and `edit` check the same templates several times
def _run(request: str, count: int) -> tuple[Rendering, ...]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("sandbox.py"))]
    try:
        child = subprocess.run(command, input=request.encode(), capture_output=True, timeout=MAX_WAIT_SECONDS)
        output = child.stdout
        if child.returncode > 0:
            reason = child.stderr.strip().rpartition(b"\n")[2]
            raise VocabError(f"Jinja could not be run: {printable(reason)}.\nCheck that jinja2 is installed.")
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    done = [Rendering(*json.loads(line)) for line in output.split(b"\n")[:-1]]
    stopped = Rendering("limit", f"it runs for more than {MAX_CPU_SECONDS} seconds")
    return (*done, stopped, *[Rendering("skipped", "")] * count)[:count]


def _checked(messages: object) -> Messages:
    if isinstance(messages, list | tuple) and all(isinstance(one, Mapping) and "role" in one for one in messages):
        return messages
    raise InputError('The conversation is not a list of messages.\nWrite it as [{"role": "user", "content": "Hi"}].')
