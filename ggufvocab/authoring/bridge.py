"""A vocabulary as a real tokenizer of transformers."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ggufvocab.authoring.export import Export
from ggufvocab.authoring.losses import as_version_1
from ggufvocab.container import Source
from ggufvocab.errors import GGUFVocabWarning
from ggufvocab.formats.hf.auto import needing, require_tokenizers
from ggufvocab.formats.reading import as_vocab
from ggufvocab.vocab import Vocab

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


def to_transformers(source: Vocab | Source) -> PreTrainedTokenizerFast:
    """A `PreTrainedTokenizerFast` with the file's roles and chat templates. It gives the ids of the `hf` dialect.

    >>> real = ggufvocab.to_transformers("tests/fixtures/bpe.gguf")
    >>> real("<|im_start|><|im_end|>")["input_ids"]
    [598, 599]
    """
    require_tokenizers("to_transformers")
    try:
        from transformers import PreTrainedTokenizerFast
    except ImportError:
        raise needing("to_transformers", "transformers") from None

    vocab, lost = as_version_1(as_vocab(source), for_hugging_face=False)
    export = Export(vocab)
    document, settings = export.tokenizer_json(), export.tokenizer_config()
    for warning in (*export.loaded.warnings, *(f"This is lost. {sentence}" for sentence in lost)):
        warnings.warn(warning, GGUFVocabWarning, stacklevel=2)
    del settings["tokenizer_class"]
    # A `tokenizer_object` would be copied by way of JSON, which moves Unigram's scores by a bit, and so its ties.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tokenizer.json")).write_text(document, encoding="utf-8")
        return PreTrainedTokenizerFast(tokenizer_file=str(path), **settings)  # type: ignore[no-untyped-call]
