"""`verify` on the fixtures, with each kind of reference."""

import json
import random
import re
import shutil

import numpy as np
import pytest
import sentencepiece
from parity import EXHAUSTIVE
from support import FIXTURES, auto_tokenizer, fixture, llama_cpp_pinned, llama_cpp_release, open_reference

import ggufvocab
from ggufvocab import verify
from ggufvocab.audit.compare import data
from ggufvocab.audit.references.libraries import SentencePieceReference
from ggufvocab.audit.session import Session
from ggufvocab.errors import GGUFVocabError, InputError, ReferenceFailedError
from ggufvocab.fields import KEYS, Field, ValueType
from ggufvocab.tokens import TokenType

SOURCES = {"unigram": "unigram.model", "spm": "spm.model", "bpe": "bpe", "wordpiece": "wordpiece"}


def compare(vocab, original):
    return [found for found in data.compare(Session(), vocab, original) if not found.benign]


def blamed(report, blame):
    return [difference for difference in report.differences if difference.blame == blame]


def edited_folder(tmp_path, name, edit):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    document = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    edit(document)
    (folder / "tokenizer.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize(
    ("name", "source"), [*SOURCES.items(), ("bpe", "bpe/tokenizer.json"), ("wordpiece", "wordpiece/tokenizer.json")]
)
def test_a_good_file_is_safe(name, source):
    report = verify(fixture(name), against=FIXTURES / source)
    assert report.ok and report.summary.startswith("Safe to ship")
    assert {difference.blame for difference in report.differences} <= {"runtime"}
    assert (report.results[0].probes, report.results[0].decoding, report.data_differences) == (0, 0, 0)
    assert report.cases > 400


@pytest.mark.parametrize(
    ("key", "stored"),
    [
        ("add_bos_token", Field(ValueType.UINT32, 1)),
        ("bos_token_id", Field(ValueType.INT32, 1)),
        ("eos_token_id", Field(ValueType.UINT64, 2)),
    ],
)
def test_a_right_value_of_the_wrong_type_is_unsafe_and_is_mended(key, stored, tmp_path):
    source, broken, mended = FIXTURES / "spm.model", tmp_path / "broken.gguf", tmp_path / "mended.gguf"
    ggufvocab.write(fixture("spm").replace_fields({f"tokenizer.ggml.{key}": stored}), broken)
    with pytest.raises(ReferenceFailedError), open_reference(llama_cpp_pinned(), ggufvocab.read(broken)) as llama:
        llama.encode("a")
    report = verify(broken, against=source)
    assert (report.safe, report.undecided) == (False, False)
    assert "key-type" in [difference.kind for difference in report.differences]
    assert ggufvocab.fix(broken, mended, source=source).verify.safe
    with open_reference(llama_cpp_pinned(), ggufvocab.read(mended)) as llama:
        assert list(llama.encode("a")) == sentencepiece.SentencePieceProcessor(str(source)).encode("a", add_bos=True)


def with_item(vocab, name, at, value):
    items = list(getattr(vocab, name))
    items[at] = value
    return vocab.replace(**{name: items})


def mutations(vocab, rng):
    """One of each kind of change, as the changed file, the kind that names it, and a word of the cause."""
    any_id = rng.randrange(len(vocab))
    one, other = sorted(rng.sample(np.flatnonzero(vocab.types == TokenType.NORMAL).tolist(), 2))
    swapped = with_item(with_item(vocab, "tokens", one, vocab.tokens[other]), "tokens", other, vocab.tokens[one])
    yield swapped, "moved-tokens", f"id {one} "
    yield with_item(vocab, "tokens", any_id, b"zqzq"), "changed-tokens", f"id {any_id} "
    yield with_item(with_item(vocab, "tokens", one, b"[PAD%d]" % one), "types", one, 5), "lost-tokens", f": {one} ("
    yield vocab.add_tokens(["zqzq"]), "extra-tokens", "zqzq"
    retyped = rng.choice([kind for kind in (1, 3, 4, 5) if kind != vocab.types[any_id]])
    yield with_item(vocab, "types", any_id, retyped), "types", f": {any_id} ("
    role = rng.choice([role for role in vocab.special_ids if role in ("bos", "eos", "unk", "pad")])
    yield vocab.replace(special_ids={role: one}), "special-id", f"{role.upper()} token is {one} "
    if vocab.scores is not None:
        nudged = np.nextafter(vocab.scores[any_id], np.float32(-np.inf))
        yield with_item(vocab, "scores", any_id, nudged), "scores", f": {any_id} ("
    if vocab.merges is not None:
        rank = rng.randrange(len(vocab.merges) - 1)
        merges = list(vocab.merges)
        yield vocab.replace(merges=merges[:rank] + merges[rank + 1 :]), "merges", f"merge {rank} "
        yield vocab.replace(pre=rng.choice(["qwen2", "llama-bpe", "falcon", "nonsense", None])), "pre", "gpt-2"
        yield vocab.replace(chat_template=vocab.get("chat_template") + " "), "chat-template", "chat template"
    if vocab.charsmap:
        at = rng.randrange(len(vocab.charsmap))
        flipped = vocab.charsmap[:at] + bytes([vocab.charsmap[at] ^ 1]) + vocab.charsmap[at + 1 :]
        yield vocab.replace(charsmap=flipped), "charsmap", f"byte {at:,}"
    if vocab.model in ("t5", "llama"):
        yield vocab.replace(model="llama" if vocab.model == "t5" else "t5"), "model", vocab.model
        flag = rng.choice(["add_space_prefix", "remove_extra_whitespaces"])
    else:
        flag = rng.choice([name for name in ("add_bos", "add_eos", "lowercase") if vocab.get(name) is not None])
    yield vocab.replace(**{flag: not vocab.get(flag)}), flag, flag


@pytest.mark.parametrize("seed", range(4 if EXHAUSTIVE else 1))
@pytest.mark.parametrize("name", SOURCES)
def test_any_one_change_is_named(name, seed):
    for mutant, kind, words in mutations(fixture(name), random.Random(f"{name}{seed}")):
        report = verify(mutant, against=FIXTURES / SOURCES[name])
        (fault,) = blamed(report, "file")
        assert (fault.kind, blamed(report, "unexplained")) == (kind, [])
        # llama.cpp reads some roles and flags for nothing. test_verdict_property.py holds that to the real one.
        if (name, kind) == ("unigram", "add_space_prefix"):
            assert report.ok  # where its Unigram merges spaces, it puts one before the first word in any case
        else:
            assert not report.ok or (kind in ("special-id", "add_bos", "add_eos") and fault.text is None)
        assert words in fault.cause


@pytest.mark.parametrize("name", SOURCES)
def test_applying_the_differences_leaves_none(name):
    with open_reference(FIXTURES / SOURCES[name], fixture(name)) as reference:
        for mutant, _, _ in mutations(fixture(name), random.Random(name)):
            for difference in compare(mutant, reference.vocab):
                mutant = difference.repaired(mutant)
            assert compare(mutant, reference.vocab) == []


@pytest.mark.parametrize("name", SOURCES)
def test_padding_is_no_difference(name):
    vocab = fixture(name)
    scores = None if vocab.scores is None else [*vocab.scores, -10000.0]
    padded = vocab.replace(tokens=[*vocab.tokens, f"[PAD{len(vocab)}]"], types=[*vocab.types, 5], scores=scores)
    assert verify(padded, against=FIXTURES / SOURCES[name]).ok


@pytest.mark.parametrize(
    ("name", "change", "kind"),
    [
        ("unigram", lambda vocab: vocab.replace(scores=vocab.scores[:10]), "scores"),
        ("unigram", lambda vocab: vocab.replace(types=vocab.types[:10]), "types"),
        ("unigram", lambda vocab: vocab.replace(charsmap=vocab.charsmap[:999]), "charsmap"),
        (
            "unigram",
            lambda vocab: vocab.replace(tokens=[*vocab.tokens, "[PAD600]"], scores=[*vocab.scores, 0]),
            "types",
        ),
        ("spm", lambda vocab: vocab.replace(scores=None), "scores"),
        ("spm", lambda vocab: vocab.replace(model=None), "model"),
        ("spm", lambda vocab: vocab.replace(name="Distilled from Phi-3"), "name"),
        ("spm", lambda vocab: vocab.replace(special_ids={"eos": 9999}), "special-id"),
        ("spm", lambda vocab: with_item(vocab, "tokens", 400, vocab.tokens[401]), "moved-tokens"),
        ("spm", lambda vocab: with_item(vocab, "scores", 400, np.nan), "scores"),
        ("bpe", lambda vocab: vocab.replace(merges=None), "merges"),
        ("bpe", lambda vocab: vocab.replace(model="whitespace"), "model"),
        ("bpe", lambda vocab: vocab.replace(huggingface_json="{"), "huggingface-json"),
        ("wordpiece", lambda vocab: vocab.replace(clean_spaces=True), "clean_spaces"),
    ],
)
def test_a_broken_file_gets_a_report_and_no_error(name, change, kind):
    report = verify(change(fixture(name)), against=FIXTURES / SOURCES[name])
    assert [fault.kind for fault in blamed(report, "file")] == [kind]
    assert not blamed(report, "unexplained")


def test_the_wrong_source_altogether_is_explained():
    report = verify(fixture("bpe"), against=FIXTURES / "spm.model")
    assert {"model", "changed-tokens"} <= {fault.kind for fault in blamed(report, "file")}
    assert not blamed(report, "unexplained")
    assert (report.safe, report.cases) == (False, 2) and "another model's" in report.summary
    assert any('EOS token is 599 ("<|im_end|>")' in fault.cause for fault in blamed(report, "file"))


def test_tokens_put_in_at_the_start_are_named_as_the_lost_ones():
    vocab = fixture("wordpiece")
    shorter = vocab.replace(tokens=vocab.tokens[:500] + vocab.tokens[501:], types=np.delete(vocab.types, 500))
    causes = {fault.kind: fault.cause for fault in blamed(verify(shorter, against=FIXTURES / "wordpiece"), "file")}
    assert f'500 ("{vocab.tokens[500].decode()}")' in causes["lost-tokens"]


def test_the_verdict_says_why_llama_cpp_refuses_the_file():
    vocab = fixture("spm")
    report = verify(with_item(vocab, "tokens", 400, vocab.tokens[401]), against=FIXTURES / "spm.model")
    assert "tokens 400 and 401 are both" in report.summary


def test_flags_that_a_model_lacks_are_named_and_left_to_check():
    vocab = fixture("spm").replace_fields({"llama.block_count": KEYS["token_type_count"].field(1)})
    sound, doubtful = (verify(vocab.replace(add_eos=flag), against=FIXTURES / "spm.model") for flag in (False, True))
    assert (sound.uncompared, sound.safe, doubtful.safe) == (("add_bos", "add_eos"), True, False)
    assert "B001" in doubtful.summary
    assert verify(fixture("bpe"), against=FIXTURES / "bpe").uncompared == ()


def test_the_example_is_minimal_and_real():
    vocab = fixture("unigram").replace(charsmap=None)
    (fault,) = blamed(verify(vocab, against=FIXTURES / "unigram.model"), "file")
    assert len(fault.text) == 1
    assert list(fault.expected) == sentencepiece.SentencePieceProcessor(str(FIXTURES / "unigram.model")).encode(
        fault.text
    )
    assert list(fault.actual) == ggufvocab.Tokenizer(vocab).encode(fault.text, add_special=False).tolist()


def test_the_share_of_the_corpus(tmp_path):
    (tmp_path / "corpus.txt").write_bytes("\ufeffthe\r\nthe ﬁne\nthe\nthe\n".encode())
    vocab = fixture("unigram").replace(charsmap=None)
    report = verify(vocab, against=FIXTURES / "unigram.model", corpus=tmp_path / "corpus.txt")
    assert "25% of your corpus's lines" in report.summary and "1 of the corpus's 4 lines" in report.summary
    assert blamed(report, "file")[0].corpus_count == 1


def test_a_setting_with_no_key_is_the_formats_fault(tmp_path):
    folder = edited_folder(tmp_path, "bpe", lambda document: document["added_tokens"][1].update(rstrip=True))
    report = verify(fixture("bpe"), against=folder)
    (lost,) = blamed(report, "format")
    assert report.ok and "rstrip" in lost.cause and lost.text[:-1] == "<|im_start|>"
    assert list(lost.expected) == auto_tokenizer(str(folder)).encode(lost.text) == [598]
    assert not verify(fixture("bpe"), against=folder, strict=True).ok


def test_a_pattern_with_no_name_is_the_formats_fault(tmp_path):
    def split_at_vowels(document):
        split = {"type": "Split", "pattern": {"Regex": "[aeiou]"}, "behavior": "Isolated", "invert": False}
        steps = [split, document["pre_tokenizer"] | {"use_regex": False}]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}

    report = verify(fixture("bpe"), against=edited_folder(tmp_path, "bpe", split_at_vowels))
    [lost] = blamed(report, "format")
    assert lost.kind == "patterns" and re.match(
        r"The file splits .* into 1 word .*, and the source into 2 words", lost.cause
    )


@pytest.mark.parametrize("source", [".", "tokenizer.json"])
def test_a_step_that_no_dialect_runs_is_found_by_leaving_it_out(tmp_path, source):
    normalizer = {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]}
    folder = edited_folder(tmp_path, "bpe", lambda document: document.update(normalizer=normalizer))
    report = verify(fixture("bpe"), against=folder / source)
    causes = [lost.cause for lost in blamed(report, "format")]
    assert (
        'The source lower-cases the text, and the file does not. GGUF cannot store the normalizer "Lowercase".'
        in causes
    )
    assert any(cause.endswith('GGUF cannot store the normalizer "NFKC".') for cause in causes)
    assert not report.ok and not report.safe and "of English texts" in report.summary


def test_scores_on_another_scale_are_no_fault_but_flat_ones_are(tmp_path):
    shutil.copy(FIXTURES / "spm.model", tmp_path / "tokenizer.model")
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "add_bos_token": true}')
    (tmp_path / "config.json").write_text('{"model_type": "mistral"}')
    vocab = fixture("spm")
    assert verify(vocab.replace(scores=vocab.scores * 2), against=tmp_path).ok
    with open_reference(tmp_path, vocab) as reference:
        flat = vocab.replace(scores=[-1000.0] * len(vocab))
        assert [one.kind.name for one in compare(flat, reference.vocab) if one.storable and one.blame == "file"] == [
            "scores"
        ]


def test_a_file_that_follows_the_json_which_auto_tokenizer_ignores(tmp_path):
    def split_digits(document):
        steps = [{"type": "Digits", "individual_digits": True}, document["pre_tokenizer"]]
        document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}

    folder = edited_folder(tmp_path, "bpe", split_digits)
    config = folder / "tokenizer_config.json"
    config.write_text(config.read_text().replace("TokenizersBackend", "GPT2Tokenizer"))
    vocab = fixture("bpe").replace(pre="smollm")
    report = verify(vocab, against=folder)
    assert report.safe and [one.kind for one in blamed(report, "reference")] == ["source-warning"]
    assert verify(vocab, against=folder / "tokenizer.json").results[0].probes == 0
    assert not verify(vocab.replace(pre="qwen2"), against=folder).ok


def test_a_faithful_file_is_not_safe_for_a_corpus_that_mostly_differs():
    for corpus, safe in (["a\x0cb", *["the"] * 19], True), (["a\x0cb", "c\x0cd", "the"], False):
        report = verify(fixture("wordpiece"), against=FIXTURES / "wordpiece", corpus=corpus, fail_on="blame")
        assert (report.ok, report.safe) == (True, safe)


def test_a_tokenizer_json_runs_without_padding_or_truncation(tmp_path):
    def pad_and_cut(document):
        document["truncation"] = {"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
        document["padding"] = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_id": 0, "pad_type_id": 0}
        document["padding"] |= {"pad_token": "[PAD]", "pad_to_multiple_of": None}

    folder = edited_folder(tmp_path, "wordpiece", pad_and_cut)
    assert verify(fixture("wordpiece"), against=folder / "tokenizer.json").results[0].probes == 0


def test_a_repositorys_code_is_not_run(tmp_path):
    folder = shutil.copytree(FIXTURES / "bpe", tmp_path / "bpe")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...\n")
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(GGUFVocabError, match="never run"):
        verify(fixture("bpe"), against=folder)
    assert not (tmp_path / "ran").exists()


def test_wrong_decoding_is_noticed(monkeypatch):
    real = SentencePieceReference._decode
    monkeypatch.setattr(
        SentencePieceReference, "_decode", lambda self, ids, **how: real(self, ids, **how).replace(b"x", b"y")
    )
    (odd,) = blamed(verify(fixture("spm"), against=FIXTURES / "spm.model"), "unexplained")
    assert (odd.stage, odd.text, odd.expected, odd.actual) == ("decode", "x", "y", "x")


def test_a_function_is_held_to_the_closest_dialect():
    processor = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm.model"))
    report = verify(fixture("spm"), against=processor.encode)
    assert report.ok and (report.results[0].dialect, report.results[0].probes) == ("sentencepiece", 0)
    assert not verify(fixture("spm"), against=processor.encode, dialect="llama.cpp").ok


def test_a_faulty_function_is_unexplained():
    tokenizer = ggufvocab.Tokenizer(fixture("spm"))
    report = verify(fixture("spm"), against=lambda text: tokenizer.encode(text.replace("qu", "k")))
    assert [(one.blame, one.text) for one in report.differences] == [("unexplained", "qu")]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"against": FIXTURES / "spm.gguf"}, "ggufvocab diff"),
        ({"against": "absent/tokenizer.model"}, "does not exist"),
        ({"against": "tokenizer.modle"}, "does not exist"),
        ({"against": FIXTURES.parent / "stored"}, "holds no tokenizer"),
        ({"against": str.split}, "returns .*Hello.* not a list of ids"),
        ({"against": __file__}, "not a whole SentencePiece model"),
        ({"against": FIXTURES / "spm.model", "corpus": "absent.txt"}, "absent.txt"),
        ({"against": FIXTURES / "spm.model", "corpus": [b"caf\xe9"]}, "not UTF-8"),
        ({"against": FIXTURES / "spm.model", "dialect": "hf"}, "describe a function"),
        ({"against": str.encode, "dialect": "nonsense"}, "nonsense"),
    ],
)
def test_bad_input(options, words):
    with pytest.raises(GGUFVocabError, match=words):
        verify(fixture("spm"), **options)


def test_a_corpus_of_surrogates_is_refused():
    with pytest.raises(InputError, match="not UTF-8"):
        verify(fixture("spm"), against=FIXTURES / "spm.model", corpus=["\ud800"])


@pytest.mark.parametrize("name", SOURCES)
def test_the_pinned_llama_cpp_agrees_in_everything(name):
    report = verify(FIXTURES / f"{name}.gguf", against=llama_cpp_pinned(), strict=True)
    assert report.differences == () and "f5e6915" in report.reference


@pytest.mark.parametrize("name", SOURCES)
def test_the_released_llama_cpp_differs_only_in_known_ways(name):
    report = verify(fixture(name), against=llama_cpp_release() / "bin/llama-tokenize")
    assert report.ok and {one.blame for one in report.differences} <= {"reference"}
    assert name != "wordpiece" or any("combining marks" in one.cause for one in report.differences)


def test_llama_cpp_sees_a_vocabulary_as_changed_in_memory():
    assert verify(fixture("spm").replace(add_bos=False), against=llama_cpp_pinned(), strict=True).ok


def test_the_program_runs_where_it_has_no_library_beside_it(tmp_path):
    program = tmp_path / "llama-tokenize"
    program.write_text(f'#!/bin/sh\nexec "{llama_cpp_release()}/bin/llama-tokenize" "$@"\n')
    program.chmod(0o755)
    report = verify(fixture("unigram"), against=program, strict=True)
    assert report.ok and report.results[0].decoding is None
