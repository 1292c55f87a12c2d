"""The rules of decoding, and the decoder that follows them an id at a time."""

import codecs
import operator
from collections.abc import Callable
from typing import Literal, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from ggufvocab.errors import InputError
from ggufvocab.strings import Strings

codecs.register_error("ggufvocab.each-byte", lambda error: ("\ufffd", error.start + 1))
# From a space on, text made of these could still grow into something that a cleanup replaces.
_UNSETTLED = " 'nvr"


class DecodeRules(NamedTuple):
    size: int
    piece: Callable[[int], bytes]
    first_piece: Callable[[int], bytes | None]  # None where the next token still counts as the first
    is_byte: Callable[[int], bool] = lambda token: False
    is_skipped: Callable[[int], bool] = lambda token: False  # as if it were not there, even within a run of byte tokens
    # What one U+FFFD stands for: a broken sequence, each bad byte, or each byte of a run that has a bad one.
    replace: Literal["sequence", "byte", "run"] = "sequence"
    strip_space: bool = False
    cleanup: tuple[tuple[bytes, bytes], ...] = ()
    # A short cut: the tokens, and which of them `piece` merely gives with a space for each U+2581.
    plain: tuple[Strings, NDArray[np.bool_]] | None = None
    # For the rare steps that need all the ids, or all the text. With either, nothing is settled before the end.
    at_once: Callable[[list[int]], str] | None = None
    rewrite: Callable[[str], str] | None = None


def checked_id(token: SupportsIndex, size: int) -> int:
    try:
        index = operator.index(token)
    except TypeError:
        raise InputError(f"An id must be an integer, not {type(token).__name__}.\nGive a flat list of ids.") from None
    if not 0 <= index < size:
        raise InputError(f"Id {index} is outside the vocabulary.\nGive ids from 0 to {size - 1}.")
    return index


class Stream:
    """Ids in one at a time, text out, never half a character. All its parts together equal `decode` of all the ids."""

    def __init__(self, rules: DecodeRules) -> None:
        self._rules = rules
        self._decoder = codecs.getincrementaldecoder("utf-8")(
            "ggufvocab.each-byte" if rules.replace == "byte" else "replace"
        )
        self._ids: list[int] = []
        self._run = bytearray()
        self._held = ""
        self._started = False
        self._strip_space = rules.strip_space

    def push(self, token: SupportsIndex) -> str:
        """The text that this id settles, which may be none yet.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/spm.gguf")
        >>> stream = tok.stream()
        >>> [stream.push(token) for token in tok.encode("𓀀", add_special=False)]
        ['', '', '', '', '𓀀']
        """
        rules = self._rules
        token = checked_id(token, rules.size)
        if rules.at_once or rules.rewrite:
            self._ids.append(token)
            return ""
        piece = rules.piece(token) if self._started else rules.first_piece(token)
        if piece is None or rules.is_skipped(token):
            return ""
        self._started = True
        if rules.replace == "sequence" or (rules.replace == "byte" and rules.is_byte(token)):
            return self._settle(self._decoder.decode(piece))
        if rules.is_byte(token):
            self._run += piece
            return ""
        return self._settle(self._end_run() + piece.decode(errors="replace"))

    def finish(self) -> str:
        """Whatever was held back. Call it after the last id.

        >>> tok = ggufvocab.Tokenizer("tests/fixtures/spm.gguf")
        >>> stream = tok.stream()
        >>> stream.push(tok.vocab.id_of("<0xF0>")), stream.finish() == "\\ufffd"
        ('', True)
        """
        rules, ids, self._ids = self._rules, self._ids, []
        if rules.at_once:
            return rules.at_once(ids)
        if rules.rewrite:
            stream = Stream(rules._replace(rewrite=None))
            return rules.rewrite("".join([*map(stream.push, ids), stream.finish()]))
        return self._settle(self._end_run(), final=True)

    def _end_run(self) -> str:
        run, self._run = self._run, bytearray()
        try:
            return self._decoder.decode(b"", final=True) + run.decode()
        except UnicodeDecodeError:
            return "\ufffd" * len(run)

    def _settle(self, text: str, *, final: bool = False) -> str:
        if self._strip_space and text:
            text, self._strip_space = text.removeprefix(" "), False
        if not self._rules.cleanup:
            return text
        if not final and self._held and not text.strip(_UNSETTLED):
            self._held += text
            return ""
        text = self._held + text
        cut = -1 if final else text.find(" ", len(text.rstrip(_UNSETTLED)))
        text, self._held = (text, "") if cut < 0 else (text[:cut], text[cut:])
        for old, new in self._rules.cleanup:
            text = text.replace(old.decode(), new.decode())
        return text
