"""The runtimes that ggufvocab reproduces. A dialect is a runtime's name, as users give it."""

from functools import partial

from ggufvocab.base.messages import quoted
from ggufvocab.dialects.runtime import Runtime
from ggufvocab.errors import InputError
from ggufvocab.upstream import RELEASE_NAMES, release_named
from ggufvocab.vocab import Vocab


def _llama_cpp(release: str, *older: str) -> Runtime:
    """The runtime of one release. `older` names the releases before it, the newest first."""
    previous = _llama_cpp(*older) if older else None
    return Runtime(
        "llama.cpp",
        release,
        "llama.cpp",
        "llama_cpp",
        tables=partial(release_named, release),
        predecessors=(previous, *previous.predecessors) if previous else (),
        serves_chat=True,
        decodes_to_bytes=True,
    )


LLAMA_CPP = _llama_cpp(*RELEASE_NAMES)
LLAMA_CPP_RELEASES = (LLAMA_CPP, *LLAMA_CPP.predecessors)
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


def llama_cpp_named(name: str | None) -> Runtime:
    """The release of llama.cpp that `--runtime` names, with or without `llama.cpp@`. None is the newest."""
    wanted = str(name or DEFAULT_DIALECT).strip().lower()
    if wanted == DEFAULT_DIALECT:
        return LLAMA_CPP
    for runtime in LLAMA_CPP_RELEASES:
        if runtime.release in (wanted, f"b{wanted}") or runtime.name == wanted:
            return runtime
    raise InputError(
        f"{quoted(str(name))} is not a release of llama.cpp that ggufvocab reproduces.\n"
        f"Use one of: {', '.join(RELEASE_NAMES)}. For other builds, `ggufvocab inspect` names the oldest that will do."
    )


def source_runtime(vocab: Vocab) -> Runtime:
    """The runtime that reproduces the library of the source that `vocab` was read from. For a GGUF it is `hf`."""
    return DIALECTS[vocab.facts.dialect] if vocab.facts.dialect else HF
