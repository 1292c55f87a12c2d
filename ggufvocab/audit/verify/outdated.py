"""Tells from the Hub's history whether a file's chat template is an earlier version of its source's."""

import os
from datetime import date

from ggufvocab.audit import kinds
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.impact import listed
from ggufvocab.audit.verify.phases import Outcome
from ggufvocab.chat.requests import Request
from ggufvocab.chat.samples import SAMPLES
from ggufvocab.chat.server import Server
from ggufvocab.diagnostics import with_repairs
from ggufvocab.errors import GGUFVocabError
from ggufvocab.locations import hub_names


def outdated_template(session: Session, outcome: Outcome, location: str) -> str:
    """If the source at `location` once had the file's template, returns sentences on that, and otherwise nothing.

    Raises `SourceError` if the history is needed and cannot be read.
    """
    faults = [found for found in outcome.diagnostics if found.kind is kinds.CHAT_TEMPLATE and found.blame == "file"]
    ours, theirs = (vocab.chat_templates.get("default") for vocab in (outcome.file, outcome.original))
    if not (faults and ours and theirs) or os.path.lexists(location) or session.same_template(ours, theirs):
        return ""
    address = hub_names.parse(location)
    if address is None or (day := _replaced_on(session, ours, address)) is None:
        return ""
    old, new = session.server(outcome.file), session.server(with_repairs(outcome.file, faults))
    changed = [sample.about for sample in SAMPLES if _prompt(old, sample.request) != _prompt(new, sample.request)]
    effect = f"The prompt now differs on {listed(changed, most=4)}" if changed else "No sample prompt has changed"
    return f"The file's chat template is out of date: the source replaced it on {day.isoformat()}. {effect}."


def _replaced_on(session: Session, template: str, address: hub_names.HubName) -> date | None:
    """The day of the commit that followed the last one with this template."""
    from ggufvocab.locations.hub_facts import template_history

    following = None
    for day, version in template_history(address):
        if version is not None and session.same_template(template, version):
            return following
        following = day
    return None


def _prompt(server: Server, request: Request) -> str | None:
    try:
        return server.render(request).prompt
    except GGUFVocabError:
        return None
