"""Whole conversations, from the request to the ids: the source's against llama-server's."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from ggufvocab.audit import kinds
from ggufvocab.audit.alignment import stored_pieces
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.verify.experiments import NOTHING, Experiments
from ggufvocab.base.child import ChildStoppedError
from ggufvocab.base.messages import printable
from ggufvocab.chat import contrast
from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import QUESTION, SAMPLES, WITH_PARTS, Sample
from ggufvocab.chat.server import dates
from ggufvocab.chat.transformers import Transformers
from ggufvocab.diagnostics import Answer, Diagnostic, Example
from ggufvocab.dialects import HF
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, ReferenceFailedError
from ggufvocab.tokenizer import Tokenizer

if TYPE_CHECKING:
    from ggufvocab.audit.references.llama_server import LlamaServer

_DATE = re.compile(r"\d+|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*|[AP]M")
_OTHER_TEMPLATE = Diagnostic("The file's chat template is not the source's.", kind=kinds.CHAT_TEMPLATE)


class _Case(NamedTuple):
    """One conversation, the ids that each side makes of it, and why they differ."""

    sample: Sample
    expected: Ids | None
    actual: Ids | None
    reasons: list[Diagnostic]


def against_source(
    known: Sequence[Diagnostic], experiments: Experiments, server: str | os.PathLike[str] | None
) -> list[Diagnostic]:
    """The `known` differences, and those that conversations show. `server` is a real llama-server to ask."""
    tokenizer = experiments.tokenizer(experiments.target, NOTHING)
    if tokenizer is None or not experiments.file.chat_templates:
        if server is not None:
            message = "The server was not asked: llama.cpp has no chat template here."
            warnings.warn(message, GGUFVocabWarning, stacklevel=2)
        return list(known)
    with ExitStack() as stack:
        comparison = _WithSource(experiments, tokenizer, any(found.blame == "file" for found in known))
        if server is not None:
            comparison.start(server, stack)
        shown = comparison.diagnostics(filter(None, map(comparison.compare, SAMPLES)))
    merged = list(known)
    templates = [at for at, found in enumerate(known) if found.kind is kinds.CHAT_TEMPLATE]
    for found in shown:
        if found.kind is not kinds.CHAT_TEMPLATE or not templates:
            merged.append(found)
        elif len(templates) == 1:  # the comparison of data has found this fault, which has an example now
            merged[templates[0]] = replace(known[templates[0]], stage="chat", example=found.example)
    return merged


def against_server(experiments: Experiments, server: LlamaServer) -> list[Diagnostic]:
    """The differences between a real llama-server, which is the reference, and our model of it."""
    tokenizer = experiments.tokenizer(experiments.target, NOTHING)
    if tokenizer is None or not experiments.file.chat_templates:
        return []
    comparison = _WithModel(experiments, tokenizer)
    comparison.use(server)
    return comparison.diagnostics(filter(None, map(comparison.compare, SAMPLES)))


class _Comparison:
    """llama-server on the file: our model of it, and a real one where there is one."""

    def __init__(self, experiments: Experiments, tokenizer: Tokenizer) -> None:
        self._file, self._tokenizer = experiments.file, tokenizer
        self._reference: Reference = experiments.reference
        self._runtime, self._sandbox = experiments.target, experiments.session.sandbox
        self._model = experiments.session.server(self._file)
        self._real: LlamaServer | None = None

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

    def diagnostics(self, cases: Iterable[_Case]) -> list[Diagnostic]:
        """One for each kind of reason, with the conversation that has the fewest other reasons as its example."""
        by_kind: dict[object, list[tuple[Diagnostic, _Case]]] = defaultdict(list)
        for case in sorted(cases, key=lambda case: len(case.reasons)):
            for reason in case.reasons:
                by_kind[reason.blame, reason.kind].append((reason, case))
        found = []
        for [(reason, case), *others] in by_kind.values():
            example = Example(
                json.dumps(case.sample.request.as_json()),
                self._runtime.dialect,
                Answer(case.expected, stored_pieces(self._reference.vocab, case.expected)),
                Answer(case.actual, stored_pieces(self._file, case.actual)),
                cases=1 + len(others),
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
            return _Case(sample, expected, actual, [])
        elif old and our_text is not None and self._job_behind(request, real.text):
            cause = f"{name} acts as builds before {release}, which drop earlier reasoning and join parts differently."
            reason = Diagnostic(cause, kind=kinds.CHAT_RELEASE, blame="reference")
        else:
            cause = f"{name} writes another prompt on {sample.about}."
            reason = Diagnostic(cause, kind=kinds.CHAT_SERVER, blame="unexplained")
        return _Case(sample, expected, actual, [reason])


class _WithSource(_Comparison):
    def __init__(self, experiments: Experiments, tokenizer: Tokenizer, file_is_wrong: bool) -> None:
        super().__init__(experiments, tokenizer)
        self._file_is_wrong = file_is_wrong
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
        if self._source.template_name(request) not in self._source.vocab.chat_templates or not self._serves(request):
            return None
        source_job = self._source.job(
            replace(request, variables={**dates(request.now or datetime.now()), **request.variables})
        )
        wanted = self._sandbox.render(source_job).prompt
        # A template that takes only text prints a list of parts as Python does, and no model was trained on that.
        if wanted is None or (sample is WITH_PARTS and (QUESTION not in wanted or re.search("['\"]type['\"]", wanted))):
            return None
        expected = self._source_ids(wanted)
        given, starts = self._served(request)
        if given.prompt is None:
            return _Case(sample, expected, None, [self._refused(sample, request, source_job, given, starts)])
        actual = self._server_ids(given.text)
        if expected == actual or not self._has_template:
            return _Case(sample, expected, actual, [])
        if self._same(self._model.without_added_tokens(wanted), given.text, source_job):
            return _Case(sample, expected, actual, list(self._of_encoding(wanted, given.text)))
        return _Case(sample, expected, actual, self._of_text(request, source_job, given.text))

    def _served(self, request: Request) -> tuple[Rendering, bool]:
        """The server's prompt, and whether it starts at all."""
        if self._real is not None:
            return self._real.render(request), True
        if refusal := self._refusal or self._model.refusal:
            return refusal, False
        rendering = self._model.render(request)
        return rendering._replace(text=self._model.without_added_tokens(rendering.text)), True

    def _refused(self, sample: Sample, request: Request, source_job: Job, given: Rendering, starts: bool) -> Diagnostic:
        """Why the server gives no prompt."""
        if self._is_other_template(request, source_job):
            return _OTHER_TEMPLATE
        build = self._real.version if self._real else self._runtime.release
        if self._refusal:
            build = "as given"
        effect = f"fails on {sample.about}, which Jinja2 renders" if starts else "does not start on the chat template"
        cause = f"llama-server {build} {effect}: {printable(given.text).rstrip('.')}."
        return Diagnostic(cause, kind=kinds.CHAT_REFUSED, blame="runtime")

    def _of_text(self, request: Request, source_job: Job, given: str) -> list[Diagnostic]:
        """Why the two prompts are not the same text."""
        if self._is_other_template(request, source_job):
            return [_OTHER_TEMPLATE]
        job = self._model.job(request) if self._real is None else self._job_behind(request, given)
        if job is None:
            cause = "The real llama-server writes a prompt that is neither the source's nor that of our model of it."
            return [Diagnostic(cause, kind=kinds.CHAT_SERVER, blame="unexplained")]
        reasons = contrast.causes(self._sandbox, source_job._replace(source=job.source), job)
        # A wrong BOS or EOS in the file is reported as that.
        return [reason for reason in reasons if reason.kind is not contrast.ROLE_TOKENS or not self._file_is_wrong]

    def _of_encoding(self, wanted: str, given: str) -> Iterator[Diagnostic]:
        """Why one prompt gets two rows of ids. Where the file is wrong, the data and the texts have said how."""
        if self._file_is_wrong:
            return
        bare = self._encoded(wanted, add_special=False)
        if bare != self._encoded(self._model.without_added_tokens(wanted), add_special=True):
            cause = "llama-server adds BOS and EOS as the file's flags say; the source leaves that to the template."
            yield Diagnostic(cause, kind=kinds.CHAT_ADDED_TOKENS, blame="runtime")
        if bare != self._source_ids(wanted) or self._server_ids(given) != self._encoded(given, add_special=True):
            cause = "The prompts are the same text, and llama.cpp encodes it differently."
            yield Diagnostic(cause, kind=kinds.CHAT_ENCODING, blame="runtime")

    def _is_other_template(self, request: Request, source_job: Job) -> bool:
        ours = self._file.chat_templates[self._model.template_name(request)]
        return ours.removesuffix("\n") != source_job.source.removesuffix("\n")  # Jinja drops that newline

    def _source_ids(self, prompt: str) -> Ids | None:
        """The reference's ids, less what it adds to every text."""
        ids, added = self._reference.encode(prompt), self._reference.encode("")
        if ids is None or added is None:
            return None
        before = min(len(self._source.loaded.recipe.post.sides[0]), len(added))
        return ids[before : len(ids) - len(added) + before]


def _tried(encode: Callable[[str], list[int]], text: str) -> Ids | None:
    """The ids of the text, or None if llama.cpp aborts on it."""
    try:
        return tuple(encode(text))
    except ChildStoppedError:
        raise
    except (GGUFVocabError, UnicodeError):
        return None
