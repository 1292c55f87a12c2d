"""Loads a Hugging Face tokenizer and its side files, under transformers 4 or 5. A repository's code is never run."""

import importlib
import json
import logging
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from threading import get_ident
from traceback import walk_tb
from typing import Any

from ggufvocab.base.messages import gist, printable, quoted
from ggufvocab.base.spelling import MARK
from ggufvocab.errors import GGUFVocabError, GGUFVocabWarning, ReferenceFailedError, SourceError, VocabError
from ggufvocab.formats import FORMATS, OPTIONAL_FILES, SIDE_FILES, holds_tokenizer
from ggufvocab.formats.files import json_bytes, json_content, optional_object, read_bytes, read_text
from ggufvocab.formats.hf.config import (
    INPUT_NAMES,
    OPTIONS,
    config_in,
    config_of,
    files_in,
    finder_in,
    pieces_in,
    sides_in,
    stated_options,
    with_model_files,
    with_usage,
)
from ggufvocab.formats.hf.disputes import MISTRAL_PATTERN, with_disputes, written_settings
from ggufvocab.formats.hf.to_vocab import from_tokenizer_json, read_pipeline
from ggufvocab.formats.hf.version_2 import is_version_2, roles_in
from ggufvocab.formats.hf.writer import byte_level, dumps, split_entry
from ggufvocab.locations import Source
from ggufvocab.locations.guard import note_inputs
from ggufvocab.upstream import newest
from ggufvocab.vocab import Vocab, with_unread, with_warnings

_TEXT_FILES = tuple(pattern for pattern, file in SIDE_FILES.items() if file.is_text)
# These are copied as they are.
_OTHER_FILES = (
    *FORMATS["sentencepiece"].patterns,
    *FORMATS["tiktoken"].patterns,
    *(pattern for pattern in SIDE_FILES if pattern not in _TEXT_FILES),
)
_GENERATED = "sentencepiece.sentencepiece_model_pb2"
_SETTINGS = ("chat_template", "clean_up_tokenization_spaces", "model_max_length", "split_special_tokens")


@contextmanager
def in_plain_utf8(folder: Path) -> Iterator[Path]:
    """Yields the folder, or a UTF-8 copy if a file has a BOM or is UTF-16. A failure inside names its file."""
    texts, others = _files(folder, _TEXT_FILES), _files(folder, _OTHER_FILES)
    note_inputs(*texts, *others, *folder.glob("*.json"))
    marked = [path for path in texts if json.detect_encoding(read_bytes(path, limit=4)) != "utf-8"]
    try:
        if not marked:
            yield folder
            return
        with tempfile.TemporaryDirectory() as temporary:
            for path in (*texts, *others):
                copy = Path(temporary, path.relative_to(folder))
                copy.parent.mkdir(exist_ok=True)
                if path in marked:
                    copy.write_bytes(json_bytes(path) if path.suffix == ".json" else read_text(path))
                else:
                    shutil.copyfile(path, copy)
            yield Path(temporary)
    except Exception:
        for path in texts:  # transformers does not say which file it could not read
            if path.suffix == ".json":
                optional_object(path)
            else:
                read_text(path)
        raise
    for path in marked:
        message = f"{printable(str(path))} has a BOM or is UTF-16, which transformers itself refuses or misreads."
        warnings.warn(f"{message} It was read correctly here; save it as UTF-8 with no BOM.", GGUFVocabWarning, 2)


def _files(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]


def load_auto(name: str) -> Any:
    """Loads a folder or a Hub name with AutoTokenizer. A repository's own code is never run."""
    if not Path(name).is_dir():
        return _load(name)
    with in_plain_utf8(Path(name)) as folder:
        tokenizer = _load(str(folder))
    # If that was a copy, it is gone by now.
    tokenizer.name_or_path = name
    if (file := tokenizer.init_kwargs.get("vocab_file")) and Path(file).parent == folder:
        tokenizer.init_kwargs["vocab_file"] = str(Path(name, Path(file).name))
    return tokenizer


def _load(name: str) -> Any:
    import transformers
    from transformers.models.auto import tokenization_auto

    loader: Any = transformers.AutoTokenizer
    options: dict[str, Any] = {}
    plain, is_4 = transformers.PreTrainedTokenizerFast, not hasattr(transformers, "TokenizersBackend")
    settings = tokenization_auto.get_tokenizer_config(name)
    declared = settings.get("tokenizer_class")
    if "MistralCommon" in str(tokenization_auto.TOKENIZER_MAPPING_NAMES.values()):
        # With mistral-common installed, Mistral's models go to a class that ignores tokenizer.json.
        model_type = transformers.PretrainedConfig.get_config_dict(name)[0].get("model_type", "")
        if "MistralCommon" in str(tokenization_auto.TOKENIZER_MAPPING_NAMES.get(model_type)) and not (
            is_4 and declared
        ):
            loader = transformers.LlamaTokenizerFast if is_4 and model_type not in ("pixtral", "voxtral") else plain
    if is_4:  # for a folder that transformers 5 saved
        loader = plain if declared == "TokenizersBackend" else loader
        if isinstance(extra := settings.get("extra_special_tokens"), list):
            options = {"extra_special_tokens": {}, "additional_special_tokens": extra}
    with _readable_sentencepiece():
        return loader.from_pretrained(name, trust_remote_code=False, **options)


@contextmanager
def _readable_sentencepiece() -> Iterator[None]:
    """transformers reads a .model with sentencepiece's generated module, which only the newest protobuf can import.

    Where that fails, transformers' own copy stands in for the length of the call.
    """
    with ExitStack() as stack:
        try:
            importlib.import_module(_GENERATED)
        except Exception:  # an ImportError or protobuf's VersionError, by the release
            sys.modules[_GENERATED] = importlib.import_module("transformers.utils.sentencepiece_model_pb2_new")
            stack.callback(sys.modules.pop, _GENERATED, None)
        yield


def require_tokenizers(what: str) -> None:
    """Refuses `what` unless tokenizers 0.x is installed. Version 1 has no trainers, and another interface."""
    try:
        from tokenizers import __version__ as version
    except ImportError:
        raise needing(what, "the tokenizers library") from None
    if not version.startswith("0."):
        raise needing(what, f"a tokenizers library before version 1, and {version} is installed")


def needing(what: str, library: str) -> ReferenceFailedError:
    step = "Run `pip install transformers 'tokenizers<1'`, which is the extra ggufvocab[hf]."
    return ReferenceFailedError(f"{what} needs {library}.\n{step}")


def read_auto(source: Source) -> tuple[Any, Vocab]:
    """Returns what AutoTokenizer makes of a folder or a Hub name, and its vocabulary."""
    name = os.fspath(source)
    is_folder = Path(name).is_dir()
    if is_folder and not holds_tokenizer(Path(name)):
        raise SourceError(
            f"{printable(name)} holds no tokenizer: it has no tokenizer.json, .model or vocab file.\n"
            "Give the model's own folder. For llama.cpp, give the path of llama-tokenize itself."
        )
    try:
        with _transformers_log():  # it announces that PyTorch is absent, which a tokenizer does not need
            import transformers  # noqa: F401
    except ImportError:
        what = f"Reading {printable(name)}" if is_folder else f"{printable(name)} is no path here, and a Hub name"
        raise needing(what, "transformers") from None
    try:
        with _transformers_log() as records:
            tokenizer = load_auto(name)
    except GGUFVocabError:
        raise
    except Exception as error:  # transformers and tokenizers raise every kind, the bare one included
        cause = gist(error)
        if _refuses_own_code(error):
            cause, step = "it needs the repository's own code, which is never run", "Give its tokenizer.json or .model."
        elif is_folder:
            step = "Check that the folder holds a tokenizer, or give its tokenizer.json or .model."
        else:
            cause = f"no such path exists, and the Hub does not give it ({cause})"
            step = "Check its spelling; for a Hub name, the network and HF_TOKEN too."
        raise SourceError(f"AutoTokenizer cannot load {printable(name)}: {cause}.\n{step}") from None
    # The other loggers speak of the model's own settings.
    logged = dict.fromkeys(" ".join(record.getMessage().split()) for record in records if "tokeniz" in record.name)
    return tokenizer, _vocab_of(tokenizer, list(logged))


def read_as_trained(source: Source) -> tuple[Any, Vocab]:
    """As `read_auto`, but with the steps that the model was trained with, where AutoTokenizer builds others.

    For many classes it builds its own from the class's name, and ignores those of tokenizer.json.
    """
    tokenizer, vocab = read_auto(source)
    disputes = [dispute for dispute in vocab.facts.disputed if dispute[0] in ("pre", "prepend_scheme")]
    path = _side_files(str(tokenizer.name_or_path))[0].get("tokenizer.json") if disputes else None
    if path is None:
        return tokenizer, vocab
    written, backend = json.loads(json_content(path)), tokenizer.backend_tokenizer
    steps = {name: written.get(name) for name in ("normalizer", "pre_tokenizer", "decoder")}
    decision = "ggufvocab goes by tokenizer.json, which the model was trained with."
    if MISTRAL_PATTERN in (cause for _, _, cause in disputes):
        [pattern] = newest().pretokenizers["tekken"].published
        split = split_entry({"Regex": pattern}, "Isolated")
        level = byte_level(add_prefix_space=False, trim_offsets=True, use_regex=False)
        steps["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split, level]}
        decision = "ggufvocab goes by Tekken's."
    # transformers has no public way to replace its backend, and steps that are set on it miss the added tokens.
    tokenizer._tokenizer = type(backend).from_str(dumps(json.loads(backend.to_str()) | steps))
    trained = _vocab_of(tokenizer, ())
    others = tuple(dispute for dispute in vocab.facts.disputed if dispute not in disputes)
    settled = (*vocab.facts.warnings, f"{disputes[-1][2]} {decision}")
    return tokenizer, trained.replace(facts=replace(trained.facts, disputed=others, warnings=settled))


def card_languages(source: str) -> tuple[str, ...]:
    """The languages that the model card of a folder or a Hub name lists. A card that cannot be read lists none."""
    from huggingface_hub import hf_hub_download, metadata_load

    try:
        path = Path(source, "README.md") if Path(source).is_dir() else hf_hub_download(source, "README.md")
        listed = (metadata_load(path) or {}).get("language") or []
    except Exception:  # the Hub's errors and YAML's have no common base
        return ()
    # YAML reads Norwegian's code, no, as false.
    return tuple("no" if name is False else str(name) for name in (listed if isinstance(listed, list) else [listed]))


def _vocab_of(tokenizer: Any, logged: Sequence[str]) -> Vocab:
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
    warnings = [f"transformers warns: {printable(message)}" for message in logged]
    files, unread = _side_files(str(tokenizer.name_or_path))
    beside = cache(lambda file: optional_object(path) if (path := files.get(file)) else {})
    config = replace(config_of(_settings_of(tokenizer)), pieces=pieces_in(tokenizer.init_kwargs.get("vocab_file")))
    content = tokenizer.backend_tokenizer.to_str()
    if type(tokenizer.backend_tokenizer.model).__name__ == "Unigram":  # read again, its scores would move again
        content = dumps(json.loads(content))
    vocab = from_tokenizer_json(content, source=source, config=with_model_files(config, beside))
    written = _written_settings(files.get("tokenizer.json"))
    # transformers sets this where it knows that the pattern is wrong, and leaves it so.
    flags = (getattr(part, "fix_mistral_regex", None) for part in (tokenizer, tokenizer.backend_tokenizer))
    vocab = with_disputes(vocab, beside, written, wrong_pattern=False in flags)
    vocab = with_usage(vocab, beside("config.json"), partial(_further_file, str(tokenizer.name_or_path)))
    return with_unread(with_warnings(vocab, *warnings), unread)


def _settings_of(tokenizer: Any) -> dict[str, Any]:
    """Returns the settings as tokenizer_config.json would state them, with class defaults such as left padding."""
    from transformers import PreTrainedTokenizerBase

    settings = {name: getattr(tokenizer, name, tokenizer.init_kwargs.get(name)) for name in (*_SETTINGS, *OPTIONS)}
    usual = PreTrainedTokenizerBase.model_input_names
    if "token_type_ids" in usual and settings[INPUT_NAMES] == usual:  # transformers 4 gives them to any model
        settings[INPUT_NAMES] = tokenizer.init_kwargs.get(INPUT_NAMES)
    return settings | dict(tokenizer.special_tokens_map)


@contextmanager
def _transformers_log() -> Iterator[list[logging.LogRecord]]:
    """Yields the warnings that transformers logs in this thread, and keeps them from its own handlers meanwhile.

    No level is changed, so a program that has silenced transformers gets none.
    """
    logger, listener, thread = logging.getLogger("transformers"), BufferingHandler(capacity=1000), get_ident()
    listener.setLevel(logging.WARNING)
    listener.addFilter(lambda _: get_ident() == thread)

    def is_another_threads(_: logging.LogRecord) -> bool:
        return get_ident() != thread

    with ExitStack() as stack:
        for filterer in (logger, *logger.handlers):
            filterer.addFilter(is_another_threads)
            stack.callback(filterer.removeFilter, is_another_threads)
        logger.addHandler(listener)
        stack.callback(logger.removeHandler, listener)
        yield listener.buffer


def _refuses_own_code(error: Exception) -> bool:
    """Returns whether transformers raised `error` because only the repository's own code could load it."""
    return any(frame.f_code.co_name == "resolve_trust_remote_code" for frame, _ in walk_tb(error.__traceback__))


def from_folder(source: Source) -> Vocab:
    """Returns the vocabulary that AutoTokenizer makes of a folder or a Hub name."""
    return read_auto(source)[1]


def from_json_file(location: Source) -> Vocab:
    """A tokenizer.json as it is written. The files beside it, if it has that very name, give roles and templates."""
    path = Path(location)
    content, source = json_content(path), printable(str(path))
    pipeline, sides, roles = read_pipeline(content, source), sides_in(content), roles_in(content)
    if path.name == "tokenizer.json":
        beside = files_in(path.parent)
        config = config_in(path.parent, beside)
    else:
        beside, config = (lambda _: {}), config_of({})
    options = stated_options({**sides, **beside("tokenizer_config.json")})
    config = replace(config, roles={**roles, **config.roles}, options=options)
    step = "Add it there." if is_version_2(content) else "Give the folder to have it added."
    lacking = (
        f"The {role}_token {quoted(text)} is not in tokenizer.json and was left out. {step}"
        for role, text in config.roles.items()
        if text and text.encode() not in pipeline.recipe.model.tokens
    )
    vocab = with_warnings(from_tokenizer_json(content, source=source, config=config), *lacking)
    if path.name == "tokenizer.json":
        vocab = with_usage(vocab, beside("config.json"), finder_in(path.parent))
    return with_disputes(vocab, beside, pipeline.settings)


def _side_files(name: str) -> tuple[Mapping[str, Path], tuple[str, ...]]:
    """The files of a folder or of a repository by name, and the names of those that could not be fetched."""
    if Path(name).is_dir():
        return {path.name: path for path in Path(name).glob("*.json") if path.is_file()}, ()
    from ggufvocab.locations.hub import fetch_side_files

    return fetch_side_files(name, OPTIONAL_FILES)


def _further_file(source: str, name: str) -> Path | None:
    """The path of one more file of a folder or a repository, or None. Raises SourceError if the Hub cannot say."""
    if not source or Path(source).is_dir():
        return finder_in(Path(source))(name) if source else None
    from ggufvocab.locations.hub import fetch_side_files

    files, unread = fetch_side_files(source, [name])
    if unread:
        raise SourceError(f"The Hub cannot be reached, and the cache has no {printable(name)}.\nRun this online once.")
    return files.get(name)


def _written_settings(path: Path | None) -> Mapping[str, Any]:
    """Returns the settings of the tokenizer.json on the disk, whose steps GPT2Tokenizer and its like ignore."""
    with suppress(GGUFVocabError):
        return written_settings(json_bytes(path)) if path else {}
    return {}
