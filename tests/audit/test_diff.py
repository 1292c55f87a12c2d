import pytest
from support import FIXTURES, fixture, llama_cpp_pinned

import ggufvocab
from ggufvocab.audit import fingerprint as hashing
from ggufvocab.audit.diff import diff
from ggufvocab.audit.references.llama_cpp import LibLlama
from ggufvocab.dialects import LLAMA_CPP

NAMES = ("unigram", "spm", "bpe", "wordpiece")


def fingerprint(vocab):
    return hashing.fingerprint(vocab, LLAMA_CPP.load(vocab))


def changed(vocab, name, values):
    items = list(getattr(vocab, name))
    for at, value in values.items():
        items[at] = value
    return vocab.replace(**{name: items})


def kinds(report):
    return {change.kind: change.ids for change in report.changes}


@pytest.mark.parametrize("name", NAMES)
def test_a_file_equals_itself_under_any_harmless_name(name):
    report = diff(FIXTURES / f"{name}.gguf", fixture(name).replace(name="Other Q4_K_M"))
    assert (report.same_tokenization, report.changes, report.example) == (True, (), None)


@pytest.mark.parametrize("name", NAMES)
def test_padding_is_told_from_a_real_change(name):
    vocab = fixture(name)
    scores = None if vocab.scores is None else [*vocab.scores, -10000.0]
    padded = vocab.replace(tokens=[*vocab.tokens, "[PAD600]"], types=[*vocab.types, 5], scores=scores)
    report = diff(vocab, padded)
    assert report.same_tokenization and kinds(report) == {"padding": (600,)}
    report = diff(padded, padded.add_tokens(["<new>"], fill_padding=True))
    assert not report.same_tokenization and kinds(report) == {"added": (600,)} and report.example.text == "<new>"


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("spm", lambda v: changed(v, "tokens", {306: v.tokens[307], 307: v.tokens[306]}), {"moved", "scores"}),
        ("spm", lambda v: changed(v, "tokens", {306: b"zq"}), {"added", "removed"}),
        ("spm", lambda v: changed(v, "types", {1: 4}), {"retyped"}),
        ("spm", lambda v: v.replace(add_space_prefix=False), {"flag"}),
        ("spm", lambda v: v.replace(special_ids={"bos": 2}), {"special"}),
        ("spm", lambda v: v.replace(model="t5"), {"model"}),
        ("unigram", lambda v: changed(v, "scores", {3: -90.0}), {"scores"}),
        ("unigram", lambda v: v.replace(charsmap=None), {"charsmap"}),
        ("bpe", lambda v: v.replace(merges=v.merges[1:]), {"merges"}),
        ("bpe", lambda v: v.replace(pre="llama-bpe"), {"pre"}),
        ("wordpiece", lambda v: v.replace(lowercase=False), {"flag"}),
    ],
)
def test_llama_cpp_parts_on_the_example(name, change, expected, tmp_path):
    files = FIXTURES / f"{name}.gguf", tmp_path / "changed.gguf"
    ggufvocab.write(change(fixture(name)), files[1])
    report = diff(*files)
    example = report.example
    assert not report.same_tokenization and set(kinds(report)) == expected
    assert example.a != example.b and len(example.text) <= 8
    for file, ids in zip(files, (example.a, example.b), strict=True):
        with LibLlama(llama_cpp_pinned(), file) as llama:
            assert llama.encode(example.text, True, example.parse_special) == list(ids)


@pytest.mark.parametrize(
    ("name", "changes", "kind", "words"),
    [
        ("bpe", {"chat_template": "{{ messages }}"}, "template", "different chat templates"),
        ("bpe", {"special_ids": {"eos": 5}}, "special", "stop at different tokens"),
        ("bpe", {"pre": "mpt"}, "pre", "alike."),
        ("bpe", {"clean_spaces": True}, "flag", "may decode differently"),
        ("spm", {"add_space_prefix": None}, "flag", "alike."),
    ],
)
def test_a_change_that_leaves_the_ids_alone(name, changes, kind, words):
    report = diff(fixture(name), fixture(name).replace(**changes))
    assert report.same_tokenization and set(kinds(report)) == {kind} and words in report.summary


def test_a_refused_file_differs():
    report = diff(fixture("bpe"), fixture("bpe").replace(pre="nonsense"))
    assert not report.same_tokenization and report.example.b is None


def test_a_name_that_changes_the_ids(shared, faults):
    report = diff(shared / "upstream/ggml-vocab-phi-3.gguf", faults / "renamed-phi3.gguf")
    assert set(kinds(report)) == {"name"} and len(report.example.a) < len(report.example.b)


def test_swapped_tokens(shared, faults):
    report = diff(shared / "upstream/ggml-vocab-llama-spm.gguf", faults / "tokens-swapped.gguf")
    assert kinds(report)["moved"] == (20000, 20001)


def test_the_container_does_not_touch_the_fingerprint(shared, faults):
    files = [faults / f"fine-{name}.gguf" for name in ("v2", "big-endian", "charsmap-int8")]
    assert len({fingerprint(ggufvocab.read(file)) for file in (*files, shared / "models/t5-small.gguf")}) == 1
    files = [
        faults / "fine-embedding.gguf",
        faults / "scores-integer.gguf",
        shared / "upstream/ggml-vocab-llama-spm.gguf",
    ]
    assert len({fingerprint(ggufvocab.read(file)) for file in files}) == 1


def test_each_fixture_has_its_own_fingerprint():
    assert len({fingerprint(fixture(name)) for name in NAMES}) == len(NAMES)


def _grown(vocab, count):
    return vocab.add_tokens([f"<{number}>" for number in range(count)])


def _respelt(vocab, token):
    return vocab.replace(tokens=[b"new" if at == token else text for at, text in enumerate(vocab.tokens)])


# From the BPE fixture, a draft, and why llama.cpp's common_speculative_are_compatible refuses it, if it does.
DRAFTS = {
    "same": (lambda vocab: vocab, None),
    "other merges and split": (lambda vocab: vocab.replace(merges=vocab.merges[:9], pre="qwen2"), None),
    "other BPE": (lambda vocab: vocab.replace(model="whitespace"), None),
    "other EOS, not added": (lambda vocab: vocab.replace(special_ids={"eos": 597}), None),
    "128 more": (lambda vocab: _grown(vocab, 128), None),
    "129 more": (lambda vocab: _grown(vocab, 129), "B has 129 more tokens"),
    "token 4": (lambda vocab: _respelt(vocab, 4), None),
    "token 5": (lambda vocab: _respelt(vocab, 5), 'token 5 is "&" in A and "new" in B'),
    "adds BOS": (lambda vocab: vocab.replace(add_bos=True), "only B adds BOS"),
    "adds BOS by default": (lambda vocab: vocab.replace(add_bos=None, pre="llama3"), "only B adds BOS"),
    "adds EOS": (lambda vocab: vocab.replace(add_eos=True), "only B adds EOS"),
    "SPM": (lambda vocab: vocab.replace(model="llama"), "A is byte-level BPE and B is SentencePiece BPE"),
    "refused": (lambda vocab: vocab.replace(pre="gpt2"), "cannot load B"),
}


@pytest.mark.parametrize("name", DRAFTS)
def test_draft_models(name):
    (change, obstacle), target = DRAFTS[name], ggufvocab.read(FIXTURES / "bpe.gguf")
    report = ggufvocab.diff(target, change(target))
    assert report.draft_compatible is (obstacle is None)
    assert (obstacle or "can be") in report.draft_summary


def test_a_draft_must_add_the_same_bos():
    target = ggufvocab.read(FIXTURES / "spm.gguf")
    assert (
        "BOS that is added is 1 in A and 2 in B"
        in ggufvocab.diff(target, target.replace(special_ids={"bos": 2})).draft_summary
    )
