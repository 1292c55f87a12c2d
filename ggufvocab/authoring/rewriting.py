"""`fix` and `edit` from file to file, as the commands and the public functions run them."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ggufvocab.audit.allow import Allow
from ggufvocab.audit.check.checker import Finding
from ggufvocab.audit.check.rules import chosen_rules
from ggufvocab.audit.delta import Change, changes_between
from ggufvocab.audit.session import Session
from ggufvocab.authoring import edit as edits
from ggufvocab.authoring.fix import Fixed, require_rows_follow
from ggufvocab.authoring.fix import fix as repaired
from ggufvocab.authoring.outputs import format_of
from ggufvocab.base.messages import json_text, printable
from ggufvocab.container.writer import Progress, own_path, recover, write, write_in_place
from ggufvocab.errors import InputError
from ggufvocab.formats.reading import as_vocab
from ggufvocab.locations import Source
from ggufvocab.locations.guard import guarding_inputs, output_path, require_writable
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from ggufvocab.audit.verify.verification import Verification

Token = int | str  # an id, or a token's text


@dataclass(frozen=True)
class FixReport:
    ok: bool  # nothing remains, and it verifies
    changes: tuple[Change, ...]
    remaining: tuple[Finding, ...]  # errors and warnings
    verify: "Verification | None"
    written: tuple[str, ...]
    withheld: tuple[str, ...] = ()  # the differences from the source that only `unsafe` repairs


@dataclass(frozen=True)
class EditReport:
    changes: tuple[Change, ...]
    findings: tuple[Finding, ...]  # the warnings and allowed errors that the edit adds
    written: tuple[str, ...]


@guarding_inputs()
def fix(
    model: Vocab | Source,
    output: Source | None = None,
    *,
    source: Source | None = None,
    unsafe: bool = False,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    allow: Iterable[str] = (),
    in_place: bool = False,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> FixReport:
    """Repairs a model, as `ggufvocab fix` does. `source` is the command's `--from`.

    >>> broken = ggufvocab.read("tests/fixtures/spm.gguf").replace(add_space_prefix=False)
    >>> report = ggufvocab.fix(broken, "repaired.gguf", source="tests/fixtures/spm.model")
    >>> report.ok, [change.kind for change in report.changes], report.written
    (True, ['add_space_prefix'], ('repaired.gguf',))
    """
    session, rules, allowed = Session(), chosen_rules(select, ignore), Allow(allow)
    _recovered(model, output, in_place=in_place, dry_run=dry_run)
    vocab = as_vocab(model)
    target = _Target(vocab, output, in_place=in_place, dry_run=dry_run, force=force)
    if source is not None:
        vocab = vocab.replace(ollama=None)  # what is verified is the copy, which lacks Ollama's template
    repair = partial(repaired, vocab, session=session, unsafe=unsafe, rules=rules, allow=allowed)
    fixed, verified = (repair(), None) if source is None else _from_source(session, vocab, source, repair, allowed)
    ok = not fixed.remaining and (verified is None or verified.ok)
    if in_place and not dry_run and fixed.changes:  # there is no way back from this, as there is from a copy
        _require_no_worse(session, vocab, fixed.vocab, allowed)
    # A copy that still has the very fault that it was to repair would only take up room.
    written = () if fixed.withheld and not fixed.changes else target.save(fixed.vocab, progress)
    return FixReport(ok, fixed.changes, fixed.remaining, verified, written, fixed.withheld)


@guarding_inputs()
def edit(
    model: Vocab | Source,
    output: Source | None = None,
    *,
    set: Mapping[str, str | int | bool] | None = None,
    unset: Iterable[str] = (),
    set_text: Mapping[Token, str] | None = None,
    set_type: Mapping[Token, str] | None = None,
    chat_template: Source | None = None,
    add_tokens: Iterable[str] = (),
    special: bool = False,
    fill_padding: bool = False,
    unsafe: bool = False,
    allow: Iterable[str] = (),
    in_place: bool = False,
    dry_run: bool = False,
    force: bool = False,
    progress: Progress | None = None,
) -> EditReport:
    """Changes a model by hand, as `ggufvocab edit` does. `chat_template` names a file of Jinja or of JSON.

    To give a token another id takes `unsafe`, unless the file has no rows or they show that it belongs there.

    >>> report = ggufvocab.edit("tests/fixtures/bpe.gguf", "with-bos.gguf", set={"add_bos": True})
    >>> [change.message for change in report.changes]
    ['tokenizer.ggml.add_bos_token: false → true']
    """
    added, removed, allowed = _listed(add_tokens), _listed(unset), Allow(allow)
    texts, types, values = _pairs(set_text, "set_text"), _pairs(set_type, "set_type"), _pairs(set, "set")
    if chat_template is not None:
        templates = edits.template_settings(chat_template)
        if templates.keys() & dict(values).keys():
            raise InputError("The chat template is given twice.\nGive --chat-template or --set, not both.")
        values += templates.items()
    if (special or fill_padding) and not added:
        raise InputError("--special and --fill-padding need --add-token.\nName the tokens to add.")
    recovered = _recovered(model, output, in_place=in_place, dry_run=dry_run)
    if not (values or removed or texts or types or added):
        if recovered:
            return EditReport((), (), recovered)
        raise InputError("There is nothing to change.\nGive --set, --add-token or another edit.")
    vocab = original = as_vocab(model).replace(ollama=None)  # the copy lacks Ollama's template
    target = _Target(vocab, output, in_place=in_place, dry_run=dry_run, force=force)
    if added:
        vocab = edits.add_tokens(vocab, added, special=special, fill_padding=fill_padding, outgrow="F001" in allowed)
    for token, text in texts:
        vocab = edits.set_text(vocab, token, text)
    for token, kind in types:
        vocab = edits.set_type(vocab, token, kind)
    for name in removed:
        vocab = edits.unset(vocab, name)
    for name, value in values:
        vocab = edits.set_value(vocab, name, value)
    session = Session()
    findings = edits.added_findings(session, original, vocab)
    edits.refuse_findings(_errors(findings), allowed, action="edit", advice="Change the edit")
    if not unsafe:
        require_rows_follow(session, original, vocab)
    return EditReport(tuple(changes_between(original, vocab, "edit")), tuple(findings), target.save(vocab, progress))


class _Target:
    """Where the result goes. An output that cannot be written is refused at once, before the work is done."""

    def __init__(self, vocab: Vocab, output: Source | None, *, in_place: bool, dry_run: bool, force: bool) -> None:
        self._force, self._in_place = force, in_place and not dry_run
        self._path: Path | None = None
        if in_place and output is not None:
            raise InputError("--in-place and -o exclude each other.\nGive one of them.")
        if self._in_place:
            own_path(vocab)
        elif not dry_run:
            if output is None:
                raise InputError("No output is named.\nGive -o OUT, --in-place, or --dry-run to see the changes only.")
            self._path = output_path(output)
            if format_of(self._path) in ("sentencepiece", "json"):
                raise InputError("The output is always a GGUF.\nFor another format, run `ggufvocab convert` on it.")
            if len(vocab.shards) <= 1:  # shards get other names
                require_writable(self._path, force=force)

    def save(self, vocab: Vocab, progress: Progress | None) -> tuple[str, ...]:
        paths: tuple[Path, ...] = ()
        if self._path:
            paths = write(vocab, self._path, force=self._force, progress=progress)
        elif self._in_place:
            paths = write_in_place(vocab, progress=progress)
        return tuple(json_text(str(path)) for path in paths)


def _recovered(model: Vocab | Source, output: Source | None, *, in_place: bool, dry_run: bool) -> tuple[str, ...]:
    """Undoes an edit that was cut short, if the model is to be changed in place. Returns the files so restored."""
    if in_place and output is None and not dry_run and isinstance(model, str | os.PathLike) and recover(Path(model)):
        return (json_text(os.fspath(model)),)
    return ()


def _require_no_worse(session: Session, before: Vocab, after: Vocab, allowed: Allow) -> None:
    """Refuses a repair that adds an error, or that adds a warning without removing an error."""
    added = edits.added_findings(session, before, after)
    if added and _errors(edits.added_findings(session, after, before)):
        added = _errors(added)
    edits.refuse_findings(added, allowed, action="repair", advice="Give -o OUT to look at the result")


def _errors(findings: Iterable[Finding]) -> list[Finding]:
    """The errors, and the warnings of an unknown model or pre-tokenizer, which llama.cpp refuses all the same."""
    return [finding for finding in findings if finding.severity == "error" or finding.code in ("K004", "P002")]


def _from_source(
    session: Session, vocab: Vocab, source: Source, repair: Callable[..., Fixed], allow: Allow
) -> tuple[Fixed, "Verification"]:
    """Repairs `vocab` from its source and verifies the result. What that shows to matter is repaired too."""
    from ggufvocab.audit.references import References
    from ggufvocab.audit.references.base import SourceReference
    from ggufvocab.audit.references.chatting import as_prompted
    from ggufvocab.audit.verify.phases import Options
    from ggufvocab.audit.verify.verifier import verify_file

    references, options = References(source), Options(allow=allow)
    with references.opened(vocab) as reference:
        if not isinstance(reference, SourceReference):
            raise InputError(
                f"{printable(str(source))} has no vocabulary to restore from.\n"
                "Give the model's .model file, tokenizer.json, folder or Hub name."
            )
    original = as_prompted(session, vocab, reference).vocab
    repair = partial(repair, original=original, weights=os.fspath(source))
    fixed = repair()
    outcome = verify_file(session, fixed.vocab, references, options)
    if not outcome.report.ok:
        again = repair(seen_to_matter=outcome.diagnostics)
        if again.changes != fixed.changes:
            return again, verify_file(session, again.vocab, references, options).report
    return fixed, outcome.report


def _listed(texts: Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)


def _pairs(given: Mapping[Any, Any] | None, name: str) -> list[tuple[str, str]]:
    """Returns the items of the keyword `name` as strings, as a command line gives them."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{name} cannot be a {type(given).__name__}.\nGive a dictionary.")
    pairs = list((given or {}).items())
    for item in (item for pair in pairs for item in pair):
        if not isinstance(item, str | Integral):
            raise InputError(f"{name} cannot hold a {type(item).__name__}.\nGive a str, an int or a bool.")
    return [(str(key), str(value)) for key, value in pairs]
