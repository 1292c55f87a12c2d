"""What every dialect needs from a `Vocab`, and what those share that undo a conversion: `sentencepiece` and `hf`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import byte_token
from ggufvocab.diagnostics import Diagnostic, Kind
from ggufvocab.dialects.runtime import (
    BAD_CHARSMAP,
    BAD_SCORES,
    DUPLICATE_TOKEN,
    MISSING_MERGES,
    NO_TOKENIZER,
    SHORT_ARRAY,
    UNKNOWN_MODEL,
    UNKNOWN_PRE,
    Loaded,
    Origin,
    Runtime,
)
from ggufvocab.fields import KEYS, STOP_LIST
from ggufvocab.formats.charsmap import parse_charsmap
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import UNKNOWN_PENALTY
from ggufvocab.recipe.specials import Template, around
from ggufvocab.showing import quoted_token
from ggufvocab.strings import Strings
from ggufvocab.tokens import ABSENT, TokenType
from ggufvocab.upstream import newest
from ggufvocab.upstream.release import Algorithm, Pretokenizer
from ggufvocab.vocab import Vocab, padding_ids

T = TypeVar("T")
CONVERT_AGAIN = "Convert the model again, or restore it with `ggufvocab fix --from`."


class Loader:
    """Reads one vocabulary for one runtime, and gathers the refusals, warnings and roles that `loaded` reports.

    `types` and `scores` are copies, which a dialect changes as its program does. `tokens` replaces the file's.
    """

    def __init__(self, vocab: Vocab, runtime: Runtime, tokens: Strings | None = None) -> None:
        self.vocab, self.runtime, self.release = vocab, runtime, runtime.upstream
        self.tokens = vocab.tokens if tokens is None else tokens
        self.refusals: list[Diagnostic] = []
        self.warnings: list[str] = []
        self.origins: dict[str, Origin] = {}
        self.special_ids: dict[str, int] = {}
        self.add_bos = self.add_eos = False
        self.prefix: tuple[str, ...] = ()
        self.suffix: tuple[str, ...] = ()
        self.model = self.release.models.get(vocab.model or "", self.release.models["none"])
        self._check_model()
        self.types: NDArray[np.int32] = self._per_token("types", np.int32(TokenType.NORMAL))
        self.scores: NDArray[np.float32] = self._per_token("scores", np.float32(0))
        if duplicates := self.tokens.lookup.duplicates:
            first, second = duplicates[0]
            cause = f"tokens {first} and {second} are both {quoted_token(vocab.replace(tokens=self.tokens), first)}"
            more = f", and {len(duplicates) - 1:,} more repeat" if len(duplicates) > 1 else ""
            ids = sorted({token for pair in duplicates for token in pair})
            self.refuse(DUPLICATE_TOKEN, cause + more, "Rename one with `ggufvocab edit`.", ids=ids)

    def loaded(self, recipe: Recipe, **rest: Any) -> Loaded:
        return Loaded(
            runtime=self.runtime,
            vocab=self.vocab,
            recipe=recipe,
            algorithm=self.model.algorithm,
            tokens=self.tokens,
            types=self.types,
            special_ids=self.special_ids,
            origins=self.origins,
            refusals=tuple(self.refusals),
            warnings=tuple(self.warnings),
            add_bos=self.add_bos,
            add_eos=self.add_eos,
            prefix=self.prefix,
            suffix=self.suffix,
            **rest,
        )

    def template(self, prefix: tuple[str, ...], suffix: tuple[str, ...]) -> Template:
        """The template that adds the tokens of these roles."""
        self.prefix, self.suffix = prefix, suffix
        before = [self.special_ids[role] for role in prefix if role in self.special_ids]
        after = [self.special_ids[role] for role in suffix if role in self.special_ids]
        return self.around(before, after)

    def template_by_flags(self) -> Template:
        """The template that adds BOS and EOS as `add_bos` and `add_eos` say."""
        return self.template(("bos",) if self.add_bos else (), ("eos",) if self.add_eos else ())

    def around(self, before: Sequence[int], after: Sequence[int]) -> Template:
        """The template that puts these ids round a text, and joins a pair of texts as the model's family does."""
        model = self.vocab.model
        between: Sequence[int]
        if model == "bert":
            between, second_type = (), 1
        elif self.vocab.get("add_sep"):  # RoBERTa doubles its separator
            between, second_type = after, 0
        else:
            between, second_type = before, 0 if model == "t5" else 1
        missing = tuple(role for role in (*self.prefix, *self.suffix) if role not in self.special_ids)
        return replace(around(before, after, between, second_type), missing=missing)

    def refuse(self, kind: Kind, cause: str, advice: str, *, ids: Iterable[int] = (), key: str | None = None) -> None:
        self.refusals.append(Diagnostic(cause, advice, kind=kind, severity="error", ids=tuple(ids), key=key))

    def setting(self, name: str, default: T, origin: Origin = "default") -> T:
        """The file's value of a setting, or else `default`. Notes in `origins` which of the two it was."""
        value: T | None = self.vocab.get(name)
        self.origins[name] = origin if value is None else "file"
        return default if value is None else value

    def set_role(self, role: str, token: int | None, origin: Origin) -> None:
        """Gives a role to a token. None, or an id outside the vocabulary, changes nothing."""
        if token is not None and 0 <= token < len(self.tokens):
            self.special_ids[role], self.origins[role] = token, origin

    def ids_of_type(self, *types: TokenType) -> list[int]:
        return [int(token) for token in np.flatnonzero(np.isin(self.types, types))]

    def byte_ids(self) -> tuple[int, ...]:
        """The id of `<0xNN>` for each byte, or -1."""
        found = (self.tokens.find(byte_token(byte)) for byte in range(256))
        return tuple(-1 if token is None else token for token in found)

    def charsmap(self) -> bytes | None:
        """The file's charsmap. None if it has none, or a damaged one, which is refused."""
        if self.vocab.charsmap is None:
            return None
        try:
            parse_charsmap(self.vocab.charsmap)
        except ValueError as error:
            self.refuse(BAD_CHARSMAP, f"its charsmap {error}", CONVERT_AGAIN, key=KEYS["charsmap"].name)
            return None
        return self.vocab.charsmap

    def merges(self, *, required: bool = True) -> Strings:
        if self.vocab.merges is None and required:
            key = KEYS["merges"].name
            self.refuse(
                MISSING_MERGES,
                f"it has {len(self.tokens):,} tokens but 0 merges: {key} is missing",
                CONVERT_AGAIN,
                key=key,
            )
        return self.vocab.merges or Strings.of(())

    def pretokenizer(self, *, warn: bool = True) -> Pretokenizer:
        """The row of the file's pre-tokenizer, or else the default one. Without `warn`, no fault is noted."""
        known = self.release.pretokenizers
        name = "gemma4" if self.vocab.model == "gemma4" else self.vocab.pre
        self.origins["pre"] = "file" if name and name == self.vocab.pre else "default"
        if not name and warn:
            self.warnings.append(
                f'{self.vocab.source} names no pre-tokenizer, so "default" is used, as in llama.cpp.\n'
                "The ids may be wrong; `ggufvocab check` names the likely one."
            )
        if name and name not in known and warn:
            cause = f"its pre-tokenizer {quoted(name)} is unknown"
            self.refuse(UNKNOWN_PRE, cause, _advice_on_unknown("pre", name, known), key=KEYS["pre"].name)
        return known.get(name or "default", known["default"])

    def require_ordered_scores(self, pieces: NDArray[np.bool_]) -> None:
        """Refuses the vocabulary if one of `pieces` has a score of NaN or, in Unigram, an infinite one."""
        unusable = ~np.isfinite(self.scores) if self.model.algorithm == "ugm" else np.isnan(self.scores)
        if ids := np.flatnonzero(unusable & pieces).tolist():
            cause = f"token {ids[0]} has the score {self.scores[ids[0]]} ({len(ids):,} such in all)"
            self.refuse(BAD_SCORES, cause, CONVERT_AGAIN, ids=ids, key=KEYS["scores"].name)

    def unknown_score(self) -> float:
        """The score of unknown text in SentencePiece and llama.cpp: the lowest normal one less a penalty."""
        lowest = self.scores[self.types == TokenType.NORMAL].min(initial=np.finfo(np.float32).max)
        return float(lowest - np.float32(UNKNOWN_PENALTY))

    def _check_model(self) -> None:
        name, key, known = self.vocab.model, KEYS["model"].name, self.release.models
        if name is not None and name not in known:
            self.refuse(
                UNKNOWN_MODEL, f"its model {quoted(name)} is unknown", _advice_on_unknown("model", name, known), key=key
            )
        elif name is None:
            self.refuse(NO_TOKENIZER, f"{key} is missing", "Set it with `ggufvocab edit --set model=NAME`.", key=key)
        elif self.model.algorithm == "none":
            self.refuse(
                NO_TOKENIZER,
                f"its model is {quoted(name)}: it has no tokenizer",
                "Give a file that has one.",
                key=key,
            )
        elif not self.tokens:
            self.refuse(NO_TOKENIZER, "it has no tokens", CONVERT_AGAIN, key=KEYS["tokens"].name)

    def _per_token(self, name: str, default: np.generic) -> NDArray[Any]:
        """A copy of the scores or types with one item for each token. An array that is too short is refused."""
        values = np.full(len(self.tokens), default)
        if (stored := getattr(self.vocab, name)) is not None:
            values[: len(stored)] = stored[: len(values)]
            if len(stored) < len(values):
                key = KEYS[name].name
                self.refuse(
                    SHORT_ARRAY, f"{key} has {len(stored):,} items for {len(values):,} tokens", CONVERT_AGAIN, key=key
                )
        return values


def _advice_on_unknown(setting: str, name: str, known: Iterable[str]) -> str:
    """What to do about a name of a model or a pre-tokenizer that is not among the `known` ones."""
    if name in (newest().models if setting == "model" else newest().pretokenizers):
        return "It is newer than this release of llama.cpp, so use the dialect llama.cpp."
    if meant := misspelt_name(name, known):
        return f'The nearest known name is "{meant}"; if that is meant, use `ggufvocab edit --set {setting}={meant}`.'
    return "It may be newer than this version of ggufvocab, so try an upgrade."


def misspelt_name(name: str, known: Iterable[str]) -> str | None:
    """The known name of which `name` is a plain misspelling, if there is one.

    The two may differ in case, in punctuation, in doubled letters, and in the order of two neighbouring letters. So
    "GPT2" is "gpt-2" and "lama_bpe" is "llama-bpe". But "qwen9" is not "qwen2": a new model gets just such a name.
    """

    def bare(text: str) -> str:
        return re.sub(r"([a-z])\1+", r"\1", re.sub(r"[\W_]", "", text.lower()))

    typed = bare(name[:100])
    pairs = (at for at in range(len(typed) - 1) if typed[at : at + 2].isalpha())
    swapped = [typed[:at] + typed[at + 1] + typed[at] + typed[at + 2 :] for at in pairs]
    by_bare_name = {bare(other): other for other in known}
    return next((by_bare_name[form] for form in (typed, *swapped) if form in by_bare_name), None)


class SourceLoader(Loader):
    """Reads a vocabulary as it was before its conversion. The runtime has only `algorithms`, and refuses others."""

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
        """The source's stop tokens, or else those that the file names by role or in a list. Spelling plays no part."""
        stops = list(self.vocab.facts.stop_ids)
        if not stops:
            stops = [self.special_ids.get(role, -1) for role in ("eos", "eot", "eom")]
            if (listed := self.vocab.fields.get(STOP_LIST.name)) and listed.item_type and listed.item_type.is_integer:
                stops += listed.value.tolist()
        return tuple(sorted({token for token in stops if 0 <= token < len(self.tokens)}))

    def find_role(self, role: str, *spellings: str) -> None:
        """Gives a role that no token has yet to the first of `spellings` that is a token."""
        for spelling in spellings:
            if role not in self.special_ids:
                self.set_role(role, self.tokens.find(spelling), "spelling")

    def byte_fallback(self) -> tuple[int, ...] | None:
        return self.byte_ids() if (self.types == TokenType.BYTE).any() else None

    def usual_template(self, default_bos: bool) -> Template:
        """The template that the file's flags ask for. `default_bos` counts where the file has no flag for BOS."""
        self.add_bos, self.add_eos = self.setting("add_bos", default_bos), self.setting("add_eos", self.model.add_eos)
        return self.template_by_flags()

    def space_flags(self) -> tuple[bool, bool]:
        """Whether a space is added, and whether runs collapse. The defaults are each family's."""
        collapses = self.model.algorithm == "ugm"
        return self.setting("add_space_prefix", True), self.setting("remove_extra_whitespaces", collapses)
