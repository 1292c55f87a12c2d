import signal

import pytest
from platforms import posix_only
from support import FIXTURES, llama_cpp_pinned, llama_cpp_release, open_reference

from ggufvocab import read, verify
from ggufvocab.audit.references import base, llama_cpp, llama_server
from ggufvocab.audit.references.llama_cpp import LibLlama, LlamaTokenize
from ggufvocab.base.child import ChildStoppedError
from ggufvocab.errors import ReferenceFailedError


@pytest.fixture(params=["release", "pinned"])
def library(request):
    return llama_cpp_release() / "lib/libllama.so" if request.param == "release" else llama_cpp_pinned()


def test_encodes_and_decodes_with_each_flag(library, shared):
    with LibLlama(library, shared / "models/t5-small.gguf") as llama:
        assert llama.encode("a </s> b") == [3, 9, 1, 3, 115, 1]
        assert llama.encode("a</s>b", False, False) == [3, 9, 2, 87, 7, 3155, 115]
        assert llama.encode("", False) == []
        assert llama.decode_bytes([8774, 296, 1]) == b"Hello world</s>"
        assert llama.decode_bytes([8774, 296, 1], True) == b"Hello world"
        assert llama.version != "unknown"


def test_results_longer_than_the_first_buffer(library, shared):
    with LibLlama(library, shared / "models/gpt2.gguf") as llama:
        assert llama.decode_bytes([10097] * 50) == b"-" * 64 * 50
    with LibLlama(library, shared / "models/t5-small.gguf") as llama:
        assert len(llama.encode("\ufdfa" * 20)) > 68


def test_an_abort_is_an_error_and_the_next_call_works(library, shared):
    with LibLlama(library, shared / "models/options/bpe-no-bytes.gguf") as llama:
        before = llama.encode("a")
        with pytest.raises(ReferenceFailedError, match="crashed"):
            llama.encode("é")
        assert llama.encode("a") == before


def test_a_refused_file_gives_the_reason(library, faults):
    with pytest.raises(ReferenceFailedError, match="unknown pre-tokenizer"):
        LibLlama(library, faults / "pre-unknown.gguf")


def test_a_file_that_is_no_library(tmp_path):
    (tmp_path / "libllama.so").write_text("text")
    with pytest.raises(ReferenceFailedError, match="could not load"):
        LibLlama(tmp_path / "libllama.so", tmp_path / "model.gguf")


def test_the_program_keeps_backslashes_and_the_last_newline(shared):
    llama = LlamaTokenize(llama_cpp_release() / "bin/llama-tokenize", shared / "models/gpt2.gguf")
    assert llama.encode("\\n\n") == [59, 77, 198]


def test_verify_says_that_the_reference_crashed():
    # Matching so long a word overflows the stack of std::regex.
    vocab = read(FIXTURES / "bpe.gguf").replace(pre="gpt-4o")
    [difference] = verify(vocab, against=llama_cpp_pinned(), corpus=["z" * 131_072]).differences
    assert "libllama.so crashed: segmentation fault" in difference.cause
    assert difference.expected is None


@posix_only
@pytest.mark.parametrize(("sent", "cause"), [("SIGKILL", "killed from outside by SIGKILL"), ("SIGSTOP", "stalled")])
@pytest.mark.parametrize(("method", "argument"), [("encode", "a"), ("decode", (70,))])
def test_a_stopped_library_is_no_abort_on_the_text(sent, cause, method, argument, monkeypatch):
    with open_reference(llama_cpp_pinned(), read(FIXTURES / "bpe.gguf")) as reference:
        before = getattr(reference, method)(argument)
        reference._runner._child._process.send_signal(signal.Signals[sent])
        with monkeypatch.context() as patch, pytest.raises(ChildStoppedError, match=cause):
            if sent == "SIGSTOP":
                patch.setattr(llama_cpp, "MAX_WAIT_SECONDS", 0.1)
            getattr(reference, method)(argument)
        assert getattr(reference, method)(argument) == before is not None


@posix_only
@pytest.mark.parametrize("name", ["llama-tokenize", "llama-server", "engine"])
@pytest.mark.parametrize(("script", "cause"), [("kill -TERM $$", "by SIGTERM"), ("exec sleep 600", "stalled")])
def test_a_stopped_program_is_reported_as_that(name, script, cause, tmp_path, monkeypatch):
    path = tmp_path / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    if cause == "stalled":
        for module in llama_cpp, llama_server, base:
            monkeypatch.setattr(module, "MAX_WAIT_SECONDS", 0.1)
    with pytest.raises(ChildStoppedError, match=cause):
        open_reference(f"cmd:{path}" if name == "engine" else path, read(FIXTURES / "bpe.gguf")).__enter__()


@posix_only
def test_a_server_that_is_killed_does_not_fail_on_a_text():
    with open_reference(llama_cpp_release() / "bin/llama-server", read(FIXTURES / "bpe.gguf")) as reference:
        guard = reference.server._client.child._process
        guard.terminate()  # it then kills the server
        guard.wait()
        with pytest.raises(ChildStoppedError, match="killed from outside by SIGKILL"):
            reference.encode("a")
