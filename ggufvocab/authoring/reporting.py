"""`ggufvocab.verify`, the files of its report, and the `fix` commands that it prints.

Each command is tried in memory first, so it is known what it will leave. That is why this is not in `audit`.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from ggufvocab.audit import kinds
from ggufvocab.audit.allow import Allow
from ggufvocab.audit.compare.data import foreign_tokens
from ggufvocab.audit.references import Against, References
from ggufvocab.audit.report.markdown import as_markdown
from ggufvocab.audit.report.outline import Outline, Remedy, outline
from ggufvocab.audit.session import Session, read_model
from ggufvocab.audit.verify.conversations import Conversations, read_conversations
from ggufvocab.audit.verify.impact import CORPUS, checked_languages
from ggufvocab.audit.verify.origin import SourceFinder
from ggufvocab.audit.verify.phases import Corpus, Options, Outcome
from ggufvocab.audit.verify.release import FileGroup, Member, ReleaseReport
from ggufvocab.audit.verify.verdict import DEFAULT_TOLERANCE, FailOn, Verdict
from ggufvocab.audit.verify.verification import Verification
from ggufvocab.audit.verify.verifier import NEXT_STEP, verify_file, verify_with
from ggufvocab.authoring.fix import fix
from ggufvocab.base.shell import as_argument
from ggufvocab.container.rows import RowChoice
from ggufvocab.container.writer import own_path
from ggufvocab.dialects import llama_cpp_named
from ggufvocab.errors import OutputError, VocabError
from ggufvocab.formats.reading import read
from ggufvocab.locations import Source
from ggufvocab.locations.atomic import new_files
from ggufvocab.locations.guard import guarding_inputs, output_path, require_writable
from ggufvocab.locations.opening import scheme_of
from ggufvocab.vocab import Vocab

_WITHOUT_SOURCE = f"`ggufvocab check` says which of these findings can be repaired without the source. {NEXT_STEP}"


@guarding_inputs()
def verify(
    source: Vocab | Source,
    *,
    against: Against | None = None,
    corpus: Corpus = (),
    conversations: Conversations = (),
    language: Iterable[str] = (),
    tolerance: float = DEFAULT_TOLERANCE,
    runtime: str | None = None,
    rows: RowChoice = "sample",
    fail_on: FailOn | None = None,
    strict: bool = False,
    allow: Iterable[str] = (),
    dialect: str | None = None,
    original: str | os.PathLike[str] | None = None,
    add_special: bool | None = None,
    parse_special: bool | None = None,
    server: str | os.PathLike[str] | None = None,
    markdown_to: str | os.PathLike[str] | None = None,
    force: bool = False,
) -> Verification:
    """Says whether a GGUF is safe to ship, by comparing it with a real tokenizer, and finds each difference's cause.

    `against` is a SentencePiece model, a tokenizer.json, a Hugging Face folder or Hub name, llama-tokenize, libllama,
    llama-server or its URL, "cmd:PROGRAM", or a function from text to ids. `corpus` is a UTF-8 file, read by lines, or
    the texts themselves; `conversations` is a file of JSON Lines, or the requests themselves. Both count in the
    verdict, as does each `language`: a file is not safe if over `tolerance` percent of any gets other ids.
    Without `against`, the source is looked for beside the file, and then on the Hub by what the file says of itself.
    `runtime` names the release of llama.cpp that the verdict is for, such as "b9222"; the default is the newest.
    `rows` says how much of the embedding is checked and compared: a "sample" of at most 4 MB, "all" or "none".

    `ok` is false if the file is not known to be safe, or as `fail_on` says; with `strict`, also on any difference.
    `allow` names kinds of difference and rules of `check` that are listed, but count neither in `ok` nor in `safe`.
    `server` is a llama-server, or its URL, that renders the conversations in place of our model of it.
    `markdown_to` is a file to write a short report to, for a model card. It replaces another only with `force`.

    `dialect`, `add_special` and `parse_special` say what a function or program is meant to do. Without `dialect` it is
    held to the one that it comes closest to. With `original`, the model's source, an engine is held to that instead.
    """
    options = Options(
        conversations=read_conversations(conversations),
        languages=checked_languages(language),
        tolerance=tolerance,
        runtime=runtime,
        rows=rows,
        fail_on=fail_on,
        strict=strict,
        allow=Allow(allow),
        dialect=dialect,
        original=original,
        add_special=add_special,
        parse_special=parse_special,
        server=server,
    )
    markdown_path = None if markdown_to is None else output_path(markdown_to)
    if markdown_path:
        require_writable(markdown_path, force=force)
    session, file = Session(llama_cpp_named(runtime), rows), read_model(source)
    location = file.shards[0].location if file.shards else ""
    origin = SourceFinder(against).origin_of(session, file, location, location)
    outcome = verify_with(session, file, origin, replace(options, corpus=corpus))
    if markdown_path:
        group = FileGroup(file, origin, session, [Member(location or file.source, file.source)])
        group.outcome = outcome
        release = ReleaseReport([group], names=[file.source])
        save_reports(outline(release, list(remedies(release, options)), shared=True), markdown_path, force=force)
    return outcome.report


def save_reports(report: Outline, markdown: Path | None, html: Path | None = None, *, force: bool) -> None:
    """Writes the report as Markdown and as a web page, to those of the two paths that are given: both or neither."""
    texts = []
    if markdown:
        texts.append((markdown, as_markdown(report) + "\n"))
    if html:
        from ggufvocab.audit.report.pages import verify_page

        texts.append((html, verify_page(report)))
    with new_files([path for path, _ in texts], force=force) as files:
        for file, (_, text) in zip(files, texts, strict=True):
            file.write(text.encode())


def remedies(release: ReleaseReport, asked: Options) -> Iterator[Remedy]:
    """How to repair each group of files that has a fault.

    A lone file is repaired as a copy. Among several, a copy would leave the broken one to be shipped too.
    """
    alone = len(release.names) == 1
    outputs = _free_names()
    for group in release.groups:
        outcome, faults = group.outcome, _faults(group.outcome)
        files, references = tuple(member.name for member in group.members), group.origin.references
        if references is None:
            if faults or len(release.groups) + len(release.unreadable) > 1:
                yield Remedy(files, faults, False, (), _WITHOUT_SOURCE if faults else NEXT_STEP, is_unsure=True)
            continue
        if not faults or foreign_tokens(outcome.diagnostics, len(outcome.file)):
            continue
        if group.origin.is_doubtful(outcome):
            advice = f"No repair is advised, since {outcome.report.against} may not be the file's own source."
            yield Remedy(files, faults, False, (), f"{advice} {NEXT_STEP}", is_unsure=True)
            continue
        if note := next((found for found in outcome.diagnostics if found.kind is kinds.FINE_TUNE), None):
            yield Remedy(files, faults, False, (), note.advice)
            continue
        try:
            unsafe, left = _tried(group, references, asked)
        except VocabError:  # the source does not fit the weights
            unsafe, left = False, faults
        if left >= faults:
            yield Remedy(files, left, unsafe, (), _otherwise(outcome, left))
            continue
        options = ["--from", _word(str(references.against), outcome.report.against)]
        if unsafe:
            options.append("--unsafe")
        for word in asked.allow.words:
            options += ["--allow", word]
        commands = (
            ("ggufvocab", "fix", _word(*member), *options, *_target(member, outputs, alone=alone))
            for member in group.members
        )
        yield Remedy(files, left, unsafe, tuple(commands), _otherwise(outcome, left))


def _faults(outcome: Outcome) -> set[str]:
    """The labels of what keeps a file from being safe."""
    return {
        found.label for found in outcome.diagnostics if found.severity in ("error", "warning") and not found.allowed
    }


def _otherwise(outcome: Outcome, left: set[str]) -> str:
    """What the user can do about the faults that `fix` leaves."""
    names, lasting = " and ".join(sorted(left)), [found for found in outcome.diagnostics if found.label in left]
    if not left:
        return ""
    if any(found.kind is kinds.OTHER_CHECKPOINT for found in lasting) and len(left) == 1:
        return f"Verify against the model's own source. If only the tokenizers need agree, give --allow {names}."
    if any(found.blame == "file" for found in lasting):
        return f"`ggufvocab fix` cannot repair {names} from this source."
    if outcome.verdict is Verdict.UNDECIDED:
        return f"No change of the header settles {names}. If you know that it is harmless, accept it with --allow."
    if any(found.stage == "encode" for found in lasting):
        step = "Tokenize with the source's tokenizer and send llama.cpp the ids"
    elif any(found.stage == "chat" for found in lasting):
        step = "Make the prompt with the source's tokenizer and send it to /completion"
    else:
        step = "Follow the advice above"
    return f"No change of the header repairs {names}. {step}, or accept the difference with --allow."


def _tried(group: FileGroup, references: References, asked: Options) -> tuple[bool, set[str]]:
    """Whether the repair needs --unsafe, and the faults that it leaves."""
    outcome, allow = group.outcome, asked.allow
    repair = partial(fix, group.vocab, original=outcome.original, allow=allow, session=group.session)
    repair = partial(repair, weights=str(references.against), seen_to_matter=outcome.diagnostics)
    fixed, unsafe = repair(), False
    if fixed.withheld or any(found.fix == "unsafe" and found.severity == "error" for found in fixed.remaining):
        bolder = repair(unsafe=True)
        fixed, unsafe = bolder, bolder.changes != fixed.changes
    if fixed.changes:
        outcome = verify_file(group.session, fixed.vocab, references, replace(asked, server=None))
    # The corpus was read once and is gone, so what llama.cpp did to it is taken to last.
    corpora = [measure for measure in group.outcome.measures if measure.group == CORPUS]
    lasting = {found.label for found in group.outcome.diagnostics if found.blame != "file"} & _faults(group.outcome)
    return unsafe, _faults(outcome) | {label for label in lasting for corpus in corpora if corpus.share_of(label)}


def _word(location: str, name: str) -> str:
    """A location as a word of a command. A URL may hold a password, which its `name` leaves out."""
    if scheme_of(location):
        return name
    return as_argument(location)


def _target(member: Member, outputs: Iterator[str], *, alone: bool) -> tuple[str, ...]:
    """The options that say where the repaired file goes."""
    if not alone and not scheme_of(member.location):
        with suppress(OutputError):
            own_path(read(member.location))
            return ("--in-place",)
    return "-o", next(outputs)


def _free_names() -> Iterator[str]:
    names = chain(["fixed.gguf"], (f"fixed-{number}.gguf" for number in count(2)))
    return (name for name in names if not os.path.lexists(name))
