"""The tokens, roles and templates of a tokenizer.json. Its stages are read in `pipeline`."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ggufvocab.dialects.embedded import MALFORMED
from ggufvocab.errors import DamagedFileError, GGUFVocabError, VocabError
from ggufvocab.escape import quoted
from ggufvocab.fields import Key, ValueType
from ggufvocab.formats.files import parse_object
from ggufvocab.formats.layout import Layout
from ggufvocab.formats.pipeline import Pipeline
from ggufvocab.formats.templates import with_templates
from ggufvocab.tokens import TokenType
from ggufvocab.vocab import Vocab

# A tokenizer.json names no roles. With no config beside it, its special tokens get those that their spelling has.
USUAL_SPELLINGS = {
    "bos": ("<s>", "<bos>", "<|begin_of_text|>", "<|startoftext|>", "<|endoftext|>"),
    "eos": ("</s>", "<eos>", "<|end_of_text|>", "<|endoftext|>"),
    "unk": ("<unk>", "[UNK]"),
    "pad": ("<pad>", "[PAD]", "<|pad|>"),
    "mask": ("<mask>", "[MASK]"),
    "cls": ("[CLS]",),
    "sep": ("[SEP]",),
}


@dataclass(frozen=True)
class Config:
    """What the files beside a tokenizer.json say."""

    roles: Mapping[str, str] = field(default_factory=dict)
    templates: Mapping[str, str] = field(default_factory=dict)
    clean_spaces: bool = False
    max_length: object = None
    model: Mapping[str, Any] = field(default_factory=dict)  # config.json
    pieces: Vocab | None = None  # the SentencePiece model


def from_tokenizer_json(text: str | bytes, *, source: str = "tokenizer.json", config: Config | None = None) -> Vocab:
    document = parse_object(text, source)
    if not isinstance(document.get("model"), dict):
        raise DamagedFileError(f'{source} has no "model", so it is no tokenizer.json.\nGive that file, or its folder.')
    try:
        return _read(document, source, config or Config())
    except GGUFVocabError:
        raise
    except MALFORMED as error:
        raise DamagedFileError(
            f"{source} is not laid out as a tokenizer.json ({type(error).__name__}: {quoted(str(error))}).\n"
            "Save it again with the tokenizers library."
        ) from None


def _read(document: dict[str, Any], source: str, config: Config) -> Vocab:
    model = document["model"]
    model.setdefault("type", _implied_type(model))
    if model["type"] not in ("Unigram", "BPE", "WordPiece"):
        raise VocabError(
            f"{source} is a {quoted(str(model['type']))} model, which GGUF has no name for.\n"
            "Use Unigram, BPE or WordPiece."
        )
    pipeline = Pipeline(document, source)
    layout = Layout(document, pipeline.model, source, config.pieces)
    layout.mark_user_defined(pipeline.whole_pieces)
    layout.pad_to(config.model.get("vocab_size"))
    roles = _roles(layout, pipeline, config)
    if len(pipeline.prefix) == 1:
        layout.mark_control(roles["bos"])
    if len(pipeline.suffix) == 1:
        layout.mark_control(roles["eos"])
    layout.spell()

    slim = {key: type(value)() if key in ("vocab", "merges") else value for key, value in model.items()}
    extras: dict[str, Any] = {"huggingface_json": json.dumps(document | {"model": slim}, ensure_ascii=False)}
    if unsupported := (*pipeline.unsupported, *layout.unsupported):
        extras["unsupported"] = unsupported
    encoder = pipeline.model == "bert" or (len(pipeline.prefix), len(pipeline.suffix)) == (1, 1)
    type_count = config.model.get("type_vocab_size")
    vocab = Vocab(source=source, token_options=layout.options, extras=extras).replace(
        architecture="bert" if encoder else "t5" if pipeline.suffix else pipeline.model,
        model=pipeline.model,
        **pipeline.settings,
        tokens=layout.tokens,
        scores=layout.scores if pipeline.model in ("t5", "llama") else None,
        types=layout.types,
        merges=layout.merges if pipeline.model == "gpt2" else None,
        token_type_count=type_count if isinstance(type_count, int) else 2 if pipeline.model == "bert" else None,
        clean_spaces=_clean_spaces(document, config),
    )
    vocab = vocab.replace(special_ids=roles)
    # transformers writes 10**30 for no limit.
    if isinstance(config.max_length, int) and 0 < config.max_length < 1 << 31:
        key = Key(f"{vocab.get('architecture')}.context_length", ValueType.UINT32)
        vocab = vocab.replace_fields({key.name: key.field(config.max_length)})
    names = sorted(config.templates, key=lambda name: name != "default")
    return with_templates(vocab, {re.sub(r"[^A-Za-z0-9]", "_", name): config.templates[name] for name in names})


def _clean_spaces(document: Mapping[str, Any], config: Config) -> bool | None:
    if config.clean_spaces and document["model"]["type"] != "BPE":  # transformers leaves a BPE's spaces alone
        return True
    # WordPiece's decoder has a milder clean-up of its own, for which llama.cpp's default stands in.
    return None if (document.get("decoder") or {}).get("cleanup") else False


def _implied_type(model: Mapping[str, Any]) -> str:
    """Files from 2020 do not name their model's type."""
    if "merges" in model:
        return "BPE"
    if isinstance(model.get("vocab"), list):
        return "Unigram"
    return "WordPiece" if "continuing_subword_prefix" in model else "WordLevel"


def _roles(layout: Layout, pipeline: Pipeline, config: Config) -> dict[str, int]:
    roles = {role: layout.ids[text] for role, text in config.roles.items() if text in layout.ids}
    if not config.roles:
        for role, texts in USUAL_SPELLINGS.items():
            found = [layout.ids[text] for text in texts if text in layout.ids]
            if special := [token for token in found if layout.types[token] != TokenType.NORMAL]:
                roles[role] = special[0]
    if layout.unknown_id is not None:
        roles["unk"] = layout.unknown_id
    if pipeline.model == "bert":
        roles |= {role: roles[alias] for role, alias in (("bos", "cls"), ("eos", "sep")) if alias in roles}
    # llama.cpp adds tokens by role, so the role goes to the token that the post-processor really adds.
    closing = ("eos", "sep") if pipeline.model == "bert" else ("eos",)
    for names, added in ((("bos",), pipeline.prefix), (closing, pipeline.suffix), (("sep",), pipeline.separator)):
        if len(added) == 1:
            if not 0 <= added[0] < len(layout.tokens):
                raise ValueError(f"the post-processor adds id {added[0]}, which no token has")
            roles |= dict.fromkeys(names, added[0])
    return roles
