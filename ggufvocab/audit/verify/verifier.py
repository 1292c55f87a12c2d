"""Will llama.cpp tokenize this file as its model was trained, and if not, whose fault is it?"""

import os
from collections.abc import Iterable, Iterator
from itertools import islice

from ggufvocab.audit.compare.difference import DataDifference
from ggufvocab.audit.compare.vocabs import compare, foreign_tokens
from ggufvocab.audit.models import read_model, runnable
from ggufvocab.audit.probes import PLAIN, long_probe, probes, probes_for
from ggufvocab.audit.references import Against, Reference
from ggufvocab.audit.references.sharing import SharedReference
from ggufvocab.audit.verify.causes import Causes
from ggufvocab.audit.verify.conversations import with_conversations
from ggufvocab.audit.verify.experiments import NOTHING, Experiments, ask
from ggufvocab.audit.verify.findings import accepted, accepted_swaps, own_findings, uncompared_settings
from ggufvocab.audit.verify.proving import attempt_proof, in_light_of
from ggufvocab.audit.verify.survey import Survey, Tally
from ggufvocab.audit.verify.verdict import Standing, agreement, shipping_verdict, wrong_source
from ggufvocab.audit.verify.verification import Difference, Result, Verification
from ggufvocab.container import Source
from ggufvocab.dialects import LIBRARY_NAMES, load
from ggufvocab.errors import InputError
from ggufvocab.escape import quoted
from ggufvocab.formats.text import read_lines
from ggufvocab.tokenizer import tokenizer_for
from ggufvocab.vocab import Vocab

Corpus = str | os.PathLike[str] | Iterable[str | bytes]

_TEXTS_PER_PROCESS = 200


def verify(
    source: Vocab | Source,
    *,
    against: Against | SharedReference,
    corpus: Corpus = (),
    strict: bool = False,
    allow: Iterable[str] = (),
    dialect: str | None = None,
    add_special: bool | None = None,
    parse_special: bool | None = None,
    server: str | os.PathLike[str] | None = None,
) -> Verification:
    """Compares a GGUF's data and behaviour with a real tokenizer's, and finds the cause of each difference.

    `against` is a SentencePiece model, a tokenizer.json, a Hugging Face folder or Hub name, llama-tokenize, libllama,
    llama-server or its URL, "cmd:PROGRAM", or a function from text to ids. `corpus` is a UTF-8 file, read by lines, or
    the texts themselves. With `strict`, any difference makes `ok` false. `dialect`, `add_special` and `parse_special`
    say what a function or program is meant to do; without `dialect` it is held to the one that it comes closest to.
    `server` is a llama-server, or its URL, that renders the conversations in place of our model of it.
    `allow` names kinds of difference and codes of `check` that are listed, but count neither in `ok` nor in `safe`.
    """
    allow = {allow} if isinstance(allow, str) else set(allow)
    shared = against if isinstance(against, SharedReference) else SharedReference(against)
    file = read_model(source)
    with shared.opened(file) as reference:
        own_data = reference.vocab is not file
        if not reference.any_engine and (dialect, add_special, parse_special) != (None, None, None):
            raise InputError(
                "dialect, add_special and parse_special describe a function.\nLeave them out for a library."
            )
        if server is not None and not own_data:
            raise InputError("A server can only be given beside the model's source.\nGive it as the reference instead.")
        data = compare(file, reference.vocab, conventional=True) if own_data else []
        # Against another model's tokenizer every text differs, and explaining each would take minutes.
        foreign = foreign_tokens(data, len(file))
        texts, corpus = (list(PLAIN), ()) if foreign else (_probes(file, reference.vocab, data), corpus)
        if reference.any_engine:
            _choose_dialect(reference, texts, dialect, add_special, parse_special)
            texts.append(long_probe())

        experiments = Experiments(file, data, reference)
        refusals = experiments.loaded("llama.cpp", experiments.repairs).refusals
        survey = Survey(experiments, reference, unloadable=bool(refusals))
        truth = experiments.loaded(reference.dialect, experiments.complete)
        if truth.refusals and not (refusals and own_data):
            tokenizer_for(truth)  # raises: there is nothing to compare the reference with
        proof = attempt_proof(experiments, reference, own_data=own_data)
        texts += [proof.text] if proof.text and proof.text not in texts and not foreign else []
        on_probes = on_corpus = Tally()
        if not truth.refusals:
            on_probes = survey.run(_packed(texts) if reference.slow else texts)
            on_corpus = survey.run(_packed(_lines(corpus)) if reference.slow else _lines(corpus))
        differences = [
            Difference(blame="file", cause=f"llama.cpp refuses the file: {one.cause}.", kind=one.kind, ids=one.ids)
            for one in refusals
        ]
        differences += Causes(file, data, reference, experiments, survey).differences(on_probes, on_corpus)
        proof = in_light_of(proof, differences, experiments)
        if not foreign:
            tokenizer = experiments.tokenizer("llama.cpp", NOTHING)
            differences = with_conversations(differences, file, reference, tokenizer, server)
        excused = accepted_swaps(experiments, data, allow)
        plain = experiments.answers("llama.cpp", excused, PLAIN) == [*map(reference.encode, PLAIN)]

    results = [_result(one, on_probes, on_corpus, reference) for one in survey.dialects if on_probes.cases]
    uncompared = uncompared_settings(file, reference.vocab, reference.unread) if own_data else ()
    faulty = {one.kind for one in differences if one.blame == "file"} - allow
    faults = [one for one in data if one.storable and one.kind in faulty and not foreign]
    findings = own_findings(file, reference.vocab, faults, uncompared) if own_data else ()
    allowed = accepted([*(one.kind for one in differences), *(one.code for one in findings)], allow)
    counting = [one for one in differences if one.kind not in allowed]
    blames = [difference.blame for difference in counting]
    standing: Standing | None
    if foreign:
        standing, summary = Standing.UNSAFE, wrong_source(foreign, len(file))
    elif own_data:
        standing, summary = shipping_verdict(
            counting,
            results,
            lines=on_corpus.cases,
            plain_text_agrees=plain,
            refusals=[one.cause for one in experiments.loaded("llama.cpp", NOTHING).refusals if one not in refusals],
            findings=[one for one in findings if one.code not in allowed],
        )
        summary += f" That leaves aside {' and '.join(allowed)}, as allowed." if allowed else ""
    else:
        standing, summary = None, agreement(counting, results, reference)
    return Verification(
        ok=not blames if strict else not {"file", "unexplained"} & set(blames),
        safe=None if standing is None else standing is Standing.SAFE,
        undecided=standing is Standing.IN_DOUBT,
        summary=summary,
        file=file.source,
        against=reference.source,
        reference=reference.name,
        tokens=len(file),
        data_differences=sum(one.blame == "file" for one in differences) if own_data else None,
        uncompared=uncompared,
        cases=on_probes.cases + on_corpus.cases,
        corpus_cases=on_corpus.cases,
        results=tuple(results),
        differences=tuple(differences),
        findings=findings,
        allowed=allowed,
        proof=proof,
    )


def _probes(file: Vocab, reference: Vocab, data: list[DataDifference]) -> list[str]:
    texts = probes(reference)
    for difference in data:
        texts += (text for vocab in (reference, file) for text in probes_for(vocab, difference.ids))
    return list(dict.fromkeys(texts))


def _choose_dialect(
    reference: Reference, texts: list[str], dialect: str | None, add_special: bool | None, parse_special: bool | None
) -> None:
    sample = texts[:: len(texts) // 400 + 1] if dialect is None else []
    answers = [reference.encode(text) for text in sample]

    def adopt(name: str) -> int:
        loaded = load(reference.vocab, name)
        reference.dialect = name.partition("@")[0]
        reference.add_special = loaded.add_special if add_special is None else add_special
        reference.parse_special = loaded.parse_special if parse_special is None else parse_special
        tokenizer = runnable(loaded) if sample else None
        return sum(
            ask(tokenizer, text, reference) == ids is not None for text, ids in zip(sample, answers, strict=True)
        )

    adopt(dialect or max(LIBRARY_NAMES, key=adopt))


def _lines(corpus: Corpus) -> Iterator[str]:
    try:
        if isinstance(corpus, str | os.PathLike):
            yield from (line.decode() for line in read_lines(corpus))
        else:
            yield from ((text.encode() if isinstance(text, str) else text).decode() for text in corpus)
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        near = quoted(error.object[error.start :], limit=20)
        raise InputError(f"The corpus is not UTF-8 text at {near}.\nDecode it, and pass the texts.") from None


def _packed(texts: Iterable[str]) -> Iterator[str]:
    rest = iter(texts)
    while chunk := list(islice(rest, _TEXTS_PER_PROCESS)):
        yield "\n".join(chunk)


def _result(dialect: str, on_probes: Tally, on_corpus: Tally, reference: Reference) -> Result:
    decoding = on_probes.mismatches[dialect, "decode"] + on_corpus.mismatches[dialect, "decode"]
    return Result(
        dialect=dialect,
        probes=on_probes.mismatches[dialect, "encode"],
        corpus=on_corpus.mismatches[dialect, "encode"],
        decoding=decoding if reference.decodes else None,
        aborts=on_probes.aborts[dialect] + on_corpus.aborts[dialect],
    )
