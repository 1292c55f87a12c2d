"""Read the tokenizer out of a GGUF file and run it as llama.cpp, SentencePiece or Hugging Face would."""

from pathlib import Path

from ggufvocab.stamp import require_fresh_build

__version__ = "0.1.0"

require_fresh_build(Path(__file__).parent)

from ggufvocab.container import read, write  # noqa: E402
from ggufvocab.errors import GGUFVocabError  # noqa: E402
from ggufvocab.vocab import Vocab  # noqa: E402

__all__ = ["GGUFVocabError", "Vocab", "read", "write"]
