"""A proof leaves out the texts on which a real program crashes, or does what its source code does not decide."""

import dataclasses
import json
import pickle

import pytest
from families import family
from parity import EXHAUSTIVE
from support import FIXTURES, llama_cpp_pinned, shared_data
from tokenizers import AddedToken, Tokenizer

import ggufvocab
from ggufvocab.audit.proof.prover import prove
from ggufvocab.audit.proof.splitters import LONGEST_ELSEWHERE, LONGEST_IN_STD_REGEX, long_runs
from ggufvocab.audit.references.llama_cpp import LibLlama
from ggufvocab.errors import ReferenceFailedError
from ggufvocab.recipe.specials import Special
from ggufvocab.strings import Strings


def proof_between(first, second):
    return prove(first, second, add_special=True, parse_special=True, separates=lambda _: False)


@pytest.mark.parametrize("added", [("New York", "York Bay"), ("York Bay", "New York")])
def test_special_tokens_of_equal_length_are_excluded_where_they_overlap(added, tmp_path):
    source = Tokenizer.from_file(str(FIXTURES / "bpe/tokenizer.json"))
    source.add_tokens([AddedToken(text, normalized=False) for text in added])
    source.add_special_tokens([f"<|res{number}|>" for number in range(30)])  # A short list is sorted stably.
    source.save(str(tmp_path / "tokenizer.json"))
    ggufvocab.convert(tmp_path / "tokenizer.json", tmp_path / "model.gguf")
    recipes = [ggufvocab.Tokenizer(tmp_path / "model.gguf", dialect=name).recipe for name in ("llama.cpp", "hf")]
    proof = proof_between(*recipes)
    assert proof.excluded_tokens == ("New York Bay",)
    assert 'overlap, as in "New York Bay"' in proof.statement
    assert proof_between(recipes[0], recipes[0]).covers_every_text
    text = "New York and York Bay<|res1|><|res2|>"
    assert proof.covers(text)
    llama = LibLlama(llama_cpp_pinned(), tmp_path / "model.gguf")
    assert llama.encode(text) == source.encode(text).ids
    llama.close()


@pytest.mark.parametrize(
    ("name", "dialect"), [("unigram", "sentencepiece"), ("spm", "sentencepiece"), ("wordpiece", "hf"), ("bpe", "hf")]
)
def test_a_token_that_stands_twice_leaves_the_proof_open(name, dialect):
    """Programs differ in which of the two ids they give."""
    recipes = [ggufvocab.Tokenizer(FIXTURES / f"{name}.gguf", dialect=one).recipe for one in ("llama.cpp", dialect)]
    options = {"add_special": False, "parse_special": False, "separates": lambda _: False}
    assert prove(*recipes, **options).status == "proved"

    def with_twin(recipe, at):
        tokens = list(recipe.model.tokens)
        tokens[at] = tokens[300]
        return dataclasses.replace(recipe, model=dataclasses.replace(recipe.model, tokens=Strings.of(tokens)))

    # Two equal lists of a BPE need no comparison.
    proof = prove(with_twin(recipes[0], 301), with_twin(recipes[1], 302 if name == "bpe" else 301), **options)
    assert (proof.status, proof.step) == ("open", "tokens")
    assert "the same text" in proof.statement


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda step: {"searches_anew": True}, "other settings"),
        (lambda step: {"tokens": (*step.tokens, Special(5, b"\xe6\x97", False))}, "not whole characters"),
        (lambda step: {"tokens": (*step.tokens, Special(5, b"a" * 8000, False))}, "too many to compare"),
    ],
)
def test_special_tokens_that_cannot_be_compared_leave_the_proof_open(change, reason):
    first, second = (ggufvocab.Tokenizer(FIXTURES / "bpe.gguf", dialect=name).recipe for name in ("llama.cpp", "hf"))
    changes = change(second.specials)
    second = dataclasses.replace(second, specials=dataclasses.replace(second.specials, **changes))
    if "tokens" in changes:
        first = dataclasses.replace(first, specials=dataclasses.replace(first.specials, **changes))
    proof = proof_between(first, second)
    assert (proof.status, proof.step) == ("open", "special tokens")
    assert reason in proof.statement


def test_a_run_that_overflows_std_regex_is_excluded():
    path = family("deepseek-v3") / "official.gguf"
    proof = proof_between(*(ggufvocab.Tokenizer(path, dialect=name).recipe for name in ("llama.cpp", "hf")))
    proof = pickle.loads(pickle.dumps(proof))
    assert "a run of more than 2,000 characters" in json.loads(json.dumps(dataclasses.asdict(proof)))["statement"]
    assert proof.covers("Ordinary text, however long. " * 5000)
    llama = LibLlama(llama_cpp_pinned(), path)
    for character in "a \n!日":
        longest = character * LONGEST_IN_STD_REGEX
        assert proof.covers(longest)
        assert llama.encode(longest)
        assert not proof.covers(longest + character)
    llama.close()


def test_a_hand_coded_pattern_has_only_the_limit_of_the_reference():
    proof = proof_between(
        *(ggufvocab.Tokenizer(FIXTURES / "bpe.gguf", dialect=name).recipe for name in ("llama.cpp", "hf"))
    )
    assert proof.covers(" " * LONGEST_ELSEWHERE)
    assert not proof.covers(" " * (LONGEST_ELSEWHERE + 1))
    assert not proof.covers("a lone surrogate: \ud800")
    assert not proof.covers_every_text


def pre_tokenizer_names():
    import gzip

    if not EXHAUSTIVE:
        return ["gpt-2", "llama-bpe", "qwen2", "gpt-4o", "tekken", "falcon"]
    recorded = json.loads(gzip.decompress((shared_data() / "expected/splits.json.gz").read_bytes()))
    return max((value for value in (recorded, *recorded.values()) if isinstance(value, dict)), key=len)


def test_llama_cpp_survives_the_runs_that_are_not_excluded(tmp_path):
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf")
    plain = dataclasses.replace(ggufvocab.Tokenizer(vocab, dialect="hf").recipe, split=())
    crashes = []
    for name in pre_tokenizer_names():
        path = tmp_path / f"{name}.gguf"
        ggufvocab.write(vocab.replace(pre=name), path)
        exclusions = list(long_runs(ggufvocab.Tokenizer(path).recipe, plain, parse_special=True))
        llama = LibLlama(llama_cpp_pinned(), path)
        texts = [character * size for character in "aA1 \n!日" for size in (LONGEST_IN_STD_REGEX, 40_000)]
        for text in [*texts, "A" * LONGEST_IN_STD_REGEX + "a" * LONGEST_IN_STD_REGEX]:
            if not any(exclusion.test(text) for exclusion in exclusions):
                try:
                    llama.encode(text)
                except ReferenceFailedError:
                    crashes.append((name, text[0], len(text)))
        llama.close()
    assert crashes == []
