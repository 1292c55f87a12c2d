"""RWKV: the longest token that fits, again and again. Tokens are stored with backslash escapes."""

from collections.abc import Iterator

from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.spelling import rwkv_bytes
from ggufvocab.strings import Strings
from ggufvocab.trie import Trie


class Rwkv:
    def __init__(self, tokens: Strings, unknown_id: int | None) -> None:
        texts = [rwkv_bytes(token) for token in tokens]
        self.trie, self.first_bytes = Trie(Strings.of(texts), searched=True), {text[0] for text in texts if text}
        self.unknown_id = unknown_id

    def __call__(self, text: bytes) -> Iterator[int]:
        at = 0
        while at < len(text):
            token, size = self.trie.longest(text, at)
            if not size:
                # Where a token starts so but none fits, llama.cpp loops for ever.
                if self.unknown_id is None or text[at] in self.first_bytes:
                    raise InputError(
                        f"The vocabulary has no token for {quoted(text[at : at + 1])}.\n"
                        "Run `ggufvocab check` on the file."
                    )
                token, size = self.unknown_id, 1
            yield token
            at += size
