"""What the programs that turn a request into a prompt have in common."""

from ggufvocab.base.messages import first_few, quoted
from ggufvocab.chat.jobs import Job, Rendering, TemplateOutline
from ggufvocab.chat.requests import Request
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.errors import VocabError
from ggufvocab.strings import as_text
from ggufvocab.vocab import Vocab


def role_text(loaded: Loaded, role: str) -> str:
    """The text of the token that has a role, such as "bos". It is empty if none has."""
    return as_text(loaded.tokens[loaded.special_ids[role]]) if role in loaded.special_ids else ""


class Renderer:
    """Turns requests into prompts with one vocabulary's templates, as llama-server or transformers does."""

    name: str
    add_special: bool  # whether it adds BOS and EOS to the prompt, as to any text

    def __init__(self, vocab: Vocab, loaded: Loaded, sandbox: Sandbox | None = None) -> None:
        self.vocab, self.loaded, self.sandbox = vocab, loaded, sandbox or Sandbox()
        self._outlines: dict[str, TemplateOutline] = {}

    def render(self, request: Request) -> Rendering:
        """The prompt. What is wrong with the request is raised, and what is wrong with the template returned."""
        raise NotImplementedError

    def job(self, request: Request) -> Job:
        """The template, and all that this runtime gives it."""
        raise NotImplementedError

    def template_name(self, request: Request) -> str:
        """The name of the template that this program picks for a request."""
        raise NotImplementedError

    def source(self, name: str) -> str:
        """The text of a template, as this program runs it."""
        return named_template(self.vocab, name)

    def outline(self, source: str) -> TemplateOutline:
        if source not in self._outlines:
            self._outlines[source] = self.sandbox.outline(source)
        return self._outlines[source]

    def without_added_tokens(self, prompt: str) -> str:
        """The prompt less a BOS or EOS that encoding will add again."""
        if self.loaded.add_bos:
            prompt = prompt.removeprefix(role_text(self.loaded, "bos"))
        return prompt.removesuffix(role_text(self.loaded, "eos")) if self.loaded.add_eos else prompt


def named_template(vocab: Vocab, name: str) -> str:
    if name not in vocab.chat_templates:
        names = first_few(list(vocab.chat_templates), quoted, most=10)
        raise VocabError(
            f"{vocab.source} has no chat template named {quoted(name)}.\nUse one of: {names}."
            if names
            else f"{vocab.source} has no chat template.\nAdd one with `ggufvocab edit --chat-template FILE`."
        )
    return vocab.chat_templates[name]
