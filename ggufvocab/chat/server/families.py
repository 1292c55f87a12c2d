"""The templates that llama-server has of its own, and the families that it knows by their text and treats specially."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from ggufvocab.chat.requests import Message

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# It has these in C++, and a file may hold such a name in place of a template.
_NAMES = """
    bailing bailing-think bailing2 chatglm3 chatglm4 chatml command-r deepseek deepseek-ocr deepseek2 deepseek3
    exaone-moe exaone3 exaone4 falcon3 gemma gigachat glmedge gpt-oss granite granite-4.0 granite-4.1 grok-2
    hunyuan-dense hunyuan-moe hunyuan-vl kimi-k2 llama2 llama2-sys llama2-sys-bos llama2-sys-strip llama3 llama4 megrez
    minicpm mistral-v1 mistral-v3 mistral-v3-tekken mistral-v7 mistral-v7-tekken monarch openchat orion pangu-embedded
    phi3 phi4 rwkv-world seed_oss smolvlm solar-open vicuna vicuna-orca yandex zephyr
"""
NAMES = frozenset(_NAMES.split())

_CHANNEL_TEST = (
    '{%- if "<|channel|>analysis<|message|>" in message.content or "<|channel|>final<|message|>" in message.content %}'
)


def patched(source: str) -> str:
    """The server takes out gpt-oss's refusal of messages that hold channel tags."""
    return source.replace(_CHANNEL_TEST, "{%- if false %}")


Variables = Mapping[str, Any]
Adjustment = Callable[[list[Message], Variables], list[Message]]


class Tags(NamedTuple):
    """What the server writes before the reasoning of a reply that it has to begin, and between that and the answer."""

    start: str
    end: str
    without_reasoning: str | None = None  # in place of both, if not the two together


class Family(NamedTuple):
    has: tuple[str, ...]  # the template holds all of these, and not what `lacks` gives
    tags: Tags | None = None  # None where the server finds them by rendering samples
    lacks: str | None = None
    adjust: Adjustment = lambda messages, _: messages
    finish: Callable[[str], str] = str
    keeps_other_keys: bool = False


def _each(change: Callable[[Message], Message]) -> Adjustment:
    return lambda messages, _: [*map(change, messages)]


def _reasoning_as_part(message: Message) -> Message:
    if message["role"] not in ("system", "assistant"):
        return message
    rest = dict(message)
    parts = [{"type": "thinking", "thinking": rest.pop("reasoning_content")}] if "reasoning_content" in rest else []
    content = rest["content"]
    return {**rest, "content": parts + (content if isinstance(content, list) else [{"type": "text", "text": content}])}


def _reasoning_as_thinking(message: Message) -> Message:
    return {**message, "thinking": message["reasoning_content"]} if "reasoning_content" in message else message


def _thinking_in_place_of_content(message: Message) -> Message:
    calls_after_thinking = "reasoning_content" in message and "tool_calls" in message
    pairs = _reasoning_as_thinking(message).items()
    return {key: value for key, value in pairs if key != "content" or not calls_after_thinking}


def _always_reasoning(message: Message) -> Message:
    return {"reasoning_content": "", **message} if message["role"] == "assistant" else message


def _results_in_order_of_calls(messages: list[Message], _: Variables) -> list[Message]:
    ordered: list[Message] = []
    place: dict[Any, int] = {}
    for _is_input, group in groupby(messages, lambda message: message["role"] in ("user", "tool")):
        run = list(group)
        results = [message for message in run if message["role"] == "tool"]
        in_order = iter(sorted(results, key=lambda message: place.get(message.get("tool_call_id", ""), 0)))
        for message in run:
            ordered.append(next(in_order) if message["role"] == "tool" else message)
            if "tool_calls" in message:
                place = {call.get("id"): at for at, call in enumerate(message["tool_calls"])}
    return ordered


def _with_languages(messages: list[Message], variables: Variables) -> list[Message]:
    languages = {key: variables.get(key, "en-GB") for key in ("source_lang_code", "target_lang_code")}

    def parts(content: Any) -> list[dict[str, Any]]:
        text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
        return [{"type": "text", "text": text, **languages}]

    return [{**one, "content": parts(one["content"])} if one["role"] == "user" else one for one in messages]


def _with_open_turn(prompt: str) -> str:
    return prompt + "<|turn>model\n" * prompt.endswith("<turn|>\n")


NO_TAGS = Tags("", "")
_THINK = Tags("<think>", "</think>")
_CLOSED = Tags("<think>", "</think>", "</think>")
_THINK_LINES = Tags("<think>\n", "\n</think>\n\n")
_CHANNELS = Tags("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>")
_RECIPIENTS = Tags(" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>")
_XML_CALLS, _ON_ONE_LINE = ("<tool_call>", "<function=", "<parameter="), "'<tool_call><function=' ~"
# The first that fits counts.
_FAMILIES = {
    "Ministral 3": Family(
        ("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]"),
        Tags("[THINK]", "[/THINK]"),
        lacks="[CALL_ID]",
        adjust=_each(_reasoning_as_part),
    ),
    "Harmony XML": Family(("<|channel|>", "<|constrain|>xml", "rfl:parameter"), _CHANNELS),
    "gpt-oss": Family(("<|channel|>",), _CHANNELS, adjust=_each(_thinking_in_place_of_content)),
    "Muse Spark": Family(("to=commentary", "<|eom|>"), _RECIPIENTS),
    "Muse Glimmer": Family(("<atem:function_calls>", "<|eom|>"), _RECIPIENTS),
    "Functionary 3.2": Family((">>>all", ">>>${recipient}"), Tags("", "", "all\n")),
    "Kimi K2": Family(("<|tool_calls_section_begin|>", "<|tool_call_begin|>"), _THINK),
    "Kimi K3": Family(
        ("<|open|>", "<|close|>", "<|end_of_msg|>"),
        Tags("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
    ),
    "K2 Horizon": Family(
        ("<|ifm|im_start|>", "<ifm|tool_calls>"), Tags("<ifm|think>\n", "</ifm|think>"), adjust=_each(_always_reasoning)
    ),
    "Ling 3": Family(("<role>ASSISTANT</role>", "<arg_key>"), _THINK),
    "Cohere 2 MoE": Family(
        ("<|START_TEXT|>", "<|START_ACTION|>"), Tags("<|START_THINKING|>", "<|END_THINKING|><|START_TEXT|>")
    ),
    "LFM2": Family(("<|tool_list_start|>", "<|tool_list_end|>"), _THINK, adjust=_each(_reasoning_as_thinking)),
    "LFM2.5": Family(("List of tools: ",), _THINK, lacks="<|tool_list_start|>", adjust=_each(_reasoning_as_thinking)),
    "GigaChat 3": Family(("<|role_sep|>", "<|message_sep|>"), NO_TAGS, lacks="<|function_call|>"),
    "MiniMax M3": Family(("]<]minimax[>[", "<tool_call>", "<invoke name="), Tags("<mm:think>", "</mm:think>")),
    "DeepSeek V3.2": Family(("dsml_token", "DSML", "function_calls"), _THINK),
    "DeepSeek V4.1": Family(("｜DSML｜ calls>",), _CLOSED, adjust=_results_in_order_of_calls, keeps_other_keys=True),
    "DeepSeek V4": Family(("dsml_token", "DSML", "tool_calls"), _CLOSED, adjust=_results_in_order_of_calls),
    "Gemma 4": Family(("'<|tool_call>call:'",), Tags("<|channel>thought\n", "<channel|>"), finish=_with_open_turn),
    "MiniCPM5": Family(("Tool usage guidelines:", '<function name="', '<param name="'), _THINK_LINES),
    "TranslateGemma": Family(("[source_lang_code]", "[target_lang_code]"), NO_TAGS, adjust=_with_languages),
    "Qwen3.5": Family((*_XML_CALLS, "<think>"), _THINK_LINES, lacks=_ON_ONE_LINE),
    "Qwen3-Coder": Family(_XML_CALLS, NO_TAGS, lacks=_ON_ONE_LINE),
    "Inkling": Family(
        ("<|message_user|>", "<|content_image|>"),
        Tags("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>", "<|content_text|>"),
    ),
    "Nemotron Nano 2": Family(
        ("<SPECIAL_10>", "<SPECIAL_11>", "<SPECIAL_12>", "<TOOL_RESPONSE>"), Tags("<think>\n", "</think>")
    ),
    "Laguna": Family(("laguna_glm_thinking",), _THINK),
    "Granite 3.3": Family(("Write your thoughts between <think></think> and write your response between",), _THINK),
    "QwQ and R1": Family(("content.split('</think>')",), _THINK, lacks="reasoning_content"),
}


def family_of(source: str) -> Family:
    for family in _FAMILIES.values():
        if all(text in source for text in family.has) and not (family.lacks and family.lacks in source):
            return family
    return Family(())
