"""The tokens with which a template ends the assistant's turn. The model learnt to write them, so one must stop it."""

import re
from dataclasses import replace
from itertools import takewhile
from typing import Literal, NamedTuple

from ggufvocab.chat import samples
from ggufvocab.chat.requests import Request
from ggufvocab.chat.server import Server
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType

EndingKind = Literal["turn", "tool call"]
# A conversation, the assistant's last words in it, and the first words of whoever speaks next.
_CASES: dict[EndingKind, tuple[Request, str, str]] = {
    "turn": (samples.PLAIN.request, samples.ANSWER, samples.NEXT_QUESTION),
    "tool call": (samples.WITH_RESULT.request, samples.ARGUMENT, samples.RESULT),
}


class Ending(NamedTuple):
    kind: EndingKind
    text: bytes  # all between the assistant's last words and the next speaker's first
    tokens: tuple[int, ...]  # the special tokens that the model can write there. Stopping at any one is enough
    closing: int | None  # the one of them that should be the stop token; None where the turn ends in plain text


def endings_in(server: Server) -> list[Ending]:
    """How the template ends an answer and a tool call. Either is missing if the template does not write it.

    The server's `loaded` says which tokens are special, and may be any dialect's. With a ChatML template, `tokens` are
    those of <|im_end|> and <|im_start|>, and `closing` is <|im_end|>.
    """
    endings = (_ending(server, kind, *case) for kind, case in _CASES.items())
    return [ending for ending in endings if ending]


def specials_in(loaded: Loaded, text: bytes) -> list[int]:
    """The special tokens of a text, in order."""
    present = {special.text: special.id for special in loaded.specials if special.text and special.text in text}
    pattern = b"|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    return [present[found] for found in re.findall(pattern, text)] if present else []


def _ending(server: Server, kind: EndingKind, request: Request, last_words: str, next_words: str) -> Ending | None:
    if server.template_name(request) not in server.vocab.chat_templates:
        return None
    # Some templates end the last turn differently, and that is the ending that the model learnt to write.
    finished = replace(request, messages=request.messages[:-1], add_generation_prompt=False)
    whole, final = (server.sandbox.render(server.job(asked)).prompt or "" for asked in (request, finished))
    before, found, after = whole.rpartition(last_words)
    # A template that leaves a tool's result out does not show where the call ends.
    if not found or (kind == "tool call" and next_words not in after):
        return None
    between = as_bytes(after.partition(next_words)[0])
    tail = as_bytes(final.rpartition(last_words)[2]) if last_words in final else b""
    head = as_bytes(before.partition(samples.QUESTION)[0])
    inside, at_end, opening = (_control_tokens(server.loaded, text) for text in (between, tail, head))
    closers = [ours for ours, _ in takewhile(lambda pair: pair[0] == pair[1], zip(inside, at_end, strict=False))]
    opener = next((token for token in opening if token != server.loaded.special_ids.get("bos")), None)
    if kind == "tool call" and inside[:1] == [opener]:
        return None  # the template does not close the call, so it does not show what the model writes there
    # Some templates open another turn even after the last.
    closers = closers[:1] + list(takewhile(lambda token: token != opener, closers[1:]))
    # Where nothing closes a turn, the model writes the token that opens the next.
    closers = closers or at_end[:1] or inside[:1]
    tokens = tuple(dict.fromkeys(specials_in(server.loaded, between) + closers))
    return Ending(kind, between, tokens, closers[-1] if closers else None)


def _control_tokens(loaded: Loaded, text: bytes) -> list[int]:
    """The special tokens of a text. Clients see user-defined ones such as </tool_call>, so others are preferred."""
    found = specials_in(loaded, text)
    return [token for token in found if loaded.types[token] != TokenType.USER_DEFINED] or found
