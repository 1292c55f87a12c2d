"""Rules on the chat template: the tokens that it writes, and what it does with each kind of conversation."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from ggufvocab.audit.check.rule import RESTORE, rule, setting, storing
from ggufvocab.audit.check.subject import SURE_MARKER, Subject, Trial, Trials
from ggufvocab.audit.purpose import purpose_of
from ggufvocab.base.messages import first_few, printable, quoted
from ggufvocab.chat import samples
from ggufvocab.chat.endings import Ending
from ggufvocab.chat.renderer import role_text
from ggufvocab.chat.samples import NEXT_QUESTION, PLAIN, QUESTION
from ggufvocab.chat.sandbox import MAX_AUDIT_TEMPLATES
from ggufvocab.chat.transformers import Transformers
from ggufvocab.diagnostics import Diagnostic, Severity
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.strings import as_bytes, as_text
from ggufvocab.vocab import template_key

_KEY = KEYS["chat_template"].name
_REPLACE = "Replace the template with `ggufvocab edit --chat-template FILE`."
_FAULTS = {"syntax": "is not valid Jinja", "unsafe": "reaches outside Jinja's sandbox", "limit": "does not finish"}
# A processor replaces such placeholders before the text is encoded, and llama-server writes its own.
_MEDIA = re.compile(rb"image|img|vision|video|audio|media", re.IGNORECASE)
_PARSE = "Replace it with the template that the JSON stands for."
_COPY_AGAIN = "Store the model's own template with `ggufvocab edit --chat-template FILE`."


@rule("C001", "error", always=True)
def template_broken(subject: Subject) -> Iterator[Diagnostic]:
    """A chat template does not render.

    Bad syntax, a reach outside the sandbox and passing a limit on time or size are errors. It is a warning if the
    default template turns a plain conversation down or leaves the user's words out. Templates that llama-server never
    picks often need documents or other input, so they may fail. The name of a template that is built into llama.cpp,
    such as `mistral-v7`, is no fault.
    """
    trials = subject.trials
    tried = (*trials.served, *trials.others)
    broken = {trial.name: trial.rendering for trial in tried if trial.rendering.outcome in _FAULTS}
    for name, rendering in broken.items():
        # Valid Jinja that llama.cpp cannot parse is C005's.
        if name not in trials.outlines or not any(gap.is_syntax for gap in trials.outlines[name].gaps):
            key, fault = template_key(name), _FAULTS[rendering.outcome]
            yield Diagnostic(
                f"Chat fails, since {printable(key)} {fault}: {printable(rendering.text)}.", _REPLACE, key=key
            )
    if (count := len(subject.templates)) > MAX_AUDIT_TEMPLATES:
        cause = f"The file has {count:,} chat templates, and only {MAX_AUDIT_TEMPLATES} were tried."
        yield Diagnostic(cause, "Remove those that no program asks for.", severity="warning")
    plain = trials.of(PLAIN)
    if plain is None or plain.name in broken:
        return
    key, refusal, prompt = template_key(plain.name), trials.server.refusal, plain.rendering.prompt
    if refusal and refusal.outcome == "declined":
        cause = f"llama-server does not start, since {key} turns a plain conversation down"
        advice = "Replace the template, unless the model is not meant for chat."
        yield Diagnostic(f"{cause}: {quoted(refusal.text, limit=200)}.", advice, key=key, severity="warning")
    elif prompt is not None and QUESTION not in prompt and NEXT_QUESTION not in prompt:
        cause = f"The model never sees the user's messages, since {key} leaves them out."
        yield Diagnostic(cause, _REPLACE, key=key, severity="warning")


@rule("C002", "warning")
def marker_not_a_token(subject: Subject) -> Iterator[Diagnostic]:
    """The chat template writes a marker, in any branch, that is not in the vocabulary.

    llama.cpp splits it into pieces. Usually the template is another model's, or the conversion lost added tokens. A
    few models, such as Zephyr, were trained with markers as plain text; ignore the rule for those. Placeholders for
    images and sound need not be tokens.
    """
    trials = subject.trials
    prompts = as_bytes(" ".join(trial.rendering.prompt or "" for trial in trials.served))
    literals = as_bytes(" ".join(text for outline in trials.outlines.values() for text in outline.literals))
    markers = SURE_MARKER.findall(prompts)
    markers += [text for text in SURE_MARKER.findall(literals) if not _MEDIA.search(text)]
    absent = [text for text in dict.fromkeys(markers) if text not in subject.vocab.tokens]
    if absent:
        wholes = b" ".join(subject.tokens[token] for token in set(subject.specials_in(prompts + b" " + literals)))
        absent = [text for text in absent if text not in wholes]
    if absent:
        shown = first_few(absent, quoted, most=5)
        cause = f"llama.cpp splits markers into pieces: the chat template writes {shown}, which the vocabulary lacks."
        yield Diagnostic(
            cause, "Restore the tokens with `ggufvocab fix --from REF`, or replace the template.", key=_KEY
        )


@rule("C003", "error")
def turn_never_stops(subject: Subject) -> Iterator[Diagnostic]:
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
        start = f"the chat template ends a {ending.kind} with"
        if token is not None:
            cause = f"Answers run on, since {start} {subject.name([token])}, which is no stop token."
            roles = ("eot", "eom") if ending.kind == "turn" else ("eom", "eot")
            role = next((role for role in roles if role not in subject.vocab.special_ids), roles[0])
            yield Diagnostic(
                cause, f"Set it as {role.upper()}.", repair=setting(special_ids={role: token}), ids=[token], key=_KEY
            )
        elif subject.loaded.algorithm != "rwkv":
            cause = f"Answers may run on, since {start} the plain text {quoted(ending.text)}."
            advice = "Pass that text as a stop string, or replace the template."
            yield Diagnostic(cause, advice, key=_KEY, severity="warning")


def _closing_token(subject: Subject, ending: Ending) -> int | None:
    """Returns the id of the token that ends a turn, or None.

    A marker that is no special token counts too: M001 or C002 reports that, and it still has to stop the model.
    """
    marker = SURE_MARKER.match(ending.text.strip())
    if marker and (token := subject.vocab.id_of(marker[0])) not in subject.special:
        return token
    return ending.closing


@rule("C004", "error")
def bos_twice(subject: Subject) -> Iterator[Diagnostic]:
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
        yield Diagnostic(f"The chat template starts with BOS, {subject.name(ids)}, twice.", _REPLACE, ids=ids, key=_KEY)
    elif sent > 1:
        cause = f"Prompts get BOS, {subject.name(ids)}, twice: the chat template writes it after a space."
        yield Diagnostic(cause, f"Turn {KEYS['add_bos'].name} off.", repair=setting(add_bos=False), ids=ids, key=_KEY)
    elif written and loaded.add_bos:
        cause = f"Both the chat template and the tokenizer add BOS, {subject.name(ids)}, and llama-server keeps one."
        advice = "If you render the template yourself, encode it without adding special tokens."
        yield Diagnostic(cause, advice, ids=ids, key=_KEY, severity="info")


_MEND = "Mend the template, and store it with `ggufvocab edit --chat-template FILE`."
# What must reach the prompt, in which sample, if the template reads which word.
_CONTENTS = (
    ("earlier messages", samples.PLAIN, (samples.QUESTION, samples.ANSWER), ""),
    ("the system prompt", samples.WITH_SYSTEM, (samples.SYSTEM,), ""),
    ("the message after a system prompt", samples.WITH_SYSTEM, (samples.QUESTION,), ""),
    ("text that comes as a list of parts", samples.WITH_PARTS, (samples.QUESTION,), ""),
    ("the tools", samples.WITH_TOOLS, (samples.TOOL_NAME,), "tools"),
    ("the arguments of a tool call", samples.WITH_RESULT, (samples.ARGUMENT,), "tool_calls"),
    ("a tool's result", samples.WITH_RESULT, (samples.RESULT,), "tool_calls"),
)


@rule("C005", "error", always=True)
def engine_lacks_feature(subject: Subject) -> Iterator[Diagnostic]:
    """The chat template uses a part of Jinja that llama.cpp's own engine lacks.

    Examples are `{% with %}`, `{% raw %}`, `.find()`, `.splitlines()` and `| round`. With an unknown tag llama-server
    does not start, and with an unknown filter or method it fails every request that gets there. It is a warning where
    the parsed template shows one in a branch that no sample conversation takes. The engine is that of the runtime.
    """
    trials = subject.trials
    for name, outline in trials.outlines.items():
        key, gaps = template_key(name), outline.gaps
        if syntax := [gap for gap in gaps if gap.is_syntax]:
            lacking = first_few(syntax, lambda gap: printable(gap.shown))
            cause = f"llama-server cannot load {key}, since llama.cpp's template engine lacks {lacking}."
            yield Diagnostic(cause, _MEND, key=key)
            continue
        if failed := _engine_failures(trials, name):
            cause = f"{_effect(trials, failed)}. {key} works in Jinja2, but not in llama.cpp's template engine."
            yield Diagnostic(cause, _MEND, key=key, severity=_severity(failed))
        reached = {trial.rendering.line for trial in _failures(trials, name)}
        if unreached := [gap for gap in gaps if gap.line not in reached]:
            lacking = first_few(unreached, lambda gap: printable(gap.shown), most=5)
            cause = f"Some requests may go wrong: {key} uses {lacking}, which llama.cpp's template engine lacks."
            yield Diagnostic(cause, _MEND, key=key, severity="warning")


@rule("C006", "error", always=True)
def branch_fails(subject: Subject) -> Iterator[Diagnostic]:
    """A branch of the chat template raises by accident.

    The samples have a system prompt, tools, a tool call and its result, thinking on and off, earlier reasoning and a
    list of parts. A deliberate `raise_exception` is no fault. It is a warning where llama.cpp's more lenient engine
    gets through and only Jinja2 fails, as transformers and llama-cpp-python then do.
    """
    trials = subject.trials
    source = Transformers(subject.vocab, subject.loaded, trials.server.sandbox)
    for name in trials.outlines:
        key = template_key(name)
        lacking = {trial.rendering.line for trial in _engine_failures(trials, name)}
        if failed := [trial for trial in _failures(trials, name) if trial.rendering.line not in lacking]:
            yield Diagnostic(
                f"{_effect(trials, failed)}. The fault is in {key}.", _MEND, key=key, severity=_severity(failed)
            )
            continue
        served = (trial for trial in trials.served if trial.name == name and trial.rendering.prompt is not None)
        if faulty := next((trial for trial in served if _fails_in_jinja2(trials, source, trial)), None):
            cause = f"{key} works in llama.cpp, but transformers fails on {faulty.sample.about}"
            yield Diagnostic(
                f"{cause}: {printable(trials.in_jinja2(faulty).text)}.", _MEND, key=key, severity="warning"
            )


def _fails_in_jinja2(trials: Trials, source: Transformers, trial: Trial) -> bool:
    """Whether the trial fails in Jinja2 both as llama-server prepares the request and as transformers does."""
    request = replace(trial.sample.request, template=trial.name)
    return (
        trials.in_jinja2(trial).outcome in ("failed", "unsafe")
        and source.render(request).outcome in ("failed", "unsafe")
        and not (request.tools and _takes_flat_tools(trials))
    )


def _failures(trials: Trials, name: str) -> list[Trial]:
    return [trial for trial in trials.served if trial.name == name and trial.rendering.outcome == "failed"]


def _engine_failures(trials: Trials, name: str) -> list[Trial]:
    return [trial for trial in _failures(trials, name) if trials.in_jinja2(trial).prompt is not None]


def _severity(failed: list[Trial]) -> Severity:
    return "warning" if all(trial.sample is samples.WITH_LIST_PARAMETER for trial in failed) else "error"


def _effect(trials: Trials, failed: list[Trial]) -> str:
    first, refusal = failed[0], trials.server.refusal
    stops = refusal and refusal.text == first.rendering.text
    effect = "does not start" if stops else f"fails on {first.sample.about}"
    return f"llama-server {effect}: {printable(first.rendering.text)}"


@rule("C007", "warning", always=True)
def content_left_out(subject: Subject) -> Iterator[Diagnostic]:
    """Part of a request never reaches the prompt.

    The model does not see it, and no error says so. A template that never mentions tools or tool calls is one for
    plain chat, and is not expected to write them. It is info where the template is sound, but wants tools or tool
    calls in a form that llama-server does not give.
    """
    trials, plain = subject.trials, subject.trials.of(samples.PLAIN)
    if plain and samples.NEXT_QUESTION not in plain.rendering.text and samples.QUESTION not in plain.rendering.text:
        return  # that is C001's
    missing: dict[str, list[str]] = {}
    for what, sample, texts, word in _CONTENTS:
        trial = trials.of(sample)
        if not trial or trial.rendering.prompt is None or all(text in trial.rendering.text for text in texts):
            continue
        key, advice = template_key(trial.name), "It matters only if the model is used with tools."
        if word == "tools" and _takes_flat_tools(trials):
            cause = f"{key} takes tools in a form of its own, and llama-server passes only OpenAI's."
            yield Diagnostic(cause, advice, key=key, severity="info")
        elif samples.ARGUMENT in texts and _needs_null_content(trials, trial):
            cause = f"{key} writes a tool call only if its content is null, which in llama-server it never is."
            yield Diagnostic(cause, advice, key=key, severity="info")
        elif word in (trials.outlines[trial.name].names if word == "tools" else trials.server.source(trial.name)):
            missing.setdefault(key, []).append(what)
    for key, parts in missing.items():
        yield Diagnostic(f"The model never sees {' and '.join(parts)}: {key} leaves that out.", _MEND, key=key)


def _takes_flat_tools(trials: Trials) -> bool:
    """Whether the template takes tools in Cohere's older form, as Command R's first one does."""
    trial = trials.of(samples.WITH_TOOLS)
    if trial is None or "parameter_definitions" not in trials.server.source(trial.name):
        return False
    flat = {"name": samples.TOOL_NAME, "description": "", "parameter_definitions": {}}
    return samples.TOOL_NAME not in trial.rendering.text and samples.TOOL_NAME in trials.varied(trial, tools=[flat])


def _needs_null_content(trials: Trials, trial: Trial) -> bool:
    given = trials.server.job(trial.sample.request).variables["messages"]
    messages = [{**message, "content": message.get("content") or None} for message in given]
    return samples.ARGUMENT in trials.varied(trial, messages=messages)


@rule("C008", "error", always=True)
def template_starts_with_bom(subject: Subject) -> Iterator[Diagnostic]:
    """A chat template starts with a byte order mark.

    An editor put it at the start of the file that the template came from. It is invisible, and puts stray tokens at
    the start of every prompt. The repair removes it.
    """
    for name, source in subject.templates.items():
        if source.startswith("\ufeff"):
            key = template_key(name)
            repair = storing(key, Field(ValueType.STRING, source.lstrip("\ufeff")))
            cause = f"Every prompt starts with stray tokens, since {printable(key)} starts with a byte order mark."
            yield Diagnostic(cause, "Remove it.", repair=repair, safe=True, key=key)


@rule("C010", "warning")
def chat_model_without_template(subject: Subject) -> Iterator[Diagnostic]:
    """The model's name says that it was tuned for chat, and the file has no chat template.

    llama-server then falls back on ChatML, so the model gets prompts in a form that it may never have seen. It is info
    if the vocabulary has ChatML's markers, since that is then likely the model's own form.
    """
    vocab = subject.vocab
    if purpose_of(vocab, subject.loaded) != "completion" or vocab.ollama.prompt_maker:
        return
    for key in "general.finetune", KEYS["name"].name:
        label = vocab.metadata.get(key)
        if isinstance(label, str) and re.search(r"(?i)(?<![a-z])(instruct|chat|it)(?![a-z])", label):
            has_markers = all(vocab.id_of(marker) in subject.special for marker in ("<|im_start|>", "<|im_end|>"))
            cause = (
                f"The file has no chat template, though {key} is {quoted(label)}. llama-server falls back on ChatML, "
                f"whose markers the model {'has' if has_markers else 'lacks'}."
            )
            yield Diagnostic(cause, RESTORE, key=KEYS["chat_template"].name, severity="info" if has_markers else None)
            return


@rule("C009", "error", always=True)
def template_still_json(subject: Subject) -> Iterator[Diagnostic]:
    """A chat template still has JSON's escapes or quotes.

    It was copied from `tokenizer_config.json` as it is written there. The model then gets a backslash and an `n` for
    each line break, or quotes round the prompt, or the template does not parse. An escape that changes no prompt, as
    inside a Jinja string, is no fault. Where the text is valid JSON, the repair parses it. It is a warning, and any
    repair a guess, where the prompt has real line breaks too, or the text is no longer valid JSON.
    """
    trials = subject.trials
    reported = set()
    for trial in (*trials.served, *trials.others):
        if trial.name in reported:
            continue
        if problem := _parsable(trials, trial, subject.vocab.chat_templates[trial.name]) or _unparsable(trial):
            reported.add(trial.name)
            yield problem


def _parsable(trials: Trials, trial: Trial, source: str) -> Diagnostic | None:
    """Returns the fault of a template that is valid JSON, if parsing it as that mends what it renders."""
    text = source.strip().removesuffix(",")
    quoted_template = _template_in(text) or _template_in(f"{{{text}}}")
    parsed = quoted_template or _template_in('"' + source.rstrip("\r\n") + '"')
    if parsed is None or parsed == source.rstrip("\r\n"):
        return None
    before, after = trials.with_source(trial, source), trials.with_source(trial, parsed)
    if after.outcome not in ("ok", "declined", "failed"):
        return None
    is_proved = True
    if before.outcome == "syntax":
        effect = "Chat fails on a template that is not valid Jinja"
    elif quoted_template:
        effect = "The model gets JSON's quotes round every prompt"
    elif before.prompt and after.prompt and before.text.count("\\") > after.text.count("\\"):
        effect = 'The model gets escapes such as \\n and \\" in place of line breaks and quotes'
        is_proved = "\n" not in before.text  # a template may mean to write both
    else:
        return None
    key = template_key(trial.name)
    cause = f"{effect}, since {printable(key)} is still written as JSON."
    repair = storing(key, Field(ValueType.STRING, parsed))
    return Diagnostic(cause, _PARSE, repair=repair, safe=is_proved, key=key, severity=None if is_proved else "warning")


def _unparsable(trial: Trial) -> Diagnostic | None:
    """Returns the fault of a template whose prompt shows JSON's traces, though someone has edited it since."""
    prompt = (trial.rendering.prompt or "").strip()
    # A template with no line break of its own may write tools as JSON, with escapes that are meant.
    if "\\n" in prompt and "\n" not in prompt and not trial.sample.request.tools:
        traces = "a backslash and an n, and never a line break"
    elif prompt.startswith('"') and prompt.endswith(('"', '",')):
        traces = "quotes round the whole prompt"
    else:
        return None
    key = template_key(trial.name)
    cause = f"{printable(key)} gives the model {traces}, as a template that was copied out of JSON does."
    return Diagnostic(cause, _COPY_AGAIN, key=key, severity="warning")


def _template_in(text: str) -> str | None:
    """Returns the string that `text` is in JSON, or its `chat_template` if it is an object, or else None."""
    try:
        value = json.loads(text)
        if isinstance(value, dict):
            value = value.get("chat_template")
        # Encoding fails on half a surrogate pair, which no file could store.
        return value.encode().decode() if isinstance(value, str) else None
    except (ValueError, RecursionError):
        return None
