"""`verify` on one file: it opens the reference, and runs the phases for a source or those for an engine."""

import os
from collections.abc import Iterable

from ggufvocab.audit.allow import Allow
from ggufvocab.audit.references import Against, References
from ggufvocab.audit.references.base import EngineReference, SourceReference
from ggufvocab.audit.references.chatting import as_prompted
from ggufvocab.audit.session import Session, read_model
from ggufvocab.audit.verify.conversations import Conversations, read_conversations
from ggufvocab.audit.verify.engine import against_engine
from ggufvocab.audit.verify.impact import (
    checked_languages,
)
from ggufvocab.audit.verify.phases import Corpus, Options, Outcome
from ggufvocab.audit.verify.source import AgainstSource
from ggufvocab.audit.verify.verdict import (
    DEFAULT_TOLERANCE,
    FailOn,
)
from ggufvocab.audit.verify.verification import Verification
from ggufvocab.container.rows import RowChoice
from ggufvocab.dialects import llama_cpp_named
from ggufvocab.errors import InputError
from ggufvocab.locations import Source
from ggufvocab.vocab import Vocab


def verify(
    source: Vocab | Source,
    *,
    against: Against,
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
) -> Verification:
    """Says whether a GGUF is safe to ship, by comparing it with a real tokenizer, and finds each difference's cause.

    `against` is a SentencePiece model, a tokenizer.json, a Hugging Face folder or Hub name, llama-tokenize, libllama,
    llama-server or its URL, "cmd:PROGRAM", or a function from text to ids. `corpus` is a UTF-8 file, read by lines, or
    the texts themselves; `conversations` is a file of JSON Lines, or the requests themselves. Both count in the
    verdict, as does each `language`: a file is not safe if over `tolerance` percent of any gets other ids.
    `runtime` names the release of llama.cpp that the verdict is for, such as "b9222"; the default is the newest.
    `rows` says how much of the embedding is checked and compared: a "sample" of at most 4 MB, "all" or "none".

    `ok` is false if the file is not known to be safe, or as `fail_on` says; with `strict`, also on any difference.
    `allow` names kinds of difference and rules of `check` that are listed, but count neither in `ok` nor in `safe`.
    `server` is a llama-server, or its URL, that renders the conversations in place of our model of it.

    `dialect`, `add_special` and `parse_special` say what a function or program is meant to do. Without `dialect` it is
    held to the one that it comes closest to. With `original`, the model's source, an engine is held to that instead.
    """
    options = Options(
        corpus=corpus,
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
    return verify_file(Session(llama_cpp_named(runtime), rows), read_model(source), References(against), options).report


def verify_file(session: Session, file: Vocab, references: References, options: Options) -> Outcome:
    """Opens the reference for `file`, and runs the phases that suit it."""
    with references.opened(file) as reference:
        describes_engine = (options.dialect, options.add_special, options.parse_special) != (None, None, None)
        if describes_engine and not (isinstance(reference, EngineReference) and reference.any_dialect):
            raise InputError(
                "dialect, add_special and parse_special describe a function or a cmd: program.\n"
                "Leave them out for a library."
            )
        if isinstance(reference, SourceReference):
            if options.original is not None:
                raise InputError(
                    "An original is what an engine is held to.\nLeave it out when comparing with a source."
                )
            phases = AgainstSource(session, file, as_prompted(session, file, reference), options)
            return phases.outcome(str(references.against))
        if options.server is not None:
            raise InputError("A server can only be given beside the model's source.\nGive it as the reference instead.")
        if options.languages or options.conversations:
            raise InputError("Languages and conversations bear on a verdict, which needs the source.\nLeave them out.")
        return against_engine(session, file, reference, options)
