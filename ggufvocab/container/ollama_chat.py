"""Who makes a model's prompts in Ollama: a renderer, the manifest's Go template, or llama.cpp with the GGUF's template.

As of Ollama fb3076099, which decides in server/images.go and server/routes.go.
"""

import re

from ggufvocab.container.go_template import GoTemplate
from ggufvocab.locations.ollama import ChatLayers, setting
from ggufvocab.vocab import OllamaChat

_DEFAULT_TEMPLATE = "{{ .Prompt }}"
_FALSE = ("0", "f", "F", "false", "False", "FALSE")  # Ollama takes any other value of a flag for true
_JINJA_TOOL_RESULT = re.compile(
    r"""tool_response|tool_results|ipython|(?:role['"]\]|message\.role) == (?:'tool'|"tool")"""
)
_GO_TOOL_RESULT = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')


def ollama_chat(layers: ChatLayers, jinja: str) -> OllamaChat:
    """Returns how Ollama chats with a model, given its manifest's layers and the template that its blob stores."""
    template, stop_words = layers.template, layers.stop_words
    if layers.renderer:
        return OllamaChat("renderer", layers.renderer, template, stop_words)
    is_harmony = layers.family in ("gptoss", "gpt-oss") and all(
        marker in (template or "") for marker in ("<|start|>", "<|end|>")
    )
    if layers.parser or is_harmony:
        return OllamaChat("template", None, _DEFAULT_TEMPLATE if template is None else template, stop_words)
    if template is None:
        uses_go = False
    elif forced := setting("OLLAMA_GO_TEMPLATE"):
        uses_go = forced not in _FALSE
    else:
        uses_go = not _prefers_jinja(jinja, template)
    return OllamaChat("template" if uses_go else "gguf", None, template, stop_words)


def _prefers_jinja(jinja: str, go_source: str) -> bool:
    """Whether the GGUF's template can do more than the Go template. Ollama judges that by the words in each."""
    try:
        go = GoTemplate(go_source)
    except ValueError:
        return False
    names = go.names()
    go_can = {"tools", "suffix"} & names
    if go.has_thinking_tags():
        go_can.add("thinking")
    jinja_can = set()
    if "tools" in jinja or "tool_call" in jinja:
        jinja_can.add("tools")
    if _jinja_thinks(jinja):
        jinja_can.add("thinking")
    # A round trip is a tool call and its result.
    go_round_trip = {"tools", "toolcalls"} <= names and bool(_GO_TOOL_RESULT.search(go_source))
    has_calls = "tool_calls" in jinja or "assistant_tool_call" in jinja
    jinja_round_trip = has_calls and bool(_JINJA_TOOL_RESULT.search(jinja))
    if len(jinja_can) > len(go_can):
        return jinja_round_trip or not go_round_trip
    return jinja_can == go_can and jinja_round_trip and not go_round_trip


def _jinja_thinks(jinja: str) -> bool:
    if "<think>" in jinja and "</think>" in jinja:
        return True
    cuts_reasoning = "content.split('</think>')" in jinja or 'content.split("</think>")' in jinja
    return cuts_reasoning and "reasoning_content" not in jinja and "<SPECIAL_12>" not in jinja
