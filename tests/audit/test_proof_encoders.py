"""No text that a proof of Unigram or WordPiece covers separates libllama from the real source."""

import dataclasses
import json
import pickle
import random
from contextlib import closing

import numpy as np
import pytest
from parity import CORPUS, EXHAUSTIVE, corpus, random_texts
from support import FIXTURES, hub, llama_cpp_pinned, open_reference, sentencepiece_source, shared_data

import ggufvocab
from ggufvocab.audit.proof.prover import prove
from ggufvocab.audit.references.llama_cpp import LibLlama

ODD = (
    "＜pad＞",
    "<\x01unk>",
    "▁",
    "\x85",
    "\r\n",
    "ª\u0301",
    "Vie\u0323\u0302t",
    "한국",
    "a" * 101,
    "\v",
    "का",
    "\u2e43",
)


def texts_aimed_at_ties(count):
    """Repeats can be cut into the same pieces in several orders. What comes before them changes the rounding."""
    rng = random.Random(0)
    for _ in range(count):
        unit = "".join(rng.choices("w-.0=*_aehlo1!", k=rng.choice((1, 1, 2))))
        before = "the quick brown fox " * rng.choice((0, 0, 1, 5, 40))
        yield before + rng.choice(("", "x", "(")) + unit * rng.randint(2, 24) + rng.choice(("", " a", "s"))


def corpus_lines():
    lines = [line for name in CORPUS for line in corpus(name).split("\n") if line]
    return lines if EXHAUSTIVE else random.Random(0).sample(lines, 400)


def source_of(model, name):
    from huggingface_hub import hf_hub_download

    return sentencepiece_source(model) if name == ".model" else hf_hub_download(hub(model), name)


@pytest.mark.parametrize(
    ("model", "name", "words"),
    [
        ("t5-small", ".model", "without a tie"),
        ("bert-base-uncased", "tokenizer.json", "Hangul and some marks"),
        *([("converted xlm-roberta-base", "tokenizer.json", "a tie")] if EXHAUSTIVE else []),
        ("converted t5-small", "tokenizer.json", "a tie"),
    ],
)
def test_no_covered_text_separates_the_real_programs(model, name, words, tmp_path):
    source = source_of(model.removeprefix("converted "), name)
    path = shared_data() / f"models/{model}.gguf"
    if model.startswith("converted"):  # llama.cpp's own conversions lack T5's sentinels and XLM-R's unknown id.
        path = tmp_path / "model.gguf"
        ggufvocab.convert(source, path)
    proof = ggufvocab.verify(path, against=source).proof
    assert proof.status == "proved", proof.statement
    assert words in proof.statement
    lines = corpus_lines()
    count = 10_000 if EXHAUSTIVE else 400
    texts = [*lines, *texts_aimed_at_ties(count), *random_texts(count, *ODD), *ODD]
    with (
        open_reference(source, ggufvocab.read(path)) as reference,
        closing(LibLlama(llama_cpp_pinned(), path)) as llama,
    ):
        options = reference.mode.add_special, reference.mode.parse_special
        unequal = [text for text in texts if llama.encode(text, *options) != list(reference.encode(text))]
    assert unequal
    assert [text for text in unequal if proof.covers(text)] == []
    sample = random.Random(0).sample(lines, 400)
    assert sum(map(proof.covers, sample)) > 280
    assert proof.covers("Ordinary text, with a café and a\r\nline break.")


def test_a_proof_up_to_ties_can_be_stored_and_compared():
    proof = ggufvocab.verify(FIXTURES / "unigram.gguf", against=FIXTURES / "unigram.model").proof
    assert proof.covers("plain text")
    restored = pickle.loads(pickle.dumps(proof))
    assert restored == proof
    assert restored.covers("plain text")
    assert not restored.covers_every_text
    fields = json.loads(json.dumps(dataclasses.asdict(proof)))
    assert list(fields) == ["status", "statement", "excluded", "excluded_tokens", "text", "step"]


@pytest.mark.parametrize(("name", "dialect"), [("unigram", "sentencepiece"), ("wordpiece", "hf")])
def test_another_piece_or_score_is_not_proved_equal(name, dialect):
    first, second = (ggufvocab.Tokenizer(FIXTURES / f"{name}.gguf", dialect=d).recipe for d in ("llama.cpp", dialect))
    model = second.model
    is_changed = np.arange(len(model.tokens)) == 300
    changes = [{}, {"pieces": model.pieces & ~is_changed}, {"unknown_id": 7}]
    changes.append({"scores": model.scores - is_changed / 100} if name == "unigram" else {"max_word_chars": 5})
    statuses = []
    for change in changes:
        other = dataclasses.replace(second, model=dataclasses.replace(model, **change))
        statuses.append(prove(first, other, add_special=False, parse_special=False, separates=lambda _: False).status)
    assert statuses == ["proved", "open", "open", "open"]
