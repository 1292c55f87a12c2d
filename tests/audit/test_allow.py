"""`--allow` has one grammar in every command, and never accepts more than it names."""

import pytest
import sentencepiece
from support import FIXTURES, fixture, run

import ggufvocab
from ggufvocab.audit.allow import Allow
from ggufvocab.errors import InputError

SOURCES = {"verify": ["--against", FIXTURES / "bpe"], "fix": ["--dry-run"], "edit": ["--dry-run", "--set", "pre=gpt-2"]}


@pytest.mark.parametrize("given", ["P003", "p003", "P", "pre-wrong", "PRE-WRONG", "add_bos,P003", "add_bos P003"])
def test_a_rule_is_named_by_its_code_the_start_of_that_or_its_name(given):
    assert "P003" in Allow([given]) and "C002" not in Allow([given])


def test_a_joined_kind_is_accepted_whole_or_by_all_of_its_parts():
    assert "unicode+patterns" in Allow(["unicode+patterns"]) and "unicode+patterns" in Allow(["patterns, unicode"])
    assert "unicode+patterns" not in Allow(["unicode"]) and "patterns" not in Allow(["unicode+patterns"])


@pytest.mark.parametrize("command", SOURCES)
def test_every_command_takes_kinds_and_rules_and_refuses_any_other_name(command):
    arguments = command, FIXTURES / "bpe.gguf", *SOURCES[command]
    assert run(*arguments, "--allow", "add_bos,pre-wrong", "--allow", "C").exit_code == 0
    refused = run(*arguments, "--allow", "pre-wrnog")
    assert refused.exit_code == 2 and "Did you mean pre-wrong?" in refused.stderr


@pytest.mark.parametrize("name", ["file:add_bos", "unicode+nothing", "+"])
def test_a_name_that_is_never_printed_is_refused(name):
    with pytest.raises(InputError, match="names no kind"):
        Allow([name])


def test_fix_leaves_alone_a_rule_that_is_allowed_by_name():
    wrong = fixture("bpe").replace(pre="llama-bpe")
    assert [change.kind for change in ggufvocab.fix(wrong, unsafe=True, dry_run=True).changes] == ["pre"]
    assert not ggufvocab.fix(wrong, unsafe=True, allow=["pre-wrong"], dry_run=True).changes


def test_accepting_what_llama_cpp_does_with_a_charsmap_does_not_accept_a_lost_one(tmp_path):
    """llama.cpp never applies the charsmap of an SPM, which SentencePiece does."""
    with (tmp_path / "nfkc.model").open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            input=__file__, model_writer=model, model_type="bpe", vocab_size=400, byte_fallback=True, minloglevel=2
        )
    source = tmp_path / "nfkc.model"
    sound = ggufvocab.read(source)
    ggufvocab.write(ggufvocab.Vocab(sound.replace(charsmap=None).fields), tmp_path / "lost.gguf")
    assert ggufvocab.verify(ggufvocab.Vocab(sound.fields), against=source, allow=["charsmap"]).allowed == ("charsmap",)
    result = run("verify", tmp_path / "lost.gguf", "--against", source, "--allow", "charsmap")
    assert result.exit_code == 1 and "  file:charsmap  " in result.stdout
    report = ggufvocab.verify(tmp_path / "lost.gguf", against=source, allow=["file:charsmap"])
    assert "file:charsmap" in report.allowed
