"""The runtimes that ggufvocab reproduces. A dialect is a runtime's name, as users give it."""

from ggufvocab.base.messages import quoted
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import InputError
from ggufvocab.vocab import Vocab

LLAMA_CPP = Runtime("llama.cpp", "f5e6915", "llama.cpp", "llama_cpp", serves_chat=True, decodes_to_bytes=True)
SENTENCEPIECE = Runtime(
    "sentencepiece",
    "0.2.3",
    "SentencePiece",
    "sentencepiece",
    always_skips_special=True,
    offsets_to_next=True,
    knows_added_tokens=False,
)
HF = Runtime("hf", "", "Hugging Face", "hf", reads_config=True)
RUNTIMES = (LLAMA_CPP, SENTENCEPIECE, HF)

# A bare name follows upstream from release to release. One with a version stays as it is.
DIALECTS = {runtime.dialect: runtime for runtime in RUNTIMES} | {runtime.name: runtime for runtime in RUNTIMES}
DEFAULT_DIALECT = LLAMA_CPP.dialect


def runtime_named(dialect: str) -> Runtime:
    """The runtime that a dialect's name stands for, such as `hf` or `llama.cpp@f5e6915`."""
    if dialect not in DIALECTS:
        raise InputError(f"{quoted(str(dialect))} is not a dialect.\nUse one of: {', '.join(DIALECTS)}.")
    return DIALECTS[dialect]


def source_runtime(vocab: Vocab) -> Runtime:
    """The runtime that reproduces the library of the source that `vocab` was read from. For a GGUF it is `hf`."""
    return DIALECTS[vocab.facts.dialect] if vocab.facts.dialect else HF
