"""Rules on the chat template, at the level of tokens."""

import re
from collections.abc import Iterator

from ggufvocab.audit.check.rules.base import Problem, rule
from ggufvocab.audit.check.rules.repairs import setting
from ggufvocab.audit.check.rules.subject import SURE_MARKER, Subject
from ggufvocab.chat.endings import Ending
from ggufvocab.chat.runtime import role_text
from ggufvocab.chat.samples import NEXT_QUESTION, PLAIN, QUESTION
from ggufvocab.chat.sandbox import MAX_AUDIT_TEMPLATES
from ggufvocab.escape import printable, quoted
from ggufvocab.fields import KEYS
from ggufvocab.formats.templates import template_key
from ggufvocab.phrases import first_few
from ggufvocab.strings import as_bytes, as_text

_KEY = KEYS["chat_template"].name
_REPLACE = "Replace the template with `ggufvocab edit --chat-template FILE`."
_FAULTS = {"syntax": "is not valid Jinja", "unsafe": "reaches outside Jinja's sandbox", "limit": "does not finish"}
# A processor replaces such placeholders before the text is encoded, and llama-server writes its own.
_MEDIA = re.compile(rb"image|img|vision|video|audio|media", re.IGNORECASE)


@rule("C001", "error", always=True)
def template_broken(subject: Subject) -> Iterator[Problem]:
    """A chat template does not render.

    Bad syntax, a reach outside the sandbox and passing a limit on time or size are errors. It is a warning if the
    default template turns a plain conversation down or leaves the user's words out. Templates that llama-server never
    picks often need documents or other input, so they may fail. The name of a template that is built into llama.cpp,
    such as `mistral-v7`, is no fault.
    """
    trials = subject.trials
    broken = {one.name: one.rendering for one in (*trials.served, *trials.others) if one.rendering.outcome in _FAULTS}
    for name, rendering in broken.items():
        # Valid Jinja that llama.cpp cannot parse is C005's.
        if name not in trials.outlines or not any(gap.is_syntax for gap in trials.outlines[name].gaps):
            key, fault = template_key(name), _FAULTS[rendering.outcome]
            yield Problem(f"{printable(key)} {fault}, so chat fails: {printable(rendering.text)}.", _REPLACE, key=key)
    if (count := len(subject.vocab.chat_templates)) > MAX_AUDIT_TEMPLATES:
        cause = f"The file has {count:,} chat templates, and only {MAX_AUDIT_TEMPLATES} were tried."
        yield Problem(cause, "Remove those that no program asks for.", severity="warning")
    plain = trials.of(PLAIN)
    if plain is None or plain.name in broken:
        return
    key, refusal, prompt = template_key(plain.name), trials.server.refusal, plain.rendering.prompt
    if refusal and refusal.outcome == "declined":
        cause = f"{key} turns a plain conversation down, so llama-server does not start"
        step = "Replace the template, unless the model is not meant for chat."
        yield Problem(f"{cause}: {quoted(refusal.text, limit=200)}.", step, key=key, severity="warning")
    elif prompt is not None and QUESTION not in prompt and NEXT_QUESTION not in prompt:
        cause = f"{key} leaves the user's messages out, so the model never sees them."
        yield Problem(cause, _REPLACE, key=key, severity="warning")


@rule("C002", "warning")
def marker_not_a_token(subject: Subject) -> Iterator[Problem]:
    """The chat template writes a marker, in any branch, that is not in the vocabulary.

    llama.cpp splits it into pieces. Usually the template is another model's, or the conversion lost added tokens. A
    few models, such as Zephyr, were trained with markers as plain text; ignore the rule for those. Placeholders for
    images and sound need not be tokens.
    """
    trials = subject.trials
    prompts = as_bytes(" ".join(trial.rendering.prompt or "" for trial in trials.served))
    literals = as_bytes(" ".join(text for outline in trials.outlines.values() for text in outline.literals))
    markers = SURE_MARKER.findall(prompts) + [one for one in SURE_MARKER.findall(literals) if not _MEDIA.search(one)]
    absent = [text for text in dict.fromkeys(markers) if text not in subject.vocab.tokens]
    if absent:
        wholes = b" ".join(subject.tokens[token] for token in set(subject.specials_in(prompts + b" " + literals)))
        absent = [text for text in absent if text not in wholes]
    if absent:
        shown = first_few(absent, quoted, most=5)
        cause = f"The chat template writes {shown}, which the vocabulary lacks, so llama.cpp splits each into pieces."
        yield Problem(cause, "Restore the tokens with `ggufvocab fix --from REF`, or replace the template.", key=_KEY)


@rule("C003", "error")
def turn_never_stops(subject: Subject) -> Iterator[Problem]:
    """The chat template ends the assistant's turn, or a tool call, with a token that is no stop token.

    The model writes that token, llama.cpp carries on, and the model invents the user's next message or the tool's
    result. It is a warning where the turn ends in plain text. The repair names the token as EOT, or as EOM if EOT is
    taken, which is a guess.
    """
    if subject.is_encoder:
        return
    stops, reported = set(subject.loaded.stop_ids), set[int | None]()
    for ending in subject.trials.endings:
        if stops.intersection(ending.tokens) or (token := _closing_token(subject, ending)) in reported:
            continue
        reported.add(token)
        start = f"The chat template ends a {ending.kind} with"
        if token is not None:
            cause = f"{start} {subject.name([token])}, which is no stop token, so llama.cpp generates past it."
            roles = ("eot", "eom") if ending.kind == "turn" else ("eom", "eot")
            role = next((role for role in roles if role not in subject.vocab.special_ids), roles[0])
            yield Problem(
                cause, f"Set it as {role.upper()}.", setting(special_ids={role: token}), ids=[token], key=_KEY
            )
        elif subject.loaded.algorithm != "rwkv":
            cause = f"{start} the plain text {quoted(ending.text)}, so llama.cpp may not stop there."
            step = "Pass that text as a stop string, or replace the template."
            yield Problem(cause, step, key=_KEY, severity="warning")


def _closing_token(subject: Subject, ending: Ending) -> int | None:
    """A marker that is no special token counts too: M001 or C002 reports that, and it still has to stop the model."""
    marker = SURE_MARKER.match(ending.text.strip())
    if marker and (token := subject.vocab.id_of(marker[0])) not in subject.special:
        return token
    return ending.closing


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
    sent = loaded.add_bos + leading(as_bytes(subject.trials.server.without_added_tokens(as_text(subject.prompt))))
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
