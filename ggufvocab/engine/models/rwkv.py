"""RWKV: the longest token that fits, again and again. Tokens are stored with backslash escapes."""

import re
from collections.abc import Iterator

from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.strings import Strings
from ggufvocab.trie import Trie

_ESCAPE = re.compile(rb"\\(x.{0,2}|.?)", re.DOTALL)
_NAMED = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}


def unescape(token: bytes) -> bytes:
    return _ESCAPE.sub(_unescaped, token)


def _unescaped(match: re.Match[bytes]) -> bytes:
    if not match[1].startswith(b"x"):
        return _NAMED.get(match[1], match[1])
    # llama.cpp does not check that the digits are lower-case hex, and this is its arithmetic.
    digits = [byte - ord("a") + 10 if ord("a") <= byte < 0x80 else byte - ord("0") for byte in match[1][1:]]
    return bytes([(digits[0] * 16 + digits[1]) % 256]) if len(digits) == 2 else b""


class Rwkv:
    def __init__(self, tokens: Strings, unknown_id: int | None) -> None:
        texts = [unescape(token) for token in tokens]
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
