"""What the `sentencepiece` and `hf` dialects share: they undo the conversion rather than load as llama.cpp does."""

from typing import Any

import numpy as np

from ggufvocab.dialects.loading import Loader
from ggufvocab.dialects.runtime import UNKNOWN_MODEL, Algorithm, Loaded, Runtime
from ggufvocab.escape import quoted
from ggufvocab.fields import STOP_LIST
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.post import Template
from ggufvocab.tokens import ABSENT, TokenType
from ggufvocab.vocab import Vocab, padding_ids


class SourceLoader(Loader):
    def __init__(self, vocab: Vocab, runtime: Runtime, algorithms: tuple[Algorithm, ...]) -> None:
        super().__init__(vocab, runtime)
        if self.model.algorithm not in (*algorithms, "none"):
            cause = f"the {runtime.dialect} dialect has no algorithm for its model {quoted(vocab.model or '')}"
            self.refuse(UNKNOWN_MODEL, cause, "Use the llama.cpp dialect.")
        self.types[~np.isin(self.types, list(TokenType))] = TokenType.NORMAL
        self.types[[token for token in padding_ids(vocab) if token not in vocab.token_options]] = ABSENT
        if not self.model.has_merges:
            for role, token in self.model.default_ids.items():
                if role != "unk" and token < len(self.types) and self.types[token] == TokenType.CONTROL:
                    self.set_role(role, token, "default")
        for role, token in vocab.special_ids.items():
            self.set_role(role, token, "file")
        if typed := self.ids_of_type(TokenType.UNKNOWN):
            self.set_role("unk", typed[0], "type")
        self.find_role("unk", "[UNK]", "<unk>")

    def loaded(self, recipe: Recipe, **rest: Any) -> Loaded:
        return super().loaded(recipe, stop_ids=self._stop_ids(), **rest)

    def _stop_ids(self) -> tuple[int, ...]:
        """The source's own list, or else all that the file says of it. No token is a stop by its spelling."""
        stops = list(self.vocab.facts.stop_ids)
        if not stops:
            stops = [self.special_ids.get(role, -1) for role in ("eos", "eot", "eom")]
            if (listed := self.vocab.fields.get(STOP_LIST.name)) and listed.item_type and listed.item_type.is_integer:
                stops += listed.value.tolist()
        return tuple(sorted({token for token in stops if 0 <= token < len(self.tokens)}))

    def find_role(self, role: str, *spellings: str) -> None:
        for spelling in spellings:
            if role not in self.special_ids:
                self.set_role(role, self.tokens.find(spelling), "spelling")

    def byte_fallback(self) -> tuple[int, ...] | None:
        return self.byte_ids() if (self.types == TokenType.BYTE).any() else None

    def template_by_flags(self, default_bos: bool) -> Template:
        self.add_bos, self.add_eos = self.setting("add_bos", default_bos), self.setting("add_eos", self.model.add_eos)
        return self.template(("bos",) * self.add_bos, ("eos",) * self.add_eos)

    def space_flags(self) -> tuple[bool, bool]:
        """Whether a space is added, and whether runs collapse. The defaults are each family's."""
        return self.setting("add_space_prefix", True), self.setting(
            "remove_extra_whitespaces", self.model.algorithm == "ugm"
        )
