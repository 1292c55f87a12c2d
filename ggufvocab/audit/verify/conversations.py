"""Whole conversations, from the request to the ids: the source's against llama-server's."""

from __future__ import annotations

import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from ggufvocab.audit.alignment import stored_pieces
from ggufvocab.audit.references.base import Ids, Reference
from ggufvocab.audit.verify.experiments import Blame
from ggufvocab.audit.verify.verification import Difference
from ggufvocab.chat import contrast
from ggufvocab.chat.hf import Transformers
from ggufvocab.chat.jobs import Job, Rendering
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import QUESTION, SAMPLES, WITH_PARTS, Sample
from ggufvocab.chat.sandbox import MAX_AUDIT_SECONDS, Sandbox
from ggufvocab.chat.server import Server, dates
from ggufvocab.dialects import load
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, ReferenceFailedError
from ggufvocab.escape import printable
from ggufvocab.tokenizer import Tokenizer
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.audit.references.llama_server import LlamaServer

# The kind of difference that makes a file unsafe, whoever is to blame.
REFUSED = "chat-refused"
_TEMPLATE = "chat-template"  # as the comparison of data calls it
_DATE = re.compile(r"\d+|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*|[AP]M")


class _Reason(NamedTuple):
    blame: Blame
    kind: str
    cause: str


class _Case(NamedTuple):
    sample: Sample
    expected: Ids | None
    actual: Ids | None
    reasons: list[_Reason]


def with_conversations(
    differences: Sequence[Difference],
    file: Vocab,
    reference: Reference,
    tokenizer: Tokenizer | None,
    server: str | os.PathLike[str] | None,
) -> list[Difference]:
    """The differences with those of stage "chat".

    `tokenizer` is llama.cpp's on the file as it is. `server` is a real llama-server to ask in place of our model of it.
    """
    if tokenizer is None or not file.chat_templates or (reference.vocab is file and reference.server is None):
        if server is not None:
            warnings.warn(
                "The server was not asked: llama.cpp has no chat template here.", GGUFVocabWarning, stacklevel=3
            )
        return list(differences)
    with ExitStack() as stack:
        comparison = _Comparison(file, reference, tokenizer, differences)
        if server is not None:
            comparison.ask(server, stack)
        compare = comparison.with_source if reference.server is None else comparison.with_model
        cases = [case for sample in SAMPLES if (case := compare(sample))]
    by_kind: dict[tuple[Blame, str], list[tuple[_Reason, _Case]]] = defaultdict(list)
    for case in sorted(cases, key=lambda case: len(case.reasons)):  # an example is clearest with one cause
        for reason in case.reasons:
            by_kind[reason.blame, reason.kind].append((reason, case))
    merged = list(differences)
    for (blame, kind), [(reason, case), *others] in by_kind.items():
        # A template that is not the source's is one fault, which has an example now.
        known = [at for at, one in enumerate(merged) if one.kind == kind == _TEMPLATE]
        plain = merged[known[0]] if known else Difference(blame=blame, cause=reason.cause, kind=kind)
        shown = _with_example(plain, case, 1 + len(others), file, reference)
        if not known:
            merged.append(shown)
        elif len(known) == 1:
            merged[known[0]] = shown
    return merged


def _with_example(difference: Difference, case: _Case, count: int, file: Vocab, reference: Reference) -> Difference:
    return replace(
        difference,
        stage="chat",
        count=count,
        dialect="llama.cpp",
        text=json.dumps(case.sample.request.as_json()),
        expected=case.expected,
        actual=case.actual,
        expected_pieces=stored_pieces(reference.vocab, case.expected),
        actual_pieces=stored_pieces(file, case.actual),
    )


class _Comparison:
    def __init__(self, file: Vocab, reference: Reference, tokenizer: Tokenizer, known: Sequence[Difference]) -> None:
        self._file, self._reference, self._tokenizer = file, reference, tokenizer
        self._file_is_wrong = any(one.blame == "file" for one in known)
        self._sandbox = Sandbox(MAX_AUDIT_SECONDS)
        self._model = Server(file, tokenizer.loaded, self._sandbox)
        self._real: LlamaServer | None = None
        self._refusal: Rendering | None = None
        if reference.server is not None:
            self._use(reference.server)
        # A source with no template, such as a .model file, leaves the file's own template in Jinja2 to compare with.
        self._has_template = reference.vocab is not file and bool(reference.vocab.chat_templates)
        source = reference.vocab if self._has_template else file
        self._source = Transformers(
            source, load(source, "hf") if self._has_template else tokenizer.loaded, self._sandbox
        )

    def ask(self, location: str | os.PathLike[str], stack: ExitStack) -> None:
        from ggufvocab.audit.references.llama_server import TemplateRefusedError, open_server

        if self._model.refusal and self._model.refusal.outcome == "limit":
            return  # the real one has no limits
        try:
            self._use(stack.enter_context(open_server(location, self._file)))
        except TemplateRefusedError as error:
            self._refusal = Rendering("failed", error.reason)

    def with_source(self, sample: Sample) -> _Case | None:
        """None where the source has no prompt for the sample."""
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

    def with_model(self, sample: Sample) -> _Case | None:
        """A real server, which is the reference, against our model of it."""
        request = self._dated(sample)
        if self._real is None or not self._serves(request):
            return None
        real, ours = self._real.render(request), self._model.render(request)
        our_text = None if ours.prompt is None else self._model.without_added_tokens(ours.text)
        expected = None if real.prompt is None else self._server_ids(real.text)
        actual = None if our_text is None else self._encoded(our_text, add_special=True)
        name, old = self._reference.name, not self._reference.current
        if real.prompt is None and our_text is not None:
            cause = f"{name} fails on {sample.about}, which our model of f5e6915 renders: {real.text}."
            reason = _Reason("reference" if old else "unexplained", "chat-server-fails", cause)
        elif real.prompt is None or (
            our_text is not None and self._same(real.text, our_text, self._model.job(request))
        ):
            return _Case(sample, expected, actual, [])
        elif old and our_text is not None and self._job_behind(request, real.text):
            cause = f"{name} acts as builds before f5e6915, which drop earlier reasoning and join parts differently."
            reason = _Reason("reference", "chat-release", cause)
        else:
            reason = _Reason("unexplained", "chat-server", f"{name} writes another prompt on {sample.about}.")
        return _Case(sample, expected, actual, [reason])

    def _use(self, real: LlamaServer) -> None:
        ours = self._file.chat_templates.get("default", "")
        if real.is_running_already and ours not in ("", "chatml"):
            # It reports the template after its own small changes, of which line ends are one.
            theirs = str(real.properties.get("chat_template", "")).split()
            if theirs not in (ours.split(), self._model.source("default").split()):
                raise ReferenceFailedError(
                    f"{real.source} has another chat template than {self._file.source}.\n"
                    "Start it on this file with no --chat-template, or give the program's path."
                )
        self._real = real

    def _dated(self, sample: Sample) -> Request:
        """A real server knows only today, in its own time zone."""
        if self._real is None:
            return sample.request
        now = datetime.now()
        return replace(sample.request, now=now, variables={**dates(now), **sample.request.variables})

    def _serves(self, request: Request) -> bool:
        name = self._model.template_name(request)
        return name in self._file.chat_templates and not self._model.is_built_in(name)

    def _served(self, request: Request) -> tuple[Rendering, bool]:
        """The server's prompt, and whether it starts at all."""
        if self._real is not None:
            return self._real.render(request), True
        if refusal := self._refusal or self._model.refusal:
            return refusal, False
        rendering = self._model.render(request)
        return rendering._replace(text=self._model.without_added_tokens(rendering.text)), True

    def _refused(self, sample: Sample, request: Request, source_job: Job, given: Rendering, starts: bool) -> _Reason:
        if self._is_other_template(request, source_job):
            return _Reason("file", _TEMPLATE, "The file's chat template is not the source's.")
        build = self._real.version if self._real else "as given" if self._refusal else "f5e6915"
        effect = f"fails on {sample.about}, which Jinja2 renders" if starts else "does not start on the chat template"
        return _Reason("runtime", REFUSED, f"llama-server {build} {effect}: {printable(given.text).rstrip('.')}.")

    def _of_text(self, request: Request, source_job: Job, given: str) -> list[_Reason]:
        if self._is_other_template(request, source_job):
            return [_Reason("file", _TEMPLATE, "The file's chat template is not the source's.")]
        job = self._model.job(request) if self._real is None else self._job_behind(request, given)
        if job is None:
            cause = "The real llama-server writes a prompt that is neither the source's nor that of our model of it."
            return [_Reason("unexplained", "chat-server", cause)]
        found = contrast.causes(self._sandbox, source_job._replace(source=job.source), job)
        # A wrong BOS or EOS in the file is reported as that.
        return [_Reason("runtime", *one) for one in found if one is not contrast.ROLE_TOKENS or not self._file_is_wrong]

    def _of_encoding(self, wanted: str, given: str) -> Iterator[_Reason]:
        """The prompts are one text. Where the file is wrong, the comparison of data and of texts has said how."""
        if self._file_is_wrong:
            return
        bare = self._encoded(wanted, add_special=False)
        whole = self._encoded(self._model.without_added_tokens(wanted), add_special=True)
        if bare != whole:
            cause = "llama-server adds BOS and EOS as the file's flags say; the source leaves that to the template."
            yield _Reason("runtime", "chat-added-tokens", cause)
        if bare != self._source_ids(wanted) or self._server_ids(given) != self._encoded(given, add_special=True):
            yield _Reason(
                "runtime", "chat-encoding", "The prompts are the same text, and llama.cpp encodes it differently."
            )

    def _is_other_template(self, request: Request, source_job: Job) -> bool:
        ours = self._file.chat_templates[self._model.template_name(request)]
        return ours.removesuffix("\n") != source_job.source.removesuffix("\n")  # Jinja drops that newline

    def _job_behind(self, request: Request, prompt: str) -> Job | None:
        """The job that gives a real server's prompt, as f5e6915 makes it or as an older build does."""
        for job in self._model.job(request), *contrast.older_jobs(self._model, request):
            text = self._sandbox.render(job).prompt
            if text is not None and self._same(self._model.without_added_tokens(text), prompt, job):
                return job
        return None

    def _same(self, one: str, other: str, job: Job) -> bool:
        """A real server's clock cannot be set."""
        reads_clock = self._real is not None and "strftime_now" in job.source
        return one == other or (reads_clock and _DATE.sub("", one) == _DATE.sub("", other))

    def _source_ids(self, prompt: str) -> Ids | None:
        """The reference's ids, less what it adds to every text."""
        ids, added = self._reference.encode(prompt), self._reference.encode("")
        if ids is None or added is None:
            return None
        before = min(len(self._source.loaded.recipe.post.sides[0]), len(added))
        return ids[before : len(ids) - len(added) + before]

    def _server_ids(self, prompt: str) -> Ids | None:
        return self._encoded(prompt, add_special=True) if self._real is None else _tried(self._real.encode, prompt)

    def _encoded(self, text: str, *, add_special: bool) -> Ids | None:
        return _tried(
            lambda one: self._tokenizer.encode(one, add_special=add_special, parse_special=True).tolist(), text
        )


def _tried(encode: Callable[[str], list[int]], text: str) -> Ids | None:
    try:
        return tuple(encode(text))
    except (GGUFVocabError, UnicodeError):  # llama.cpp aborts there
        return None
