"""A Vocab as the files that AutoTokenizer loads, or as a tokenizer of transformers, in the `hf` dialect."""

from __future__ import annotations

import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ggufvocab.authoring.losses import as_version_1, convertible
from ggufvocab.dialects import HF, LLAMA_CPP
from ggufvocab.errors import GGUFVocabWarning, VocabError
from ggufvocab.fields import STOP_LIST
from ggufvocab.formats.hf.auto import needing, require_tokenizers
from ggufvocab.formats.hf.config import INPUT_NAMES, options_of, sides_in, usual_input_names
from ggufvocab.formats.hf.rows import Json
from ggufvocab.formats.hf.writer import write_recipe
from ggufvocab.formats.reading import as_vocab
from ggufvocab.locations import Source
from ggufvocab.tokens import HF_ROLES, TokenType
from ggufvocab.vocab import Vocab, context_length_of

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast


class Export:
    """The contents of each of Hugging Face's files for a vocabulary. Raises VocabError if `hf` refuses it."""

    def __init__(self, vocab: Vocab) -> None:
        self.vocab, self.loaded = vocab, convertible(vocab, HF)
        self._original: str = vocab.facts.huggingface_json or vocab.get("huggingface_json") or ""

    def tokenizer_json(self) -> str:
        if role := self.loaded.missing_role:
            raise VocabError(
                f"{self.vocab.source} adds a {role} token to each text, but names none.\n"
                f"Name it with `ggufvocab edit --set {role}=ID`."
            )
        return write_recipe(self.loaded.recipe, self.vocab.source, self._original) + "\n"

    def stop_ids(self) -> list[int]:
        """Returns the ids for generation_config.json. If a GGUF lists none, those that llama.cpp knows are added."""
        vocab, stops = self.vocab, set(self.loaded.stop_ids)
        if not vocab.facts.dialect and STOP_LIST.name not in vocab.fields:
            loaded = LLAMA_CPP.load(vocab)
            filling_in = {token for role, token in loaded.special_ids.items() if role.startswith("fim_")}
            stops |= {at for at in {*loaded.stop_ids} - filling_in if self.loaded.types[at] == TokenType.CONTROL}
        return [] if self.loaded.algorithm == "wpm" else sorted(stops)

    def tokenizer_config(self) -> Json:
        loaded, vocab = self.loaded, self.vocab
        ids = dict(loaded.special_ids)
        if loaded.algorithm == "wpm":
            ids = {"cls": ids.get("bos", -1), **ids}
        # transformers would turn a role's token into an added one, and so change the ids of text that spells it.
        added = {special.id: special.text.decode(errors="replace") for special in loaded.specials}
        roles = {role: added[token] for role, token in ids.items() if token in added}
        config: Json = {
            # The other classes build a pipeline of their own, and ignore the one in tokenizer.json.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": loaded.clean_spaces,
            **{f"{role}_token": text for role, text in roles.items() if role in HF_ROLES},
        }
        if named := {f"{role}_token": text for role, text in roles.items() if role not in HF_ROLES}:
            config["extra_special_tokens"] = named
        if loaded.algorithm == "wpm":
            config[INPUT_NAMES] = usual_input_names(vocab)
        # The sides of tokenizer.json count unless the config names one, so there the default must be written too.
        config |= dict.fromkeys(sides_in(self._original), "right") | options_of(vocab)
        if (length := context_length_of(vocab)) is not None:
            config["model_max_length"] = length
        if not loaded.parse_special:
            config["split_special_tokens"] = True
        if templates := vocab.chat_templates:
            listed = [{"name": name, "template": text} for name, text in templates.items()]
            config["chat_template"] = templates["default"] if list(templates) == ["default"] else listed
        return config


def to_transformers(source: Vocab | Source) -> PreTrainedTokenizerFast:
    """A `PreTrainedTokenizerFast` with the file's roles and chat templates. It gives the ids of the `hf` dialect.

    >>> real = ggufvocab.to_transformers("tests/fixtures/bpe.gguf")
    >>> real("<|im_start|><|im_end|>")["input_ids"]
    [598, 599]
    """
    require_tokenizers("to_transformers")
    try:
        from transformers import PreTrainedTokenizerFast
    except ImportError:
        raise needing("to_transformers", "transformers") from None

    vocab, lost = as_version_1(as_vocab(source), for_hugging_face=False)
    export = Export(vocab)
    document, settings = export.tokenizer_json(), export.tokenizer_config()
    for warning in (*export.loaded.warnings, *(f"This is lost. {sentence}" for sentence in lost)):
        warnings.warn(warning, GGUFVocabWarning, stacklevel=2)
    del settings["tokenizer_class"]
    # A `tokenizer_object` would be copied by way of JSON, which moves Unigram's scores by a bit, and so its ties.
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "tokenizer.json")).write_text(document, encoding="utf-8")
        return PreTrainedTokenizerFast(tokenizer_file=str(path), **settings)  # type: ignore[no-untyped-call]
