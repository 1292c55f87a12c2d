"""SentencePiece models and Hugging Face tokenizers, to and from a Vocab.

Tokens are laid out as llama.cpp's converter lays them out. What GGUF has no key for goes in `Vocab.token_options`
and in `Vocab.extras`:

- `whitespace_as_suffix`, `unk_surface` (bytes), `escape_whitespaces`, `denormalizer`: SentencePiece's own settings,
  present only where they differ from its defaults;
- `huggingface_json`: the tokenizer.json that was read, without its vocabulary and merges;
- `unsupported`: a sentence for each part of the source that no GGUF key describes;
- `overruled_pre`: the pre-tokenizer that the tokenizer.json has, where AutoTokenizer runs another.
"""

import os
from pathlib import Path

from ggufvocab.errors import SourceError, WrongFormatError
from ggufvocab.escape import printable
from ggufvocab.formats.huggingface import auto_tokenizer, from_auto_tokenizer, from_json_file
from ggufvocab.formats.sentencepiece_model import from_sentencepiece, to_sentencepiece
from ggufvocab.formats.sources import kind_of
from ggufvocab.formats.tokenizer_json import from_tokenizer_json
from ggufvocab.vocab import Vocab

__all__ = [
    "auto_tokenizer",
    "from_auto_tokenizer",
    "from_sentencepiece",
    "from_tokenizer_json",
    "load",
    "to_sentencepiece",
]


def load(source: str | os.PathLike[str]) -> Vocab:
    """The vocabulary of a SentencePiece model, a tokenizer.json, a Hugging Face folder or a name on the Hub."""
    name = os.fspath(source)
    kind = kind_of(name)
    if kind == "gguf":
        raise WrongFormatError(f"{printable(name)} is a GGUF file.\nRead it with `ggufvocab.read`.")
    if kind is None:
        raise SourceError(
            f"{printable(name)} does not exist.\n"
            "Give a SentencePiece model, a tokenizer.json, a tokenizer's folder, or a Hub name such as owner/model."
        )
    if kind == "auto":
        return from_auto_tokenizer(auto_tokenizer(name))
    return from_json_file(Path(name)) if kind == "json" else from_sentencepiece(name)
