"""A real llama-server as a reference."""

from collections.abc import Iterable
from contextlib import ExitStack

from ggufvocab.audit.references.installed import ChildReference
from ggufvocab.audit.references.llama_server import LlamaServer, open_server
from ggufvocab.vocab import Vocab


class ServerReference(ChildReference):
    dialect = "llama.cpp"
    decodes = False  # /detokenize joins the tokens' texts, which is not what llama.cpp's decoder does

    def __init__(self, location: str, vocab: Vocab) -> None:
        self._stack, self.vocab = ExitStack(), vocab
        self.server: LlamaServer = self._stack.enter_context(open_server(location, vocab))
        self.name, self.source = f"llama-server {self.server.version}", self.server.source
        self.current = "f5e6915" in self.server.version

    def close(self) -> None:
        self._stack.close()

    def _encode(self, text: str) -> Iterable[int]:
        return self.server.encode(text)
