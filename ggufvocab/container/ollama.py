"""What Ollama does with a model: how it changes the tokenizer as it loads a blob, and who then makes the prompts.

It also renames architectures, keys and tensors. That is left as stored, so that a copy still runs in Ollama. Prompts
come from a renderer, the manifest's Go template, or llama.cpp with the GGUF's template, as server/images.go and
server/routes.go decide. All of this is as of Ollama fb3076099.
"""

import base64
import binascii
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ggufvocab.container.go_template import GoTemplate
from ggufvocab.container.tensors import EMBEDDING, PER_LAYER_EMBEDDING, rows_of
from ggufvocab.fields import KEYS, PREFIX, STOP_LIST, ValueType
from ggufvocab.locations.ollama import ChatLayers, setting
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import OllamaChat, Vocab

# Names that only Ollama knows, with llama.cpp's.
ARCHITECTURES = {
    "deepseekocr": "deepseek2-ocr",
    "glm4moelite": "deepseek2",
    "glmocr": "glm4",
    "gptoss": "gpt-oss",
    "nemotron_h_omni": "nemotron_h",
    "olmo3": "olmo2",
    "qwen25vl": "qwen2vl",
}
_END_OF_TEXT, _START_HEADER, _END_OF_TURN = 128001, 128006, 128009  # Llama 3's
# Renders as the template that Ollama supplies does.
_GEMMA_TEMPLATE = """\
{{- bos_token }}
{%- for turn in messages %}
    {%- if (turn.role == 'user') != (loop.index is odd) %}
        {{- raise_exception('The user speaks first and then every other turn, with no system message.') }}
    {%- endif %}
    {{- '<start_of_turn>' ~ ('model' if turn.role == 'assistant' else turn.role) ~ '\\n' }}
    {{- turn.content | trim ~ '<end_of_turn>\\n' }}
{%- endfor %}
{{- '<start_of_turn>model\\n' if add_generation_prompt else '' }}"""

Settings = dict[str, Any]  # for `Vocab.replace`
_DEFAULT_TEMPLATE = "{{ .Prompt }}"
_FALSE = ("0", "f", "F", "false", "False", "FALSE")  # Ollama takes any other value of a flag for true
_JINJA_TOOL_RESULT = re.compile(
    r"""tool_response|tool_results|ipython|(?:role['"]\]|message\.role) == (?:'tool'|"tool")"""
)
_GO_TOOL_RESULT = re.compile(r'eq \.Role "tool"|tool_response|TOOL_RESULTS')


class OllamaChange(NamedTuple):
    architecture: str
    action: str  # follows "Ollama"
    settings: Callable[[Vocab], Settings]
    applies: Callable[[Vocab], object] = lambda _: True
    # False where other converters write the same, so that it is no sign of a file made for Ollama.
    own: bool = True

    def apply(self, vocab: Vocab) -> Vocab:
        return vocab.replace(**self.settings(vocab))


def _has(vocab: Vocab, keys: tuple[str, ...]) -> bool:
    """Whether one of the keys is there, or a vision tensor, which llama.cpp keeps in a file of its own."""
    return any(key in vocab.fields for key in keys) or any(name.startswith(("v.", "mm.")) for name in vocab.tensors)


def _lacks_pre(vocab: Vocab) -> bool:
    return KEYS["pre"].name not in vocab.fields or vocab.pre in ("", "default")


def _is_llama3(vocab: Vocab) -> bool:
    if len(vocab) <= _END_OF_TURN or vocab.tokens[_END_OF_TURN] != b"<|eot_id|>":
        return False
    template = vocab.get("chat_template") or ""
    chats = vocab.tokens[_START_HEADER] == b"<|start_header_id|>" or re.search(r"<\|(start_header|eot)_id\|>", template)
    return bool(chats) and (_lacks_pre(vocab) or vocab.special_ids.get("eos") == _END_OF_TEXT)


def _is_gemma3(vocab: Vocab) -> bool:
    keys = ("gemma3.mm.tokens_per_image", "gemma3.rope.global.freq_base", "gemma3.rope.local.freq_base")
    flags = (f"{PREFIX}add_padding_token", f"{PREFIX}add_unknown_token")
    quirks = _has(vocab, keys + flags) or "gemma3.attention.layer_norm_rms_epsilon" not in vocab.fields
    return quirks and "dense.0.weight" not in vocab.tensors  # that is EmbeddingGemma


def _is_gemma3n(vocab: Vocab) -> bool:
    return (
        len({rows_of(vocab.tensors[name]) for name in (EMBEDDING, PER_LAYER_EMBEDDING) if name in vocab.tensors}) == 2
    )


def _is_lfm2(vocab: Vocab) -> bool:
    return "output_norm.weight" in vocab.tensors and "token_embd_norm.weight" not in vocab.tensors


def _is_mistral3(vocab: Vocab) -> bool:
    keys = tuple(f"mistral3.rope.scaling{end}" for end in (".beta_fast", ".mscale_all_dim", "_beta"))
    return _has(vocab, keys) and _lacks_pre(vocab)


def _pre(architecture: str, name: str, applies: Callable[[Vocab], object] = lambda _: True) -> OllamaChange:
    return OllamaChange(architecture, f'sets the pre-tokenizer to "{name}"', lambda _: {"pre": name}, applies)


def _llama3_stops(vocab: Vocab) -> Settings:
    unset = (role for role in ("eos", "eot") if vocab.special_ids.get(role, _END_OF_TEXT) == _END_OF_TEXT)
    return {"special_ids": dict.fromkeys(unset, _END_OF_TURN)}


def _listed_stops(vocab: Vocab) -> Settings:
    listed = vocab.fields.get(STOP_LIST.name)
    if not listed or listed.item_type not in (ValueType.INT32, ValueType.UINT32):
        return {}
    roles = zip(("eot", "eom"), listed.value[listed.value >= 0][1:].tolist(), strict=False)
    return {"special_ids": {role: token for role, token in roles if role not in vocab.special_ids}}


def _cut_to(name: str) -> Callable[[Vocab], Settings]:
    def settings(vocab: Vocab) -> Settings:
        if name not in vocab.tensors:
            return {}
        rows, arrays = rows_of(vocab.tensors[name]), {key: vocab.get(key) for key in ("tokens", "scores", "types")}
        return {key: values[:rows] for key, values in arrays.items() if values is not None and len(values) > rows}

    return settings


def _gemma3n_types(vocab: Vocab) -> Settings:
    if vocab.types is None:
        return {}
    types = np.array(vocab.types)
    for token, text in zip(range(len(types)), vocab.tokens, strict=False):
        if re.fullmatch(rb"<0x..>", text):
            types[token] = TokenType.BYTE
        elif text.startswith(b"<unused"):
            types[token] = TokenType.NORMAL
    return {"types": types}


def _decoded_charsmap(vocab: Vocab) -> Settings:
    letters = vocab.metadata.get(KEYS["charsmap"].name)
    if not isinstance(letters, Strings) or (letters.lengths != 1).any():
        return {}
    try:
        return {"charsmap": base64.b64decode(letters.data, validate=True)}
    except binascii.Error:
        return {}


CHANGES = (
    OllamaChange("bert", "decodes the charsmap from base64", _decoded_charsmap, lambda vocab: vocab.model == "t5"),
    OllamaChange("gemma3", "cuts the tokens to the embedding's rows", _cut_to(EMBEDDING), _is_gemma3),
    OllamaChange(
        "gemma3",
        "supplies Gemma's chat template",
        lambda _: {"chat_template": _GEMMA_TEMPLATE},
        lambda vocab: _is_gemma3(vocab) and KEYS["chat_template"].name not in vocab.fields,
        own=False,
    ),
    OllamaChange("gemma3n", 'sets the model to "llama"', lambda _: {"model": "llama"}, _is_gemma3n),
    OllamaChange(
        "gemma3n", "cuts the tokens to the per-layer embedding's rows", _cut_to(PER_LAYER_EMBEDDING), _is_gemma3n
    ),
    OllamaChange("gemma3n", "retypes the byte tokens and the unused ones", _gemma3n_types, _is_gemma3n),
    OllamaChange(
        "gemma4", 'sets the model to "gemma4"', lambda _: {"model": "gemma4"}, lambda vocab: vocab.model == "llama"
    ),
    _pre("glm4moelite", "glm4"),
    OllamaChange("glm4moelite", "takes EOT and EOM from eos_token_ids", _listed_stops),
    _pre("glmocr", "chatglm-bpe", lambda vocab: vocab.pre is not None),
    _pre("gptoss", "gpt-4o"),
    _pre("lfm2", "lfm2", _is_lfm2),
    _pre("llama", "llama-bpe", lambda vocab: _is_llama3(vocab) and _lacks_pre(vocab))._replace(own=False),
    OllamaChange("llama", "makes <|eot_id|> the EOS and the EOT", _llama3_stops, _is_llama3, own=False),
    _pre("mistral3", "tekken", _is_mistral3),
)


def changes_for(stored: Vocab) -> Iterator[OllamaChange]:
    """The rows that make a difference to a blob."""
    for change in CHANGES:
        applies = change.architecture == stored.get("architecture") and change.applies(stored)
        if applies and change.apply(stored).fields != stored.fields:
            yield change


def as_ollama_loads(stored: Vocab) -> Vocab:
    vocab = stored
    for change in changes_for(stored):
        vocab = change.apply(vocab)
    return vocab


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
