"""Whether two BPE models give the same ids for every word, and for text that two splitters cut differently.

A cut that only one of two byte-level splitters makes changes nothing unless a merge could join text across it: the two
sides of it merge apart from each other either way. `crossing_texts` finds those merges.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, compress, islice, zip_longest

import numpy as np

from ggufvocab import unicode
from ggufvocab.audit.proof.report import Caveat, ExcludedCharacters, Obstacle, ProofBudget
from ggufvocab.audit.proof.splitters import STEP as PATTERNS
from ggufvocab.audit.proof.splitters import automaton_of, leading_splits
from ggufvocab.base.messages import quoted
from ggufvocab.base.spelling import LETTERS, from_letters, shown, with_spaces
from ggufvocab.engine.build import engine_for
from ggufvocab.patterns.automaton import TooComplex
from ggufvocab.patterns.chains import can_be_word
from ggufvocab.patterns.equality import Disputes
from ggufvocab.recipe import Recipe
from ggufvocab.recipe.model import Bpe
from ggufvocab.recipe.split import AddSpace, ByteLevel
from ggufvocab.strings import is_utf8
from ggufvocab.unicode import ranges

Merge = tuple[bytes, bytes]
_ON_UNKNOWN = ("unknown_id", "byte_ids", "on_unknown", "unknown_merges")
_UNDERSTOOD = ("tokens", "pieces", "merges", "separator", "whole_words", "last_merge_wins", *_ON_UNKNOWN)
_MOST_SUSPECTS = 200
# Merges are read as one text, with a character below 256 for each byte, and these two between the parts and after them.
_BETWEEN, _AFTER = "\u0100", "\u0101"
_FOREIGN = "\u0102"  # no text is spelt with it, so a merge that has one never applies
_BYTES = dict.fromkeys(range(0x200), _FOREIGN) | {ord(letter): chr(byte) for byte, letter in enumerate(LETTERS)}
_CHARACTER = "[\x00-\x7f]|[\xc0-\xff][\x80-\xbf]*"
_MERGE = re.compile(
    f"(?<={_AFTER})([\x00-\xff]*?)({_CHARACTER}|[\x80-\xbf]+){_BETWEEN}({_CHARACTER})([\x00-\xff]*){_AFTER}"
)
_TRIES_FOR_A_PAIR = 40


def compare_bpe(
    recipes: Sequence[Recipe], first: Bpe, second: Bpe, disputes: Disputes | None, budget: ProofBudget
) -> Iterator[Caveat]:
    """Yields the caveats of two BPE models. `disputes` are the cuts that only one of their recipes makes."""
    others = replace(first, **{name: getattr(second, name) for name in _UNDERSTOOD})
    if others != second or first.continuation or first.word_end:
        yield Obstacle(first.describe(), "it has a setting that is not covered, such as a prefix or a suffix on pieces")
        return
    comparison = _BpeComparison(recipes, (first, second), disputes, budget)
    for part in comparison.characters, comparison.merges, comparison.cuts, comparison.whole_words:
        if caveat := part():
            yield caveat
        if isinstance(caveat, Obstacle):  # Each part builds on those before it.
            return


class _BpeComparison:
    """The four parts of the comparison. Each returns a caveat, or None if it finds the two models alike."""

    def __init__(
        self, recipes: Sequence[Recipe], models: tuple[Bpe, Bpe], disputes: Disputes | None, budget: ProofBudget
    ) -> None:
        self.recipes, self.models, self.disputes, self.budget = recipes, models, disputes, budget
        self.examples = disputes.examples() if disputes else []
        self.byte_level = all(map(_only_cuts_and_spells_bytes, recipes))
        first, second = models
        # Only a piece can stand for a character or a whole word, but a merge can name any token.
        self.ids = [_ids(first)]
        self.ids.append(self.ids[0] if first.tokens == second.tokens else _ids(second))
        self.pieces = [_pieces(model, ids) for model, ids in zip(models, self.ids, strict=True)]

    def quote(self, token: bytes) -> str:
        return quoted(shown(token, byte_level=self.byte_level))

    def texts(self, tokens: Iterable[bytes]) -> list[str]:
        """Returns the texts that the first few of these tokens stand for."""
        spelt = ((from_letters(token) or b"") if self.byte_level else with_spaces(token) for token in tokens)
        return [text.decode(errors="ignore") for text in islice(spelt, _MOST_SUSPECTS)]

    def characters(self) -> Caveat | None:
        """Compares the tokens of single characters, from which merging starts, and what happens where there is none."""
        first, second = self.models
        has_twins = any(len(ids) < len(model.tokens) for model, ids in zip(self.models, self.ids, strict=True))
        if has_twins and (first.tokens != second.tokens or not np.array_equal(first.pieces, second.pieces)):
            return Obstacle("tokens", "two have the same text, and the lists are not the same")
        if unequal := sorted(token for token in _unequal(*self.pieces) if len(token.decode(errors="replace")) == 1):
            return Obstacle(
                "tokens", f"{self.quote(unequal[0])} is not the same token on both sides", self.texts(unequal)
            )
        if not self.disputes and all(getattr(first, name) == getattr(second, name) for name in _ON_UNKNOWN):
            return None
        if self.byte_level:
            lacking = bytes(byte for byte, letter in enumerate(LETTERS) if letter.encode() not in self.pieces[0])
            return ExcludedCharacters(_with_any_byte(lacking), "with a byte that has no token")
        if self.disputes:
            return Obstacle(PATTERNS, "they cut some texts differently", self.examples)
        return Obstacle(first.describe(), "the two treat a character with no token differently")

    def merges(self) -> Obstacle | None:
        """Compares the order of the merges, and the ids of the tokens that they name."""
        first, second = self.models
        same_list = (first.merges, first.separator) == (second.merges, second.separator)
        if not same_list or (first.last_merge_wins != second.last_merge_wins and first.merges.lookup.duplicates):
            ours, theirs = _ranked(first), _ranked(second)
            if ours != theirs:
                at = next(at for at, (left, right) in enumerate(zip_longest(ours, theirs)) if left != right)
                suspects = _merge_suspects(ours[at:], theirs[at:], self.texts)
                return Obstacle("merges", f"they differ from rank {at:,} on", suspects)
        halves, odd = first.merges.halves(first.separator), set[bytes]()
        has_two_parts = halves.lengths[1::2] > 0
        for named, counts in (halves, np.repeat(has_two_parts, 2)), (halves.joined_in_pairs(), has_two_parts):
            ids = first.tokens.find_all(named)
            is_odd = ids != second.tokens.find_all(named)
            if first.unknown_merges or second.unknown_merges or self.disputes:
                is_odd |= ids < 0
            odd.update(named[at] for at in np.flatnonzero(is_odd & counts))
        if odd:
            reason = f"they name {self.quote(min(odd))}, which is not a token with the same id on both sides"
            return Obstacle("merges", reason, self.texts(sorted(odd)))
        return None

    def cuts(self) -> Obstacle | None:
        """Checks that no merge can join text across a cut that only one recipe makes."""
        if not self.disputes:
            return None
        if any(dispute.dropped for dispute in self.disputes.found):
            return Obstacle(PATTERNS, "only one of them drops some text", self.examples)
        crossing = crossing_texts(_ranked(self.models[0]), self.disputes)
        if some := [*islice(crossing, 1)]:
            reason = f"they cut {quoted(self.examples[0])} differently, and a merge may cross such a cut"
            return Obstacle(PATTERNS, reason, chain(self.examples, some, crossing))
        return None

    def whole_words(self) -> Obstacle | None:
        """Checks that a word for which only one side skips the merges would merge to the same token anyway."""
        whole = [_whole_words(model, pieces) for model, pieces in zip(self.models, self.pieces, strict=True)]
        # Where the words are the same, so are the ids of one that both sides take whole.
        unequal = _unequal(*whole)
        for recipe, model, own in zip(self.recipes, self.models, whole, strict=True):
            tokens = own if self.disputes else {token: own[token] for token in sorted(unequal & own.keys())}
            if stray := _never_merged(recipe, model, tokens, self.byte_level, self.budget):
                reason = f"they do not lead to {self.quote(stray[0])}, and a word that is a token may skip them"
                words = self.texts(stray)
                return Obstacle("merges", reason, chain(words, (f"{word}\n" for word in words), self.examples))
        return None


def _unequal(first: dict[bytes, int], second: dict[bytes, int]) -> set[bytes]:
    """Returns the tokens that only one side has, or that have different ids."""
    return set() if first is second else {token for token, _ in first.items() ^ second.items()}


def _ids(model: Bpe) -> dict[bytes, int]:
    """Returns the id of each token by its text. Of two equal tokens, the first counts."""
    return dict(zip([*model.tokens][::-1], reversed(range(len(model.tokens))), strict=True))


def _pieces(model: Bpe, ids: dict[bytes, int]) -> dict[bytes, int]:
    if model.pieces.all():
        return ids
    is_piece = model.pieces.tolist()
    return {text: token for text, token in ids.items() if is_piece[token]}


def _only_cuts_and_spells_bytes(recipe: Recipe) -> bool:
    steps = [step for step in recipe.split if step != AddSpace()]
    return steps[len(leading_splits(steps)) :] == [ByteLevel()]


def _with_any_byte(wanted: bytes) -> ranges.Ranges:
    """Returns the characters whose UTF-8 holds one of these bytes."""
    is_wanted = np.isin(np.arange(256), list(wanted))
    if not is_wanted[[*range(0xC0), *range(0xC2, 0xF5)]].any():
        return ()
    codes = np.arange(unicode.CODE_POINTS, dtype=np.int32)
    found = is_wanted[codes & 0x7F] & (codes < 0x80)
    for size, start, stop, lead in (2, 0x80, 0x800, 0xC0), (3, 0x800, 0x10000, 0xE0), (4, 0x10000, len(codes), 0xF0):
        found[start:stop] = is_wanted[lead | codes[start:stop] >> 6 * (size - 1)]
        for later in range(size - 1):
            found[start:stop] |= is_wanted[0x80 | codes[start:stop] >> 6 * later & 0x3F]
    return ranges.without(ranges.of_table(found), ranges.SURROGATES)


def _ranked(model: Bpe) -> list[Merge]:
    """Returns the merges from first to last, each once."""
    pairs = [pair for pair in model.pairs() if pair[1]]
    return [*dict.fromkeys(reversed(pairs))][::-1] if model.last_merge_wins else [*dict.fromkeys(pairs)]


def _merge_suspects(
    first: list[Merge], second: list[Merge], texts: Callable[[Iterable[bytes]], list[str]]
) -> Iterator[str]:
    """Yields the tokens of the merges that one side lacks or ranks otherwise, alone and where two of them overlap."""
    lone = sorted(set(first) ^ set(second))[:_MOST_SUSPECTS]
    mismatches = (pair for pair in zip(first, second, strict=False) if pair[0] != pair[1])
    moved = list(chain.from_iterable(islice(mismatches, 30)))
    for text in texts(left + right for left, right in lone + moved):
        yield from (text, f"{text}zq")  # the second is no whole word
    yield from texts(a + b + d for a, b in moved for c, d in moved if b == c)
    for left, right in moved[:4]:
        yield from texts(left + right + d for c, d in first if c == right)
        yield from texts(a + left + right for a, b in first if b == left)


def _whole_words(model: Bpe, ids: dict[bytes, int]) -> dict[bytes, int]:
    """Returns the tokens that the model takes as whole words, without merging."""
    if model.whole_words == "no":
        return {}
    return ids if model.whole_words == "all" else {token: ids[token] for token in ids if token.startswith(b"\n")}


def _never_merged(
    recipe: Recipe, model: Bpe, tokens: dict[bytes, int], byte_level: bool, budget: ProofBudget
) -> list[bytes]:
    """Returns those of `tokens` that can be a word, and whose text merges into something else."""
    tokens = {token: tokens[token] for token in tokens if is_utf8(token) and token}
    if not tokens:
        return []
    engine = engine_for(Recipe(model=replace(model, whole_words="no", on_unknown="drop")))
    merged, starts = engine.encode_rows(tuple(tokens), False, False)
    first_ids = np.append(merged, -1)[starts[:-1]]  # The -1 is read if the last word has no ids.
    is_stray = (np.diff(starts) != 1) | (first_ids != list(tokens.values()))
    stray = list(compress(tokens, is_stray))
    if not byte_level or recipe.find(AddSpace):
        return stray
    try:
        splitter = automaton_of(leading_splits(recipe.split), budget)
    except TooComplex:
        return stray

    def possible(token: bytes) -> bool:
        budget.spend(1)
        word = from_letters(token)
        return word is not None and is_utf8(word) and can_be_word(splitter, word.decode())

    return [*islice(filter(possible, stray), _MOST_SUSPECTS)]


def crossing_texts(merges: Sequence[tuple[bytes, bytes]], disputes: Disputes) -> Iterator[str]:
    """Yields texts that put a merge across a disputed cut. It yields none only if no merge can lie across one."""
    by_pair = {(dispute.before[-1], dispute.after[0]): dispute for dispute in reversed(disputes.found)}
    lefts = {left for left, _ in by_pair}
    rights = {right for _, right in by_pair}
    classes = disputes.alphabet.table()

    def examples(codes: range, wanted: set[int]) -> dict[int, str]:
        """Returns one of `codes` for each wanted class of characters that has one."""
        found, firsts = np.unique(classes[codes.start : codes.stop : codes.step], return_index=True)
        return {
            kind: chr(codes[at]) for kind, at in zip(found.tolist(), firsts.tolist(), strict=True) if kind in wanted
        }

    ending_in = cache(lambda tail: examples(_ending_in(tail.encode("latin-1")), lefts))
    starting_with = cache(lambda head: examples(_starting_with(head.encode("latin-1")), rights))
    listed = (
        b"\n".join((b"", *map(b" ".join, merges), b""))
        .decode(errors="replace")
        .translate(_BYTES | {0x20: _BETWEEN, 0x0A: _AFTER})
    )
    tries: Counter[tuple[int, int]] = Counter()
    for left, tail, head, right in _MERGE.findall(listed):
        for left_class, last in ending_in(tail).items():
            for right_class, first in starting_with(head).items():
                pair = left_class, right_class
                if pair in by_pair and tries[pair] < _TRIES_FOR_A_PAIR:
                    tries[pair] += 1
                    before, after = disputes.spell(by_pair[pair].before), disputes.spell(by_pair[pair].after)
                    start, end = _whole(left) + last, first + _whole(right)
                    yield before[:-1] + last + first + after[1:]
                    yield before[: -len(start)] + start + end + after[len(end) :]
                    yield before[:-1] + start + end + after[1:]


def _whole(part: str) -> str:
    """Returns the whole characters among the bytes of a merge's part."""
    return part.encode("latin-1").decode(errors="ignore")


def _bits(continuation: bytes) -> int:
    """Returns the bits of a code point that these continuation bytes of UTF-8 hold."""
    return sum((byte & 0x3F) << 6 * at for at, byte in enumerate(reversed(continuation)))


def _starting_with(head: bytes) -> range:
    """Returns the code points whose UTF-8 starts with `head`."""
    if head[0] < 0x80:
        return range(head[0], head[0] + 1)
    size = 2 + (head[0] >= 0xE0) + (head[0] >= 0xF0)
    if len(head) > size:
        return range(0)
    known = (head[0] & 0x7F >> size) << 6 * (len(head) - 1) | _bits(head[1:])
    least = (0x80, 0x800, 0x10000)[size - 2]
    return range(max(least, known << 6 * (size - len(head))), known + 1 << 6 * (size - len(head)))


def _ending_in(tail: bytes) -> range:
    """Returns the code points whose UTF-8 ends with `tail`, and perhaps a few more."""
    if tail[0] & 0xC0 != 0x80:
        codes = _starting_with(tail)
        return codes if len(codes) == 1 else range(0)
    step = 64 ** len(tail)
    first = _bits(tail)
    if first < 0x80:  # ASCII has no continuation bytes.
        first += max(step, 0x80)
    return range(first, 0x110000, step)
