"""Reads, from `tokenizer.huggingface.json`, the settings for which GGUF has no key."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ggufvocab.dialects.loading import Loader
from ggufvocab.escape import quoted
from ggufvocab.fields import KEYS
from ggufvocab.patterns.known import GPT2
from ggufvocab.tokens import TokenOptions

Step = Mapping[str, Any]
# What reading a JSON document of the wrong shape raises.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RuntimeError, StopIteration)
# The tokenizers library counts all of ASCII's symbols as punctuation.
_PUNCTUATION = r"[\p{P}\$\+<=>\^~\|`]"
# Normalizers whose effect the file's own keys hold, or that are read below.
_KNOWN_NORMALIZERS = ("BertNormalizer", "Precompiled", "Replace", "Strip", "Prepend", "NFC")


class Pipeline(NamedTuple):
    settings: dict[str, Any]  # of a Recipe
    token_options: dict[int, TokenOptions]
    special_ids: dict[str, int]


def read(loader: Loader) -> Pipeline:
    pipeline = Pipeline({}, {}, {})
    if (text := loader.vocab.extras.get("huggingface_json", loader.vocab.get("huggingface_json"))) is None:
        return pipeline
    try:
        config = json.loads(text)
        for added in config.get("added_tokens") or ():
            pipeline.token_options[int(added["id"])] = TokenOptions(
                *(bool(added.get(name)) for name in TokenOptions._fields)
            )
        pipeline.settings.update(_text_settings(loader, config))
        _read_pair_template(loader, config, pipeline)
    except MALFORMED as error:
        key = KEYS["huggingface_json"].name
        cause = f"{key} is not a usable tokenizer.json ({type(error).__name__}: {quoted(str(error))})"
        loader.refuse("bad-huggingface-json", cause, "Convert the model again, or use another dialect.", key=key)
    return pipeline


def steps(component: Step | None) -> Iterator[Step]:
    """The parts of a normalizer, pre-tokenizer, post-processor or decoder, with sequences flattened."""
    if component and component["type"] == "Sequence":
        for part in next(value for value in component.values() if isinstance(value, list)):
            yield from steps(part)
    elif component:
        yield component


def pattern_of(step: Step) -> list[str] | None:
    """The patterns whose matches a pre-tokenizer step sets apart, or None if patterns cannot express it."""
    kind, behavior = step["type"], step.get("behavior")
    if kind == "ByteLevel":
        return [GPT2] if step.get("use_regex", True) else []
    if kind == "Digits":
        return [r"\p{N}" if step.get("individual_digits") else r"\p{N}+"]
    if kind == "Punctuation" and behavior in ("Isolated", "Contiguous"):
        return [_PUNCTUATION + ("+" if behavior == "Contiguous" else "")]
    # Removing all but the matches is the same as isolating them, for the patterns used so: they leave no gaps.
    if kind == "Split" and (behavior == "Isolated" or (behavior == "Removed" and step.get("invert"))):
        return [step["pattern"].get("Regex") or re.escape(step["pattern"]["String"])]
    return None


def _text_settings(loader: Loader, config: Step) -> dict[str, Any]:
    normalizers, splitters = list(steps(config.get("normalizer"))), list(steps(config.get("pre_tokenizer")))
    model, algorithm = config.get("model") or {}, loader.model.algorithm
    kinds = {step["type"]: step for step in (*normalizers, *splitters)}
    unsupported = [step["type"] for step in normalizers if step["type"] not in _KNOWN_NORMALIZERS]
    settings: dict[str, Any] = {}
    if algorithm == "wpm":
        settings["max_word_chars"] = min(int(model.get("max_input_chars_per_word", 100)), 1 << 60)
    elif algorithm != "bpe" or "ByteLevel" in kinds:
        settings["rewrites"] = ("nfc-9.0",) * ("NFC" in kinds)
    if "ignore_merges" in model:
        settings["whole_words"] = "all" if model["ignore_merges"] else "no"

    if algorithm == "bpe" and "ByteLevel" in kinds:
        unsupported += [step["type"] for step in splitters if pattern_of(step) is None]
        settings["patterns"] = tuple(_checked(pattern) for step in splitters for pattern in pattern_of(step) or ())
        settings["byte_level_prefix"] = bool(kinds["ByteLevel"].get("add_prefix_space"))
    elif algorithm in ("ugm", "spm"):
        metaspace = kinds.get("Metaspace", {})
        doubles_mark = any(step.get("pattern", {}).get("Regex") == r"\A▁" for step in normalizers)
        settings["prefix_before_space"] = "Prepend" in kinds or doubles_mark
        settings["prefix_after_special"] = "Prepend" in kinds or metaspace.get("prepend_scheme", "always") == "always"
        settings["any_whitespace"] = (
            "WhitespaceSplit" in kinds and loader.vocab.get("remove_extra_whitespaces") is not False
        )
        if algorithm == "ugm":
            settings["sums"] = "per-word" if metaspace and metaspace.get("split", True) else "float64"
        elif metaspace and metaspace.get("split", True):
            settings["patterns"] = ("▁[^▁]*",)
    if unsupported:
        names = ", ".join(map(quoted, unsupported))
        loader.warnings.append(
            f"The hf dialect leaves out these steps of the tokenizer.json in {loader.vocab.source}: {names}."
        )
    return settings


def _checked(pattern: str) -> str:
    from ggufvocab.patterns.regex_words import pattern_problem

    if problem := pattern_problem(pattern):
        raise ValueError(problem)
    return pattern


def _read_pair_template(loader: Loader, config: Step, pipeline: Pipeline) -> None:
    """The file's flags say what surrounds one text. Only what joins two comes from here."""
    for step in steps(config.get("post_processor")):
        if step["type"] == "RobertaProcessing":
            pipeline.settings.update(between=("eos",), second_type_id=0)
        elif step["type"] == "TemplateProcessing":
            texts = [index for index, item in enumerate(step["pair"]) if "Sequence" in item]
            trailing = next(index for index, item in enumerate(reversed(step["single"])) if "Sequence" in item)
            roles = {token: role for role, token in loader.special_ids.items()}
            between = []
            for item in step["pair"][texts[0] + 1 + trailing : texts[1]]:
                for token in step["special_tokens"][item["SpecialToken"]["id"]]["ids"]:
                    if isinstance(token, int) and 0 <= token < len(loader.tokens):
                        between.append(roles.get(token, f"pair_{token}"))
                        pipeline.special_ids[between[-1]] = token
            pipeline.settings.update(
                between=tuple(between), second_type_id=int(step["pair"][texts[1]]["Sequence"]["type_id"])
            )
