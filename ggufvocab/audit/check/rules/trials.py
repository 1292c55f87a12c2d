"""A file's chat templates, tried on the sample conversations as llama-server would run them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ggufvocab.chat.endings import Ending, endings_in
from ggufvocab.chat.jobs import Outline, Rendering
from ggufvocab.chat.samples import PLAIN, SAMPLES, Sample
from ggufvocab.chat.sandbox import MAX_AUDIT_SECONDS, MAX_AUDIT_TEMPLATES, Sandbox
from ggufvocab.chat.server import Server
from ggufvocab.dialects.loaded import Loaded
from ggufvocab.vocab import Vocab


class Trial(NamedTuple):
    name: str  # of the template
    sample: Sample
    rendering: Rendering


class Trials:
    def __init__(self, vocab: Vocab, loaded: Loaded) -> None:
        self.server = Server(vocab, loaded, Sandbox(MAX_AUDIT_SECONDS))
        self._templates = vocab.chat_templates

    @cached_property
    def served(self) -> list[Trial]:
        """Each sample, in the template that the server picks for it."""
        names = ((self.server.template_name(sample.request), sample) for sample in SAMPLES)
        return [
            Trial(name, sample, self.server.render(sample.request))
            for name, sample in names
            if name in self._templates and not self.server.is_built_in(name)
        ]

    @cached_property
    def others(self) -> list[Trial]:
        """The templates that it never picks, on the plain conversation. Other programs run those, in Jinja2."""
        served = {trial.name for trial in self.served}
        names = [name for name in self._templates if name not in served][: MAX_AUDIT_TEMPLATES - len(served)]
        jobs = ((name, self.server.job(replace(PLAIN.request, template=name))) for name in names)
        return [Trial(name, PLAIN, self.server.sandbox.render(job._replace(engine="hf"))) for name, job in jobs]

    @cached_property
    def outlines(self) -> dict[str, Outline]:
        names = dict.fromkeys(trial.name for trial in self.served)
        return {name: self.server.outline(self.server.source(name)) for name in names}

    @cached_property
    def endings(self) -> list[Ending]:
        return endings_in(self.server) if self.served else []

    def of(self, sample: Sample) -> Trial | None:
        return next((trial for trial in self.served if trial.sample is sample), None)

    def in_jinja2(self, trial: Trial) -> Rendering:
        """The same variables, in the engine that templates are written for."""
        return self.server.sandbox.render(self.server.job(trial.sample.request)._replace(engine="hf"))

    def with_source(self, trial: Trial, source: str) -> Rendering:
        """Returns what another template makes of the trial's variables, in Jinja2."""
        job = self.server.job(replace(trial.sample.request, template=trial.name))
        return self.server.sandbox.render(job._replace(engine="hf", source=source))

    def varied(self, trial: Trial, **variables: object) -> str:
        """The prompt with some variables changed, or nothing if that fails."""
        job = self.server.job(trial.sample.request)
        return self.server.sandbox.render(job._replace(variables={**job.variables, **variables})).prompt or ""
