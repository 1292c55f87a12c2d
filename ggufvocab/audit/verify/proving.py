"""The proof that llama.cpp gives a source's ids, held against what the real source does."""

from collections.abc import Sequence

from ggufvocab.audit.proof.prover import differing, prove, undecided
from ggufvocab.audit.proof.report import Proof
from ggufvocab.audit.verify.experiments import NOTHING, Experiments
from ggufvocab.diagnostics import Diagnostic


def attempt_proof(experiments: Experiments) -> Proof:
    """Tries to prove that the file, as it is, gives the ids of our model of the source on every text."""
    ours, theirs, mode = experiments.loaded(experiments.target, NOTHING), experiments.prediction, experiments.mode
    if refusals := ours.refusals or theirs.refusals:
        return undecided("loading of the file", refusals[0].cause)

    def separates(text: str) -> bool:
        ids = experiments.replies(experiments.target, NOTHING, [text])
        return ids != experiments.predicted([text]) and ids != [experiments.reference.encode(text)]

    return prove(
        ours.recipe, theirs.recipe, add_special=mode.add_special, parse_special=mode.parse_special, separates=separates
    )


def in_light_of(proof: Proof, differences: Sequence[Diagnostic], experiments: Experiments) -> Proof:
    """The proof after the real source has been run: a text on which it gave other ids overrules or settles it.

    A fault of the file is never passed off as an exception to a proof.
    """
    if proof.status == "differs":
        return proof
    texts = []
    for difference in differences:
        if difference.stage != "encode" or (example := difference.example) is None:
            continue
        bears = proof.status == "open" or difference.blame == "file" or proof.covers(example.text)
        if bears and experiments.replies(experiments.target, NOTHING, [example.text]) != [example.expected.output]:
            texts.append(example.text)
    if texts:
        return differing(min(texts, key=len))
    unexplained = any(found.blame == "unexplained" and found.stage == "encode" for found in differences)
    if proof.status == "proved" and unexplained:
        return undecided("reference", "it does not act as ggufvocab's model of it does")
    return proof
