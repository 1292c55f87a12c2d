"""A Hugging Face tokenizer with the files around it. A repository's own code is never run."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from ggufvocab.errors import GGUFVocabError, ReferenceFailedError, SourceError, VocabError
from ggufvocab.escape import printable
from ggufvocab.formats.auto_loading import load_auto
from ggufvocab.formats.disputes import Beside, with_disputes, written_settings
from ggufvocab.formats.files import json_content, optional_object, without_collecting
from ggufvocab.formats.pipeline import Config, from_tokenizer_json, read_pipeline
from ggufvocab.formats.sentencepiece_model import from_sentencepiece
from ggufvocab.formats.sources import is_hub_name
from ggufvocab.formats.text import read_text
from ggufvocab.formats.tokenizer_json.writer import dumps
from ggufvocab.spelling import MARK
from ggufvocab.vocab import Vocab

_MISTRAL_TYPES = ("mistral", "mistral3", "ministral", "pixtral", "voxtral")
_TOKENIZER_FILES = ("*.json", "*.model", "*.spm", "vocab*")


def require_tokenizers(what: str) -> None:
    """Version 1 has no trainers, and another interface for the rest."""
    try:
        from tokenizers import __version__ as version
    except ImportError:
        raise needing(what, "the tokenizers library") from None
    if not version.startswith("0."):
        raise needing(what, f"a tokenizers library before version 1, and {version} is installed")


def needing(what: str, library: str) -> ReferenceFailedError:
    step = "Run `pip install transformers 'tokenizers<1'`, which is the extra ggufvocab[hf]."
    return ReferenceFailedError(f"{what} needs {library}.\n{step}")


def _auto_tokenizer(source: str | os.PathLike[str], warnings: list[str]) -> Any:
    """Adds to `warnings` what transformers says of the tokenizer as it loads."""
    name = os.fspath(source)
    is_folder = Path(name).is_dir()
    if is_folder and not any(any(Path(name).glob(pattern)) for pattern in _TOKENIZER_FILES):
        raise SourceError(
            f"{printable(name)} holds no tokenizer: it has no tokenizer.json, .model or vocab file.\n"
            "Give the model's own folder. For llama.cpp, give the path of llama-tokenize itself."
        )
    # Without this, transformers announces that PyTorch is absent, which a tokenizer does not need.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        import transformers  # noqa: F401
    except ImportError:
        what = f"Reading {printable(name)}" if is_folder else f"{printable(name)} is no path here, and a Hub name"
        raise needing(what, "transformers") from None
    try:
        with _collecting(warnings):
            return load_auto(name)
    except GGUFVocabError:
        raise
    except Exception as error:  # transformers and tokenizers raise every kind, the bare one included
        cause = printable(str(error).strip().split("\n")[0][:200].rstrip(".: ")) or type(error).__name__
        if "trust_remote_code" in str(error):
            cause, step = "it needs the repository's own code, which is never run", "Give its tokenizer.json or .model."
        elif is_folder:
            step = "Check that the folder holds a tokenizer, or give its tokenizer.json or .model."
        else:
            cause = f"no such path exists, and the Hub does not give it ({cause})"
            step = "Check its spelling; for a Hub name, the network and HF_TOKEN too."
        raise SourceError(f"AutoTokenizer cannot load {printable(name)}: {cause}.\n{step}") from None


@without_collecting()
def read_auto(source: str | os.PathLike[str]) -> tuple[Any, Vocab]:
    """What AutoTokenizer makes of a folder or a Hub name, and its vocabulary."""
    warnings: list[str] = []
    tokenizer = _auto_tokenizer(source, warnings)
    return tokenizer, _vocab_of(tokenizer, warnings)


def _vocab_of(tokenizer: Any, warnings: Sequence[str]) -> Vocab:
    """The vocabulary of a loaded tokenizer, whose pipeline may not be the one in its tokenizer.json."""
    source = printable(str(tokenizer.name_or_path)) or "the tokenizer"
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise VocabError(
            f"{source} loads as {type(tokenizer).__name__}, whose rules are Python code and not data.\n"
            "Give its tokenizer.json or .model instead."
        )
    added = {*tokenizer.get_added_vocab(), MARK}
    if tokenizer.backend_tokenizer.get_vocab_size(False) <= len(added) and set(tokenizer.get_vocab()) <= added:
        # Given a config.json alone, transformers builds an empty tokenizer of the right class.
        raise SourceError(f"{source} holds no vocabulary.\nAdd its tokenizer.json, or its .model or vocab file.")
    beside = partial(_file_beside, tokenizer)
    config = Config(
        roles=_roles(tokenizer.special_tokens_map),
        templates=_templates(tokenizer.chat_template),
        clean_spaces=bool(tokenizer.clean_up_tokenization_spaces),
        max_length=tokenizer.model_max_length,
        pieces=_pieces(tokenizer.init_kwargs.get("vocab_file")),
    )
    content = tokenizer.backend_tokenizer.to_str()
    if type(tokenizer.backend_tokenizer.model).__name__ == "Unigram":  # read again, its scores would move again
        content = dumps(json.loads(content))
    vocab = from_tokenizer_json(content, source=source, config=_with_model_files(config, beside))
    written = _written_settings(tokenizer)
    overruled = written.get("pre") if vocab.model == "gpt2" and written.get("pre") != vocab.pre else None
    warnings = (*vocab.facts.warnings, *(f"transformers warns: {printable(one)}" for one in warnings))
    warnings += tuple(_unseen_offline(str(tokenizer.name_or_path)))
    vocab = vocab.replace(facts=replace(vocab.facts, overruled_pre=overruled, warnings=warnings))
    # transformers sets this where it knows that the pattern is wrong, and leaves it so.
    flags = (getattr(one, "fix_mistral_regex", None) for one in (tokenizer, tokenizer.backend_tokenizer))
    # transformers 4 also sets it for a large vocabulary of any other maker.
    is_mistrals = beside("config.json").get("model_type", "mistral") in _MISTRAL_TYPES
    return with_disputes(vocab, beside, written, wrong_pattern=False in flags and is_mistrals)


@contextmanager
def _collecting(warnings: list[str]) -> Iterator[None]:
    logger, kept = logging.getLogger("transformers"), BufferingHandler(capacity=1000)
    level, handlers, propagates = logger.level, logger.handlers, logger.propagate
    # transformers says some things once in a process, and each report needs them.
    getattr(getattr(logger, "warning_once", None), "cache_clear", lambda: None)()
    logger.handlers, logger.propagate = [kept], False
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagates
        logger.setLevel(level)
    # The others are about the model's own settings.
    warnings += dict.fromkeys(" ".join(one.getMessage().split()) for one in kept.buffer if "tokeniz" in one.name)


def from_json_file(path: Path) -> Vocab:
    """A tokenizer.json as it is written. The files beside it, if it has that very name, give roles and templates."""
    content, source = json_content(path), printable(str(path))
    if path.name != "tokenizer.json":
        return from_tokenizer_json(content, source=source)
    vocab = from_tokenizer_json(content, source=source, config=config_in(path.parent))
    written = read_pipeline(content, source).settings
    return with_disputes(vocab, lambda name: optional_object(path.parent / name), written)


def config_in(folder: Path) -> Config:
    """What the files around a tokenizer say."""
    settings = optional_object(folder / "special_tokens_map.json")
    config = config_of(settings | optional_object(folder / "tokenizer_config.json"))
    files = {file.stem: file for file in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    files["default"] = folder / "chat_template.jinja"
    config = replace(
        config,
        templates={**config.templates, **{name: _text(file) for name, file in files.items() if file.is_file()}},
        pieces=_pieces(next(iter(sorted(folder.glob("*.model"))), None)),
    )
    return _with_model_files(config, lambda name: optional_object(folder / name))


def _with_model_files(config: Config, beside: Beside) -> Config:
    """With what the files that AutoTokenizer does not read say. A processor keeps its template in one of them."""
    return replace(
        config,
        templates=config.templates or _templates(beside("chat_template.json").get("chat_template")),
        model=beside("config.json"),
        generation=beside("generation_config.json"),
    )


def config_of(settings: Mapping[str, Any]) -> Config:
    """What a tokenizer_config.json says."""
    return Config(
        roles=_roles(settings),
        templates=_templates(settings.get("chat_template")),
        clean_spaces=settings.get("clean_up_tokenization_spaces") is True,
        max_length=settings.get("model_max_length"),
    )


def _text(path: Path) -> str:
    return read_text(path).decode()


def _roles(settings: Mapping[str, Any]) -> dict[str, str]:
    named = settings.get("extra_special_tokens")
    roles = {}
    for key, token in {**settings, **(named if isinstance(named, dict) else {})}.items():
        text = token.get("content") if isinstance(token, dict) else token
        if isinstance(text, str) and re.fullmatch(r"\w+_token", key, re.ASCII):
            roles[key.removesuffix("_token")] = text
    return roles


def _templates(found: Any) -> dict[str, str]:
    if isinstance(found, list):
        found = {entry.get("name"): entry.get("template") for entry in found if isinstance(entry, dict)}
    named = found if isinstance(found, dict) else {"default": found}
    return {str(name): text for name, text in named.items() if isinstance(text, str)}


def _path_beside(tokenizer: Any, file: str) -> Path | None:
    name = str(tokenizer.name_or_path)
    if name and Path(name).is_dir():
        return path if (path := Path(name) / file).is_file() else None
    if not is_hub_name(name):
        return None
    from transformers.utils.hub import cached_file

    try:  # AutoTokenizer fetches only its own files
        found = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    except OSError as error:
        cause = printable(str(error).strip().split("\n")[0][:200].rstrip(".: "))
        raise SourceError(
            f"The Hub does not give {file} of {printable(name)}: {cause}.\nTry again, or give a folder."
        ) from None
    return Path(found) if found else None


def _unseen_offline(name: str) -> Iterator[str]:
    """Offline, a file that was never fetched looks like one that the repository lacks."""
    from huggingface_hub import constants, try_to_load_from_cache

    is_offline = constants.HF_HUB_OFFLINE and is_hub_name(name) and not Path(name).is_dir()
    if is_offline and try_to_load_from_cache(name, "generation_config.json") is None:
        yield "The Hub is offline, and the cache has no generation_config.json. Any stop tokens in it were not read."


def _file_beside(tokenizer: Any, file: str) -> dict[str, Any]:
    return optional_object(path) if (path := _path_beside(tokenizer, file)) else {}


def _written_settings(tokenizer: Any) -> Mapping[str, Any]:
    """GPT2Tokenizer and its like build their own steps, whatever the repository's tokenizer.json has."""
    with suppress(GGUFVocabError):
        if path := _path_beside(tokenizer, "tokenizer.json"):
            return written_settings(json_content(path), "")
    return {}


def _pieces(path: Any) -> Vocab | None:
    """The SentencePiece model behind a tokenizer, which alone has the pieces' types and BPE's scores."""
    if path is not None and str(path).endswith((".model", ".spm")):
        with suppress(GGUFVocabError):  # tiktoken's files carry the same suffix
            return from_sentencepiece(path)
    return None
