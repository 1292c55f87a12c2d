"""GGUF bytes: where they are, how they are read, how they are written."""

import os

from ggufvocab.container.locations import is_in_ollama
from ggufvocab.container.ollama_changes import as_ollama_loads, changes_for
from ggufvocab.container.shards import read_model
from ggufvocab.container.sniff import explain_no_tokenizer
from ggufvocab.container.writer import write
from ggufvocab.errors import InputError, VocabError
from ggufvocab.fields import PREFIX
from ggufvocab.vocab import Vocab

__all__ = ["Source", "changed_by_ollama", "read_gguf", "write"]

Source = str | os.PathLike[str]


def read_gguf(source: Source) -> Vocab:
    """The vocabulary of a GGUF: a path, any shard of a split model, an http(s) URL, `hf://…` or `ollama:name`.

    Only the header is read. A vocabulary that makes no sense still reads; a file that has none is an error.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A model cannot be given as {type(source).__name__}.\nGive a GGUF's path; a Tokenizer has its .vocab."
        )
    name, fields, shards = read_model(os.fspath(source))
    if not any(key.startswith(PREFIX) for key in fields):
        raise VocabError(explain_no_tokenizer(name, fields))
    vocab = Vocab(fields, name, shards)
    return as_ollama_loads(vocab) if is_in_ollama(vocab.source) else vocab


def changed_by_ollama(vocab: Vocab) -> list[str]:
    """In words, how a vocabulary differs from its blob."""
    if not is_in_ollama(vocab.source):
        return []
    return [change.action for change in changes_for(read_gguf(vocab.shards[0].location))]
