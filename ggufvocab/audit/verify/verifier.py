"""`verify` on one file: it opens the reference, and runs the phases for a source or those for an engine.

Where the source could not be had, it runs the rules of `check`, and never finds the file safe.
"""

from dataclasses import replace

from ggufvocab.audit.builds import oldest_build
from ggufvocab.audit.check.checker import Finding, diagnose
from ggufvocab.audit.check.rules import TOKENIZER_RULES, rules_named
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.purpose import purpose_of
from ggufvocab.audit.references import References
from ggufvocab.audit.references.base import EngineReference, SourceReference
from ggufvocab.audit.references.chatting import as_prompted
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.engine import against_engine
from ggufvocab.audit.verify.origin import Origin, outdated_template
from ggufvocab.audit.verify.phases import Options, Outcome
from ggufvocab.audit.verify.rows import TUNED
from ggufvocab.audit.verify.source import AgainstSource
from ggufvocab.audit.verify.verdict import Verdict, decide
from ggufvocab.audit.verify.verification import Verification
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.errors import GGUFVocabError, InputError
from ggufvocab.vocab import Vocab

NEXT_STEP = "Give --against with the folder or Hub name that it was converted from."


def verify_with(session: Session, file: Vocab, origin: Origin, options: Options) -> Outcome:
    """Verifies `file` against what was found for it, and adds to the report what is known of that source."""
    if origin.references is None:
        return without_source(session, file, options, origin.reason)
    first = verify_file(session, file, origin.references, options)
    if first.verdict is None:
        return first
    outdated, unchecked = "", []
    try:
        outdated = outdated_template(session, first, str(origin.references.against))
    except GGUFVocabError as error:
        cause = str(error).partition("\n")[0]
        unchecked.append(f"Whether the chat template is an earlier version of the source's is not known. {cause}")

    def annotated(outcome: Outcome) -> Outcome:
        if origin.is_doubtful(outcome):
            outcome = _in_doubt(outcome)
        summary = f"{outcome.report.summary} {outdated}".rstrip()
        report = replace(outcome.report, summary=summary, against_reason=origin.reason)
        report = replace(report, unchecked=(*report.unchecked, *unchecked))
        for_quant = outcome.for_quant
        return replace(outcome, report=report, for_quant=for_quant and (lambda quant: annotated(for_quant(quant))))

    return annotated(first)


def _in_doubt(outcome: Outcome) -> Outcome:
    """Against what may be only its base model, a file is not condemned for what a fine-tune changes on purpose."""
    errors = [found for found in outcome.diagnostics if found.severity == "error" and not found.allowed]
    if not errors or not all(found.kind in TUNED for found in errors):
        return outcome
    summary = (
        f"{Verdict.UNDECIDED.value} to ship: the file differs from {outcome.report.against}, which may be only the "
        f"model that it was fine-tuned from. {errors[0].cause}"
    )
    diagnostics = tuple(
        replace(found, severity="warning") if found in errors else found for found in outcome.diagnostics
    )
    report = replace(outcome.report, undecided=True, summary=summary)
    return replace(outcome, diagnostics=diagnostics, verdict=Verdict.UNDECIDED, report=report)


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


def without_source(session: Session, file: Vocab, options: Options, reason: str) -> Outcome:
    """Returns what can be told from `file` alone. `reason` is the sentences on why there is no source."""
    if (options.dialect, options.original, options.add_special, options.parse_special) != (None,) * 4:
        raise InputError("A dialect, an original and the special flags describe an engine.\nGive --against with one.")
    of_tokenizer = diagnose(Subject(session, file), TOKENIZER_RULES)

    def with_rows(quant: Vocab) -> Outcome:
        subject = Subject(session, quant)
        found = [*of_tokenizer, *diagnose(subject, rules_named("R"))]
        grave = [finding for finding in found if finding.severity != "info"]
        verdict, summary, graded = decide(grave, (), options.allow, options.tolerance)
        if verdict is Verdict.UNSAFE:
            summary += " The file was not compared with its source."
        else:
            verdict = Verdict.UNDECIDED
            but = " but those allowed" if any(finding.severity == "error" for finding in graded) else ""
            summary = f"{verdict.value} to ship: there is no source to compare with. `check` finds no error{but}."
        report = Verification(
            ok=False,
            safe=False,
            undecided=verdict is Verdict.UNDECIDED,
            summary=f"{summary} {reason} {NEXT_STEP}",
            impact=(),
            unchecked=("No text, conversation or row was compared with a source.", *dict.fromkeys(subject.unchecked)),
            file=quant.source,
            runtime=session.runtime.name,
            oldest_build=oldest_build(quant, session.load(quant, LLAMA_CPP)),
            purpose=purpose_of(file, session.load(file)),
            against="",
            against_reason=reason,
            reference="",
            tokens=len(file),
            data_differences=None,
            uncompared=(),
            cases=0,
            corpus_cases=0,
            results=(),
            differences=(),
            findings=tuple(map(Finding.of, graded)),
            allowed=tuple(dict.fromkeys(finding.label for finding in graded if finding.allowed)),
            proof=Proof(status="open", statement="No proof: there is no source to compare with."),
        )
        return Outcome(quant, file, tuple(graded), (), verdict, report, with_rows)

    return with_rows(file)
