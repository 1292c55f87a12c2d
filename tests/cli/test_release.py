"""`verify` as a publisher's one gate, and its agreement with `fix` and `check`."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from families import family
from parity import EXHAUSTIVE
from platforms import posix_only, words_of
from support import FIXTURES, llama_cpp_pinned, run

import ggufvocab
from ggufvocab.audit import references
from ggufvocab.audit.verify import release
from ggufvocab.container.header import header_bytes
from ggufvocab.fields import Field, ValueType
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Tensor

SPM, BPE = (ggufvocab.read(FIXTURES / f"{name}.gguf") for name in ("spm", "bpe"))
MODEL = FIXTURES / "spm.model"


def labelled(vocab, **keys):
    return vocab.replace_fields({f"general.{key}": Field(ValueType.STRING, text) for key, text in keys.items()})


def commands(output):
    return [words_of(line)[1:] for line in output.splitlines() if line.startswith("  ggufvocab fix ")]


def native(text):
    """Returns `text` with this system's separator in its paths."""
    return text.replace("/", os.sep)


def lines(*arguments, **options):
    return [json.loads(line) for line in run("verify", *arguments, "--json", **options).stdout.splitlines()]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()


@pytest.fixture
def quants():
    for name in ("F16", "Q4", "Q8"):
        ggufvocab.write(labelled(SPM, name=f"model {name}"), f"out/{name}.gguf")
    ggufvocab.write(SPM.replace(add_space_prefix=False), "out/Q5 K.gguf")
    ggufvocab.write(labelled(ggufvocab.Vocab(), architecture="clip"), "out/mmproj.gguf")


def test_the_odd_quant_is_named_first_and_repaired_by_the_last_line(quants):
    result = run("verify", "out", "--against", MODEL)
    assert result.exit_code == 1
    assert result.stdout.startswith(native("Not safe to ship: 1 of 4 files fails (out/Q5 K.gguf).\n"))
    assert "odd one out, and differs from 3 other files in add_space_prefix" in result.stdout
    assert native("out/mmproj.gguf was left out") in result.stdout
    [command] = commands(result.stdout)
    assert words_of(result.stdout.splitlines()[-1])[1:] == command and run(*command).exit_code == 0
    assert run("verify", "out", "--against", MODEL, "--fail-on", "unsafe").stdout.startswith("Safe to ship")


def with_tensor(path, kind, size):
    """Writes the SPM fixture with a tensor of 64 numbers, of that type and that many bytes."""
    head = header_bytes(SPM.fields, [Tensor("weight", (64,), kind, 0)])
    Path(path).write_bytes(head + bytes(-len(head) % 32 + size))


def test_quants_with_the_same_keys_differ_in_their_tensors():
    with_tensor("out/a-F32.gguf", 0, 256)
    with_tensor("out/b-NVFP4.gguf", 40, 64)
    with_tensor("out/c-cut.gguf", 0, 100)
    plain, new, cut = lines("out", "--against", MODEL)
    assert (plain["safe"], new["safe"], cut["safe"]) == (True, True, False)
    assert (plain["oldest_build"]["build"], new["oldest_build"]["build"]) == (None, 8297)  # NVFP4 came in b8297
    assert "b8297" in run("verify", "out", "--against", MODEL).stdout


def test_without_a_source_each_quant_has_its_own_oldest_build():
    with_tensor("out/a-F32.gguf", 0, 256)
    with_tensor("out/b-NVFP4.gguf", 40, 64)
    assert [one["oldest_build"]["build"] for one in lines("out")] == [None, 8297]


def test_two_files_are_both(quants):
    assert "That holds for both files," in run("verify", "out/Q4.gguf", "out/Q8.gguf", "--against", MODEL).stdout


def test_files_with_different_tokenizers_can_all_be_safe_or_all_fail():
    ggufvocab.write(SPM, "out/a.gguf")
    ggufvocab.write(SPM.add_tokens(["<|a|>"], special=True), "out/b.gguf")
    result = run("verify", "out", "--against", MODEL)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (
        0,
        "Safe to ship: both files, though they hold 2 different tokenizers.",
    )
    result = run("verify", "out", "--against", FIXTURES / "unigram.model")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (1, "Not safe to ship: neither of the 2 files is safe.")


def test_without_a_source_a_fault_is_unsafe_and_check_is_advised():
    ggufvocab.write(SPM, "out/a.gguf")
    ggufvocab.write(SPM.replace(scores=SPM.scores[:-1]), "out/b.gguf")
    result = run("verify", "out")
    assert result.exit_code == 1 and result.stdout.startswith("Not safe to ship: 1 of 2 files fails")
    assert "can be repaired without the source" in result.stdout and not commands(result.stdout)


def test_json_has_a_line_a_file_and_each_sees_the_whole_corpus(quants):
    reports = lines("out", "out/Q4.gguf", "--against", MODEL, "--corpus", "-", input="the\n\na\n")
    assert [(Path(one["file"]).as_posix(), one["safe"], one["corpus_cases"]) for one in reports] == [
        ("out/F16.gguf", True, 3),
        ("out/Q4.gguf", True, 3),
        ("out/Q5 K.gguf", False, 3),
        ("out/Q8.gguf", True, 3),
    ]
    assert reports[2]["results"][-1]["corpus"] == 2  # a space is missing before each line but the empty one


@pytest.mark.parametrize(
    ("good", "change", "source"), [(BPE, {"pre": "qwen2"}, "bpe"), (SPM, {"add_space_prefix": False}, "spm.model")]
)
def test_the_reference_is_loaded_once_and_each_tokenizer_verified_once(monkeypatch, good, change, source):
    calls = []
    for module, name in (references, "_load_source"), (release, "verify_with"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name, **k: calls.append(name) or real(*a, **k))
    for name, vocab in {"a": good, "b": good, "c": good.replace(**change), "d": good}.items():
        ggufvocab.write(vocab, f"out/{name}.gguf")
    assert run("verify", "out", "--against", FIXTURES / source).exit_code == 1
    assert sorted(calls) == ["_load_source", "verify_with", "verify_with"]


def test_a_kept_reference_is_fitted_to_each_file():
    ggufvocab.write(SPM.add_tokens(["<|a|>"], special=True), "out/a.gguf")
    ggufvocab.write(SPM.add_tokens(["<|b|>", "<|c|>"], special=True), "out/b.gguf")
    assert [(one["tokens"], one["safe"]) for one in lines("out", "--against", MODEL)] == [(601, True), (602, True)]


def test_a_file_that_cannot_be_read_fails_the_folder(quants):
    Path("out/Q5 K.gguf").write_bytes(Path("out/Q4.gguf").read_bytes()[:200])
    ggufvocab.write(labelled(ggufvocab.Vocab(), architecture="llama"), "out/empty.gguf")
    result = run("verify", "out", "--against", MODEL)
    assert result.exit_code == 2 and result.stdout.startswith("Not safe to ship: 2 of 5 files fail")
    assert [one["safe"] for one in lines("out", "--against", MODEL)] == [True, True, False, True, False]


@posix_only
def test_check_and_verify_find_the_same_files_in_a_folder(quants):
    Path("kept").mkdir()
    Path("out/Q5 K.gguf").rename("kept/Q5.gguf")
    Path("out/linked").symlink_to("../kept")
    Path("kept/loop").symlink_to("../out")
    ggufvocab.write(labelled(ggufvocab.Vocab(), architecture="llama"), "out/no-tokenizer.gguf")
    for count in 2, 3:  # the first shards of an earlier split and a later one
        Path(f"out/big-00001-of-0000{count}.gguf").write_bytes(b"GGUF")
    wanted = ["F16", "Q4", "Q8", "big-00001-of-00002", "big-00001-of-00003", "linked/Q5", "no-tokenizer"]
    for command in ("check", "out"), ("verify", "out", "--against", MODEL):
        result = run(*command, "--json")
        assert [json.loads(line)["file"] for line in result.stdout.splitlines()] == [
            f"out/{one}.gguf" for one in wanted
        ]
        assert result.exit_code == 2


def test_only_check_takes_a_file_of_another_kind_of_program_for_a_companion():
    ggufvocab.write(SPM, "out/encoder.gguf")
    ggufvocab.write(labelled(ggufvocab.Vocab(), architecture="flux"), "out/diffusion.gguf")
    result = run("check", "out")
    assert result.exit_code == 0 and 'is a GGUF of architecture "flux"' in result.stderr
    assert run("verify", "out", "--against", MODEL).exit_code == 2


def test_files_in_doubt_are_not_said_to_fail(quants):
    ggufvocab.write(SPM.replace(chat_template="{{ messages[0].content }}<|user|>"), "out/doubt.gguf")
    result = run("verify", "out", "--against", MODEL)
    assert result.stdout.startswith(
        native("Not safe to ship: 1 of 5 files fails (out/Q5 K.gguf), and 1 more is in doubt (out/doubt.gguf).\n")
    )
    reports = map(json.loads, run("verify", "out", "--against", MODEL, "--json").stdout.splitlines())
    unsafe = {Path(one["file"]).name: one["undecided"] for one in reports if not one["safe"] or one["undecided"]}
    assert unsafe == {"Q5 K.gguf": False, "doubt.gguf": True}
    Path("out/Q5 K.gguf").unlink()
    result = run("verify", "out", "--against", MODEL, "--markdown", "--fail-on", "unsafe")
    assert result.exit_code == 1 and "Not known to be safe to ship: 1 of 4 files is in doubt" in result.stdout
    assert "| doubt.gguf | **Not known to be safe** |" in result.stdout


def test_a_folder_of_projectors_holds_no_model():
    for name in "ab":
        ggufvocab.write(labelled(ggufvocab.Vocab(), architecture="clip"), f"out/{name}.gguf")
    for result in run("check", "out"), run("verify", "out", "--against", MODEL):
        assert result.exit_code == 2 and "holds no .gguf file of a model" in result.stderr


def test_an_error_of_check_is_unsafe_and_passes_only_on_request():
    ggufvocab.write(SPM.replace(chat_template="{% if %}"), "out/a.gguf")
    result = run("verify", "out", "--against", MODEL, "--fail-on", "blame")
    assert result.exit_code == 0 and result.stdout.startswith("Not safe") and "--fail-on blame" in result.stderr
    assert "C001" in result.stdout and not commands(result.stdout)
    [report] = lines("out", "--against", MODEL)
    assert (report["ok"], report["safe"], report["findings"][0]["code"]) == (False, False, "C001")


def test_an_engine_that_agrees_is_not_said_to_depart_because_nothing_is_known_to_be_safe(quants):
    result = run("verify", "out", "--against", llama_cpp_pinned(), "--fail-on", "unsafe")
    assert result.exit_code == 1 and result.stdout.startswith("llama.cpp agrees with ggufvocab on all 4 files.")


def test_an_allowed_difference_is_listed_and_outlives_the_repair():
    ggufvocab.write(SPM.replace(add_space_prefix=False), "chosen.gguf")
    options = "--against", MODEL, "--allow", "add_space_prefix", "--fail-on", "unsafe"
    result = run("verify", "chosen.gguf", *options)
    assert result.exit_code == 0 and result.stdout.startswith("Safe to ship")
    assert "Accepted with --allow" in result.stdout and "add_space_prefix is false" in result.stdout
    ggufvocab.write(SPM.replace(add_space_prefix=False, special_ids={"eos": 300}), "both.gguf")
    [command] = commands(run("verify", "both.gguf", *options).stdout)
    assert run(*command).exit_code == 0
    fixed = ggufvocab.read("fixed.gguf")
    assert (fixed.get("add_space_prefix"), fixed.special_ids["eos"]) == (False, 2)
    idle = run("verify", "chosen.gguf", "--against", MODEL, "--allow", "add_bos")
    assert idle.exit_code == 1 and "--allow has no effect" in idle.stderr


def test_the_source_is_found_beside_the_model_or_asked_for():
    Path("out/Q4").mkdir()
    ggufvocab.write(SPM, "out/Q4/a.gguf")
    result = run("verify", "out")
    assert result.exit_code == 1 and "Give --against" in " ".join(result.stdout.split())
    shutil.copy(MODEL, "out/tokenizer.model")
    assert [(one["against"], one["safe"]) for one in lines("out")] == [(native("out/tokenizer.model"), True)]


@posix_only
def test_markdown_and_the_page_hold_the_command_and_keep_text_as_text(quants, tmp_path):
    ggufvocab.write(SPM.add_tokens(["<b>|*x*"]), "out/[a](b).gguf")
    result = run("verify", tmp_path / "out", "--against", MODEL, "--markdown", "--html", "page.html")
    assert "| Q5 K.gguf | **Not safe** | spm.model" in result.stdout and "| Q8.gguf | Safe |" in result.stdout
    prose = "\n".join(line for line in result.stdout.splitlines() if not line.startswith("    "))
    assert "&#60;b&#62;&#124;&#42;x&#42;" in prose and "[a]" not in prose
    page = Path("page.html").read_text(encoding="utf-8")
    assert "ggufvocab fix 'out/Q5 K.gguf' --from /path/to/spm.model --in-place" in result.stdout
    assert "--from /path/to/spm.model --in-place" in page and "Q8.gguf" in page
    assert str(tmp_path) not in page + result.stdout and str(FIXTURES) not in page + result.stdout


def test_tokens_are_shown_as_text_and_json_keeps_their_spelling():
    token = BPE.id_of("Ġworld")
    ggufvocab.write(BPE.replace(tokens=BPE.tokens.with_items({token: "ĠthÃ©".encode()})), "a.gguf")
    arguments = "a.gguf", "--against", FIXTURES / "bpe/tokenizer.json"
    for output in run("verify", *arguments, "-v").stdout, run("diff", FIXTURES / "bpe.gguf", "a.gguf").stdout:
        assert "␣thé" in output and "␣world" in output and "Ġ" not in output
    assert "Ġworld" in lines(*arguments)[0]["differences"][0]["expected_pieces"]


def test_a_cause_says_which_side_does_what_and_is_folded_if_harmless():
    arguments = "verify", FIXTURES / "wordpiece.gguf", "--against", FIXTURES / "wordpiece"
    brief, full = run(*arguments).stdout, run(*arguments, "--verbose").stdout
    assert "Hugging Face treats a word of over 100 characters as unknown, and llama.cpp does not." in brief
    assert "  transformers  " in full and "  transformers  " not in brief


def changed(values, token, value):
    values = values.copy()
    values[token] = value
    return values


def ordinary(vocab, rng):
    return rng.choice([token for token in range(300, 590) if vocab.types[token] == TokenType.NORMAL])


def swapped(vocab, rng):
    one, other = ordinary(vocab, rng), ordinary(vocab, rng)
    return vocab.replace(tokens=vocab.tokens.with_items({one: vocab.tokens[other], other: vocab.tokens[one]}))


MUTATIONS = [
    swapped,
    lambda v, rng: v.replace(tokens=v.tokens.with_items({ordinary(v, rng): b"zzq"})),
    lambda v, rng: v.replace(types=changed(v.types, ordinary(v, rng), rng.choice([2, 3, 4, 5, 6]))),
    lambda v, rng: v.replace(types=[1] * len(v)),
    lambda v, rng: v if v.scores is None else v.replace(scores=changed(v.scores, ordinary(v, rng), -1000)),
    lambda v, rng: v.replace(scores=None, charsmap=None),
    lambda v, rng: v.replace(merges=v.merges and list(v.merges)[: rng.randrange(300)]),
    lambda v, rng: v.replace(pre=rng.choice([None, "qwen2", "llama-bpe", "smollm", "nonsense"])),
    lambda v, rng: v.replace(model=rng.choice(["llama", "t5", "gpt2", "bert"])),
    lambda v, rng: v.replace(special_ids={rng.choice(["bos", "eos", "unk"]): rng.choice([None, 400, 9999])}),
    lambda v, rng: v.replace(**{rng.choice(["add_bos", "add_eos", "add_space_prefix"]): rng.random() < 0.5}),
    lambda v, rng: v.replace(**{rng.choice(["remove_extra_whitespaces", "lowercase"]): rng.random() < 0.5}),
    lambda v, rng: v.add_tokens(["<extra>"], special=rng.random() < 0.5),
    lambda v, rng: v.replace(name="phi-3"),
]
SOURCES = {"spm": "spm.model", "unigram": "unigram.model", "bpe": "bpe", "wordpiece": "wordpiece"}


def assert_commands_agree(model, source, *options):
    """Returns whether there was anything to repair."""
    first = run("verify", model, "--against", source, *options)
    if first.exit_code == 0:
        assert not commands(first.stdout)
        return False
    [command] = commands(first.stdout)
    fixed = run(*command)
    assert fixed.exit_code == 0, fixed.stdout
    assert run("verify", "fixed.gguf", "--against", source, *options).exit_code == 0
    assert run("check", "fixed.gguf").exit_code == 0
    assert not ggufvocab.fix("fixed.gguf", unsafe=True, dry_run=True).changes
    return True


@pytest.mark.parametrize("name", SOURCES)
def test_the_printed_command_repairs_any_mutated_file_for_good(name):
    repaired = 0
    for seed in range(60 if EXHAUSTIVE else 3):
        rng, vocab = random.Random(f"{name} {seed}"), ggufvocab.read(FIXTURES / f"{name}.gguf")
        for mutation in rng.sample(MUTATIONS, rng.randint(1, 3)):
            vocab = mutation(vocab, rng)
        ggufvocab.write(vocab, "broken.gguf", force=True)
        Path("fixed.gguf").unlink(missing_ok=True)
        print("seed", seed)
        repaired += assert_commands_agree("broken.gguf", FIXTURES / SOURCES[name])
    assert repaired


def test_a_fine_tune_that_lost_its_digit_splitting_when_it_was_saved():
    """As transformers 5 saves SmolLM2. `check` alone would hold that the base model's pre-tokenizer is right."""
    shutil.copytree(family("smollm2") / "source", "tuned")
    pipeline = json.loads(Path("tuned/tokenizer.json").read_bytes())
    pipeline["pre_tokenizer"] = pipeline["pre_tokenizer"]["pretokenizers"][1]
    Path("tuned/tokenizer.json").write_text(json.dumps(pipeline), encoding="utf-8")
    model = family("smollm2") / "official.gguf"
    timid = run("fix", model, "--from", "tuned", "-o", "copy.gguf")
    assert timid.exit_code == 1 and "--unsafe" in timid.stdout and not Path("copy.gguf").exists()
    assert assert_commands_agree(model, "tuned")
    assert ggufvocab.read("fixed.gguf").pre == "gpt-2"


def model_of(vocab, architecture):
    layers = {f"{architecture}.block_count": Field(ValueType.UINT32, 1)}
    return labelled(vocab, architecture=architecture).replace_fields(layers)


def undoes_nothing(code, severity):
    """On fixed.gguf, which `fix --from` has made."""
    [finding] = [one for one in ggufvocab.check("fixed.gguf").findings if one.code == code]
    assert (finding.severity, finding.fix) == (severity, None) and "source is the same" in finding.message
    assert not ggufvocab.fix("fixed.gguf", unsafe=True, dry_run=True).changes


ODD_SOURCES = {
    "A006": lambda: ggufvocab.read(FIXTURES / "unigram.gguf").replace(charsmap=None),
    "B001": lambda: model_of(SPM, "llama").replace(add_eos=True),
    "B002": lambda: model_of(ggufvocab.read(FIXTURES / "unigram.gguf"), "t5").replace(add_eos=False),
    "B003": lambda: model_of(SPM, "llama").replace(add_bos=False),
    "S004": lambda: model_of(SPM, "llama").replace(special_ids={"eos": 1}),
}


@pytest.mark.parametrize("code", ODD_SOURCES)
def test_a_source_overrules_a_warning_whose_repair_verify_would_undo(code):
    vocab = ODD_SOURCES[code]()
    ggufvocab.convert(vocab, "source")
    assert {one.reason for one in ggufvocab.fix(vocab, "guessed.gguf", unsafe=True).changes} == {code}
    # With no charsmap to make a space of it, only Hugging Face ends a word at a line break.
    assert assert_commands_agree("guessed.gguf", "source", *(["--allow", "any-whitespace"] if code == "A006" else []))
    undoes_nothing(code, "info")


def test_an_error_that_the_source_has_too_stays_without_its_repair():
    vocab = BPE.replace(chat_template="\ufeff" + BPE.get("chat_template"))
    ggufvocab.convert(vocab, "source")
    report = ggufvocab.verify(vocab, against="source")
    assert not report.safe and [(one.code, one.fix) for one in report.findings] == [("C008", None)]
    assert not ggufvocab.fix(BPE, "fixed.gguf", source="source").ok
    undoes_nothing("C008", "error")
    other = ggufvocab.read("fixed.gguf").replace(chat_template=vocab.get("chat_template") + " ")
    assert [one.fix for one in ggufvocab.check(other, select="C008").findings] == ["safe"]


def test_a_model_file_does_not_confirm_what_it_does_not_say():
    vocab = model_of(SPM.add_tokens(["<pad>"], special=True), "llama").replace(add_eos=True, special_ids={"eos": 600})
    assert [one.code for one in ggufvocab.fix(vocab, source=MODEL, dry_run=True).remaining] == ["S004", "B001"]


def test_the_note_of_the_first_release_still_counts():
    vocab = BPE.replace(pre="smollm")
    noted = vocab.replace_fields({"ggufvocab.confirmed_pre": Field(ValueType.STRING, "smollm")})
    assert [ggufvocab.check(one).ok for one in (vocab, noted)] == [False, True]


def test_a_file_that_is_not_safe_fails_by_default_whoever_is_to_blame():
    """It holds the source's data, but names a full stop as the end of a turn."""
    ggufvocab.write(BPE.replace(special_ids={"eot": 13}), "m.gguf")
    arguments = "verify", "m.gguf", "--against", FIXTURES / "bpe/tokenizer.json"
    result = run(*arguments)
    assert result.stdout.startswith("Not safe to ship") and result.exit_code == 1
    assert not ggufvocab.verify("m.gguf", against=FIXTURES / "bpe/tokenizer.json").ok


def test_the_commands_of_a_shared_report_repair_the_files_that_they_are_for(monkeypatch):
    names = "models/a/m.gguf", "models/b/m.gguf", "here/-x.gguf"
    for name in names:
        Path(name).parent.mkdir(parents=True)
        ggufvocab.write(SPM.replace(add_space_prefix=False), name)
    folders, source = [Path(name).absolute() for name in ("models", "here")], Path(shutil.copy(MODEL, ".")).absolute()
    monkeypatch.chdir("here")
    report = run("verify", *folders, "--against", source, "--markdown").stdout
    assert str(source.parent) not in report
    for command in commands(report.replace("    ggufvocab", "  ggufvocab")):
        assert run(*command).exit_code == 0
    assert run("verify", *folders, "--against", source).exit_code == 0


def test_a_shared_report_neither_shows_nor_guesses_a_distant_folder():
    ggufvocab.write(SPM.replace(add_space_prefix=False), "m.gguf")
    report = run("verify", "m.gguf", "--against", MODEL, "--markdown").stdout
    assert "--from /path/to/spm.model" in report and "the real folder in place of /path/to" in report


def test_a_file_whose_edit_was_cut_short_is_not_sound():
    for ending in ("", ".journal"):
        shutil.copy(FIXTURES.parent / f"stored/torn-2.gguf{ending}", f"torn.gguf{ending}")
    assert "F002" in run("check", "torn.gguf").stdout
