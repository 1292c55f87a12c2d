"""Rules on what the chat template does with each kind of conversation."""

from collections.abc import Iterator
from dataclasses import replace

from ggufvocab.audit.check.rules.base import Problem, Severity, rule
from ggufvocab.audit.check.rules.repairs import storing
from ggufvocab.audit.check.rules.subject import Subject
from ggufvocab.audit.check.rules.trials import Trial, Trials
from ggufvocab.chat import samples
from ggufvocab.chat.hf import Transformers
from ggufvocab.escape import printable
from ggufvocab.fields import Field, ValueType
from ggufvocab.formats.templates import template_key
from ggufvocab.phrases import first_few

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
def engine_lacks_feature(subject: Subject) -> Iterator[Problem]:
    """The chat template uses a part of Jinja that llama.cpp's own engine lacks.

    Examples are `{% with %}`, `{% raw %}`, `.find()`, `.splitlines()` and `| round`. With an unknown tag llama-server
    does not start, and with an unknown filter or method it fails every request that gets there. It is a warning where
    the parsed template shows one in a branch that no sample conversation takes. The engine is that of f5e6915.
    """
    trials = subject.trials
    for name, outline in trials.outlines.items():
        key, gaps = template_key(name), outline.gaps
        if syntax := [gap for gap in gaps if gap.is_syntax]:
            lacking = first_few(syntax, lambda gap: printable(gap.shown))
            cause = f"{key} uses {lacking}, which llama.cpp's engine lacks, so llama-server cannot load it."
            yield Problem(cause, _MEND, key=key)
            continue
        if failed := _engine_failures(trials, name):
            cause = f"{key} works in Jinja2 but not in llama.cpp's engine, {_effect(trials, failed)}."
            yield Problem(cause, _MEND, key=key, severity=_severity(failed))
        reached = {trial.rendering.line for trial in _failures(trials, name)}
        if unreached := [gap for gap in gaps if gap.line not in reached]:
            lacking = first_few(unreached, lambda gap: printable(gap.shown), most=5)
            cause = f"{key} uses {lacking}, which llama.cpp's engine lacks, so a request that gets there goes wrong."
            yield Problem(cause, _MEND, key=key, severity="warning")


@rule("C006", "error", always=True)
def branch_fails(subject: Subject) -> Iterator[Problem]:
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
            yield Problem(f"{key} has a fault, {_effect(trials, failed)}.", _MEND, key=key, severity=_severity(failed))
            continue
        served = (trial for trial in trials.served if trial.name == name and trial.rendering.prompt is not None)
        if faulty := next((trial for trial in served if _fails_in_jinja2(trials, source, trial)), None):
            cause = f"{key} works in llama.cpp, but transformers fails on {faulty.sample.about}"
            yield Problem(f"{cause}: {printable(trials.in_jinja2(faulty).text)}.", _MEND, key=key, severity="warning")


def _fails_in_jinja2(trials: Trials, source: Transformers, trial: Trial) -> bool:
    """The two runtimes prepare a request differently, and a template need only suit one of them."""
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
    return f"so llama-server {effect}: {printable(first.rendering.text)}"


@rule("C007", "warning", always=True)
def content_left_out(subject: Subject) -> Iterator[Problem]:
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
        key, step = template_key(trial.name), "It matters only if the model is used with tools."
        if word == "tools" and _takes_flat_tools(trials):
            cause = f"{key} takes tools in a form of its own, and llama-server passes only OpenAI's."
            yield Problem(cause, step, key=key, severity="info")
        elif samples.ARGUMENT in texts and _needs_null_content(trials, trial):
            cause = f"{key} writes a tool call only if its content is null, which in llama-server it never is."
            yield Problem(cause, step, key=key, severity="info")
        elif word in (trials.outlines[trial.name].names if word == "tools" else trials.server.source(trial.name)):
            missing.setdefault(key, []).append(what)
    for key, parts in missing.items():
        yield Problem(f"{key} leaves out {' and '.join(parts)}, so the model never sees that.", _MEND, key=key)


def _takes_flat_tools(trials: Trials) -> bool:
    """Command R's first template has Cohere's own form, which is older than the convention."""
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
def template_starts_with_bom(subject: Subject) -> Iterator[Problem]:
    """A chat template starts with a byte order mark.

    An editor put it at the start of the file that the template came from. It is invisible, and puts stray tokens at
    the start of every prompt. The repair removes it.
    """
    for name, source in subject.vocab.chat_templates.items():
        if source.startswith("\ufeff"):
            key = template_key(name)
            repair = storing(key, Field(ValueType.STRING, source.lstrip("\ufeff")))
            cause = f"{printable(key)} starts with a byte order mark, U+FEFF, so every prompt starts with stray tokens."
            yield Problem(cause, "Remove it.", repair, safe=True, key=key)
