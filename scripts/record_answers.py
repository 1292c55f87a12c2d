"""Records the real tokenizers' answers on our own small vocabularies, for tests/test_recorded.py.

Run it from the repository's root: python scripts/record_answers.py LIBLLAMA
LIBLLAMA is the library of llama.cpp f5e6915, as .ci/install-references builds it.
"""

import json
import lzma
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from recorded_cases import DIFFERENCES, Difference, algorithms, crossing_vocab, sample_texts
from sentencepiece import SentencePieceProcessor
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AddedToken, AutoTokenizer

import ggufvocab
from ggufvocab import Vocab
from ggufvocab.audit.references.llama_cpp import LibLlama
from ggufvocab.errors import ReferenceFailedError
from ggufvocab.upstream import newest

TESTS = Path(__file__).parent.parent / "tests"
# What AutoTokenizer needs beside a SentencePiece model: the file's name, and tokenizer_config.json.
FOLDERS = {
    "unigram": ("spiece.model", {"tokenizer_class": "T5Tokenizer", "extra_ids": 0}),
    "spm": ("tokenizer.model", {"tokenizer_class": "LlamaTokenizer", "legacy": False, "add_bos_token": True}),
}
Answer = list[int] | str | None  # ids, decoded text, or nothing where llama.cpp aborts


def vocab_of(fixture: str | None, added: dict[str, Any] | None, changes: dict[str, Any]) -> Vocab:
    vocab = ggufvocab.read(TESTS / f"fixtures/{fixture}.gguf") if fixture else Vocab()
    return (vocab.add_tokens(**added) if added else vocab).replace(**changes)


@contextmanager
def llama_cpp(vocab: Vocab) -> Iterator[LibLlama]:
    with tempfile.TemporaryDirectory() as folder:
        (path,) = ggufvocab.write(vocab, Path(folder, "vocab.gguf"))
        with LibLlama(sys.argv[1], path) as real:
            yield real


def unless_aborted(encode: Callable[..., list[int]], *arguments: Any) -> list[int] | None:
    try:
        return encode(*arguments)
    except ReferenceFailedError:
        return None


def shown(text: bytes) -> str:
    """JSON can hold a byte that is not UTF-8 only as a surrogate escape."""
    return text.decode(errors="surrogateescape")


def answers(vocab: Vocab, texts: list[bytes]) -> dict[str, Any]:
    """Ids with special tokens added and parsed, ids with neither, and the first ones decoded with and without them."""
    with llama_cpp(vocab) as real:
        ids = [unless_aborted(real.encode, text, True, True) for text in texts]
        rows = [*filter(None, ids[:40]), *(random.Random(seed).sample(range(len(vocab)), 5) for seed in range(10))]
        return {
            "ids": ids,
            "plain_ids": [unless_aborted(real.encode, text, False, False) for text in texts],
            "decoded": [[row, shown(real.decode_bytes(row)), shown(real.decode_bytes(row, True))] for row in rows],
        }


def sentencepiece_model(fixture: str, vocab: Vocab) -> bytes:
    """The fixture's .model with the changes that `vocab` has."""
    proto = ModelProto.FromString((TESTS / f"fixtures/{fixture}.model").read_bytes())
    assert vocab.scores is not None and vocab.types is not None
    del proto.pieces[:]
    for token, score, kind in zip(vocab.tokens, vocab.scores.tolist(), vocab.types.tolist(), strict=True):
        proto.pieces.add(piece=token.decode(), score=score, type=kind)
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    trainer.model_type = trainer.UNIGRAM if vocab.model == "t5" else trainer.BPE
    trainer.byte_fallback = ggufvocab.TokenType.BYTE in vocab.types
    normalizer.precompiled_charsmap = vocab.charsmap or b""
    normalizer.add_dummy_prefix = vocab.get("add_space_prefix") is not False
    normalizer.remove_extra_whitespaces = bool(vocab.get("remove_extra_whitespaces"))
    return bytes(proto.SerializeToString())


def auto_tokenizer(row: Difference) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        if row.fixture in FOLDERS:
            name, config = FOLDERS[row.fixture]
            Path(folder, name).write_bytes(sentencepiece_model(row.fixture, vocab_of(row.fixture, None, row.changes)))
            Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
        else:
            shutil.copytree(TESTS / "fixtures" / row.fixture, folder, dirs_exist_ok=True)
            saved = json.loads(Path(folder, "tokenizer.json").read_bytes())
            if row.fixture == "wordpiece":  # the new pieces all start a word
                for token, text in [*enumerate(row.changes.get("tokens", ()))][len(saved["model"]["vocab"]) :]:
                    saved["model"]["vocab"][text.removeprefix("▁")] = token
            Path(folder, "tokenizer.json").write_text(json.dumps(saved))
        options = {"do_lower_case": False} if row.changes.get("lowercase") is False else {}
        tokenizer = AutoTokenizer.from_pretrained(folder, **options)
    if row.added:
        flags = {name: value for name, value in row.added.items() if name != "texts"}
        tokenizer.add_tokens([AddedToken(text, **flags) for text in row.added["texts"]], special_tokens=True)
    return tokenizer


def other_answer(row: Difference, vocab: Vocab) -> Any:
    if row.other == "sentencepiece":
        engine = SentencePieceProcessor(model_proto=sentencepiece_model(row.fixture, vocab))
        return engine.encode(row.given) if isinstance(row.given, str | bytes) else engine.decode(row.given)
    if isinstance(row.given, str):
        options = {"add_special_tokens": row.add_special, "split_special_tokens": not row.parse_special}
        return auto_tokenizer(row)(row.given, **options)["input_ids"]
    return auto_tokenizer(row).decode(row.given)


def difference(row: Difference) -> dict[str, Any]:
    vocab = vocab_of(row.fixture, row.added, row.changes)
    ours: Answer
    with llama_cpp(vocab.replace(**row.lost)) as real:
        if isinstance(row.given, str | bytes):
            ours = unless_aborted(real.encode, row.given, row.add_special, row.parse_special)
        else:
            ours = shown(real.decode_bytes(row.given))
    found = {"llama.cpp": ours} | ({row.other: other_answer(row, vocab)} if row.other else {})
    if row.other and (found[row.other] == ours) != row.agree:
        sys.exit(f"{row.kind} does not show what it should: {found}")
    given = shown(row.given) if isinstance(row.given, bytes) else row.given
    return vars(row) | {"given": given, "answers": found}


def main() -> None:
    texts = sample_texts()
    crossing = {byte_level: crossing_vocab(texts, byte_level=byte_level) for byte_level in (True, False)}
    recording = {
        "texts": [*map(shown, texts)],
        "algorithms": {
            name: {"fixture": fixture, "changes": changes, "texts": [*map(shown, own)]}
            | answers(vocab_of(fixture, None, changes), [*own, *texts])
            for name, fixture, changes, own in algorithms()
        },
        "crossing": {"bytes": crossing[True], "characters": crossing[False]},
        "pretokenizers": {
            name: {"vocab": "bytes" if row.byte_level else "characters"}
            | answers(Vocab().replace(**crossing[row.byte_level], pre=name), texts)
            for name, row in newest().pretokenizers.items()
        },
        "differences": {row.kind: difference(row) for row in DIFFERENCES},
    }
    (TESTS / "stored/recorded-answers.json.xz").write_bytes(lzma.compress(json.dumps(recording).encode()))


if __name__ == "__main__":
    main()
