"""The GGUF file: its header, its tensors, and how it is written and edited."""

import os

from ggufvocab.container.header import explain_no_tokenizer
from ggufvocab.container.shards import read_shards
from ggufvocab.container.writer import write
from ggufvocab.errors import VocabError
from ggufvocab.fields import PREFIX
from ggufvocab.locations import Source
from ggufvocab.locations.opening import is_in_ollama
from ggufvocab.vocab import Vocab

__all__ = ["Source", "changed_by_ollama", "read_gguf", "write"]


def read_gguf(source: Source) -> Vocab:
    """The vocabulary of a GGUF: a path, any shard of a split model, an http(s) URL, `hf://…` or `ollama:name`.

    Only the header is read. A vocabulary that makes no sense still reads; a file that has none is an error.
    """
    name, fields, shards = read_shards(os.fspath(source))
    if not any(key.startswith(PREFIX) for key in fields):
        raise VocabError(explain_no_tokenizer(name, fields))
    vocab = Vocab(fields, name, shards)
    if not is_in_ollama(vocab.source):
        return vocab
    from ggufvocab.container.ollama import as_ollama_loads, ollama_chat
    from ggufvocab.locations.ollama import chat_layers

    chat = ollama_chat(chat_layers(os.fspath(source)), vocab.get("chat_template") or "")
    return as_ollama_loads(vocab).replace(ollama=chat)


def changed_by_ollama(vocab: Vocab) -> list[str]:
    """Returns what Ollama changed in the vocabulary as it loaded its blob, a phrase for each change."""
    if not is_in_ollama(vocab.source):
        return []
    from ggufvocab.container.ollama import changes_for

    return [change.action for change in changes_for(read_gguf(vocab.shards[0].location))]
