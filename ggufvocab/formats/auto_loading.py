"""Calls AutoTokenizer so that a folder loads under transformers 4 and 5, whatever else is installed."""

import importlib
import sys
from pathlib import Path
from typing import Any

from ggufvocab.formats.folder import in_plain_utf8

_GENERATED = "sentencepiece.sentencepiece_model_pb2"


def load_auto(name: str) -> Any:
    """A repository's own code is never run."""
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

    _mend_sentencepiece()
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
    return loader.from_pretrained(name, trust_remote_code=False, **options)


def _mend_sentencepiece() -> None:
    """transformers reads a .model with sentencepiece's generated module, which only the newest protobuf can import."""
    try:
        importlib.import_module(_GENERATED)
    except Exception:  # an ImportError or protobuf's VersionError, by the release
        sys.modules[_GENERATED] = importlib.import_module("transformers.utils.sentencepiece_model_pb2_new")
