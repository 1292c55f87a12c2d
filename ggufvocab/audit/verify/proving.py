"""The proof that llama.cpp gives a reference's ids, held against what the real reference does."""

from collections.abc import Sequence

from ggufvocab.audit.proof.prover import differing, prove, undecided
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.references.base import Reference
from ggufvocab.audit.verify.experiments import NOTHING, Experiments
from ggufvocab.audit.verify.verification import Difference
from ggufvocab.recipe.model import Unigram


def attempt_proof(experiments: Experiments, reference: Reference, *, own_data: bool) -> Proof:
    """Without `own_data`, the reference runs the file itself."""
    if not own_data:
        return undecided("reference", "it has no data of its own to compare the file with")
    llama, truth = experiments.loaded("llama.cpp", NOTHING), experiments.loaded(reference.dialect, experiments.complete)
    if refusals := llama.refusals or truth.refusals:
        return undecided("loading of the file", refusals[0].cause)

    def separates(text: str) -> bool:
        ours = experiments.answers("llama.cpp", NOTHING, [text])
        return ours != experiments.truths([text]) and ours != [reference.encode(text)]

    return prove(
        llama.recipe,
        truth.recipe,
        add_special=reference.add_special,
        parse_special=reference.parse_special,
        separates=separates,
    )


def in_light_of(proof: Proof, differences: Sequence[Difference], experiments: Experiments) -> Proof:
    """A text on which the real reference gave other ids overrules a proof that covers it, and settles an open one.

    A fault of the file is never passed off as an exception to a proof.
    """
    model = experiments.loaded("llama.cpp", NOTHING).recipe.model
    if (
        proof.status == "differs"
        or proof.step == "reference"
        or (proof.status == "open" and isinstance(model, Unigram))
    ):
        return proof
    texts = [
        one.text
        for one in differences
        if one.stage == "encode" and one.text is not None
        if proof.status == "open" or one.blame == "file" or proof.covers(one.text)
        if experiments.answers("llama.cpp", NOTHING, [one.text]) != [one.expected]
    ]
    if texts:
        return differing(min(texts, key=len))
    if proof.status == "proved" and any(one.blame == "unexplained" and one.stage == "encode" for one in differences):
        return undecided("reference", "it does not act as ggufvocab's model of it does")
    return proof
