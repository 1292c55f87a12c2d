"""Lets a model's source overrule the advice of `check`, which `verify` would otherwise tell the user to undo."""

from collections.abc import Iterable
from dataclasses import replace

from ggufvocab.audit.check.rules import Rule, Subject
from ggufvocab.audit.check.rules.base import CONFIRMED, notes_in
from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.stops import missing_stops
from ggufvocab.audit.compare.vocabs import compare
from ggufvocab.formats.disputes import as_trained
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab


def confirmed(subject: Subject, source: Vocab, rules: Iterable[Rule]) -> tuple[Subject, list[str]]:
    """The subject with a note on each problem whose repair would part it from its source, and the rules' codes."""
    vocab = subject.vocab
    found = [(rule, problem) for rule in rules for problem in rule.problems(subject) if problem.repair]
    if not found:
        return subject, []
    # Where a source names two pre-tokenizers, the one that the file has is the one to depart from.
    source = as_trained(source) if vocab.pre == source.facts.overruled_pre else source
    disputed = tuple(one for one in source.facts.disputed if one[0] != "pre")
    source = source.replace(facts=replace(source.facts, disputed=disputed))
    known = _faults(vocab, source)
    notes = {
        rule.note(problem, vocab): rule.code
        for rule, problem in found
        if problem.repair and _faults(problem.repair(vocab), source) - known
    }
    if not notes:
        return subject, []
    noted = vocab.replace_fields({CONFIRMED.name: CONFIRMED.field([*notes_in(vocab), *notes])})
    return Subject(noted), list(dict.fromkeys(notes.values()))


def _faults(vocab: Vocab, source: Vocab) -> set[str | int]:
    """The kinds of the differences that `verify` would blame on the file, and the stop tokens that it would miss."""
    found = (one for one in compare(vocab, source) if one.storable and one.blame == "file")
    stops = (one.token for one in missing_stops(vocab, source.facts.stop_ids) if one.reach in ("reached", "unknown"))
    return {*(one.kind for one in found if not _is_unsaid(one, source)), *stops}


def _is_unsaid(difference: DataDifference, source: Vocab) -> bool:
    """A .model or a rank file says nothing of added tokens, roles or patterns, so its reference took the file's."""
    if source.facts.dialect != "sentencepiece" and not source.facts.ranks_only:
        return False
    if difference.kind == "types" and source.types is not None:
        return TokenType.UNUSED in source.types[list(difference.ids)]
    return difference.kind in ("pre", "special-id", "extra-tokens")
