"""Where a GGUF keeps its chat templates."""

from collections.abc import Mapping

from ggufvocab.fields import KEYS, TEMPLATE_PREFIX, Key, ValueType
from ggufvocab.vocab import Vocab

TEMPLATE_NAMES = Key("tokenizer.chat_templates", ValueType.ARRAY, ValueType.STRING)


def template_key(name: str) -> str:
    return KEYS["chat_template"].name if name == "default" else TEMPLATE_PREFIX + name


def with_templates(vocab: Vocab, templates: Mapping[str, str | None]) -> Vocab:
    """None removes a template. The list of their names follows."""
    fields = {template_key(name): text for name, text in templates.items()}
    as_field = KEYS["chat_template"].field
    vocab = vocab.replace_fields({key: None if text is None else as_field(text) for key, text in fields.items()})
    if templates.keys() <= {"default"}:
        return vocab
    names = [name for name in vocab.chat_templates if name != "default"]
    return vocab.replace_fields({TEMPLATE_NAMES.name: TEMPLATE_NAMES.field(names) if names else None})
