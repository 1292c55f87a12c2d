"""`verify` on a file whose source could not be had: it runs the rules of `check`, and never finds the file safe."""

from ggufvocab.audit.builds import oldest_build
from ggufvocab.audit.check.checker import Finding, diagnose
from ggufvocab.audit.check.rules import TOKENIZER_RULES, rules_named
from ggufvocab.audit.check.subject import Subject
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.purpose import purpose_of
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.phases import Options, Outcome
from ggufvocab.audit.verify.verdict import Verdict, decide
from ggufvocab.audit.verify.verification import Verification
from ggufvocab.dialects import LLAMA_CPP
from ggufvocab.errors import InputError
from ggufvocab.vocab import Vocab

NEXT_STEP = "Give --against with the folder or Hub name that it was converted from."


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
