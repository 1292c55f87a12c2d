"""The tokens at which only one of a source and llama.cpp stops generating, and the keys that can hold them."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from ggufvocab.dialects import load
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.strings import as_bytes
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.chat.requests import Request
    from ggufvocab.chat.server import Server

# Whether the model is likely to write the token, the gravest first:
#   reached    the template ends the assistant's words with it, or may, or there is no template
#   unknown    the template never mentions it
#   preceded   the template writes it only where llama.cpp has stopped, or where the model does not speak
#   reserved   it is a placeholder, such as <|reserved_special_token_4|>, that the template never mentions
#   ordinary   it is a piece of text, so the source's list is likely another model's
Reach = Literal["reached", "unknown", "preceded", "reserved", "ordinary"]
_PLACEHOLDER = re.compile(rb"reserved|unused", re.IGNORECASE)


class MissingStop(NamedTuple):
    token: int
    reach: Reach
    role: str | None  # "eot" or "eom", if one is free to hold it


def missing_stops(vocab: Vocab, wanted: Sequence[int]) -> list[MissingStop]:
    """Those of `wanted` that llama.cpp generates past, the gravest first."""
    if not wanted or (loaded := load(vocab)).refusals or loaded.algorithm == "wpm":
        return []
    missing = [token for token in wanted if token < len(vocab) and token not in loaded.stop_ids]
    if not missing:
        return []
    reaches, free = _reaches(vocab, loaded, missing), iter(_free_roles(vocab, loaded))
    return [
        MissingStop(token, reaches[token], None if reaches[token] == "ordinary" else next(free, None))
        for token in sorted(missing, key=lambda token: get_args(Reach).index(reaches[token]))
    ]


def with_stops(vocab: Vocab, wanted: Sequence[int], *, reserved: bool = True) -> Vocab:
    """llama.cpp reads no list of stop tokens, but it does stop at EOT and EOM."""
    due = [one for one in missing_stops(vocab, wanted) if reserved or one.reach != "reserved"]
    return vocab.replace(special_ids={one.role: one.token for one in due if one.role})


def early_stops(vocab: Vocab, source: Vocab) -> list[str]:
    """Which of EOT and EOM make llama.cpp stop inside an answer, at a token at which the source goes on."""
    known = {*source.facts.stop_ids, *map(source.special_ids.get, ("eos", "eot", "eom"))}
    own = {role: token for role, token in vocab.special_ids.items() if role in ("eot", "eom") and token not in known}
    if not own or not vocab.chat_templates:
        return []
    loaded = load(vocab.replace(special_ids=dict.fromkeys(own)))
    own = {role: token for role, token in own.items() if 0 <= token < len(vocab) and token not in loaded.stop_ids}
    if not own or loaded.refusals:
        return []
    inside = _inside_answers(vocab, loaded)
    return [role for role, token in own.items() if token in inside]


def _inside_answers(vocab: Vocab, loaded: Loaded) -> set[int]:
    """The special tokens that the template writes before an answer's last words, and those that clients see."""
    from ggufvocab.chat.endings import endings_in, specials_in
    from ggufvocab.chat.samples import ANSWER, ARGUMENT, PLAIN, QUESTION, WITH_RESULT

    server = _server(vocab, loaded)

    def after_question(request: "Request", messages: int) -> str:
        start = replace(request, messages=request.messages[:messages], add_generation_prompt=messages == 1)
        return _prompt(server, start).partition(QUESTION)[2]

    inside = {one.id for one in loaded.specials if not one.control}
    inside -= {token for ending in endings_in(server) for token in ending.tokens}
    for sample, last_words in (PLAIN, ANSWER), (WITH_RESULT, ARGUMENT):
        given, written = after_question(sample.request, 1), after_question(sample.request, 2).rpartition(last_words)[0]
        inside |= {*specials_in(loaded, as_bytes(written))} - {*specials_in(loaded, as_bytes(given))}
    return inside


def _server(vocab: Vocab, loaded: Loaded) -> "Server":
    from ggufvocab.chat.sandbox import MAX_AUDIT_SECONDS, Sandbox
    from ggufvocab.chat.server import Server

    return Server(vocab, loaded, Sandbox(MAX_AUDIT_SECONDS))


def _prompt(server: "Server", request: "Request") -> str:
    """Empty where there is no template for the request, or it fails."""
    has_template = server.template_name(request) in server.vocab.chat_templates
    return (has_template and server.sandbox.render(server.job(request)).prompt) or ""


def _free_roles(vocab: Vocab, loaded: Loaded) -> list[str]:
    """A role is free if its token would be a stop without it. One that llama.cpp leaves empty comes first."""
    free = []
    for role in sorted(("eot", "eom"), key=lambda role: (role in vocab.special_ids, role in loaded.special_ids)):
        without = vocab.replace(special_ids={role: None})
        if role not in vocab.special_ids or set(loaded.stop_ids) <= set(load(without).stop_ids):
            vocab = without
            free.append(role)
    return free


def _reaches(vocab: Vocab, loaded: Loaded, tokens: list[int]) -> dict[int, Reach]:
    from ggufvocab.chat.endings import endings_in
    from ggufvocab.chat.samples import PLAIN, WITH_RESULT

    server = _server(vocab, loaded)
    templates = [as_bytes(template) for template in vocab.chat_templates.values()]
    endings = endings_in(server)
    prompts = [as_bytes(_prompt(server, one.request)) for one in (PLAIN, WITH_RESULT)]

    def reach(token: int) -> Reach:
        text = loaded.tokens[token]
        if loaded.types[token] in (TokenType.NORMAL, TokenType.BYTE):
            return "ordinary"
        for ending in endings:
            before, found, _ = ending.text.partition(text)
            if (found or token == ending.closing) and not any(loaded.tokens[at] in before for at in loaded.stop_ids):
                return "reached"
        if any(text in prompt for prompt in prompts):
            return "preceded"
        # A mention that no sample brought out lies in a branch that other conversations take.
        if any(text in template for template in templates):
            return "reached"
        return "reserved" if _PLACEHOLDER.search(text) else "unknown" if templates else "reached"

    return {token: reach(token) for token in tokens}
