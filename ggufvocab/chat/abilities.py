"""What a file's chat template can take, found by rendering samples with it."""

from typing import NamedTuple

from ggufvocab.chat import samples
from ggufvocab.chat.renderer import Renderer
from ggufvocab.chat.sandbox import MAX_AUDIT_SECONDS, Sandbox
from ggufvocab.chat.server import Server, TemplateSupport
from ggufvocab.chat.transformers import Transformers
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.errors import InputError, VocabError
from ggufvocab.vocab import Vocab


class Abilities(NamedTuple):
    system: bool  # it takes a system message, and puts its text in the prompt
    tools: bool  # it puts a request's tools in the prompt
    thinking: bool  # it has a place for reasoning, or a switch for it
    parts: bool  # it takes a message's content as a list of parts


def abilities_of(vocab: Vocab, loaded: Loaded) -> Abilities | None:
    """Returns what the template supports, or None if the file has none that llama-server can render."""
    server = Server(vocab, loaded, Sandbox(MAX_AUDIT_SECONDS))
    if not vocab.chat_templates or samples.QUESTION not in _prompt(server, samples.FIRST):
        return None
    source = server.source(server.template_name(samples.FIRST.request))
    support = TemplateSupport(source, loaded.runtime.upstream.server, server.sandbox)
    # The server would join the parts for a template that cannot, so they go to the template as they are.
    with_parts = _prompt(Transformers(vocab, loaded, server.sandbox), samples.WITH_PARTS)
    printed_list = str(samples.WITH_PARTS.request.messages[0]["content"])
    return Abilities(
        system=support.system_role and samples.SYSTEM in _prompt(server, samples.WITH_SYSTEM),
        tools=samples.TOOL_NAME in _prompt(server, samples.WITH_TOOLS),
        thinking=support.thinking or "enable_thinking" in server.outline(source).names,
        parts=samples.QUESTION in with_parts and printed_list not in with_parts,
    )


def _prompt(renderer: Renderer, sample: samples.Sample) -> str:
    try:
        return renderer.render(sample.request).prompt or ""
    except (InputError, VocabError):
        return ""
