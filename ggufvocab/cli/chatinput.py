"""The input of `encode --chat`, from its bytes to a prompt."""

import json
from dataclasses import replace

from ggufvocab.chat.reading import RequestReader
from ggufvocab.chat.rendering import Prompt
from ggufvocab.chat.samples import PLAIN
from ggufvocab.strings import as_text
from ggufvocab.tokenizer import Tokenizer, prompter_for

SAMPLE = json.dumps(PLAIN.request.messages)


class ChatInput:
    """Makes the prompt of each input. With `lines`, the inputs are the lines of one file, in order."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        *,
        template: str | None,
        lines: bool,
        add_special: bool | None,
        parse_special: bool | None,
    ) -> None:
        self._prompter, self._template = prompter_for(tokenizer), template
        self.options = self._prompter.options(add_special, parse_special)
        reader = RequestReader(takes_documents=not tokenizer.loaded.runtime.serves_chat)
        self._read = reader.line if lines else reader.whole

    def prompt(self, given: bytes) -> Prompt | None:
        """Returns None for a line that holds no conversation: a blank one, or a code fence round JSON Lines."""
        request = self._read(as_text(given))
        if request is None:
            return None
        return self._prompter.prompt(replace(request, template=self._template), **self.options)
