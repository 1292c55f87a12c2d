"""The versions and fields of tokenizer.json that are known here. Any other could change the ids, so it is refused."""

from collections.abc import Collection

from ggufvocab.base.messages import quoted
from ggufvocab.formats.hf.rows import DECODER, NORMALIZER, POST_PROCESSOR, PRE_TOKENIZER, Json, UnsupportedStepError
from ggufvocab.tokens import TokenOptions

_TOP_LEVEL = ("version", "truncation", "padding", "role_to_token", "added_tokens", "model")
_OF_TOKEN = ("id", "content", "special", "control", *TokenOptions._fields)
_OF_MODEL = (
    *("type", "vocab", "merges", "unk_token", "unk_id", "dropout", "fuse_unk", "byte_fallback", "ignore_merges"),
    *("continuing_subword_prefix", "end_of_word_suffix", "max_input_chars_per_word", "cache_capacity"),
)
# The fields that no row has as a key. The library passes over one that belongs to another step, and so do we.
_OF_STEP = (
    *("type", "strip_accents", "prepend_scheme", "str_rep", "add_prefix_space", "trim_offsets", "use_regex"),
    *("single", "pair", "special_tokens", "cls", "sep"),
)
_SECTIONS = (NORMALIZER, PRE_TOKENIZER, POST_PROCESSOR, DECODER)


def require_known_version(document: Json, source: str) -> None:
    if (version := document.get("version", "1.0")) not in ("1.0", "2.0"):
        cause = f'its version is {quoted(str(version))}, and ggufvocab reads the versions "1.0" and "2.0"'
        raise UnsupportedStepError(source, cause, "Upgrade ggufvocab, or save the file with tokenizers 0.23 or 1.0.")


def require_known_fields(document: Json, source: str) -> None:
    """Refuses a document of version 1.0 that has an unknown field, since that could change the ids."""
    require_known(document, (*_TOP_LEVEL, *(section.key for section in _SECTIONS)), "top level", source)
    require_known(document["model"], _OF_MODEL, "model", source)
    for token in document.get("added_tokens") or ():
        require_known(token, _OF_TOKEN, "added token", source)
    of_step = {*_OF_STEP, *(key.name for section in _SECTIONS for row in section.rows for key in row.keys.values())}
    for section in _SECTIONS:
        for entry in section.entries(document):
            require_known(entry, of_step, f"{section.noun} {quoted(str(entry['type']))}", source)


def require_known(entry: Json, known: Collection[str], noun: str, source: str) -> None:
    """Refuses an entry that gives a value to any other field than these."""
    for name, value in entry.items():
        if name not in known and value is not None:
            cause = f"its {noun} has the field {quoted(name)}, which is not known here and could change the ids"
            raise UnsupportedStepError(source, cause, "Upgrade ggufvocab, or take the field out if it changes no id.")
