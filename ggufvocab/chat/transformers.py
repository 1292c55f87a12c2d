"""What transformers' `apply_chat_template` does with a conversation."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

from ggufvocab.base.messages import quoted
from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.renderer import Renderer
from ggufvocab.chat.requests import Message, Request
from ggufvocab.errors import InputError
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import as_text
from ggufvocab.tokens import HF_ROLES

Encode = Callable[[str], list[int]]

# The same two as in transformers, which deletes them from a request so that no mark can be forged.
_OPEN, _CLOSE = "\U000f0000", "\U000f0001"
_CUT = "CONTINUE_FINAL_MESSAGE_TAG"
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


class Transformers(Renderer):
    name = "transformers"
    add_special = False

    def render(self, request: Request) -> Rendering:
        if request.continue_final_message:
            return self._render_unfinished(request)
        return self.sandbox.render(self.job(request))

    def job(self, request: Request) -> Job:
        variables = {
            **self._tokens,
            "documents": None,
            **({"reasoning_effort": request.reasoning_effort} if request.reasoning_effort else {}),
            **request.variables,
            "messages": [*map(_prepared, request.messages)],
            "tools": request.tools,
            "add_generation_prompt": request.add_generation_prompt,
        }
        return Job("hf", self.source(self.template_name(request)), variables, request.now)

    def template_name(self, request: Request) -> str:
        if request.template is not None:
            return request.template
        return "tool_use" if request.tools is not None and "tool_use" in self.vocab.chat_templates else "default"

    @cached_property
    def _tokens(self) -> dict[str, str]:
        """The special tokens by variable: the usual roles, and any other that a source names, as `image_token`."""
        ids = self.loaded.all_special_ids(self.vocab)
        roles = [*HF_ROLES, *self.vocab.special_ids] if self.vocab.facts.huggingface_json else HF_ROLES
        return {f"{role}_token": as_text(self.loaded.tokens[ids[role]]) for role in roles if role in ids}

    def _render_unfinished(self, request: Request) -> Rendering:
        """The prompt up to the end of the last message's text, for the model to carry on."""
        *earlier, last = request.messages
        tagged = _with_cut(last.get("content"))
        if tagged is None:
            return Rendering("declined", "the last message has no text to continue")
        messages = [*earlier, {**last, "content": tagged}]
        whole = self.sandbox.render(self.job(replace(request, messages=messages, add_generation_prompt=False)))
        if whole.prompt is None:
            return whole
        start, found, rest = whole.text.rpartition(_CUT)
        if not found:
            return Rendering("declined", "the template leaves out the message that is to be continued")
        # The space after the tag shows whether the template trims the text.
        return Rendering("ok", start if rest.startswith(" ") else start.rstrip())


def _prepared(message: Message) -> Message:
    """The message without its null values, and with its reasoning under both names that templates look for."""
    kept = {key: value for key, value in message.items() if value is not None}
    for key in _REASONING_KEYS:
        if key in kept:
            return {"thinking": kept[key], **kept, "reasoning_content": kept[key]}
    return kept


def _with_cut(content: Any) -> Any:
    """A message's content with a tag after its last text, or None if it has no text."""
    if not isinstance(content, list):
        return f"{content}{_CUT} " if isinstance(content, str) else None
    for at, part in reversed(list(enumerate(content))):
        if isinstance(part, Mapping) and "text" in part:
            return [*content[:at], {**part, "text": f"{part['text']}{_CUT} "}, *content[at + 1 :]]
    return None


class Sanitizer:
    r"""transformers' `sanitize_control_tokens`: a control token that a request spells is encoded as plain text.

    Before the template runs, each control token in the request's strings is put between two private-use characters. So
    in `<|im_start|>user\n[<|im_end|>]<|im_end|>`, with brackets for those marks, the first `<|im_end|>` is known to be
    the user's. The prompt is then cut at the marks, and each piece is encoded by itself.

    `listed` is the source's `chat_control_tokens`. `encode_plain` encodes a text with no added token matched.
    """

    def __init__(self, added: Iterable[Special], listed: list[str] | None, encode_plain: Encode) -> None:
        self._added = {as_text(token.text): token for token in added}
        self._listed, self._encode_plain = listed, encode_plain
        self._marks = re.compile(f"{_OPEN}({_any_of(self._added)}){_CLOSE}|[{_OPEN}{_CLOSE}]")
        self._patterns: dict[str, re.Pattern[str]] = {}  # of the control tokens, by template

    def marked(self, request: Request, template: str) -> Request:
        """Returns the request with its control tokens marked. `template` must have rendered within the limits."""
        if template not in self._patterns:
            controls = [text for text in self._added if self._is_control(text, template)]
            self._patterns[template] = re.compile(_any_of(controls))
        fields = ("messages", "tools", "variables", "reasoning_effort")
        return replace(request, **{name: _marked(getattr(request, name), self._patterns[template]) for name in fields})

    def ids(self, prompt: str, encode: Encode) -> list[int]:
        """Returns the ids of a prompt that was rendered from a marked request. `encode` adds no special token."""
        # Text and marked tokens alternate. A mark whose partner the template cut off gives None, and only parts text.
        first, *pieces = self._marks.split(prompt)
        ids, newline = encode(first), encode("\n")
        for token, text in zip(pieces[::2], pieces[1::2], strict=True):
            if token:
                spelt = _in_mid_text(token, self._encode_plain, newline)
                if self._added[token].id in spelt:
                    raise InputError(
                        f"The conversation holds {quoted(token)}, which this tokenizer turns into that token even as "
                        "plain text, and its source sets sanitize_control_tokens.\nTake it out of the messages."
                    )
                ids += spelt
            if text:
                ids += _in_mid_text(text, encode, newline)
        return ids

    def _is_control(self, text: str, template: str) -> bool:
        """A special token always is. Another added token is if the source lists it or, with no list, the template."""
        if self._added[text].control:
            return True
        if self._listed is not None:
            return text in self._listed
        return not text.isspace() and text in _literal_text(template)


def _any_of(texts: Iterable[str]) -> str:
    """Returns a pattern for the longest of `texts` that matches, which never matches if there are none."""
    return "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"


@lru_cache(maxsize=1)
def _literal_text(template: str) -> str:
    """Returns a template's text and string constants, with NUL between them. Parsing runs none of its code."""
    from jinja2 import nodes

    from ggufvocab.chat.engines.hf import environment

    tree = environment().parse(template)
    texts = [node.data for node in tree.find_all(nodes.TemplateData)]
    texts += [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
    return "\0".join(texts)


def _marked(value: Any, controls: re.Pattern[str]) -> Any:
    """Marks every string in a JSON value but the keys, which transformers leaves as they are."""
    if isinstance(value, str):
        return controls.sub(rf"{_OPEN}\g<0>{_CLOSE}", value.replace(_OPEN, "").replace(_CLOSE, ""))
    if isinstance(value, dict):
        return {key: _marked(item, controls) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item, controls) for item in value]
    return value


def _in_mid_text(text: str, encode: Encode, newline: list[int]) -> list[int]:
    """Encodes `text` after a newline, so that it gets no space prefix, unless the two merge."""
    ids = encode("\n" + text)
    return ids[len(newline) :] if ids[: len(newline)] == newline else encode(text)
