"""The usual mistakes of an engine, each in a form that can be planted in a dialect and run.

`Behaviour` is a dialect with room for mistakes, and a `Mistake` changes one. `engine.py` finds which an engine has.
Some engines run another algorithm in place of BPE or Unigram. With the merges `b c` and then `a b`, BPE cuts "abc" into
`a` `bc`, and each of the wrong algorithms at the end of this file gives `ab` `c`.
"""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from ggufvocab.audit import kinds
from ggufvocab.audit.probes import PLAIN
from ggufvocab.audit.references.base import Ids, Mode
from ggufvocab.audit.session import Session, runnable
from ggufvocab.base.messages import counted, quoted
from ggufvocab.base.spelling import to_letters
from ggufvocab.diagnostics import Kind, joined
from ggufvocab.dialects import RUNTIMES
from ggufvocab.dialects.runtime import Loaded
from ggufvocab.engine.build import observer, text_stages
from ggufvocab.errors import GGUFVocabError
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.compare import contrast, differences, swapped
from ggufvocab.recipe.model import Bpe, Model, Spm, Unigram
from ggufvocab.recipe.simplify import simplified
from ggufvocab.recipe.split import PATTERNS, ByteLevel, Split
from ggufvocab.recipe.step import Pattern, Step, kind_order
from ggufvocab.showing import quoted_token
from ggufvocab.vocab import Vocab

Answers = Mapping[str, Ids]  # an engine's ids, by text
Encoder = Callable[[str], Ids | None]

_REWRITES: dict[str, Callable[[str], str]] = {
    "strips whitespace from the start of a text": str.lstrip,
    "strips whitespace from the end of a text": str.rstrip,
    "strips whitespace from both ends of a text": str.strip,
    "drops a byte order mark from the start of a text": lambda text: text.lstrip("\ufeff"),
    "ends a text at its first NUL, as a C string does": lambda text: text.partition("\0")[0],
    "turns CR LF into LF": lambda text: text.replace("\r\n", "\n"),
    "collapses runs of whitespace": lambda text: " ".join(text.split()),
    "lower-cases the text": str.lower,
    "normalizes the text to NFC": partial(unicodedata.normalize, "NFC"),
    "normalizes the text to NFD": partial(unicodedata.normalize, "NFD"),
    "normalizes the text to NFKC": partial(unicodedata.normalize, "NFKC"),
}
Cutter = Callable[[Model, list[bytes]], list[bytes]]  # from a word's characters to its pieces

_CHARACTER = re.compile(rb"[\xc0-\xff][\x80-\xbf]*|.", re.DOTALL)


class Limit(NamedTuple):
    length: int
    keeps_added: bool  # the text's own ids are cut, and BOS and EOS stay
    keeps_end: bool


class Padding(NamedTuple):
    token: int
    length: int
    to_multiple: bool
    on_left: bool

    def applied(self, ids: Ids) -> Ids:
        filling = (self.token,) * (-len(ids) % self.length if self.to_multiple else self.length - len(ids))
        return filling + ids if self.on_left else ids + filling


@dataclass(frozen=True, eq=False)
class Behaviour:
    """How an engine turns text into ids. The fields are in the order in which they act."""

    rewrites: tuple[Callable[[str], str], ...]
    parse_special: bool
    recipe: Recipe
    cutter: Cutter | None  # in place of the recipe's algorithm
    added: tuple[Ids, Ids]  # before the text and after it
    limit: Limit | None
    padding: Padding | None

    def finished(self, ids: Ids) -> Ids:
        """A text's own ids with the added tokens, cut to the limit and padded."""
        before, after = self.added
        if self.limit:
            if not self.limit.keeps_added:
                before, ids, after = (), before + ids + after, ()
            room = max(self.limit.length - len(before + after), 0)
            ids = ids[max(len(ids) - room, 0) :] if self.limit.keeps_end else ids[:room]
        ids = before + ids + after
        return self.padding.applied(ids) if self.padding else ids


class Mistake(NamedTuple):
    kind: Kind
    cause: str
    plant: Callable[[Behaviour], Behaviour]


def _setting(kind: Kind, does: str, **fields: Any) -> Mistake:
    return Mistake(kind, f"The engine {does}.", lambda behaviour: replace(behaviour, **fields))


class Mistakes:
    """The mistakes that an engine could make with one vocabulary, when it should act as `mode` says."""

    def __init__(self, session: Session, vocab: Vocab, loaded: Loaded, mode: Mode) -> None:
        self._session, self._vocab, self._loaded, self._mode = session, vocab, loaded, mode
        self._recipe, self._library = loaded.recipe, mode.runtime.library
        self.right = Behaviour((), mode.parse_special, self._recipe, None, self._added(mode.add_special), None, None)
        self._tokenizer = runnable(loaded)

    def encoder(self, behaviour: Behaviour) -> Encoder:
        """A function that gives the behaviour's ids for a text, or None where it cannot be run."""
        recipe, parse_special = behaviour.recipe, behaviour.parse_special
        tokenizer = self._tokenizer if recipe is self._recipe else runnable(replace(self._loaded, recipe=recipe))
        if tokenizer is None:
            return lambda text: None
        own_ids = with_cutter(tokenizer.recipe, behaviour.cutter) if behaviour.cutter else None

        def encode(text: str) -> Ids | None:
            for rewrite in behaviour.rewrites:
                text = rewrite(text)
            try:
                if own_ids:
                    ids = own_ids(text, parse_special)
                else:
                    ids = tokenizer.encode(text, add_special=False, parse_special=parse_special).tolist()
            except GGUFVocabError:
                return None
            return behaviour.finished(tuple(ids))

        return encode

    def of_ids(self, answers: Answers) -> Iterator[Mistake]:
        """What an engine may do to a text's ids. The tokens and the lengths are read off its answers."""
        add = not self._mode.add_special
        if self._added(add) != self.right.added:
            does = "adds special tokens that were not asked for" if add else "leaves out BOS, EOS and their like"
            yield _setting(kinds.ADD_SPECIAL, f"{does}: it acts as with add_special={add}", added=self._added(add))
        yield from self._added_tokens(answers)
        if longest := max(map(len, answers.values()), default=0):
            does = f"gives at most {counted(longest, 'id')}, and cuts off the"
            for keeps_end in False, True:
                for keeps_added in False, True:
                    words = f"{does} {'start' if keeps_end else 'end'} of a longer text"
                    yield _setting(kinds.LENGTH_LIMIT, words, limit=Limit(longest, keeps_added, keeps_end))
        yield from self._paddings(answers)

    def of_text(self) -> Iterator[Mistake]:
        """What an engine may do to a text before it tokenizes it."""
        parse = not self._mode.parse_special
        does = "matches special tokens in the text" if parse else "reads the spelling of a special token as plain text"
        yield _setting(kinds.PARSE_SPECIAL, f"{does}: it acts as with parse_special={parse}", parse_special=parse)
        for words, rewrite in _REWRITES.items():
            cause = f"The engine {words}, and {self._library} does not."
            yield Mistake(kinds.CHANGES_TEXT, cause, partial(_with_rewrite, rewrite))

    def of_steps(self) -> Iterator[Mistake]:
        """A key that is misread, a step of another dialect, and each step left out or given another setting."""
        recipe = self._recipe
        if self._loaded.algorithm == "wpm":  # one key sets several settings here
            for key in "lowercase", "strip_accents":
                for value in False, True:
                    yield from self._towards(
                        self._session.load(self._vocab.replace(**{key: value}), self._mode.runtime)
                    )
        for runtime in RUNTIMES:
            other = self._session.load(self._vocab, runtime)
            if runtime is not self._mode.runtime and not other.refusals:
                theirs = simplified(other.recipe)
                for name in dict.fromkeys(found.name for found in differences(recipe, theirs)):
                    yield from self._changed_to(swapped(recipe, theirs, [name]), f"follows {runtime.library} here")
        for stage in "normalize", "split":
            steps = getattr(recipe, stage)
            for at, step in enumerate(steps):
                for instead in (), *((variant,) for variant in _variants(step)):
                    changed: dict[str, Any] = {stage: (*steps[:at], *instead, *steps[at + 1 :])}
                    yield from self._changed_to(replace(recipe, **changed))
        for model in *_variants(recipe.model), replace(recipe.model, byte_ids=None):
            yield from self._changed_to(replace(recipe, model=model))
        only_control = replace(
            recipe.specials, tokens=tuple(token for token in recipe.specials.tokens if token.control)
        )
        for specials in *_variants(recipe.specials), only_control:
            yield from self._changed_to(replace(recipe, specials=specials))

    def of_algorithm(self) -> Iterator[Mistake]:
        """Simpler algorithms that give the right tokens on many words."""
        if isinstance(self._recipe.model, Bpe | Spm):
            does = "applies merges from left to right, and not in the order of their ranks"
            for cutter in leftmost_first, partial(by_sweeps, grows=False), partial(by_sweeps, grows=True):
                yield _setting(kinds.LEFT_TO_RIGHT, does, cutter=cutter)
        if isinstance(self._recipe.model, Bpe | Spm | Unigram):
            does = f"takes the longest token that fits, where {self._library} {self._recipe.model.does}"
            yield _setting(kinds.LONGEST_MATCH, does, cutter=longest_first)

    def of_patterns(self) -> Iterator[Mistake]:
        """The patterns of each other pre-tokenizer that llama.cpp knows."""
        steps = self._recipe.split
        if not steps or not isinstance(steps[-1], ByteLevel):
            return
        others = tuple(step for step in steps[:-1] if step.kind != PATTERNS)
        like = self._recipe.find(Split) or Split(Pattern(""))
        names: dict[tuple[str, ...], str] = {}
        for name, row in self._mode.runtime.upstream.pretokenizers.items():
            names.setdefault(row.published, name)
            names.setdefault(row.patterns, name)
        for patterns, name in names.items():
            splits = (Split(Pattern(pattern), unicode=like.unicode) for pattern in patterns)
            does = f"splits text into words as the pre-tokenizer {quoted(name)} does, which is not this model's way"
            yield Mistake(PATTERNS, f"The engine {does}.", partial(_with_split, (*others, *splits, steps[-1])))

    def _added(self, add_special: bool) -> tuple[Ids, Ids]:
        before, after = self._recipe.post.sides if add_special else ((), ())
        return tuple(before), tuple(after)

    def _added_tokens(self, answers: Answers) -> Iterator[Mistake]:
        """Whichever special tokens the engine puts round a plain sentence, with and without what may be padding."""
        special = {token.id for token in self._recipe.specials.tokens} | {*self._loaded.special_ids.values()}
        special.discard(self._loaded.special_ids.get("unk", -1))
        ids = answers.get(PLAIN[0], ())
        own = [at for at, token in enumerate(ids) if token not in special]
        if not own:
            return
        before, after = ids[: own[0]], ids[own[-1] + 1 :]
        layouts = [(before, after)]
        for count in 0, 1:
            layouts += [(before, after[:count]), (before[len(before) - count :], after)]
        for added in dict.fromkeys(layouts):
            if added != self.right.added and len(added[0] + added[1]) <= 4:
                wrong, right = self._layout(added), self._layout(self.right.added)
                does = f"lays a text out as {wrong}, and {self._library} as {right}"
                yield _setting(kinds.ADD_SPECIAL, does, added=added)

    def _layout(self, added: tuple[Ids, Ids]) -> str:
        before, after = ([quoted_token(self._vocab, token) for token in side] for side in added)
        return " ".join([*before, "TEXT", *after])

    def _paddings(self, answers: Answers) -> Iterator[Mistake]:
        lengths = {len(ids) for text, ids in answers.items() if text.strip()}
        short = answers.get("a")
        if not short:
            return
        for length, to_multiple in (min(lengths), False), (math.gcd(*lengths), True):
            for token, on_left in (short[-1], False), (short[0], True):
                size = f"{'a multiple of ' if to_multiple else ''}{counted(length, 'id')}"
                does = f"pads each text to {size} with token {token} on the {'left' if on_left else 'right'}"
                if length > 1:
                    yield _setting(kinds.PADDING, does, padding=Padding(token, length, to_multiple, on_left))

    def _towards(self, other: Loaded) -> Iterator[Mistake]:
        if not other.refusals:
            yield from self._changed_to(simplified(other.recipe))

    def _changed_to(self, other: Recipe, remark: str = "") -> Iterator[Mistake]:
        """The mistake of running `other`, unless it encodes as the right recipe does."""
        found = [step for step in differences(self._recipe, other) if step.stage not in ("read", "post", "decode")]
        if not found:
            return
        found.sort(key=lambda step: kind_order(step.kind))
        sentences = contrast(found, (self._library, "the engine"), partial(quoted_token, self._vocab))
        if remark:
            sentences.append(f"The engine {remark}.")
        names = {step.name for step in found}

        def plant(behaviour: Behaviour) -> Behaviour:
            return replace(behaviour, recipe=swapped(behaviour.recipe, other, names))

        yield Mistake(joined(step.kind for step in found), " ".join(sentences), plant)


def _with_rewrite(rewrite: Callable[[str], str], behaviour: Behaviour) -> Behaviour:
    return replace(behaviour, rewrites=(*behaviour.rewrites, rewrite))


def _with_split(steps: tuple[Any, ...], behaviour: Behaviour) -> Behaviour:
    return replace(behaviour, recipe=replace(behaviour.recipe, split=steps))


def _variants(step: Step) -> Iterator[Any]:
    """The step with each other value of each setting that has only a few."""
    for field in dataclasses.fields(step):
        if isinstance(words := field.metadata.get("words"), Mapping):
            yield from (replace(step, **{field.name: value}) for value in words if value != getattr(step, field.name))


def with_cutter(recipe: Recipe, cutter: Cutter) -> Callable[[str, bool], list[int]]:
    """A function from a text, and whether to parse special tokens, to its ids with `cutter` as the algorithm."""
    stages, model = text_stages(recipe, ()), recipe.model
    words_of = observer([*stages.special_tokens, *stages.normalize, *stages.pre_tokenize])
    is_byte_level = recipe.find(ByteLevel) is not None

    @lru_cache(1 << 12)
    def ids_of(word: bytes) -> list[int]:
        ids: list[int] = []
        spelt = to_letters(word) if is_byte_level else word
        is_whole = isinstance(model, Bpe) and model.whole_words == "all" and _is_piece(model, spelt)
        for piece in [spelt] if is_whole else cutter(model, _CHARACTER.findall(spelt)):
            if (token := model.tokens.find(piece)) is not None:
                ids.append(token)
            elif model.byte_ids:
                ids += (model.byte_ids[byte] for byte in piece)
            elif model.unknown_id is not None and ids[-1:] != [model.unknown_id]:
                ids.append(model.unknown_id)
        return ids

    def encode(text: str, parse_special: bool) -> list[int]:
        parts = words_of(text, parse_special)
        return [token for part in parts for token in (ids_of(part) if isinstance(part, bytes) else [part])]

    return encode


def leftmost_first(model: Model, symbols: list[bytes]) -> list[bytes]:
    """Merges the leftmost pair that can merge, until none can."""
    merged: list[bytes] = []
    for symbol in symbols:
        merged.append(symbol)
        while len(merged) > 1 and _can_merge(model, merged[-2], merged[-1]):
            merged[-2:] = [merged[-2] + merged[-1]]
    return merged


def by_sweeps(model: Model, symbols: list[bytes], *, grows: bool) -> list[bytes]:
    """Sweeps the word from the left until no pair merges. With `grows`, a new piece can merge again in its sweep."""
    while True:
        merged: list[bytes] = []
        is_open = False
        for symbol in symbols:
            if is_open and _can_merge(model, merged[-1], symbol):
                merged[-1] += symbol
                is_open = grows
            else:
                merged.append(symbol)
                is_open = True
        if len(merged) == len(symbols):
            return merged
        symbols = merged


def longest_first(model: Model, symbols: list[bytes]) -> list[bytes]:
    """Takes the longest token that starts the rest of the word."""
    pieces, start, longest = [], 0, int(model.tokens.lengths.max())
    while start < len(symbols):
        end = min(len(symbols), start + longest)
        while end > start + 1 and not _is_piece(model, b"".join(symbols[start:end])):
            end -= 1
        pieces.append(b"".join(symbols[start:end]))
        start = end
    return pieces


def _can_merge(model: Model, left: bytes, right: bytes) -> bool:
    if isinstance(model, Bpe):
        return model.merges.find(left + model.separator + right) is not None
    return _is_piece(model, left + right)


def _is_piece(model: Model, text: bytes) -> bool:
    token = model.tokens.find(text)
    return token is not None and bool(model.pieces[token])
