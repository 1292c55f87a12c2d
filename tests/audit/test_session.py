"""One run loads each vocabulary once for each runtime, and has one sandbox."""

from collections import Counter

from support import FIXTURES, fixture, run

import ggufvocab
from ggufvocab.chat.sandbox import Sandbox
from ggufvocab.container.header import header_bytes
from ggufvocab.dialects.runtime import Runtime


def test_verify_and_its_advice_repeat_no_load_and_share_a_sandbox(tmp_path, monkeypatch):
    (wrong,) = ggufvocab.write(fixture("bpe").replace(pre="smollm"), tmp_path / "wrong.gguf")
    loads, sandboxes, load, start = Counter(), [], Runtime.load, Sandbox.__init__

    def counted_load(runtime, vocab):
        content = header_bytes(dict(sorted(vocab.fields.items()))), vocab.facts, tuple(vocab.token_options.items())
        loads[runtime.name, vocab.source, content] += 1
        return load(runtime, vocab)

    monkeypatch.setattr(Runtime, "load", counted_load)
    monkeypatch.setattr(Sandbox, "__init__", lambda *arguments: sandboxes.append(start(*arguments)))
    assert "ggufvocab fix" in run("verify", wrong, "--against", FIXTURES / "bpe").stdout
    assert set(loads.values()) == {1} and len(sandboxes) == 1
