"""The runtimes that ggufvocab reproduces. A dialect is a runtime's name, as users give it."""

from functools import partial

from ggufvocab.base.messages import quoted
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import InputError
from ggufvocab.upstream import RELEASE_NAMES, release_named
from ggufvocab.vocab import Vocab

# The newest first.
LLAMA_CPP_RELEASES = tuple(
    Runtime(
        "llama.cpp",
        name,
        "llama.cpp",
        "llama_cpp",
        partial(release_named, name),
        serves_chat=True,
        decodes_to_bytes=True,
    )
    for name in RELEASE_NAMES
)
LLAMA_CPP = LLAMA_CPP_RELEASES[0]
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
RUNTIMES = (LLAMA_CPP, SENTENCEPIECE, HF)  # the newest release of each program

# A bare name follows upstream from release to release. One with a version stays as it is.
DIALECTS = {runtime.dialect: runtime for runtime in RUNTIMES}
DIALECTS |= {runtime.name: runtime for runtime in (*LLAMA_CPP_RELEASES, *RUNTIMES)}
DEFAULT_DIALECT = LLAMA_CPP.dialect


def runtime_named(dialect: str) -> Runtime:
    """The runtime that a dialect's name stands for, such as `hf` or `sentencepiece@0.2.3`."""
    if dialect not in DIALECTS:
        raise InputError(f"{quoted(str(dialect))} is not a dialect.\nUse one of: {', '.join(DIALECTS)}.")
    return DIALECTS[dialect]


def source_runtime(vocab: Vocab) -> Runtime:
    """The runtime that reproduces the library of the source that `vocab` was read from. For a GGUF it is `hf`."""
    return DIALECTS[vocab.facts.dialect] if vocab.facts.dialect else HF
