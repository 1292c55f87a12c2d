"""A proof holds for every text that it covers, and a counterexample is a real one."""

import json
import random
import re
import shutil
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from families import family
from parity import EXHAUSTIVE, random_texts
from pattern_samples import steps_of
from support import FIXTURES, open_reference, run

import ggufvocab
from ggufvocab.audit.compare.data import compare
from ggufvocab.audit.proof import prover
from ggufvocab.audit.proof.bpe import crossing_texts
from ggufvocab.audit.session import Session
from ggufvocab.audit.verify.experiments import NOTHING, Experiments
from ggufvocab.audit.verify.source import attempt_proof
from ggufvocab.base.spelling import LETTERS, to_letters
from ggufvocab.engine.build import engine_for
from ggufvocab.errors import InputError
from ggufvocab.patterns.chains import chain
from ggufvocab.patterns.equality import disputes
from ggufvocab.patterns.known import GPT2
from ggufvocab.recipe import Recipe, normalize, split
from ggufvocab.recipe.model import Bpe, Spm
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.specials import MatchSpecials, Special, around
from ggufvocab.recipe.step import Pattern, step
from ggufvocab.strings import Strings
from ggufvocab.tokens import TokenOptions

PARTS = ("a", "b", "1", " ", "é", "<", ">", "ſ", "'", "É", "\u0301", "\u200b", "\U00010d40", "\x04")
SHORT = ["".join(chars) for size in range(5) for chars in product(PARTS[:7], repeat=size)]
PATTERNS = (
    GPT2,
    r"\p{L}+|\p{N}|\s+",
    r"[\p{L}]+|\d|\s+",
    r"(?i:'s)|\p{L}+",
    r"'[sS]|\p{L}+",
    r" ?\S+",
    "ab1|\\p{L}+",
    "é",
)
SPECIALS = ("<a>", "<b>", "a><", "<a>b", "b<a", "<<<", "<<<<", ">>1", "<é>", "<a")
NORMALIZERS = (
    normalize.Nfc(),
    normalize.Nfd(),
    normalize.Strip(),
    normalize.Replace(Pattern("\u200b", False), ""),
    normalize.Replace(Pattern("[É]"), "ſ"),
    normalize.Replace(Pattern("ab", False), "b"),
)


def random_bpe(rng):
    tokens = [letter.encode() for letter in LETTERS if letter != LETTERS[4] or rng.random() < 0.7]
    usable, merges = [to_letters(bytes([byte])) for byte in "".join(PARTS[:9]).encode()], []
    for _ in range(rng.randint(1, 9)):
        left, right = rng.choice(usable), rng.choice(usable)
        merges.append(left + b" " + right)
        if left + right not in tokens:
            tokens.append(left + right)
            usable.append(left + right)
    tokens += {to_letters(rng.choice((b"ab", b"a1", b"bab", b"a b")))} - set(tokens)
    return Bpe(Strings.of(tokens), np.ones(len(tokens), bool), Strings.of(merges), on_unknown="drop")


def random_spm(rng):
    pieces = sorted({"".join(rng.choices("ab1▁<>", k=rng.randint(1, 3))) for _ in range(14)} | {*"ab▁", "<a>"})
    scores = np.array([rng.randrange(5) for _ in pieces], np.float32)
    return Spm(Strings.of(pieces), np.ones(len(pieces), bool), scores, unknown_id=0)


def random_special(rng):
    options = TokenOptions(*(rng.random() < share for share in (0.1, 0.1, 0.1, 0.3)))
    at = rng.randrange(len(SPECIALS))
    return Special(900 + at, SPECIALS[at].encode(), rng.random() < 0.6, options)


def random_recipe(rng):
    specials = MatchSpecials(
        tuple({one.id: one for one in (random_special(rng) for _ in range(rng.randrange(4)))}.values())
    )
    if rng.random() < 0.25:
        return Recipe(specials=specials, split=(split.Metaspace(),), model=random_spm(rng))
    model = replace(random_bpe(rng), whole_words=rng.choice(("no", "no", "all")))
    return Recipe(specials=specials, split=(*steps_of([rng.choice(PATTERNS)]), split.ByteLevel()), model=model)


def changed_model(rng, model):
    pieces = model.pieces.copy()
    pieces[-rng.randint(1, 3)] = False
    tokens = list(model.tokens)
    changes = [{"pieces": pieces}, {"tokens": Strings.of([*tokens[:-2], tokens[-1], tokens[-2]])}]
    changes.append({"on_unknown": "each", "unknown_id": 1})
    if isinstance(model, Spm):
        changes += [
            {"scores": np.roll(model.scores, 1)},
            {"frozen": (tokens.index(b"<a>"),)},
            {"unused": (len(tokens) - 1,)},
        ]
    else:
        merges = list(model.merges)
        changes += [{"merges": Strings.of(rng.sample(merges, len(merges)))}, {"merges": Strings.of(merges[:-1])}]
        changes += [
            {"whole_words": "all"},
            {"whole_words": "no"},
            {"last_merge_wins": False},
            {"unknown_merges": True},
        ] * 2
    return replace(model, **rng.choice(changes))


def changed_splitter(rng, one):
    if isinstance(one, split.Metaspace):
        return replace(one, **{rng.choice(("after_special", "before_space", "on_deleted")): rng.random() < 0.5})
    changes = [{"pattern": Pattern(rng.choice(PATTERNS))}] * 3 + [
        {"unicode": "15.1"},
        {"keep": "removed", "invert": True},
    ]
    return replace(one, **rng.choice(changes)) if isinstance(one, split.Split) else one


def changed(rng, recipe):
    specials, kind = recipe.specials, rng.randrange(12)
    if kind < 3:
        return replace(recipe, model=changed_model(rng, recipe.model))
    if kind < 6:
        return replace(recipe, split=(changed_splitter(rng, recipe.split[0]), *recipe.split[1:]))
    if kind < 8:
        return replace(recipe, specials=replace(specials, order="longest"))
    if kind == 8:
        extra = random_special(rng)
        kept = (one for one in specials.tokens if one.id != extra.id)
        return replace(recipe, specials=replace(specials, tokens=(*kept, extra)))
    if kind == 9:
        return replace(recipe, normalize=(*recipe.normalize, rng.choice(NORMALIZERS)))
    if kind == 10:
        return replace(recipe, split=(split.Digits(rng.random() < 0.5), *recipe.split))
    return replace(recipe, post=around([1], [], [], 0))


def ids_of(engine, text, flags):
    try:
        return engine.encode(text, *flags).tolist()
    except InputError:
        return None


def proof_of(first, second, *flags):
    flags = flags or (True, True)
    engines = [engine_for(simplified(recipe)) for recipe in (first, second)]

    def separates(text):
        return ids_of(engines[0], text, flags) != ids_of(engines[1], text, flags)

    return prover.prove(first, second, add_special=flags[0], parse_special=flags[1], separates=separates), separates


def test_no_text_that_a_proof_covers_separates_two_random_recipes():
    seen = Counter()
    for seed in range(4000 if EXHAUSTIVE else 200):
        rng = random.Random(seed)
        first = random_recipe(rng)
        first = changed(rng, first) if rng.random() < 0.4 else first
        second = changed(rng, changed(rng, first))
        proof, separates = proof_of(first, second, rng.random() < 0.5, rng.random() < 0.7)
        seen[proof.status, bool(proof.excluded or proof.excluded_tokens)] += 1
        if proof.status == "differs":
            assert separates(proof.text), seed
        elif proof.status == "proved":
            texts = SHORT + ["".join(rng.choices(PARTS + SPECIALS, k=rng.randint(1, 6))) for _ in range(1500)]
            assert [text for text in texts if separates(text) and proof.covers(text)] == [], seed
    assert min(seen["proved", False], seen["proved", True], seen["differs", False]) > 20


@pytest.fixture(scope="module")
def fixture_recipe():
    return ggufvocab.Tokenizer(FIXTURES / "bpe.gguf", dialect="hf").recipe


def with_specials(recipe, order, *texts):
    return replace(
        recipe, specials=MatchSpecials(tuple(Special(900 + at, text, True) for at, text in enumerate(texts)), order)
    )


def test_the_order_of_matching_counts_only_where_tokens_overlap(fixture_recipe):
    def between_orders(*texts):
        return proof_of(*(with_specials(fixture_recipe, order, *texts) for order in ("leftmost", "longest")))[0]

    assert between_orders(b"<a>", b"<a>b", b"\n\n", b"\n\n\n").status == "proved"
    assert between_orders(b"<a>", b">bcd").text == "<a>bcd"


def test_a_normalizer_of_single_characters_is_tried_on_every_one(fixture_recipe):
    proof, _ = proof_of(
        fixture_recipe, replace(fixture_recipe, normalize=(normalize.Replace(Pattern("[\u200b\U000e0001]"), ""),))
    )
    assert (proof.status, proof.excluded) == ("proved", ((0x200B, 0x200B), (0xE0001, 0xE0001)))
    proof, _ = proof_of(fixture_recipe, replace(fixture_recipe, normalize=(normalize.Lowercase(),)))
    assert (proof.status, proof.text) == ("differs", "A")


@pytest.mark.parametrize(
    ("merge", "crosses"),
    [
        ((b"a", b"\xe6"), True),
        ((b"a", b"\xe6\x97"), True),
        ((b"a", b"\xe6\x98"), False),
        ((b"\xa5", b"a"), True),
        ((b"\x97\xa5", b"ab"), True),
        ((b"\x96\xa5", b"a"), False),
        ((b"\xe6", b"\x97"), False),
        ((b"a", b"b"), False),
    ],
)
def test_a_merge_of_part_of_a_character_can_cross_a_cut(merge, crosses):
    found = disputes(chain([]), chain(steps_of(["\N{CJK UNIFIED IDEOGRAPH-65E5}"])))  # E6 97 A5
    assert any(crossing_texts([tuple(map(to_letters, merge))], found)) == crosses


def test_a_step_or_a_setting_that_is_not_understood_leaves_the_proof_open(fixture_recipe):
    @step
    class NewSplit(split.Split):
        extra: bool = False

    @step
    class NewBpe(Bpe):
        extra: bool = False

    model = fixture_recipe.model
    for other in (
        replace(fixture_recipe, split=(NewSplit(Pattern(GPT2)), split.ByteLevel())),
        replace(fixture_recipe, model=NewBpe(**vars(model))),
        replace(fixture_recipe, model=replace(model, word_end=b"</w>")),
        replace(fixture_recipe, normalize=(normalize.Strip(),)),
        replace(fixture_recipe, split=(*steps_of([r"(.)\1{9}"]), *fixture_recipe.split)),
    ):
        proof = prover.prove(fixture_recipe, other, add_special=True, parse_special=True, separates=lambda _: False)
        assert proof.status == "open"
        assert proof.step in proof.statement


def test_a_proof_that_runs_out_of_steps_is_open(fixture_recipe, monkeypatch):
    other = replace(fixture_recipe, split=(split.Digits(True), *fixture_recipe.split))
    assert proof_of(fixture_recipe, other)[0].status != "open"
    monkeypatch.setattr(prover, "STEPS_ALLOWED", 10)
    assert "takes too long" in proof_of(fixture_recipe, other)[0].statement


def source_with(pattern, folder):
    data = json.loads((FIXTURES / "bpe/tokenizer.json").read_text(encoding="utf-8"))
    by_pattern = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    steps = [by_pattern, data["pre_tokenizer"] | {"use_regex": False}]
    shutil.copytree(FIXTURES / "bpe", folder / "source")
    path = folder / "source/tokenizer.json"
    path.write_text(
        json.dumps(data | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}), encoding="utf-8"
    )
    return path


def test_a_reworded_pattern_is_proved_and_is_no_difference(tmp_path):
    reworded = r"'(?:[sdmt]|ll|ve|re)| ?\p{Letter}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s+\z|\s+(?!\S)|\s"
    report = ggufvocab.verify(FIXTURES / "bpe.gguf", against=source_with(reworded, tmp_path))
    plain = ggufvocab.verify(FIXTURES / "bpe.gguf", against=FIXTURES / "bpe/tokenizer.json")
    assert (report.proof.status, report.safe) == ("proved", True)
    assert (report.proof, report.differences) == (plain.proof, plain.differences)
    assert sum(last - first + 1 for first, last in report.proof.excluded) == 5185
    assert "for every text without the 5,185 characters new in Unicode 16" in report.proof.statement


def test_a_rare_alternative_that_no_probe_hits_is_found(tmp_path):
    source = source_with(f"zqxjh|{GPT2}", tmp_path)
    report = ggufvocab.verify(FIXTURES / "bpe.gguf", against=source)
    assert report.proof.status == "differs"
    shown = [one for one in report.differences if "zqxjh" in (one.text or "")]
    assert shown
    assert all(one.blame != "unexplained" and one.expected != one.actual and one.count == 1 for one in shown)


def test_a_cut_that_no_merge_crosses_is_no_difference(tmp_path):
    report = ggufvocab.verify(FIXTURES / "bpe.gguf", against=source_with(rf"\x{{660}}|{GPT2}", tmp_path))
    assert report.proof.status == "proved"
    assert report.proof.covers("\N{ARABIC-INDIC DIGIT ZERO}1")


def test_a_fault_of_the_file_is_not_an_exception_to_a_proof():
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf")
    for faulty in (
        vocab.replace(merges=list(vocab.merges)[:-1]),
        vocab.replace(types=np.where(np.arange(600) == 598, 1, vocab.types)),
    ):
        assert ggufvocab.verify(faulty, against=FIXTURES / "bpe/tokenizer.json").proof.status == "differs"


@pytest.mark.parametrize(
    ("model", "source", "status"),
    [("spm", "spm.model", "proved"), ("unigram", "unigram.model", "proved"), ("wordpiece", "wordpiece", "proved")],
)
def test_the_other_algorithms(model, source, status):
    assert ggufvocab.verify(FIXTURES / f"{model}.gguf", against=FIXTURES / source).proof.status == status


@pytest.mark.parametrize("name", ["qwen3", "smollm2", *(["llama3.1", "deepseek-v3"] if EXHAUSTIVE else [])])
def test_the_real_tokenizers_agree_with_a_familys_proof(name):
    file = ggufvocab.read(family(name) / "official.gguf")
    with open_reference(family(name) / "source/tokenizer.json", file) as reference:
        session = Session()
        experiments = Experiments(session, file, compare(session, file, reference.vocab), reference, reference.mode)
        proof = attempt_proof(experiments)
        texts = random_texts(3000, "\x04", "</s>", "<|im_end|>", "\U00010d40")
        answers = experiments.replies(experiments.target, NOTHING, texts)
        unequal = [text for text, ids in zip(texts, answers, strict=True) if ids != reference.encode(text)]
    assert sum(map(proof.covers, texts)) > 500
    assert unequal
    assert not any(map(proof.covers, unequal))


def test_the_command_shows_the_proof():
    arguments = ("verify", FIXTURES / "spm.gguf", "--against", FIXTURES / "spm.model")
    assert "The ids are equal for every text" in " ".join(run(*arguments).stdout.split())
    proof = json.loads(run(*arguments, "--json").stdout)["proof"]
    assert (proof["status"], proof["excluded"]) == ("proved", [])


def test_diff_proves_files_alike_whose_fingerprints_differ():
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf")
    # The two part only on digits that follow each other.
    merges = [
        merge for merge in vocab.merges if not re.search(rb"[0-9] ?[0-9]|[\x80-\xff]", merge.replace("Ġ".encode(), b""))
    ]
    a, b = (vocab.replace(merges=merges, pre=pre) for pre in ("smaug-bpe", "stablelm2"))
    report = ggufvocab.diff(a, b)
    assert report.fingerprints[0] != report.fingerprints[1]
    assert (report.same_tokenization, report.proof.status, report.example) == (True, "proved", None)


def test_diff_finds_a_text_that_no_probe_has(monkeypatch):
    monkeypatch.setattr("ggufvocab.audit.diff.probes", lambda *_: [])
    vocab = ggufvocab.read(FIXTURES / "bpe.gguf")
    report = ggufvocab.diff(vocab, vocab.replace(pre="smollm"))
    assert (report.same_tokenization, report.proof.status) == (False, "differs")
    assert report.example.a != report.example.b
