"""Whole conversations, from the request to the ids: the source's against llama-server's.

Where Ollama makes the prompt and llama.cpp does not, `without_conversations` stands in for the comparison.
"""

from __future__ import annotations

import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from ggufvocab.audit import kinds
from ggufvocab.audit.alignment import stored_pieces
from ggufvocab.audit.check.rules.ollama import go_template_of_another_model
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.experiments import NOTHING, Experiments
from ggufvocab.audit.verify.impact import CHAT, Measure
from ggufvocab.base.child import ChildStoppedError
from ggufvocab.base.messages import counted, gist, printable
from ggufvocab.chat import contrast
from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.reading import RequestReader
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import SAMPLES, Sample
from ggufvocab.chat.sandbox import MAX_CPU_SECONDS
from ggufvocab.chat.server import dates
from ggufvocab.chat.transformers import Transformers
from ggufvocab.diagnostics import Answer, Diagnostic, Example
from ggufvocab.dialects import HF
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, InputError, ReferenceFailedError
from ggufvocab.formats.files import read_lines
from ggufvocab.strings import as_text
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab, with_templates

if TYPE_CHECKING:
    from ggufvocab.audit.references.llama_server import LlamaServer

_DATE = re.compile(r"\d+|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*|[AP]M")
_OTHER_TEMPLATE = Diagnostic("The file's chat template is not the source's.", kind=kinds.CHAT_TEMPLATE)
# A client can set these in its request, so the prompt is still one that the model's own template gives.
_SERVER_DEFAULTS = (contrast.THINKING, contrast.REASONING, contrast.VARIABLES)

Conversations = str | os.PathLike[str] | Iterable[Sequence[Any] | Mapping[str, Any]]
Labelling = Callable[[str], frozenset[str]]  # from a text that gets other ids to the labels of the causes


class _Case(NamedTuple):
    """One conversation, the ids that each side makes of it, and why they differ."""

    sample: Sample
    expected: Ids | None
    actual: Ids | None
    reasons: Sequence[Diagnostic] = ()
    harms: frozenset[str] = frozenset()  # the labels of what makes it input that the model was not trained on


class ChatOutcome(NamedTuple):
    diagnostics: list[Diagnostic]
    measures: list[Measure]
    unchecked: list[str]


def read_conversations(given: Conversations) -> list[Sample]:
    """The user's conversations, from JSON Lines or as requests. Each ends where the model would be asked to answer."""
    reader, requests = RequestReader(), []
    if isinstance(given, str | os.PathLike):
        for number, line in enumerate(read_lines(given), 1):
            try:
                requests.append(reader.line(as_text(line)))
            except InputError as error:
                raise InputError(f"Line {number} of {printable(os.fspath(given))}: {error}") from None
        if not any(requests):
            raise InputError(f"{printable(os.fspath(given))} holds no conversation.\nWrite a request on each line.")
    else:
        requests = [reader.parsed(dict(body) if isinstance(body, Mapping) else list(body)) for body in given]
    samples, now = [], datetime.now()
    for number, request in enumerate(filter(None, requests), 1):
        messages = list(request.messages)
        while len(messages) > 1 and messages[-1]["role"] == "assistant":  # as in data for training
            messages.pop()
        if messages != request.messages:
            request = replace(request, messages=messages, add_generation_prompt=True, continue_final_message=False)
        samples.append(Sample(f"your conversation {number}", replace(request, now=now)))
    return samples


def against_source(
    known: Sequence[Diagnostic],
    experiments: Experiments,
    labels_of: Labelling,
    own: Sequence[Sample],
    server: str | os.PathLike[str] | None,
) -> ChatOutcome:
    """Compares the sample conversations and the user's `own`. Returns the `known` differences with those that show.

    `server` is a real llama-server, to ask in place of our model of it.
    """
    file, original = experiments.file, experiments.reference.vocab
    tokenizer, outcome = experiments.tokenizer(experiments.target, NOTHING), ChatOutcome(list(known), [], [])
    if server is not None and (tokenizer is None or not file.chat_templates):
        warnings.warn("The server was not asked: llama.cpp has no chat template here.", GGUFVocabWarning, stacklevel=2)
    if file.chat_templates and not original.chat_templates:
        outcome.unchecked.append("Conversations were not compared, since the source has no chat template.")
    if tokenizer is None:
        return outcome
    with ExitStack() as stack:
        comparison = _WithSource(experiments, tokenizer, known, labels_of)
        if server is not None and file.chat_templates:
            comparison.start(server, stack)
        sampled = comparison.measure(SAMPLES, "sample conversations")
        # The budget is for a stranger's template. The user's conversations may be as many as the user likes.
        experiments.session.sandbox.grant(MAX_CPU_SECONDS * len(own))
        users = comparison.measure(own, "your conversations")
    outcome.measures.extend(measure for measure in (sampled, users) if measure.cases and original.chat_templates)
    if left_out := len(own) - (users.cases if original.chat_templates else 0):
        why = "the source gives no prompt for them" if original.chat_templates else "the source has no chat template"
        cause = (
            f"{left_out:,} of your {counted(len(own), 'conversation')} could not be compared with the source: {why}."
        )
        outcome.unchecked.append(cause)
        if left_out == len(own):
            outcome.diagnostics.append(
                Diagnostic(cause, severity="warning", kind=kinds.CHAT_UNCOMPARED, blame="reference")
            )
    templates = [at for at, found in enumerate(known) if found.kind is kinds.CHAT_TEMPLATE and found.severity != "info"]
    for found in comparison.diagnostics():
        if found.kind is not kinds.CHAT_TEMPLATE or not templates:
            outcome.diagnostics.append(found)
        else:  # the comparison of data has found this fault, which has an example now
            shown = replace(known[templates[0]], severity="error", stage="chat", example=found.example)
            outcome.diagnostics[templates[0]] = shown
    return outcome


def against_server(experiments: Experiments, server: LlamaServer) -> list[Diagnostic]:
    """The differences between a real llama-server, which is the reference, and our model of it."""
    tokenizer = experiments.tokenizer(experiments.target, NOTHING)
    if tokenizer is None or not experiments.file.chat_templates:
        return []
    comparison = _WithModel(experiments, tokenizer)
    comparison.use(server)
    comparison.measure(SAMPLES, "sample conversations")
    return comparison.diagnostics()


class _Comparison:
    """llama-server on the file: our model of it, and a real one where there is one."""

    def __init__(self, experiments: Experiments, tokenizer: Tokenizer) -> None:
        self._file, self._tokenizer = experiments.file, tokenizer
        self._reference: Reference = experiments.reference
        self._session, self._runtime = experiments.session, experiments.target
        self._sandbox, self._model = self._session.sandbox, self._session.server(self._file)
        self._real: LlamaServer | None = None
        # For each kind of reason: how many conversations have it, and the one that has the fewest other reasons.
        self._counts: Counter[object] = Counter()
        self._clearest: dict[object, tuple[Diagnostic, _Case]] = {}

    def compare(self, sample: Sample) -> _Case | None:
        raise NotImplementedError

    def measure(self, samples: Iterable[Sample], name: str) -> Measure:
        """Compares the conversations, and returns how many of them are harmed."""
        measure = Measure(CHAT, name, counts=True)
        for case in filter(None, map(self.compare, samples)):
            measure.cases += 1
            if case.harms:
                measure.harmed[case.harms] += 1
            for reason in case.reasons:
                key = reason.blame, reason.kind
                self._counts[key] += 1
                if key not in self._clearest or len(case.reasons) < len(self._clearest[key][1].reasons):
                    self._clearest[key] = reason, case
        return measure

    def use(self, real: LlamaServer) -> None:
        """Asks `real` from now on. Raises if it was started with another template than the file's."""
        ours = self._file.chat_templates.get("default", "")
        if real.is_running_already and ours not in ("", "chatml"):
            # It reports the template after its own small changes, of which line ends are one.
            theirs = str(real.properties.get("chat_template", "")).split()
            if theirs not in (ours.split(), self._model.source("default").split()):
                raise ReferenceFailedError(
                    f"{real.label} has another chat template than {self._file.source}.\n"
                    "Start it on this file with no --chat-template, or give the program's path."
                )
        self._real = real

    def diagnostics(self) -> list[Diagnostic]:
        """One for each kind of reason that has shown so far."""
        found = []
        for key, (reason, case) in self._clearest.items():
            example = Example(
                json.dumps(case.sample.request.as_json()),
                self._runtime.dialect,
                Answer(case.expected, stored_pieces(self._reference.vocab, case.expected)),
                Answer(case.actual, stored_pieces(self._file, case.actual)),
                cases=self._counts[key],
            )
            found.append(replace(reason, stage="chat", example=example))
        return found

    def _dated(self, sample: Sample) -> Request:
        """The sample's request. A real server knows only today, in its own time zone."""
        if self._real is None:
            return sample.request
        now = datetime.now()
        return replace(sample.request, now=now, variables={**dates(now), **sample.request.variables})

    def _serves(self, request: Request) -> bool:
        name = self._model.template_name(request)
        return name in self._file.chat_templates and not self._model.is_built_in(name)

    def _job_behind(self, request: Request, prompt: str) -> Job | None:
        """The job that gives a real server's prompt, as our runtime makes it or as an older build does."""
        for job in self._model.job(request), *contrast.older_jobs(self._model, request):
            text = self._sandbox.render(job).prompt
            if text is not None and self._same(self._model.without_added_tokens(text), prompt, job):
                return job
        return None

    def _same(self, first: str, second: str, job: Job) -> bool:
        """Whether two prompts are equal, dates aside where a real server, whose clock cannot be set, wrote one."""
        reads_clock = self._real is not None and "strftime_now" in job.source
        return first == second or (reads_clock and _DATE.sub("", first) == _DATE.sub("", second))

    def _server_ids(self, prompt: str) -> Ids | None:
        return self._encoded(prompt, add_special=True) if self._real is None else _tried(self._real.encode, prompt)

    def _encoded(self, prompt: str, *, add_special: bool) -> Ids | None:
        encode = self._tokenizer.encode
        return _tried(lambda text: encode(text, add_special=add_special, parse_special=True).tolist(), prompt)


class _WithModel(_Comparison):
    def compare(self, sample: Sample) -> _Case | None:
        """The real server's ids against those of our model of it. None if the file has no template for the sample."""
        request = self._dated(sample)
        if self._real is None or not self._serves(request):
            return None
        real, ours = self._real.render(request), self._model.render(request)
        our_text = None if ours.prompt is None else self._model.without_added_tokens(ours.text)
        expected = None if real.prompt is None else self._server_ids(real.text)
        actual = None if our_text is None else self._encoded(our_text, add_special=True)
        name, old, release = self._reference.name, not self._reference.current, self._runtime.release
        if real.prompt is None and our_text is not None:
            cause = f"{name} fails on {sample.about}, which our model of {release} renders: {real.text}."
            reason = Diagnostic(cause, kind=kinds.CHAT_SERVER_FAILS, blame="reference" if old else "unexplained")
        elif real.prompt is None or (
            our_text is not None and self._same(real.text, our_text, self._model.job(request))
        ):
            return _Case(sample, expected, actual)
        elif old and our_text is not None and self._job_behind(request, real.text):
            cause = f"{name} acts as builds before {release}, which drop earlier reasoning and join parts differently."
            reason = Diagnostic(cause, kind=kinds.CHAT_RELEASE, blame="reference")
        else:
            cause = f"{name} writes another prompt on {sample.about}."
            reason = Diagnostic(cause, kind=kinds.CHAT_SERVER, blame="unexplained")
        return _Case(sample, expected, actual, [reason])


class _WithSource(_Comparison):
    def __init__(
        self, experiments: Experiments, tokenizer: Tokenizer, known: Sequence[Diagnostic], labels_of: Labelling
    ) -> None:
        super().__init__(experiments, tokenizer)
        self._labels_of = labels_of
        self._faults = {found.label for found in known if found.blame == "file" and found.severity == "error"}
        self._refusal: Rendering | None = None  # why a real server did not start
        original, session = self._reference.vocab, experiments.session
        self._has_template = bool(original.chat_templates)
        if self._has_template:
            self._source = Transformers(original, session.load(original, HF), self._sandbox)
        else:  # as with a .model file: all that can be compared is the file's own template in Jinja2
            self._source = Transformers(self._file, tokenizer.loaded, self._sandbox)

    def start(self, location: str | os.PathLike[str], stack: ExitStack) -> None:
        """Starts, or connects to, a real llama-server, which runs until `stack` closes."""
        from ggufvocab.audit.references.llama_server import TemplateRefusedError, open_server

        if self._model.refusal and self._model.refusal.outcome == "limit":
            return  # the real one has no limits
        try:
            self.use(stack.enter_context(open_server(location, self._file)))
        except TemplateRefusedError as error:
            self._refusal = Rendering("failed", error.reason)

    def compare(self, sample: Sample) -> _Case | None:
        """The source's ids against llama-server's. None if the source has no prompt for the sample."""
        request = self._dated(sample)
        if self._source.template_name(request) not in self._source.vocab.chat_templates:
            return None
        source_job = self._source.job(
            replace(request, variables={**dates(request.now or datetime.now()), **request.variables})
        )
        wanted = self._sandbox.render(source_job).prompt
        # A template that takes only text prints a list of parts as Python does, and no model was trained on that.
        if wanted is None or _prints_parts(request, wanted):
            return None
        expected = self._source_ids(wanted)
        if self._model.template_name(request) not in self._file.chat_templates:
            return _Case(sample, expected, None, [_OTHER_TEMPLATE], frozenset({_OTHER_TEMPLATE.label}))
        if not self._has_template and not self._serves(request):
            return None
        given, starts = self._served(request)
        if given.prompt is None:
            reason = self._refused(sample, request, source_job, given, starts)
            return _Case(sample, expected, None, [reason], frozenset({reason.label}))
        actual = self._server_ids(given.text)
        if expected == actual or not self._has_template:
            return _Case(sample, expected, actual)
        reasons, harms = self._of_encoding(wanted, given.text)
        if not self._same(self._model.without_added_tokens(wanted), given.text, source_job):
            for reason in self._of_text(request, source_job, given.text):
                if reason.kind is contrast.ROLE_TOKENS and kinds.SPECIAL_ID.name in self._faults:
                    harms.add(kinds.SPECIAL_ID.name)  # a wrong BOS or EOS in the file is reported as that
                    continue
                reasons.append(reason)
                if reason.kind not in _SERVER_DEFAULTS:
                    harms.add(reason.label)
        return _Case(sample, expected, actual, reasons, frozenset(harms))

    def _served(self, request: Request) -> tuple[Rendering, bool]:
        """The server's prompt, and whether it starts at all."""
        if self._real is not None:
            return self._real.render(request), True
        if refusal := self._refusal or self._model.refusal:
            return refusal, False
        try:
            rendering = self._model.render(request)
        except InputError as error:
            return Rendering("declined", gist(error)), True
        return rendering._replace(text=self._model.without_added_tokens(rendering.text)), True

    def _refused(self, sample: Sample, request: Request, source_job: Job, given: Rendering, starts: bool) -> Diagnostic:
        """Why the server gives no prompt."""
        if not self._session.same_template(self._file_template(request), source_job.source):
            return _OTHER_TEMPLATE
        build = self._real.version if self._real else self._runtime.release
        if self._refusal:
            build = "as given"
        effect = f"fails on {sample.about}, which Jinja2 renders" if starts else "does not start on the chat template"
        cause = f"llama-server {build} {effect}: {printable(given.text).rstrip('.')}."
        return Diagnostic(cause, severity="error", kind=kinds.CHAT_REFUSED, blame="runtime")

    def _of_text(self, request: Request, source_job: Job, given: str) -> list[Diagnostic]:
        """Why the two prompts are not the same text."""
        with_ours = source_job._replace(source=self._file_template(request))
        if self._sandbox.render(with_ours).prompt != self._sandbox.render(source_job).prompt:
            return [_OTHER_TEMPLATE]
        job = self._model.job(request) if self._real is None else self._job_behind(request, given)
        if job is None:
            cause = "The real llama-server writes a prompt that is neither the source's nor that of our model of it."
            return [Diagnostic(cause, kind=kinds.CHAT_SERVER, blame="unexplained")]
        return contrast.causes(self._sandbox, source_job._replace(source=job.source), job)

    def _of_encoding(self, wanted: str, given: str) -> tuple[list[Diagnostic], set[str]]:
        """Why the source's own prompt would get other ids in llama-server, and the labels of the causes.

        A cause that the data or the texts have shown to be a fault of the file is not reported a second time.
        """
        reasons, harms = [], set[str]()
        bare = self._encoded(wanted, add_special=False)
        if bare != self._encoded(self._model.without_added_tokens(wanted), add_special=True):
            cause = "llama-server adds BOS and EOS as the file's flags say; the source leaves that to the template."
            harms |= self._faults & {"add_bos", "add_eos"} or {kinds.CHAT_ADDED_TOKENS.name}
            if not harms <= self._faults:
                reasons.append(Diagnostic(cause, kind=kinds.CHAT_ADDED_TOKENS, blame="runtime"))
        if bare != self._source_ids(wanted) or self._server_ids(given) != self._encoded(given, add_special=True):
            labels = self._labels_of(wanted) or {kinds.CHAT_ENCODING.name}
            harms |= labels
            if not labels <= self._faults:
                cause = "The prompts are the same text, and llama.cpp encodes it differently."
                reasons.append(Diagnostic(cause, kind=kinds.CHAT_ENCODING, blame="runtime"))
        return reasons, harms

    def _file_template(self, request: Request) -> str:
        return self._file.chat_templates[self._model.template_name(request)]

    def _source_ids(self, prompt: str) -> Ids | None:
        """The reference's ids, less what it adds to every text."""
        ids, added = self._reference.encode(prompt), self._reference.encode("")
        if ids is None or added is None:
            return None
        before = min(len(self._source.loaded.recipe.post.sides[0]), len(added))
        return ids[before : len(ids) - len(added) + before]


def _prints_parts(request: Request, prompt: str) -> bool:
    """Whether a template has printed a message's list of parts as Python does, or has left its text out."""
    lists = [message["content"] for message in request.messages if isinstance(message.get("content"), list)]
    texts = (part.get("text", "") for parts in lists for part in parts if isinstance(part, dict))
    return any(str(parts) in prompt or json.dumps(parts) in prompt for parts in lists) or any(
        str(text).strip() not in prompt for text in texts
    )


def _tried(encode: Callable[[str], list[int]], text: str) -> Ids | None:
    """The ids of the text, or None if llama.cpp aborts on it."""
    try:
        return tuple(encode(text))
    except ChildStoppedError:
        raise
    except (GGUFVocabError, UnicodeError):
        return None


def without_conversations(
    session: Session, file: Vocab, original: Vocab, known: Sequence[Diagnostic], *, was_asked: bool
) -> tuple[list[Diagnostic], list[str]]:
    """Returns the `known` differences with those of Ollama's prompts, and the sentences on what was not checked.

    `was_asked` says that the user gave conversations or a server.
    """
    maker = file.ollama.prompt_maker
    unused = f"It does not matter in Ollama, which makes the prompt with {maker}."
    found = [
        replace(fault, severity="info", advice=unused) if fault.kind is kinds.CHAT_TEMPLATE else fault
        for fault in known
    ]
    subject = Subject(session, with_templates(file, original.chat_templates))
    if subject.is_encoder and not was_asked:
        return found, []
    for fault in go_template_of_another_model.diagnostics(subject):
        # The source's template is proof of how the model was trained. The file's own is only a sign.
        found.append(replace(fault, severity="error") if "default" in original.chat_templates else fault)
    cause = f"Conversations were not compared, since Ollama makes the prompt with {maker}, which ggufvocab cannot run."
    if original.chat_templates or was_asked:
        advice = f"Check the prompt in Ollama, and then give --allow {kinds.CHAT_UNCOMPARED.name}."
        found.append(Diagnostic(cause, advice, severity="warning", kind=kinds.CHAT_UNCOMPARED, blame="runtime"))
    return found, [cause]
