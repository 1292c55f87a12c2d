"""llama.cpp's own templates, and the conversations that the tests put through them."""

import os
import re
from dataclasses import replace
from functools import cache

from support import FIXTURES, llama_cpp_pinned, llama_cpp_release

import ggufvocab
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import SAMPLES

BPE = ggufvocab.read(FIXTURES / "bpe.gguf")
EXHAUSTIVE = bool(os.environ.get("GGUFVOCAB_TEST_EXHAUSTIVE"))


@cache
def real_templates():
    """By name, from the source that the pinned libllama was built from."""
    [folder] = llama_cpp_pinned().parents[2].glob("llama_cpp_python-*/vendor/llama.cpp/models/templates")
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.jinja"))}


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, arguments):
    return {"id": f"call0000{number}", "type": "function", "function": {"name": "convert", "arguments": arguments}}


AMOUNT = {"type": "number", "description": "How much, if < 10 & > 0; it's in €"}
TAGS = {"type": "array", "description": "Labels", "items": {"type": "string"}}
PARAMETERS = {"type": "object", "properties": {"amount": AMOUNT, "tags": TAGS}, "required": ["amount"]}
TOOLS = [{"type": "function", "function": {"name": "convert", "description": "Converts", "parameters": PARAMETERS}}]
ASKS = said("user", " Combien font 2,5 € ?\n")
RESULTS = [said("tool", f'{{"sum": {number}}}', tool_call_id=f"call0000{number}") for number in (1, 2)]
CONVERSATIONS = {
    # The live references know only today's date.
    **{sample.about: replace(sample.request, now=None) for sample in SAMPLES},
    "null content, arguments as a string": Request(
        [ASKS, said("assistant", None, tool_calls=[call(1, '{"amount": 2.5, "tags": ["é"]}')]), RESULTS[0]], TOOLS
    ),
    "two calls after reasoning": Request(
        [
            ASKS,
            said("assistant", "", reasoning_content="Twice.", tool_calls=[call(at, {"amount": at}) for at in (1, 2)]),
            *RESULTS,
        ],
        TOOLS,
    ),
    "a developer and two parts": Request(
        [said("developer", "Be brief."), said("user", [{"type": "text", "text": text} for text in ("One", "Two")])]
    ),
    "no generation prompt": Request([ASKS], add_generation_prompt=False),
}


def with_template(template):
    """The BPE fixture with a template, and with the markers in it as special tokens."""
    markers = dict.fromkeys(re.findall(r"<[|｜][^<>\s'\"]+[|｜]>|<[a-z]+_of_[a-z]+>", template))
    return BPE.add_tokens(markers, special=True).replace(chat_template=template)


def release_server():
    return llama_cpp_release() / "bin/llama-server"


def servers():
    """Functions that give a llama-server: b9222's, and one of f5e6915 where there is one. CI does not build that."""
    pinned = os.environ.get("GGUFVOCAB_TEST_LLAMA_SERVER")
    return [release_server, *([lambda: pinned] if pinned else [])]
