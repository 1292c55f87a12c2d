"""Rules on the chat template, at the level of tokens."""

from collections.abc import Iterator
from itertools import takewhile

from ggufvocab.audit.check.rules.base import Problem, rule
from ggufvocab.audit.check.rules.repairs import setting
from ggufvocab.audit.check.rules.subject import SURE_MARKER, Subject, lenient_bytes
from ggufvocab.chat.rendering import SAMPLE, role_text, without_added_tokens
from ggufvocab.escape import printable, quoted
from ggufvocab.fields import KEYS
from ggufvocab.formats.templates import template_key
from ggufvocab.phrases import first_few
from ggufvocab.strings import as_bytes, as_text

_KEY = KEYS["chat_template"].name
_REPLACE = "Replace the template with `ggufvocab edit --chat-template FILE`."
_QUESTION, _ANSWER, _NEXT_QUESTION = (message["content"].encode() for message in SAMPLE)
_FAULTS = {"syntax": "is not valid Jinja", "unsafe": "reaches outside Jinja's sandbox", "limit": "does not finish"}


@rule("C001", "error", always=True)
def template_broken(subject: Subject) -> Iterator[Problem]:
    """A chat template does not render.

    Bad syntax, a reach outside the sandbox and passing a limit on time or size are errors. It is a warning if the
    default template fails on a plain conversation or leaves the user's words out, and info if it takes a first message
    but wants more of an answer than its text. Named templates often need tools or documents, so they may fail.
    """
    for name, chat in subject.chats.items():
        key = template_key(name)
        outcome, text = next((one for one in chat if one.outcome in _FAULTS), chat.prompt)
        if outcome in _FAULTS:
            yield Problem(f"{printable(key)} {_FAULTS[outcome]}, so chat fails: {printable(text)}.", _REPLACE, key=key)
        elif name != "default" or "tts_" in subject.vocab.chat_templates[name]:  # llama.cpp's own, for speech
            continue
        elif outcome == "failed":
            cause = f"{key} fails on a plain conversation, so chat may fail too: {printable(text)}."
            yield Problem(cause, _REPLACE, key=key, severity="warning")
        elif outcome == "declined":
            cause = f"{key} turns a plain conversation down: {quoted(text, limit=200)}."
            step = "Its tokens were not checked; give `ggufvocab encode --chat` the messages that it wants."
            yield Problem(cause, step, key=key, severity="info" if chat.first.outcome == "ok" else "warning")
        elif subject.prompt is not None and not any(said in subject.prompt for said in (_QUESTION, _NEXT_QUESTION)):
            cause = f"{key} leaves the user's messages out, so the model never sees them."
            yield Problem(cause, _REPLACE, key=key, severity="warning")


@rule("C002", "warning")
def marker_not_a_token(subject: Subject) -> Iterator[Problem]:
    """The chat template writes a marker that is not in the vocabulary.

    llama.cpp splits it into pieces. Usually the template is another model's, or the conversion lost added tokens. A
    few models, such as Zephyr, were trained with markers as plain text; ignore the rule for those.
    """
    markers = dict.fromkeys(SURE_MARKER.findall(subject.prompt or b""))
    wholes = [subject.tokens[token] for token in set(subject.specials_in(subject.prompt or b""))]
    absent = [text for text in markers if text not in subject.vocab.tokens and not any(text in one for one in wholes)]
    if absent:
        shown = first_few(absent, quoted, most=5)
        cause = f"The chat template writes {shown}, which the vocabulary lacks, so llama.cpp splits each into pieces."
        yield Problem(cause, "Restore the tokens with `ggufvocab fix --from REF`, or replace the template.", key=_KEY)


@rule("C003", "error")
def turn_never_stops(subject: Subject) -> Iterator[Problem]:
    """The chat template ends the assistant's turn with a token that is no stop token.

    The model writes that token, llama.cpp carries on, and the model invents the user's next message. It is a warning
    where the turn ends in plain text. The repair names the token as EOT, or as EOM if EOT is taken, which is a guess.
    """
    if not subject.prompt or _ANSWER not in subject.prompt or subject.is_encoder:
        return
    between = subject.prompt.rpartition(_ANSWER)[2].partition(_NEXT_QUESTION)[0]
    finished = subject.chats["default"].finished
    # Some templates end the last turn differently, and that is the ending that the model learnt to write.
    last = lenient_bytes(finished.text).partition(_ANSWER)[2] if finished.outcome == "ok" else b""
    ending, stops = subject.specials_in(between), set(subject.loaded.stop_ids)
    if stops.intersection(ending + subject.specials_in(last)[:1]):
        return
    token = _closing_token(subject, subject.prompt, between, last)
    if token is None:
        if subject.loaded.algorithm != "rwkv" and not stops.intersection(subject.specials_in(last)):
            cause = (
                f"The chat template ends a turn with the plain text {quoted(between)}, so llama.cpp may not stop there."
            )
            yield Problem(
                cause, "Pass that text as a stop string, or replace the template.", key=_KEY, severity="warning"
            )
        return
    cause = f"The chat template ends a turn with {subject.name([token])}, which is no stop token"
    role = next((role for role in ("eot", "eom") if role not in subject.vocab.special_ids), "eot")
    step, repair = f"Set it as {role.upper()}.", setting(special_ids={role: token})
    yield Problem(f"{cause}, so llama.cpp generates past it.", step, repair, ids=[token], key=_KEY)


def _closing_token(subject: Subject, prompt: bytes, between: bytes, last: bytes) -> int | None:
    """The last token before the next turn opens, or where nothing closes a turn, the one that opens the next."""
    marker = SURE_MARKER.match(between.strip())
    if marker and (token := subject.vocab.id_of(marker[0])) not in subject.special:
        return token
    ending = subject.specials_in(between)
    # What lies between these may include a system turn, with its closing tokens.
    head = subject.specials_in(prompt.partition(_QUESTION)[0])
    opening = {*head[:2], *head[-1:], *(set(ending) - set(subject.specials_in(last)))}
    closing = ending[:1] + list(takewhile(lambda token: token not in opening, ending[1:]))
    return closing[-1] if closing else None


@rule("C004", "error")
def bos_twice(subject: Subject) -> Iterator[Problem]:
    """A chat prompt starts with BOS twice.

    llama.cpp's chat code drops one BOS from the very start of the template's text when it adds its own. One that is
    left makes answers worse. The repair, a guess, stops adding BOS. Where nothing is left it is info: a program that
    renders the template itself must not add special tokens again.
    """
    loaded, bos = subject.loaded, as_bytes(role_text(subject.loaded, "bos"))
    if not subject.prompt or not bos or loaded.special_ids["bos"] not in subject.special:
        return
    ids = [loaded.special_ids["bos"]]

    def leading(text: bytes) -> int:
        first = text.lstrip()
        return 0 if not first.startswith(bos) else 1 + first[len(bos) :].lstrip().startswith(bos)

    written = leading(subject.prompt)
    sent = loaded.add_bos + leading(as_bytes(without_added_tokens(as_text(subject.prompt), loaded)))
    if written > 1:
        yield Problem(f"The chat template starts with BOS, {subject.name(ids)}, twice.", _REPLACE, ids=ids, key=_KEY)
    elif sent > 1:
        cause = f"The chat template writes BOS, {subject.name(ids)}, after a space, so llama.cpp adds a second."
        yield Problem(cause, f"Turn {KEYS['add_bos'].name} off.", setting(add_bos=False), ids=ids, key=_KEY)
    elif written and loaded.add_bos:
        cause = (
            f"The chat template and the add-BOS flag both give {subject.name(ids)}; llama.cpp's chat code keeps one."
        )
        step = "If you render the template yourself, encode it without adding special tokens."
        yield Problem(cause, step, ids=ids, key=_KEY, severity="info")
