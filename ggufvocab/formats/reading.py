"""From whatever a user names to its `Vocab`."""

import os
from pathlib import Path

from ggufvocab.base.messages import printable
from ggufvocab.container import Source, read_gguf
from ggufvocab.errors import SourceError, WrongFormatError
from ggufvocab.formats.sources import is_other_source, kind_of, located
from ggufvocab.vocab import Vocab, with_unread


def read(source: Source) -> Vocab:
    """The vocabulary of a GGUF, or of another source as `convert` lays it out.

    The others are a tokenizer.json, a .model, a tekken.json, a tiktoken rank file and a Hugging Face folder.

    A GGUF is a path, any shard of a split model, an http(s) URL, `hf://…` or `ollama:name`, and only its header is
    read. One that makes no sense still reads; one that has no vocabulary is an error.

    >>> vocab = ggufvocab.read("tests/fixtures/spm.model")
    >>> len(vocab), vocab.model, vocab.tokens == ggufvocab.read("tests/fixtures/spm.gguf").tokens
    (600, 'llama', True)
    """
    is_source = isinstance(source, str | os.PathLike) and is_other_source(os.fspath(source))
    return read_source(source) if is_source else read_gguf(source)


def as_vocab(source: Vocab | Source) -> Vocab:
    return source if isinstance(source, Vocab) else read(source)


def read_source(source: str | os.PathLike[str]) -> Vocab:
    """The vocabulary of a .model, a tokenizer.json, a tekken.json, a tiktoken rank file, a folder or a Hub name."""
    name, unread = located(os.fspath(source))
    return with_unread(_read_located(name), unread)


def _read_located(name: str) -> Vocab:
    from ggufvocab.formats.hf.auto import from_json_file, read_auto
    from ggufvocab.formats.sentencepiece import from_sentencepiece
    from ggufvocab.formats.tekken import from_tekken
    from ggufvocab.formats.tiktoken import from_rank_file

    kind = kind_of(name)
    if kind == "gguf":
        raise WrongFormatError(f"{printable(name)} is a GGUF file.\nRead it with `ggufvocab.read`.")
    if kind is None:
        raise SourceError(
            f"{printable(name)} does not exist.\n"
            "Give a SentencePiece model, a tokenizer.json, a tokenizer's folder, or a Hub name such as owner/model."
        )
    if kind in ("tekken", "tiktoken"):
        return (from_tekken if kind == "tekken" else from_rank_file)(Path(name))
    if kind == "auto":
        return read_auto(name)[1]
    return from_json_file(Path(name)) if kind == "json" else from_sentencepiece(name)
