"""The options of tokenizer_config.json that change what AutoTokenizer gives, and that only that file can hold."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ggufvocab.errors import DamagedFileError
from ggufvocab.escape import quoted
from ggufvocab.recipe.model import Bpe, Model
from ggufvocab.vocab import Vocab

INPUT_NAMES = "model_input_names"
CLEANS_BPE = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
SANITIZES = "sanitize_control_tokens"
CONTROL_TOKENS = "chat_control_tokens"
# Each with its default, and what another value does. The default of the input names turns on the tokenizer's class.
OPTIONS: Mapping[str, tuple[object, str]] = {
    "padding_side": ("right", "Padding a batch on the left"),
    "truncation_side": ("right", "Truncating a text on the left"),
    INPUT_NAMES: (None, "Which inputs the model is given"),
    CLEANS_BPE: (False, "Cleaning up spaces in a BPE's decoded text"),
    SANITIZES: (False, "Encoding a special token in a chat message as plain text"),
    CONTROL_TOKENS: (None, "The further tokens that may be kept out of chat messages"),
    "response_template": (None, "The template by which a reply is parsed"),
}


def stated_options(settings: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    """Returns the name and JSON value of each option that a tokenizer_config.json does not leave at its default."""
    for name in "padding_side", "truncation_side":
        if (side := settings.get(name)) not in (None, "right", "left"):  # as transformers refuses it
            raise DamagedFileError(
                f'The {name} in tokenizer_config.json is {quoted(str(side))}.\nChange it to "right" or "left".'
            )
    if not isinstance(settings.get(CONTROL_TOKENS), list | tuple | None):
        raise DamagedFileError(
            f'The {CONTROL_TOKENS} in tokenizer_config.json are not a list.\nWrite them as ["<think>", "</think>"].'
        )
    stated = (name for name, (default, _) in OPTIONS.items() if settings.get(name) not in (None, default))
    return tuple((name, json.dumps(settings[name])) for name in stated)


def sides_in(content: str) -> dict[str, str]:
    """Returns the padding and truncation sides of a valid tokenizer.json. tokenizer_config.json overrules them."""
    sides = {}
    for step in "padding", "truncation":
        # No string can hold a bare quote, and parsing the whole vocabulary again would take long.
        if found := re.search(rf'"{step}"\s*:\s*(?=\{{)', content):
            is_left = json.JSONDecoder().raw_decode(content, found.end())[0].get("direction") == "Left"
            sides[f"{step}_side"] = "left" if is_left else "right"
    return sides


def may_clean_spaces(model: Model, options: Iterable[tuple[str, str]]) -> bool:
    """Returns whether transformers would clean up spaces on request. For a BPE it must be forced to."""
    return not isinstance(model, Bpe) or CLEANS_BPE in dict(options)


def options_of(vocab: Vocab) -> dict[str, Any]:
    return {name: json.loads(value) for name, value in vocab.facts.options}


def usual_input_names(vocab: Vocab) -> list[str]:
    """Returns the `model_input_names` of a tokenizer that does not state them."""
    if vocab.model == "bert":
        return ["input_ids", "token_type_ids", "attention_mask"]
    return ["input_ids", "attention_mask"]
