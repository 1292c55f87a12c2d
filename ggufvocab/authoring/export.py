"""A Vocab as the files that AutoTokenizer loads. They give the ids of the `hf` dialect."""

from ggufvocab.additions import padding_ids
from ggufvocab.authoring.export_stages import Document, stages
from ggufvocab.dialects import recipe_for
from ggufvocab.dialects.recipe import Recipe
from ggufvocab.errors import VocabError
from ggufvocab.escape import quoted
from ggufvocab.formats.layout import MARK
from ggufvocab.formats.merges import merge_pairs
from ggufvocab.tokens import ADDED_SCORE, TokenType
from ggufvocab.vocab import Vocab

_STANDARD_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


def convertible(vocab: Vocab, dialect: str) -> Recipe:
    recipe = recipe_for(vocab, dialect)
    if recipe.refusals:
        raise VocabError(f"{vocab.source} cannot be converted: {recipe.refusals[0].cause}.\n{recipe.refusals[0].step}")
    return recipe


class Export:
    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab
        self.recipe = recipe = convertible(vocab, "hf")
        self._added = {special.id: special for special in recipe.specials}
        size, padding = len(vocab), set(padding_ids(vocab))
        while size - 1 in padding:
            size -= 1
        self.texts = [self._text(token, data) for token, data in zip(range(size), vocab.tokens, strict=False)]
        if len(set(self.texts)) < size:
            last = {text: token for token, text in enumerate(self.texts)}
            token, text = next((token, text) for token, text in enumerate(self.texts) if last[text] != token)
            raise VocabError(
                f"Tokens {token} and {last[text]} of {vocab.source} would both be {quoted(text)}.\n"
                "Give one another text with `ggufvocab edit`."
            )

    def tokenizer_json(self) -> Document:
        document = stages(self.vocab, self.recipe, self.texts)
        added = [
            {"id": token, "content": self.texts[token], **special.options._asdict(), "special": special.control}
            for token, special in sorted(self._added.items())
            if token < len(self.texts)
        ]
        model = document.pop("model") | self._vocabulary()
        return {
            "version": "1.0",
            "truncation": None,
            "padding": None,
            "added_tokens": added,
            **document,
            "model": model,
        }

    def tokenizer_config(self) -> Document:
        recipe, vocab = self.recipe, self.vocab
        ids = dict(recipe.special_ids)
        if recipe.algorithm == "wpm":
            ids = {"cls": ids.get("bos", -1), **ids}
        # transformers would turn a role's token into an added one, and so change the ids of text that spells it.
        roles = {role: self.texts[token] for role, token in ids.items() if token in self._added}
        config: Document = {
            # The other classes build a pipeline of their own, and ignore the one in tokenizer.json.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "clean_up_tokenization_spaces": recipe.clean_spaces and recipe.algorithm in ("ugm", "wpm"),
            **{f"{role}_token": text for role, text in roles.items() if role in _STANDARD_ROLES},
        }
        if named := {f"{role}_token": text for role, text in roles.items() if role not in _STANDARD_ROLES}:
            config["extra_special_tokens"] = named
        if recipe.algorithm == "wpm":
            config["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        if isinstance(length := vocab.metadata.get(f"{vocab.get('architecture')}.context_length"), int):
            config["model_max_length"] = length
        if templates := vocab.chat_templates:
            listed = [{"name": name, "template": text} for name, text in templates.items()]
            config["chat_template"] = templates["default"] if list(templates) == ["default"] else listed
        return config

    def _text(self, token: int, stored: bytes) -> str:
        data = self._added[token].text if token in self._added else stored
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise VocabError(
                f"Token {token} of {self.vocab.source}, {quoted(data)}, is not UTF-8, so JSON cannot hold it.\n"
                "Give it another text with `ggufvocab edit`."
            ) from None
        if self.recipe.algorithm != "wpm" or token in self._added:
            return text
        if text.startswith(MARK) and text != MARK:
            return text[1:]
        return "##" + text if self.recipe.types[token] == TokenType.NORMAL else text

    def _vocabulary(self) -> Document:
        recipe, scores = self.recipe, self.vocab.scores
        # An added token outside the model takes the next free id, so only a run at the end can stay outside.
        size = len(self.texts)
        while size - 1 in self._added and size - 1 != recipe.unknown_id:
            if self._added[size - 1].control if scores is None else scores[size - 1] != ADDED_SCORE:
                break
            size -= 1
        texts = self.texts[:size]
        numbers = [0.0] * size if scores is None else scores[:size].tolist()
        if recipe.algorithm == "ugm":
            return {"vocab": [list(entry) for entry in zip(texts, numbers, strict=True)]}
        ids = {text: token for token, text in enumerate(texts)}
        if recipe.algorithm == "wpm":
            return {"vocab": ids}
        if recipe.algorithm == "spm":
            return {"vocab": ids, "merges": merge_pairs(recipe)}
        return {"vocab": ids, "merges": self._listed_merges(ids)}

    def _listed_merges(self, ids: dict[str, int]) -> list[list[str]]:
        pairs = []
        for merge in dict.fromkeys(self.vocab.merges or ()):
            text = merge.decode(errors="replace")
            cut = text.find(" ", 1)
            left, right = text[:cut], text[cut + 1 :]
            if cut < 0 or not (left in ids and right in ids and left + right in ids):
                raise VocabError(
                    f"The merge {quoted(merge)} of {self.vocab.source} names a token that is absent, "
                    "which Hugging Face refuses.\nRun `ggufvocab check` on it."
                )
            pairs.append([left, right])
        return pairs
